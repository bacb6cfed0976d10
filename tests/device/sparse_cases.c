/* The harness's programs for several streams, listed states and the delta rule by channel. */
#include "device/parts.h"

/* streams, width */
static void streams_case(Fixture *f, Format format, const uint32_t *sizes) {
    (void)format;
    Builder *b = &f->builder;
    uint32_t count = sizes[0];
    ValueId x = input(f, count * sizes[1], 1);
    ValueId passing = tap(f, op_sinkhorn(b, input(f, count * count, 3), (SinkhornOp){count, 5, 1e-3f}));
    tap(f, op_mix(b, x, passing, (MixOp){count, count, 1}));
    ValueId likeness = tap(f, op_likeness(b, x, input(f, count * sizes[1], 1), count));
    ValueId one = tap(f, op_mix(b, x, 0, (MixOp){count, 1, 0.3f}));
    tap(f, op_mix(b, one, likeness, (MixOp){1, count, 2}));
    tap(f, op_gate(b, x, input(f, count, 2), ACTIVATION_SIGMOID));
    ValueId shares = op_activate(b, input(f, count, 2), ACTIVATION_SIGMOID);
    ValueId joined = op_add(b, x, op_mix(b, one, shares, (MixOp){1, count, 2}));
    ScaleOp scale = {0.7f, random_vector(f, count * sizes[1], 0.5f, 2),
                     random_vector(f, count * sizes[1], -1, 1)};
    ValueId normed = op_scale(b, op_norm(b, joined, (NormOp){sizes[1], 1e-6f}), scale);
    tap(f, op_mix(b, op_gate(b, normed, x, ACTIVATION_SIGMOID), 0, (MixOp){count, 1, 0.25f}));
    RopeOp rope = rotation(f, sizes[1], 5, true);
    rope.first = sizes[1] - 10;
    float *taps = random_vector(f, 6, 0, 0);
    taps[0] = taps[2] = taps[4] = 1;
    ValueId earlier = op_conv(b, op_position(b), (ConvOp){0, 2, taps, .activation = ACTIVATION_NONE});
    tap(f, op_rope_at(b, x, earlier, rope));
}

/* width, rank */
static void low_rank_case(Fixture *f, Format format, const uint32_t *sizes) {
    Builder *b = &f->builder;
    ValueId x = input(f, sizes[0], 1);
    ValueId low =
        op_project(b, x, random_matrix(f, format, sizes[0], sizes[1], 4 / sqrtf((float)sizes[0])), NULL);
    low = op_activate(b, op_scale(b, low, (ScaleOp){0.25f}), ACTIVATION_SILU);
    ValueId gates = input(f, 4, 2),
            y = op_project(b, low, random_matrix(f, format, sizes[1], sizes[0], 0.3f), NULL);
    tap(f, op_gate(b, y, gates, ACTIVATION_SIGMOID));
}

/* width, ratio */
static void pool_case(Fixture *f, Format format, const uint32_t *sizes) {
    (void)format;
    Builder *b = &f->builder;
    uint32_t width = 2 * sizes[0];
    ValueId x = input(f, width, 1), gates = input(f, width, 3);
    const float *bias = random_vector(f, width * sizes[1], -2, 2);
    tap(f, op_pool(b, x, 0, (PoolOp){0, sizes[1]}));
    tap(f, op_pool(b, x, gates, (PoolOp){0, sizes[1], false, bias}));
    tap(f, op_pool(b, x, gates, (PoolOp){0, sizes[1], true, bias}));
}

/* Small whole numbers, whose products every device sums exactly. Their scores often tie. */
static ValueId whole_input(Fixture *f, uint32_t width) {
    enum { ROUNDER = 3 << 22 }; /* adding it leaves a float no fraction */
    const float *up = random_vector(f, width, ROUNDER, ROUNDER),
                *down = random_vector(f, width, -ROUNDER, -ROUNDER);
    ValueId x = op_scale(&f->builder, input(f, width, 1.5f), (ScaleOp){1, .bias = up});
    return op_scale(&f->builder, x, (ScaleOp){1, .bias = down});
}

/* heads, KV heads, head width, ratio, picks */
static void sparse_case(Fixture *f, Format format, const uint32_t *sizes) {
    (void)format;
    enum { INDEX_HEADS = 5, INDEX_WIDTH = 20 };
    Builder *b = &f->builder;
    uint32_t keys = sizes[1] * sizes[2], index = op_keep(b, whole_input(f, INDEX_WIDTH), sizes[3]);
    ValueId queries = whole_input(f, INDEX_HEADS * INDEX_WIDTH), q = input(f, sizes[0] * sizes[2], 2);
    SparseOp sparse = {
        sizes[0], sizes[1], sizes[2], keys, 1 / sqrtf((float)sizes[2]), op_keep(b, input(f, 2 * keys, 1), 1),
        sizes[3], NO_STATE};
    tap(f, op_sparse(b, q, op_index(b, queries, 0, index, sizes[4]), sparse));
    b->layer++;
    ValueId picks = op_index(b, queries, whole_input(f, INDEX_HEADS), index, sizes[4]);
    tap(f, op_select(b, op_sparse(b, q, picks, sparse)));
}

/* ratio, run, runs picked, entries picked */
static void two_levels_case(Fixture *f, Format format, const uint32_t *sizes) {
    (void)format;
    enum { HEADS = 3, WIDTH = 24 };
    Builder *b = &f->builder;
    IndexOp index = {op_keep(b, whole_input(f, WIDTH), sizes[0]), sizes[1]};
    SparseOp sparse = {HEADS, 1,
                       WIDTH, 0,
                       0.2f,  op_keep(b, input(f, WIDTH, 1), sizes[0]),
                       1,     op_keep(b, input(f, WIDTH, 1), 1),
                       5};
    ValueId weights = whole_input(f, HEADS), q = input(f, HEADS * WIDTH, 2);
    ValueId runs = op_index_runs(b, whole_input(f, HEADS * WIDTH), weights, index, sizes[2]);
    b->layer++;
    tap(f,
        op_sparse(b, q, op_index_within(b, whole_input(f, HEADS * WIDTH), weights, runs, sizes[3]), sparse));
}

/* heads, head width, ratio, window */
static void compressed_case(Fixture *f, Format format, const uint32_t *sizes) {
    (void)format;
    Builder *b = &f->builder;
    ValueId q = input(f, sizes[0] * sizes[1], 2);
    SparseOp sparse = {sizes[0],
                       1,
                       sizes[1],
                       0,
                       1 / sqrtf((float)sizes[1]),
                       NO_STATE,
                       1,
                       op_keep(b, input(f, sizes[1], 1), 1),
                       sizes[3]};
    sparse.sinks = random_vector(f, sizes[0], -1, 5);
    tap(f, op_sparse(b, q, 0, sparse));
    sparse.far = op_keep(b, input(f, sizes[1], 1), sizes[2]);
    tap(f, op_sparse(b, q, 0, sparse));
    program_use_rings(&b->program, UINT32_MAX);
}

/* heads, head width, whether its decay has a floor */
static void channel_delta_case(Fixture *f, Format format, const uint32_t *sizes) {
    (void)format;
    uint32_t inner = sizes[0] * sizes[1];
    ValueId qkv = input(f, 3 * inner, 1), a = input(f, inner, 2), b = input(f, sizes[0], 2);
    DeltaOp delta = {0,        sizes[0], sizes[0], sizes[1],
                     sizes[1], false,    1e-6f,    random_vector(f, sizes[0], -2, -0.1f)};
    delta.bias = random_vector(f, inner, -3, 1);
    delta.by_channel = true;
    delta.floor = sizes[2] ? -5 : 0;
    tap(f, op_delta(&f->builder, qkv, a, b, delta));
}

/* experts, picks */
static void root_routing_case(Fixture *f, Format format, const uint32_t *sizes) {
    (void)format;
    RouteOp route = {.rescale = true, .bias = random_vector(f, sizes[0], -0.3f, 0.3f), .root_softplus = true};
    tap(f, op_route(&f->builder, input(f, sizes[0], 2), sizes[1], route));
}

const Case sparse_cases[] = {
    {"streams", streams_case, {4, 256}, FLOAT},
    {"streams many", streams_case, {8, 24}, FLOAT},
    {"low rank", low_rank_case, {512, 40}, CHAIN, FORMATS_FLOAT},
    {"streams odd", streams_case, {3, 37}, FLOAT},
    {"pool", pool_case, {128, 4}, FLOAT},
    {"pool long odd", pool_case, {37, 70}, FLOAT},
    {"sparse", sparse_case, {12, 2, 128, 4, 20}, CACHED, FORMATS_NONE, 300},
    {"sparse wide", sparse_case, {40, 2, 256, 2, 90}, CACHED, FORMATS_NONE, 300},
    {"sparse long", sparse_case, {4, 1, 32, 1, 70}, CACHED, FORMATS_NONE, 1200},
    {"sparse odd", sparse_case, {9, 3, 22, 3, 5}, CACHED},
    {"two levels", two_levels_case, {1, 8, 9, 30}, CACHED, FORMATS_NONE, 1300},
    {"two levels odd", two_levels_case, {2, 3, 5, 13}, CACHED, FORMATS_NONE, 300},
    {"compressed", compressed_case, {8, 96, 4, 57}, CACHED, FORMATS_NONE, 500},
    {"compressed wide", compressed_case, {18, 512, 2, 128}, CACHED, FORMATS_NONE, 400},
    {"compressed odd", compressed_case, {5, 21, 100, 7}, CACHED, FORMATS_NONE, 500},
    {"delta by channel", channel_delta_case, {2, 128, true}, {1e-4, 1e-2}},
    {"delta by channel odd", channel_delta_case, {3, 21, false}, {1e-4, 1e-2}},
    {"root routing", root_routing_case, {37, 6}, FLOAT},
};
const size_t sparse_case_count = COUNT_OF(sparse_cases);
