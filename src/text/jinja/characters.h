/* Characters as Python classifies them. Beyond ASCII, letters and case come from the C library's tables,
 * under the C.UTF-8 locale that parsing and rendering select for their thread. */
#pragma once

#include "base/str.h"

/* Read the character at or before `*at`, and move over it. An invalid sequence reads as U+FFFD. */
int32_t char_next(Str s, size_t *at);
int32_t char_previous(Str s, size_t *at);
/* Writes one to four bytes. */
Str char_encode(int32_t c, char bytes[4]);

bool char_is_space(int32_t c);
bool char_is_line_break(int32_t c);
bool char_is_printable(int32_t c);
bool char_is_digit(int32_t c);
bool char_is_letter(int32_t c);
bool char_is_alphanumeric(int32_t c);
bool char_is_upper(int32_t c);
bool char_is_lower(int32_t c);
bool char_is_cased(int32_t c);
/* The value of an ASCII digit in bases up to 36, or else 36. */
int char_digit_value(int32_t c);

typedef enum Case { CASE_LOWER, CASE_UPPER, CASE_TITLE } Case;
/* The result may be several characters, and lies in `bytes` or in static memory. */
Str char_change_case(int32_t c, Case to, char bytes[4]);

/* The offset after the white space at `at`, and the size of `s` without the white space that ends it. */
size_t skip_spaces(Str s, size_t at);
size_t size_without_spaces(Str s);
