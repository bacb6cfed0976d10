/* UTF-8, strictly: no overlong forms, no surrogates, nothing past U+10FFFF. */
#pragma once

#include "base/str.h"

enum { UTF8_INVALID = -1, UTF8_INCOMPLETE = -2, UTF8_REPLACEMENT = 0xFFFD, UTF8_MAX_BYTES = 4 };

static inline bool utf8_is_continuation(char byte) {
    return (byte & 0xC0) == 0x80;
}

/* Reads the character at `*at`, which is inside `s`, and moves past it. UTF8_INVALID skips the longest start
 * of a character (at least one byte); UTF8_INCOMPLETE means that `s` ended inside one. */
int32_t utf8_next(Str s, size_t *at);
/* The length of the longest valid prefix. */
size_t utf8_valid_size(Str s);
void utf8_append(Buffer *buffer, int32_t code_point);
/* Appends `s` with U+FFFD in place of each invalid sequence. */
void utf8_append_repaired(Buffer *buffer, Str s);

/* Without the byte-order mark that some editors put first. */
static inline Str utf8_without_mark(Str text) {
    Str mark = STR("\xEF\xBB\xBF");
    return str_slice(text, str_starts(text, mark) ? mark.size : 0, text.size);
}
