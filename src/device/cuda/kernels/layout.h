/* Where a group's narrow codes lie in its words, for the kernels and for CPU threads. span.cuh has the rest.
 */
#pragma once

#include "program/program.h"

enum { SPAN_WIDTH = 128, GROUP_WIDTH = 32 };

/* `count` bits of a pair's codes, from their bit `first` on, lie in that word from bit `at` on. */
typedef struct Field {
    int word, at, first, count;
} Field;

/* A pair's two fields, the second of which may be empty, and whether it is brought to bit 4. */
typedef struct Fields {
    Field of[2];
    bool raised;
} Fields;

__attribute__((always_inline)) SHARED_INLINE Fields fields_of(int bits, int p) {
    /* Three words hold six whole pairs of six bits, and two more in their low nibbles. */
    int base = p / 8 * 3, own = p % 8;
    Fields whole = {{{base + own / 2, own % 2 ? 10 : 4, 0, 6}}, true};
    Fields split = {{{base + own - 6, 0, 0, 4}, {base + 2, (own - 6) * 2, 4, 2}}, false};
    if (bits == 6) return own < 6 ? whole : split;

    /* Odd pairs lie four bits above even ones, so one shift serves both. An odd top bit has its own word. */
    int low = bits / 2 * 2, odd = p % 2 * 4;
    Field top = {low, p / 2 % 4 + p / 8 * 8 + odd, low, bits % 2};
    Fields one = {{top}, odd != 0}, four = {{{p / 4, p % 4 * 4, 0, 4}, top}, odd != 0};
    Fields two = {{{p / 8, p / 2 % 2 * 2 + p / 4 % 2 * 8 + odd, 0, 2}, top}, odd != 0};
    return low == 0 ? one : low == 4 ? four : two;
}
