/* Writes a JSON document piece by piece. Keys need no escaping, and are NULL inside an array. */
#pragma once

#include "base/json.h"

/* Starts a value that the caller then writes itself. */
void report_key(Buffer *out, const char *key);
void report_open(Buffer *out, const char *key, char bracket);
void report_close(Buffer *out, char bracket);
void report_text(Buffer *out, const char *key, Str text); /* null if `text.data` is NULL */
void report_count(Buffer *out, const char *key, uint64_t count);
void report_number(Buffer *out, const char *key, double number);
void report_flag(Buffer *out, const char *key, bool flag);
