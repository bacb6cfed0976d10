/* Follows one JSON value as a model writes it, and passes on only what closing brackets could complete. Sound
 * JSON passes unchanged. It mends what has one reading: raw control characters and unknown escapes in
 * strings, a comma before a closing bracket, and Python's True, False and None. */
#pragma once

#include "base/str.h"

enum { SCAN_MAX_DEPTH = 100 };

typedef enum ScanState {
    SCAN_VALUE,
    SCAN_KEY,
    SCAN_COLON,
    SCAN_AFTER_VALUE,
    SCAN_STRING,
    SCAN_ESCAPE,
    SCAN_WORD,
    SCAN_DONE,
    SCAN_BAD
} ScanState;

/* A zeroed JsonScan is at the start of a value. */
typedef struct JsonScan {
    ScanState state;
    bool in_key;
    size_t depth;
    char closers[SCAN_MAX_DEPTH];
    Buffer pending; /* read, and not passed on yet */
    size_t mark;    /* where the word or the escape begins in that */
} JsonScan;

void json_scan_restart(JsonScan *scan);
/* Returns how much it has read, which is all of `text` unless it has reached SCAN_DONE or SCAN_BAD. */
size_t json_scan(JsonScan *scan, Str text, Buffer *out);
/* Ends a last word, then closes whatever is open. Returns whether the value was whole without that. */
bool json_scan_close(JsonScan *scan, Buffer *out);
