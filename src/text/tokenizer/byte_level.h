/* GPT-2's alphabet, in which byte-level vocabularies are spelled: one printable character for each byte. */
#pragma once

#include "base/str.h"

enum { BYTE_LEVEL_LIMIT = 0x144 }; /* all its characters are below this */

void byte_level_encode(Str bytes, Buffer *out);
/* Appends nothing and returns false if `spelling` strays from the alphabet. */
bool byte_level_decode(Str spelling, Buffer *out);
