/* What tokenizers need of the Unicode database. Only unicode.c knows where it comes from. Text is valid
 * UTF-8. */
#pragma once

#include "base/str.h"

typedef enum UnicodeForm { FORM_NFC, FORM_NFD, FORM_NFKC, FORM_NFKD, FORM_LOWERCASE } UnicodeForm;

/* Appends `text` in that form. Running out of memory sets `out->failed`. */
void unicode_convert(Str text, UnicodeForm form, Buffer *out);

/* Where the white space that starts at `at` ends, and where that which ends at `at` starts (`floor` at
 * least). */
size_t unicode_space_end(Str text, size_t at);
size_t unicode_space_start(Str text, size_t at, size_t floor);

/* Where the grapheme cluster that starts at `at` ends. */
size_t unicode_grapheme_end(Str text, size_t at);

/* Whether a character of a word (a letter, mark, digit or connector) starts or ends at `at`. */
bool unicode_word_after(Str text, size_t at);
bool unicode_word_before(Str text, size_t at);

/* Counts along Cn Lu Ll Lt Lm Lo Mn Mc Me Nd Nl No Pc Pd Ps Pe Pi Pf Po Sm Sc Sk So Zs Zl Zp Cc Cf Cs Co. */
uint32_t unicode_category(int32_t c);
/* Whether it lies in a range where normalising must change nothing. */
bool unicode_may_be_too_new(int32_t c);
