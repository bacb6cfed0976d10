/* Regular expressions in Oniguruma's dialect, which is what tokenizer.json holds. Only regex.c knows the
 * engine. */
#pragma once

#include "text/tokenizer/tokenizer.h"

/* Cohere's groups of three digits, counted from the right. */
#define THOUSANDS_PATTERN "\\d{1,3}(?=(?:\\d{3})*\\b)"

typedef struct Regex Regex;

/* With `literal`, no character is special. Syntax that the engine would misread is ERROR_UNSUPPORTED. */
Regex *regex_compile(Str pattern, bool literal, Error *error);
void regex_free(Regex *regex);

/* One thread's working memory, good for any Regex. */
typedef struct RegexScratch RegexScratch;
RegexScratch *regex_scratch_new(void);
void regex_scratch_free(RegexScratch *scratch);

/* Finds the first match at or after `from` in valid UTF-8. Without one, `match->begin` is STR_NOT_FOUND. */
bool regex_find(const Regex *regex, RegexScratch *scratch, Str text, size_t from, Span *match, Error *error);
