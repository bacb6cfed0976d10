/* Reads one block of tool calls, in any format of the table. It decides only what no further text could
 * change, so the way that the text is split never matters. */
#pragma once

#include "text/reply/arguments.h"
#include "text/reply/events.h"
#include "text/reply/notation.h"

typedef enum CallState {
    CALL_HEAD,
    CALL_OBJECT, /* a whole call as JSON, in some other order than the usual */
    CALL_JSON,
    CALL_BAD_JSON,
    CALL_KEY,
    CALL_VALUE_START,
    CALL_VALUE,
    CALL_TAIL,
    CALL_OVER
} CallState;

typedef struct CallReader {
    /* The caller sets these in a zeroed one. */
    const CallFormat *format;
    const Signature *signatures;
    size_t signature_count;
    bool tolerant, single;

    Events events; /* for the caller to take */
    CallState state;
    size_t calls;    /* that this block has begun. With none at CALL_OVER it was not one, and used no text */
    bool whole;      /* at CALL_OVER: their arguments are complete, and the block was closed */
    bool cut_short;  /* at CALL_OVER with none: the reply has ended in what might have been one */
    bool undeclared; /* one of them is of a tool that is not declared, which takes `tolerant` */

    const Signature *signature;
    bool call_ended, failed;
    size_t scanned; /* in CALL_OBJECT, which uses no text until it is sure */
    Arguments arguments;
    Respeller respeller;
} CallReader;

void call_reader_restart(CallReader *reader);
/* Returns how much of `text` it has used; give it the rest again with what follows. The text starts where the
 * block might, and holds whole characters. With an ending, the reader reaches CALL_OVER. */
size_t call_read(CallReader *reader, Str text, Ending ending);
bool call_reader_failed(const CallReader *reader);
void call_reader_free(CallReader *reader);
