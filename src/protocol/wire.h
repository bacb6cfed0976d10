/* Writes JSON from a pattern that looks like the result. */
#pragma once

#include <inttypes.h>

#include "base/json.h"

/* Appends `pattern`, with " for each ' and a JSON value for each conversion:
 *
 *   %s     a C string                  %u, %lu, %llu, %zu   a count
 *   %.*s   WIRE_STR of a Str           %g                   a number
 *   %p     a const Json *, or null     %d                   true or false
 *
 * The conversions are printf's so that the compiler checks their arguments. */
void wire(Buffer *out, const char *pattern, ...) PRINTF_LIKE(2, 3);
#define WIRE_STR(s) (int)(s).size, (s).data

/* A comma, unless a list or an object has just opened. */
void wire_comma(Buffer *out);
/* A member whose value is null if `text` is NULL. */
void wire_optional(Buffer *out, const char *key, const char *text);
/* A time in seconds since 1970, as a string in the form of RFC 3339. */
void wire_time(Buffer *out, double seconds);
double wire_now(void);

/* Starts a server-sent event whose data is an object of that `type`, for the caller to add members to. */
void wire_event_open(Buffer *out, const char *type);
void wire_event_close(Buffer *out);
