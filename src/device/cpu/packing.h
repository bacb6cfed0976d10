/* How the CPU keeps weights: in panels, which take exactly the bytes that the file's rows do.
 *
 * A panel interleaves as many matrix rows as a vector has 32-bit lanes, so that each lane sums one output and
 * nothing is summed across lanes. Float weights are [input][lane], in their own width.
 *
 * Every quantised format becomes unsigned codes and scales. Its panel is a run of blocks, and a block is its
 * scales followed by groups of 32 codes. A group is eight words of four codes, one to a byte, squeezed into
 * `bits` words; each field below is stored [lane]. */
#pragma once

#include "quant/format.h"

enum { GROUP_WEIGHTS = 32, GROUP_WORDS = 8, MAX_BLOCK_GROUPS = 8 };

typedef enum Scaling {
    /* One group, after a half d. Weight = d (code - 2^(bits - 1)). */
    SCALING_PLAIN,
    /* Eight groups, after halves d and dmin, and eight scales and eight mins stored as six-bit codes.
     * Weight = d scale code - dmin min. */
    SCALING_WITH_MINS,
    /* Eight groups, after a half d and a signed byte for each 16 weights.
     * Weight = d scale (code - CODE_CENTRE). */
    SCALING_BY_SIXTEENS
} Scaling;

enum { CODE_CENTRE = 32 };

/* Words c[i] are squeezed into words s[j], in every byte alike:
 *     4 bits   s[j] = c[2 j] | c[2 j + 1] << 4
 *     5 bits   the same for the low four bits, and bit i of s[4] is the top bit of c[i]
 *     6 bits   s[j] = c[j] for j < 3, with bits 2 j and 2 j + 1 of c[3] on top; then again for the other four
 *     8 bits   s[j] = c[j] */
typedef struct Packing {
    uint32_t bits;
    Scaling scaling;
} Packing;

/* X(format, slot name, bits, scaling). A new format is a line here and a split function in packing.c. */
#define QUANTISED_FORMATS(X)                                                                                 \
    X(FORMAT_Q8_0, q8_0, 8, SCALING_PLAIN)                                                                   \
    X(FORMAT_Q4_0, q4_0, 4, SCALING_PLAIN)                                                                   \
    X(FORMAT_Q4_K, q4_k, 4, SCALING_WITH_MINS)                                                               \
    X(FORMAT_Q5_K, q5_k, 5, SCALING_WITH_MINS)                                                               \
    X(FORMAT_Q6_K, q6_k, 6, SCALING_BY_SIXTEENS)

#define FLOAT_FORMATS(X) X(FORMAT_F32, f32) X(FORMAT_F16, f16) X(FORMAT_BF16, bf16)

static inline bool format_is_quantised(Format format) {
    return format_traits(format)->block_weights > 1;
}

static inline uint32_t block_groups(Packing packing) {
    return packing.scaling == SCALING_PLAIN ? 1 : MAX_BLOCK_GROUPS;
}

/* The bytes of a block's scales, for one lane. */
static inline uint32_t block_scale_bytes(Packing packing) {
    return packing.scaling == SCALING_PLAIN ? 2 : packing.scaling == SCALING_WITH_MINS ? 16 : 18;
}

/* Interleaves `lanes` consecutive rows, each of `inputs` weights as the file has them. */
void pack_panel(Format format, uint32_t inputs, uint32_t lanes, const void *rows, void *panel);
