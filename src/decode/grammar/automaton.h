/* What rules alone cannot say: that a text matches several patterns, fails others and has a given length.
 * The rules given here are made of whole characters, with no literals, tokens or calls. */
#pragma once

#include "decode/grammar/chars.h"

/* The conditions on a text. A zeroed one with `max` set has none. */
typedef struct Conditions {
    Words rules;       /* pairs: a rule, and whether the text must match it or must not */
    uint32_t min, max; /* characters */
} Conditions;

static inline void conditions_add(Conditions *conditions, Rule rule, bool must_match) {
    words_add_pair(&conditions->rules, rule, must_match);
}

/* Rules out UTF-8 texts that contain `part`. */
void conditions_forbid(GrammarBuilder *builder, Conditions *conditions, Str part);

/* The texts that meet all the conditions, which it frees. The rules must have this spelling. */
Rule rule_meeting(GrammarBuilder *builder, Conditions *conditions, Spelling spelling);
/* The texts whose digits, read as one number, are a multiple of `divisor`. They may also hold - and a point.
 */
Rule rule_multiples(GrammarBuilder *builder, uint32_t divisor);

bool rule_matches(GrammarBuilder *builder, Rule rule, Str text);
