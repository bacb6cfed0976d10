/* Turns keys and bare values into the text of a JSON object, as they arrive. */
#pragma once

#include "text/reply/json_scan.h"
#include "text/reply/signature.h"

/* A zeroed Arguments is ready for arguments_open. */
typedef struct Arguments {
    Buffer json; /* what is decided; the caller empties it as it likes */

    size_t members;
    unsigned types;
    enum { AS_UNDECIDED, AS_STRING, AS_CONTAINER } form;
    Buffer key, bare, scratch;
    JsonScan scan;
} Arguments;

void arguments_open(Arguments *arguments);
void arguments_close(Arguments *arguments);

/* `types` is a set of Admits. A value that fits none of them is passed on as whatever it reads as. */
void argument_begin(Arguments *arguments, Str key, unsigned types);
/* Takes whole characters. */
void argument_add(Arguments *arguments, Str text);
void argument_end(Arguments *arguments);
/* Gives out what there is of a value that was cut off, and leaves it open. */
void argument_abandon(Arguments *arguments);

bool arguments_failed(const Arguments *arguments);
void arguments_free(Arguments *arguments);
