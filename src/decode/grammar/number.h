/* Rules for JSON numbers. */
#pragma once

#include "decode/grammar/rules.h"

typedef struct Bound {
    const Json *value; /* a finite number, or NULL for no bound */
    bool exclusive;
} Bound;

typedef struct Numbers {
    Bound low, high;
    const Json *multiple_of; /* a finite number above 0, or NULL */
    bool integers;           /* written without a point or an exponent */
} Numbers;

Rule rule_numbers(GrammarBuilder *builder, Numbers numbers);

/* Below, equal to or above 0, as strcmp. Both are numbers. */
int number_compare(const Json *a, const Json *b);
bool number_is_integer(const Json *value);
/* In decimal arithmetic, so 0.07 is a multiple of 0.01. */
bool number_is_multiple(const Json *value, const Json *unit);
