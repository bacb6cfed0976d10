/* The arithmetic of every quantised format, as data. Decoders and kernels are written once over a Scheme.
 *
 * A block is cut into spans, and each weight is its span's scale times (level - centre), plus an offset if
 * the format has mins. A level is an unsigned byte: the weight's code, or what that code chooses from a
 * table. */
#pragma once

#include "quant/format.h"
#include "quant/grids.h"

/* For functions of a constant Scheme, which leave only the code that it needs. With a sanitizer's checks in
 * it, a copy for each format would take minutes to compile, so there they share one. */
#ifdef __SANITIZE_ADDRESS__
#define SCHEME_INLINE static inline
#else
#define SCHEME_INLINE static inline __attribute__((always_inline))
#endif

enum { MAX_BLOCK_WEIGHTS = 256, MAX_SPANS_IN_BLOCK = 16, TABLE_LEVELS = 16 };

typedef enum Coding {
    CODING_BITS,  /* each weight has `bits` bits */
    CODING_TRITS, /* five weights share a byte */
    CODING_GRID   /* several weights share a point of `bits` bits, and have signs beside it */
} Coding;

/* How many of a grid format's sign bits are free. */
typedef enum Signing {
    SIGNS_EACH,     /* all */
    SIGNS_EVEN,     /* seven in eight */
    SIGNS_BY_POINT, /* one for eight weights */
    SIGNS_BY_SPAN
} Signing;

/* How a span's field of `scale_bits` bits becomes its scale. Without bits, the field is zero. */
typedef enum Scaling {
    SCALING_LINEAR, /* d (scale_step field + scale_base) */
    SCALING_E8M0,   /* scale_base 2^(field - 127) */
    SCALING_E4M3    /* scale_base times the field as a float */
} Scaling;

typedef struct Scheme {
    uint32_t weights, span;
    Coding coding;
    uint32_t bits;
    const uint8_t *levels; /* [TABLE_LEVELS], or NULL */
    uint32_t top_level;
    float centre;

    Scaling scaling;
    uint32_t scale_bits;
    float scale_step, scale_base;
    bool has_mins; /* the offset is -dmin min, with a min as wide as a scale; or dmin if that has no bits */

    const uint32_t *grid;
    uint32_t point_weights;
    Signing signing;
} Scheme;

SCHEME_INLINE uint32_t scheme_spans(const Scheme *scheme) {
    return scheme->weights / scheme->span;
}

// clang-format off
/* Less 128: from -127 to 113, closer together around zero. */
static const uint8_t iq4_levels[TABLE_LEVELS] = {1, 24, 45, 63, 79, 93, 106, 118, 129, 141, 153, 166, 181, 197,
                                                 217, 241};
/* Less 12: twice the E2M1 floats. */
static const uint8_t e2m1_levels[TABLE_LEVELS] = {12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0};
/* Less 15: the odd numbers. */
static const uint8_t iq3_s_levels[TABLE_LEVELS] = {16, 18, 20, 22, 24, 26, 28, 30, 14, 12, 10, 8, 6, 4, 2, 0};
/* Less 32: 2, 6, and so on to 26, then 31. */
static const uint8_t iq3_xxs_levels[TABLE_LEVELS] = {34, 38, 42, 46, 50, 54, 58, 63, 30, 26, 22, 18, 14, 10, 6, 1};
/* Less 43: 8, 25 and 43. */
static const uint8_t iq2_levels[TABLE_LEVELS] = {51, 68, 86, [GRID_SIGN] = 35, 18, 0};
/* Less 9: -8, 0 and 8, each moved one up or one down. */
static const uint8_t iq1_levels[TABLE_LEVELS] = {2, 10, 18, [GRID_SIGN] = 0, 8, 16};

#define CODES(count, zero)       .bits = (count), .top_level = (1 << (count)) - 1, .centre = (zero)
#define TRITS                    .coding = CODING_TRITS, .top_level = 2, .centre = 1
#define LEVELS(table, top, zero) .levels = table##_levels, .top_level = (top), .centre = (zero)
#define IQ4                      .bits = 4, LEVELS(iq4, 241, 128)
#define E2M1                     .bits = 4, LEVELS(e2m1, 24, 12)
#define IQ2                      .point_weights = 8, LEVELS(iq2, 86, 43)
#define IQ1                      .point_weights = 8, LEVELS(iq1, 18, 9)
#define IQ3(table, top, zero)    .point_weights = 4, LEVELS(table, top, zero)
#define GRID(name, count, signs) .coding = CODING_GRID, .grid = grid_##name, .bits = (count), .signing = (signs)

#define ONE_SCALE(factor)         .span = 32, .scale_base = (factor)
#define SCALES(each, count, zero) .span = (each), .scale_bits = (count), .scale_step = 1, .scale_base = -(zero)
#define ODD_SCALES(each, count, unit) \
    .span = (each), .scale_bits = (count), .scale_step = 2 * (unit), .scale_base = (unit)
#define FLOAT_SCALES(each, kind)  .span = (each), .scale_bits = 8, .scaling = (kind), .scale_base = 0.5f
#define MINS                      .has_mins = true

/* X(NAME, name, GGUF type, weights in a block, the rest of its Scheme). A new format is a member of Format, a
 * line here, a struct in blocks.h and a function in split.h. */
#define QUANTISED_FORMATS(X) \
    X(Q8_0,    q8_0,    8,   32,  CODES(8, 128), ONE_SCALE(1)) \
    X(Q4_0,    q4_0,    2,   32,  CODES(4, 8), ONE_SCALE(1)) \
    X(Q4_1,    q4_1,    3,   32,  CODES(4, 0), ONE_SCALE(1), MINS) \
    X(Q5_0,    q5_0,    6,   32,  CODES(5, 16), ONE_SCALE(1)) \
    X(Q5_1,    q5_1,    7,   32,  CODES(5, 0), ONE_SCALE(1), MINS) \
    X(Q2_K,    q2_k,    10,  256, CODES(2, 0), SCALES(16, 4, 0), MINS) \
    X(Q3_K,    q3_k,    11,  256, CODES(3, 4), SCALES(16, 6, 32)) \
    X(Q4_K,    q4_k,    12,  256, CODES(4, 0), SCALES(32, 6, 0), MINS) \
    X(Q5_K,    q5_k,    13,  256, CODES(5, 0), SCALES(32, 6, 0), MINS) \
    X(Q6_K,    q6_k,    14,  256, CODES(6, 32), SCALES(16, 8, 128)) \
    X(IQ4_NL,  iq4_nl,  20,  32,  IQ4, ONE_SCALE(1)) \
    X(IQ4_XS,  iq4_xs,  23,  256, IQ4, SCALES(32, 6, 32)) \
    X(MXFP4,   mxfp4,   39,  32,  E2M1, FLOAT_SCALES(32, SCALING_E8M0)) \
    X(NVFP4,   nvfp4,   40,  64,  E2M1, FLOAT_SCALES(16, SCALING_E4M3)) \
    X(IQ3_S,   iq3_s,   21,  256, IQ3(iq3_s, 30, 15), GRID(iq3_s, 9, SIGNS_EACH), ODD_SCALES(32, 4, 1)) \
    X(IQ3_XXS, iq3_xxs, 18,  256, IQ3(iq3_xxs, 63, 32), GRID(iq3_xxs, 8, SIGNS_EVEN), ODD_SCALES(32, 4, 0.5f)) \
    X(IQ2_S,   iq2_s,   22,  256, IQ2, GRID(iq2_s, 10, SIGNS_EACH), ODD_SCALES(16, 4, 0.125f)) \
    X(IQ2_XS,  iq2_xs,  17,  256, IQ2, GRID(iq2_xs, 9, SIGNS_EVEN), ODD_SCALES(16, 4, 0.125f)) \
    X(IQ2_XXS, iq2_xxs, 16,  256, IQ2, GRID(iq2_xxs, 8, SIGNS_EVEN), ODD_SCALES(32, 4, 0.125f)) \
    X(IQ1_S,   iq1_s,   19,  256, IQ1, GRID(iq1, 11, SIGNS_BY_SPAN), ODD_SCALES(32, 3, 0.125f)) \
    X(IQ1_M,   iq1_m,   29,  256, IQ1, GRID(iq1, 11, SIGNS_BY_POINT), ODD_SCALES(16, 3, 0.125f)) \
    X(TQ1_0,   tq1_0,   34,  256, TRITS, ONE_SCALE(1)) \
    X(TQ2_0,   tq2_0,   35,  256, CODES(2, 1), ONE_SCALE(1)) \
    X(Q1_0,    q1_0,    41,  128, CODES(1, 0.5f), ONE_SCALE(2)) \
    X(Q2_0,    q2_0,    42,  64,  CODES(2, 1), ONE_SCALE(1)) \
    X(PQ2_0,   pq2_0,   142, 128, CODES(2, 1), ONE_SCALE(1)) \
    X(PTQ1_0,  ptq1_0,  143, 128, TRITS, ONE_SCALE(1))
// clang-format on

#define DEFINE_SCHEME(NAME, name, gguf_type, count, ...)                                                     \
    static const Scheme scheme_##name = {.weights = (count), __VA_ARGS__};
QUANTISED_FORMATS(DEFINE_SCHEME)

#undef CODES
#undef TRITS
#undef LEVELS
#undef IQ4
#undef E2M1
#undef IQ3
#undef IQ2
#undef IQ1
#undef GRID
#undef ONE_SCALE
#undef SCALES
#undef ODD_SCALES
#undef FLOAT_SCALES
#undef MINS
