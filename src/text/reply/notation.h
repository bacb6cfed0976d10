/* Respells arguments that are in another notation as JSON, for a JsonScan to check and pass on. */
#pragma once

#include "text/reply/format.h"
#include "text/reply/json_scan.h"

/* The caller sets `format` in a zeroed one. */
typedef struct Respeller {
    const CallFormat *format;
    Str quote; /* that the open string began with, unless it is spelled as in JSON */
    Buffer piece;
} Respeller;

/* As json_scan. It also stops at what only more text can settle. */
size_t respell(Respeller *respeller, JsonScan *scan, Str text, Ending ending, Buffer *out);
