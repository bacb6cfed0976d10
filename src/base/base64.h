/* Base64, as RFC 4648 has it. Running out of memory sets `out->failed`. */
#pragma once

#include "base/str.h"

void base64_encode(Str bytes, Buffer *out);
/* Appends the bytes, or returns false. It takes either alphabet, white space, and padding that is missing. */
bool base64_decode(Str text, Buffer *out);
