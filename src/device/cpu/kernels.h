/* The table of kernels that each instruction set fills. A kernel runs on one thread and knows no program.
 *
 * Every output is summed in one fixed order, whatever tile it falls in and however many rows a call has. That
 * is what keeps a row's bits independent of its company and of the thread count. */
#pragma once

#include <float.h>

#include "base/size.h"
#include "device/cpu/kv_codes.h"
#include "device/cpu/packing.h"
#include "program/program.h"
#include "program/step.h"

enum {
    MAX_LANES = 16,
    STRIP_PANELS = 4, /* panels that a product reads at once */
    BLOCK_ROWS = 64   /* the most rows that a product takes at once */
};

/* Rows of floats have room for whole vectors. What lies past a row's width may be anything. */
static inline size_t padded_width(size_t width) {
    return round_up(width, MAX_LANES);
}

/* Rows a large power of two apart would all compete for the same few sets of the cache. */
static inline size_t row_stride(size_t width) {
    size_t padded = padded_width(width);
    return padded % 128 ? padded : padded + MAX_LANES;
}

/* 32 activations, each `scale` times a signed byte of magnitude at most 127. One that dwarfs the rest would
 * leave them only a few levels, so it is kept apart as a float, and its byte is zero. */
typedef struct QuantGroup {
    int32_t words[GROUP_WORDS];
    float scale;
    float sum, half_sums[2]; /* of the bytes */
    int32_t centring[2];     /* for each half, the instruction set's running dot product with -CODE_CENTRE */
    float outlier;
    int32_t outlier_at; /* or NO_OUTLIER */
} QuantGroup;

enum { NO_OUTLIER = -1, CODE_CENTRE = 32 };

/* out[row][output] = weights x[row], for whole panels. */
typedef struct Product {
    const uint8_t *weights;
    size_t panel_bytes;
    uint32_t panels, inputs, rows;
    const float *floats; /* x for float weights: [rows][float_stride] */
    size_t float_stride;
    const QuantGroup *groups; /* x for quantised weights: [inputs / 32][rows] */
    float *out;
    size_t out_stride;
    bool prefills; /* no row is a decode row, so a faster kernel may round otherwise */
} Product;

/* A softmax under way: its largest score so far, and the sum of exp(score - largest). It starts from a
 * finite floor, since the first page may have nothing in a token's window. */
typedef struct Softmax {
    float largest, total;
} Softmax;

#define SOFTMAX_START ((Softmax){-FLT_MAX, 0})

/* Adds one page of one KV head to the attention of consecutive tokens, each with `group` query heads. A
 * plain page is two F16 matrices in panels: keys with an output per entry, then values with an input per
 * entry. */
typedef struct PageAttention {
    const void *page, *next_page; /* the second is only fetched ahead */
    uint32_t key_width, value_width, tokens, group;
    int64_t visible;      /* entries that the first token sees; may lie outside the page on either side */
    uint32_t window;      /* if set, a token sees only the last so many of them */
    const float *queries; /* [tokens * group][row_stride(key_width)], already scaled */
    float *scores;        /* room for [tokens * group][PAGE_TOKENS] */
    Softmax *softmax;     /* [tokens * group] */
    float *sums;          /* [tokens * group][row_stride(value_width)]: values times exp(score - largest) */
} PageAttention;

/* Up to PAGE_TOKENS listed entries, which are halves, and some query heads that read the same part of them.
 */
typedef struct Listing {
    const uint16_t *entries[PAGE_TOKENS];
    uint32_t count, heads;
    uint32_t keys_at, key_width;
    const float *queries; /* [heads][row_stride(key_width)], scaled, and padded with zeros */
    float *scores;        /* room for [heads][PAGE_TOKENS] */
    /* For attention, as in PageAttention, but each head's sums take listed_stride(value_width). */
    uint32_t values_at, value_width;
    Softmax *softmax;
    float *sums;
} Listing;

enum { LISTED_HEADS = 4 /* in a tile */ };

static inline size_t listed_stride(size_t width) {
    return row_stride(round_up(width, (size_t)2 * MAX_LANES));
}

/* Some channels of one sequence. Every pointer is to the first of them. */
typedef struct Convolution {
    uint32_t channels, rows, taps;
    size_t stride;        /* of all four arrays */
    const float *weights; /* [taps] */
    const float *history; /* [taps - 1], oldest first */
    const float *bias;    /* in whole vectors */
    Activation activation;
    const float *x;
    float *out;
} Convolution;

enum { DELTA_COLUMNS = 32 };

typedef struct DeltaRow {
    const float *q, *k; /* normalised */
    const float *v;
    float *out;
    float decay, beta;
    float skip; /* Mamba-2 adds this much of v to the output */
    /* If each key channel decays by itself: those decays, and k times them. `decay` is then 1. */
    const float *decays, *decayed_k;
} DeltaRow;

/* The delta rule for one V head. Its state is [value_width / DELTA_COLUMNS][key_width][DELTA_COLUMNS].
 * Mamba-2 is the same without the correction by S k: its C, B, x and step are q, k, v and beta. */
typedef struct DeltaScan {
    float *state;
    uint32_t key_width, value_width, count;
    const DeltaRow *rows;
} DeltaScan;

/* The slots of the kernel table. The first FORMAT_COUNT are the projections. */
typedef enum Slot {
    SLOT_QUANTISE = FORMAT_COUNT,
    SLOT_NORM,
    SLOT_CENTRE,
    SLOT_SCALE,
    SLOT_HADAMARD,
    SLOT_ADD,
    SLOT_GATE,
    SLOT_ACTIVATE,
    SLOT_CLAMP,
    SLOT_NARROW,
    SLOT_ATTENTION,
    SLOT_CODED_ATTENTION,
    SLOT_INDEX,
    SLOT_SPARSE,
    SLOT_MIX,
    SLOT_CONV,
    SLOT_DELTA,
    SLOT_CHANNEL_DELTA,
    SLOT_MAMBA,
    SLOT_TOP,
    SLOT_ROUTE,
    SLOT_COUNT
} Slot;

typedef void ProjectKernel(const Product *product);

typedef struct Kernels {
    const char *isa, *description;
    const char *slot_names[SLOT_COUNT];
    uint32_t lanes;
    ProjectKernel *project[FORMAT_COUNT];
    /* Writes `count` groups, `stride` groups apart. */
    void (*quantise)(const float *x, size_t count, QuantGroup *out, size_t stride);
    /* out = x / sqrt(sum(x^2) / divisor + epsilon), times `weight` if there is one. Exactly `count` values.
     */
    void (*norm)(const float *x, size_t count, float divisor, float epsilon, const float *weight, float *out);
    /* out = x - mean(x), and OP_SCALE. Exactly `count` values, in place if need be. */
    void (*centre)(const float *x, size_t count, float *out);
    void (*scale)(const float *x, size_t count, const ScaleOp *op, float *out);
    /* In place, and without the division by sqrt(count). */
    void (*hadamard)(float *x, size_t count);
    /* out = a + factor b. This and the next three work on whole vectors, and in place if need be. */
    void (*add)(const float *a, const float *b, float factor, size_t count, float *out);
    /* out = x activation(gate). With `single`, gate[0] serves every value. */
    void (*gate)(const float *x, const float *gate, bool single, Activation activation, size_t count,
                 float *out);
    void (*activate)(const float *x, Activation activation, size_t count, float *out);
    void (*clamp)(float *x, size_t count, float low, float high, float then_add);
    /* Narrows whole vectors to F16, clamped to the finite range, and writes them `stride` halves apart. */
    void (*narrow)(const float *x, size_t count, uint16_t *out, size_t stride);
    void (*attention)(const PageAttention *attention);
    void (*coded_attention)(const PageAttention *attention, const CodedPage *layout);
    /* Writes OP_INDEX's scores to `out`, which has room for PAGE_TOKENS. `weights` may be NULL. */
    void (*index)(const Listing *listing, const float *weights, float *out);
    void (*sparse)(const Listing *listing);
    /* out = the sum of each of `runs` runs of x times its weight. Exactly `count` values. */
    void (*mix)(const float *x, size_t count, const float *weights, size_t runs, float *out);
    void (*conv)(const Convolution *conv);
    void (*delta)(const DeltaScan *scan);
    void (*channel_delta)(const DeltaScan *scan);
    void (*mamba)(const DeltaScan *scan);
    /* The `count` largest of x, best first, with their values. NaN ranks as minus infinity. */
    void (*top)(const float *x, uint32_t width, uint32_t count, Pick *picks);
    /* The sum of exp(x - largest). */
    float (*route)(const float *x, size_t count, float largest);
} Kernels;

extern const Kernels kernels_generic, kernels_wasm, kernels_avx2, kernels_avx2_vnni, kernels_avx512,
    kernels_avx512_vnni, kernels_amx, kernels_neon;

/* The tables that this machine can run, slowest first. Returns how many. */
enum { MAX_VARIANTS = 6 };
size_t usable_kernels(const Kernels *tables[MAX_VARIANTS]);
