#include "decode/grammar/number.h"

#include <math.h>
#include <stdlib.h>

#include "base/size.h"
#include "decode/grammar/automaton.h"
#include "decode/grammar/regex.h"

/* The digits on each side of the point, unless a bound takes more. Every remainder of a multiple needs a
 * state for each digit, so multiples get fewer. */
enum { DIGIT_RUN = 20, MULTIPLE_DIGIT_RUN = 15, MAX_DIGITS = 720, MAX_DIVISOR = 1 << 16 };

/* The value `significand` * 10^`exponent`, with no trailing zero in the significand. */
typedef struct Decimal {
    bool negative;
    uint64_t significand;
    int exponent;
} Decimal;

/* The shortest decimal that reads back as the value. */
static Decimal decimal_of(const Json *value) {
    Buffer text = {0};
    json_write(&text, value);
    Decimal d = {0};
    bool in_fraction = false;
    const char *c = buffer_str(&text).data;
    for (; *c && *c != 'e'; c++) {
        d.negative |= *c == '-';
        in_fraction |= *c == '.';
        if (*c >= '0' && *c <= '9')
            d.significand = d.significand * 10 + (*c - '0'), d.exponent -= in_fraction;
    }
    if (*c) d.exponent += (int)strtol(c + 1, NULL, 10);
    buffer_free(&text);
    if (!d.significand) return (Decimal){0};
    while (d.significand % 10 == 0) d.significand /= 10, d.exponent++;
    return d;
}

/* The digits before the point, or minus the zeros just after it. */
static int decimal_magnitude(Decimal d) {
    int magnitude = d.exponent;
    for (uint64_t rest = d.significand; rest; rest /= 10) magnitude++;
    return magnitude;
}

int number_compare(const Json *a, const Json *b) {
    double x = json_number(a, 0), y = json_number(b, 0);
    if (x != y || a->type != JSON_INT || b->type != JSON_INT) return (x > y) - (x < y);
    return (a->integer > b->integer) - (a->integer < b->integer);
}

bool number_is_integer(const Json *value) {
    return value->type == JSON_INT || (value->type == JSON_FLOAT && value->real == floor(value->real));
}

/* Divides `value` by as many factors of 10^`power` as it has. */
static uint64_t cancel_tens(uint64_t value, int power) {
    for (int i = 0; i < power && value % 2 == 0; i++) value /= 2;
    for (int i = 0; i < power && value % 5 == 0; i++) value /= 5;
    return value;
}

bool number_is_multiple(const Json *value, const Json *unit) {
    Decimal v = decimal_of(value), u = decimal_of(unit);
    if (!v.significand || !u.significand) return !v.significand;
    return v.exponent >= u.exponent &&
           v.significand % cancel_tens(u.significand, v.exponent - u.exponent) == 0;
}

/* Magnitudes are written out as `whole` digits before the point and `fraction` after it. */
typedef struct Layout {
    GrammarBuilder *builder;
    int whole, fraction;
    bool full_fraction; /* trailing zeros may not be left out */
} Layout;

typedef struct Digits {
    uint8_t at[MAX_DIGITS];
} Digits;

/* Adds 1 or -1 to the last digit. Returns false if the result does not fit. */
static bool nudge(const Layout *layout, Digits *digits, int by) {
    for (int i = layout->whole + layout->fraction; i-- > 0;) {
        digits->at[i] = (digits->at[i] + 10 + by) % 10;
        if (digits->at[i] != (by > 0 ? 0 : 9)) return true;
    }
    return false;
}

/* Writes the magnitude, which must fit before the point, and returns whether nothing was cut off. */
static bool write_digits(const Layout *layout, Decimal d, Digits *digits) {
    bool exact = true;
    *digits = (Digits){0};
    for (int at = layout->whole - 1 - d.exponent; d.significand; at--, d.significand /= 10) {
        if (at < layout->whole + layout->fraction)
            digits->at[at] = d.significand % 10;
        else
            exact = false;
    }
    return exact;
}

typedef struct Limit {
    bool present, exclusive;
    Decimal value;
} Limit;

/* Readers round to a double, so a fraction must stay a whole double away from an exclusive bound. */
static Limit limit_of(Bound bound, double towards, bool has_fraction) {
    if (!bound.value) return (Limit){0};
    Json value = *bound.value;
    bool rounds =
        has_fraction || fabs(json_number(&value, 0)) >= (value.type == JSON_INT ? INFINITY : 0x1p53);
    if (!bound.exclusive || !rounds) return (Limit){true, bound.exclusive, decimal_of(&value)};
    value = (Json){JSON_FLOAT, .real = nextafter(json_number(&value, 0), towards)};
    return isfinite(value.real) ? (Limit){true, false, decimal_of(&value)}
                                : (Limit){true, true, decimal_of(bound.value)};
}

static Limit negated(Limit limit) {
    limit.value.negative = !limit.value.negative && limit.value.significand;
    return limit;
}

static Rule digit(const Layout *layout, int first, int last) {
    return first > last ? RULE_NOTHING
                        : rule_char_range(layout->builder, '0' + first, '0' + last, SPELLING_UTF8);
}

/* What is left of a number from `place` on, where places count from the point: -1 is the units and 0 the
 * tenths. `may_stop` says that zeros from there on would do. */
static Rule from_place(const Layout *layout, int place, Rule digits, bool may_stop) {
    GrammarBuilder *b = layout->builder;
    if (place == 0) digits = GRAMMAR_SEQUENCE(b, rule_char_range(b, '.', '.', SPELLING_UTF8), digits);
    return place >= 0 && may_stop && !layout->full_fraction ? rule_optional(b, digits) : digits;
}

static Rule any_from_place(const Layout *layout, int place) {
    GrammarBuilder *b = layout->builder;
    Rule any = digit(layout, 0, 9), fraction = RULE_EMPTY;
    int first = MAX(place, 0), left = layout->fraction - first;
    if (left)
        fraction =
            from_place(layout, first, grammar_repeat(b, any, layout->full_fraction ? left : 1, left), true);
    return GRAMMAR_SEQUENCE(b, grammar_repeat(b, any, first - place, first - place), fraction);
}

/* The numbers from `low` to `high`, with `length` digits before the point. It works from the last digit up,
 * with a rule each for the rests that are at least low's, at most high's, and both. */
static Rule between(const Layout *layout, const Digits *low, const Digits *high, int length) {
    GrammarBuilder *b = layout->builder;
    const uint8_t *lows = low->at + layout->whole, *highs = high->at + layout->whole;
    int split = -length;
    while (split < layout->fraction && lows[split] == highs[split]) split++;
    if (split < layout->fraction && lows[split] > highs[split]) return RULE_NOTHING;
    Rule above = RULE_EMPTY, below = RULE_EMPTY, both = RULE_EMPTY;
    bool zeros = true, nines = true;
    for (int place = layout->fraction - 1; place >= -length; place--) {
        int l = lows[place], h = highs[place];
        zeros &= l == 0;
        nines &= h == 9;
        if (place < split) {
            both = from_place(layout, place, GRAMMAR_SEQUENCE(b, digit(layout, l, l), both), zeros);
            continue;
        }
        Rule any = any_from_place(layout, place + 1);
        Rule at_low = GRAMMAR_SEQUENCE(b, digit(layout, l, l), above);
        Rule at_high = GRAMMAR_SEQUENCE(b, digit(layout, h, h), below);
        if (place == split) {
            Rule inside = GRAMMAR_SEQUENCE(b, digit(layout, l + 1, h - 1), any);
            both = from_place(layout, place, GRAMMAR_CHOICE(b, at_low, inside, at_high), zeros);
            continue;
        }
        Rule over = GRAMMAR_CHOICE(b, at_low, GRAMMAR_SEQUENCE(b, digit(layout, l + 1, 9), any));
        Rule under = GRAMMAR_CHOICE(b, at_high, GRAMMAR_SEQUENCE(b, digit(layout, 0, h - 1), any));
        above = zeros ? any_from_place(layout, place) : from_place(layout, place, over, false);
        below = nines ? any_from_place(layout, place) : from_place(layout, place, under, true);
    }
    return both;
}

static int whole_length(const Layout *layout, const Digits *digits) {
    int length = layout->whole;
    while (length > 1 && digits->at[layout->whole - length] == 0) length--;
    return length;
}

static Rule magnitudes_between(const Layout *layout, const Digits *low, const Digits *high) {
    GrammarBuilder *b = layout->builder;
    int shortest = whole_length(layout, low), longest = whole_length(layout, high);
    if (shortest >= longest) return shortest == longest ? between(layout, low, high, shortest) : RULE_NOTHING;
    Digits nines, power = {0};
    memset(nines.at, 9, sizeof nines.at);
    power.at[layout->whole - longest] = 1;
    Rule middle = GRAMMAR_SEQUENCE(b, digit(layout, 1, 9),
                                   grammar_repeat(b, digit(layout, 0, 9), shortest, longest - 2),
                                   any_from_place(layout, 0));
    return GRAMMAR_CHOICE(b, between(layout, low, &nines, shortest), middle,
                          between(layout, &power, high, longest));
}

/* The numbers within the limits that are not negative, without their sign. */
static Rule magnitudes(Layout layout, Limit low, Limit high) {
    if (high.present && high.value.negative) return RULE_NOTHING;
    if (low.value.negative) low = (Limit){0};
    layout.whole = MAX(layout.whole, decimal_magnitude(low.value) + 1);
    Digits least, most;
    bool exact = write_digits(&layout, low.value, &least);
    if ((!exact || low.exclusive) && !nudge(&layout, &least, 1)) return RULE_NOTHING;
    if (!high.present || decimal_magnitude(high.value) > layout.whole)
        memset(most.at, 9, sizeof most.at);
    else if (write_digits(&layout, high.value, &most) && high.exclusive && !nudge(&layout, &most, -1))
        return RULE_NOTHING;
    return magnitudes_between(&layout, &least, &most);
}

static Rule bounded(const Layout *layout, Numbers numbers) {
    GrammarBuilder *b = layout->builder;
    Limit low = limit_of(numbers.low, INFINITY, layout->fraction);
    Limit high = limit_of(numbers.high, -INFINITY, layout->fraction);
    /* Zero has no sign. */
    Limit nearest = high.present && high.value.negative ? negated(high) : (Limit){true, true};
    return GRAMMAR_CHOICE(b, magnitudes(*layout, low, high),
                          GRAMMAR_SEQUENCE(b, rule_char_range(b, '-', '-', SPELLING_UTF8),
                                           magnitudes(*layout, nearest, negated(low))));
}

static Rule multiples(GrammarBuilder *builder, Numbers numbers) {
    Decimal unit = decimal_of(numbers.multiple_of);
    if (!unit.significand) return builder_fail_memory(builder);
    Layout layout = {builder, MULTIPLE_DIGIT_RUN, numbers.integers ? 0 : MAX(-unit.exponent, 0)};
    uint64_t divisor = numbers.integers ? cancel_tens(unit.significand, -unit.exponent) : unit.significand;
    if (divisor > MAX_DIVISOR)
        return builder_fail(builder, ERROR_UNSUPPORTED, "multipleOf is too large to enforce");
    layout.full_fraction = divisor > 1;
    Conditions conditions = {.max = GRAMMAR_UNBOUNDED};
    conditions_add(&conditions, bounded(&layout, numbers), true);
    /* A unit's trailing zeros are asked for as such, which takes far fewer states than their remainders. */
    uint32_t zeros = MAX(unit.exponent, 0);
    Rule zero = digit(&layout, 0, 0);
    Rule scaled = GRAMMAR_SEQUENCE(builder, rule_multiples(builder, divisor),
                                   grammar_repeat(builder, zero, zeros, zeros));
    if (divisor > 1 || zeros) conditions_add(&conditions, GRAMMAR_CHOICE(builder, zero, scaled), true);
    Rule rule = rule_meeting(builder, &conditions, SPELLING_UTF8);
    if (!builder_ok(builder)) error_add_context(&builder->error, "multipleOf");
    return rule;
}

static int zeros_after_point(Bound bound) {
    return bound.value ? MAX(-decimal_magnitude(decimal_of(bound.value)), 0) : 0;
}

Rule rule_numbers(GrammarBuilder *builder, Numbers numbers) {
    if (!builder_ok(builder)) return RULE_NOTHING;
    if (numbers.multiple_of) return multiples(builder, numbers);
    if (numbers.low.value || numbers.high.value) {
        int fraction = DIGIT_RUN + MAX(zeros_after_point(numbers.low), zeros_after_point(numbers.high));
        return bounded(&(Layout){builder, DIGIT_RUN, numbers.integers ? 0 : fraction}, numbers);
    }
    /* The exponent stays short enough for a double to hold the value. */
    Str pattern = numbers.integers ? STR("-?(0|[1-9]\\d{0,19})")
                                   : STR("-?(0|[1-9]\\d{0,19})(\\.\\d{1,20})?([eE](-\\d{1,3}|\\+?\\d\\d?))?");
    return rule_regex(builder, pattern, true, SPELLING_UTF8);
}
