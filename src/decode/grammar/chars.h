/* Sets of characters, as Words that hold the first and last code point of each range, and their bytes. */
#pragma once

#include "decode/grammar/rules.h"

enum { LAST_CODE_POINT = 0x10FFFF };

typedef enum Spelling {
    SPELLING_UTF8,
    SPELLING_JSON,  /* as in a JSON string, with every escape that stands for the character */
    SPELLING_PYTHON /* the same between single quotes, where tabs and line ends may also be as they are */
} Spelling;

/* Appends the characters that are not in `ranges`, which it puts in order. */
void ranges_add_complement(Words *out, Words *ranges);
/* Appends a Unicode general category, such as "L" or "Nd". Returns false if there is none of that name. */
bool ranges_add_category(Words *out, Str name);

/* One character out of `ranges`, which may overlap and be in any order, and which it frees. */
Rule rule_chars_of(GrammarBuilder *builder, Words *ranges, Spelling spelling);
Rule rule_char_range(GrammarBuilder *builder, uint32_t first, uint32_t last, Spelling spelling);
/* Any `min` to `max` characters. */
Rule rule_any_text(GrammarBuilder *builder, uint32_t min, uint32_t max, Spelling spelling);
/* The characters of `text`, one by one. */
Rule rule_text(GrammarBuilder *builder, Str text, Spelling spelling);

typedef struct Ranges {
    const uint32_t *at; /* ascending, and apart */
    size_t count;       /* of words */
} Ranges;

/* Those of a KIND_CHARS rule. */
Ranges rule_ranges(const Grammar *grammar, Rule rule);
bool ranges_contain(Ranges ranges, uint32_t code_point);

enum { SOME_INSIDE = 1, SOME_OUTSIDE = 2 };
/* Which of the two holds for the characters of `others`; it may be both. */
uint32_t ranges_compare(Ranges ranges, Ranges others);
