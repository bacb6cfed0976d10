/* The harness's programs: each op alone, then the runs of ops that devices fuse. */
#include "device/parts.h"

/* Decay rates run from nearly none to nearly total within one row. */
static DeltaOp delta_rule(Fixture *f, const uint32_t *sizes) {
    float *rate = random_vector(f, sizes[1], -5, 3);
    for (uint32_t i = 0; i < sizes[1]; i++) rate[i] = -expf(rate[i]);
    return (DeltaOp){
        0, sizes[0], sizes[1], sizes[2], sizes[3], sizes[4], 1e-6f, rate, random_vector(f, sizes[1], -3, 1)};
}

static ExpertBank bank(Fixture *f, Format format, Format down_format, uint32_t count, uint32_t outer,
                       uint32_t inner) {
    Matrix *matrices = ARENA_NEW(&f->weights, Matrix, 3 * count);
    for (uint32_t i = 0; i < 3 * count; i++)
        matrices[i] =
            i < 2 * count ? weights(f, format, outer, inner) : weights(f, down_format, inner, outer);
    return (ExpertBank){count, matrices, matrices + count, matrices + 2 * count};
}

/* A second format of the same kind, to mix with the first as real files do. */
static Format partner(Format format) {
    uint32_t block = format_traits(format)->block_weights;
    if ((int)format >= BASIC_FORMATS) return FORMAT_Q8_0;
    do format = (format + 1) % BASIC_FORMATS;
    while (format_traits(format)->block_weights != block);
    return format;
}

/* width */
static void embed_case(Fixture *f, Format format, const uint32_t *sizes) {
    f->embedding_width = sizes[0];
    tap(f, op_embed(&f->builder, random_matrix(f, format, sizes[0], TABLE_ROWS, 1)));
}

/* width, group */
static void elementwise_case(Fixture *f, Format format, const uint32_t *sizes) {
    (void)format;
    Builder *b = &f->builder;
    ValueId x = input(f, sizes[0], 1), gate = input(f, sizes[0], 60);
    tap(f, norm(f, tap(f, op_add(b, x, input(f, sizes[0], 1))), sizes[1]));
    tap(f, norm(f, input(f, sizes[0], 1e-3f), sizes[1])); /* where epsilon counts */
    tap(f, op_gate(b, x, gate, ACTIVATION_SILU));
    tap(f, op_gate(b, x, gate, ACTIVATION_SIGMOID));
    tap(f, op_gate(b, x, input(f, sizes[0], 2), ACTIVATION_SILU));
    tap(f, op_gate(b, x, input(f, 1, 2), ACTIVATION_SIGMOID));
}

/* width, group */
static void layer_norm_case(Fixture *f, Format format, const uint32_t *sizes) {
    (void)format;
    Builder *b = &f->builder;
    ValueId x = tap(
        f, op_scale(b, input(f, sizes[0], 1),
                    (ScaleOp){0.7f, random_vector(f, sizes[0], -2, 2), random_vector(f, sizes[0], 1, 4)}));
    tap(f, op_scale(b, x, (ScaleOp){-3}));
    tap(f, op_norm(b, x,
                   (NormOp){sizes[1], 1e-5f, random_vector(f, sizes[1], 0.5f, 1.5f),
                            random_vector(f, sizes[1], -1, 1), true}));
    tap(f, op_norm(b, x, (NormOp){sizes[1], 1e-5f}));
}

/* width, block */
static void hadamard_case(Fixture *f, Format format, const uint32_t *sizes) {
    (void)format;
    uint32_t *order = builder_alloc(&f->builder, sizes[0], sizeof *order);
    for (uint32_t i = 0; order && i < sizes[0]; i++) order[i] = (5 * i + 3) % sizes[0];
    ValueId x = tap(f, op_hadamard(&f->builder, input(f, sizes[0], 1), (HadamardOp){sizes[1]}));
    tap(f, op_hadamard(&f->builder, x, (HadamardOp){sizes[1], random_vector(f, sizes[0], -1, 1), order}));
}

/* width, RMS */
static void activations_case(Fixture *f, Format format, const uint32_t *sizes) {
    (void)format;
    ValueId x = input(f, sizes[0], 1), gate = input(f, sizes[0], (float)sizes[1]);
    for (Activation activation = 0; activation < ACTIVATION_COUNT; activation++) {
        tap(f, op_activate(&f->builder, gate, activation));
        tap(f, op_gate(&f->builder, x, gate, activation));
    }
}

/* heads, KV heads, key width, value width */
static void bidirectional_case(Fixture *f, Format format, const uint32_t *sizes) {
    (void)format;
    f->encodes = true;
    ValueId q = input(f, sizes[0] * sizes[2], 2), k = input(f, sizes[1] * sizes[2], 1);
    ValueId v = input(f, sizes[1] * sizes[3], 1);
    tap(f, op_bidirectional(&f->builder, q, k, v,
                            (BidirectionalOp){sizes[0], sizes[1], 1 / sqrtf((float)sizes[2])}));
}

/* heads, head width, window: what a layer has in a tower for sound */
static void relative_case(Fixture *f, Format format, const uint32_t *sizes) {
    (void)format;
    Builder *b = &f->builder;
    uint32_t width = sizes[0] * sizes[1];
    f->encodes = true;
    RelativeOp attention = {sizes[0], 1 / sqrtf((float)sizes[1]), sizes[2] ? 2 : 0, sizes[2]};
    for (int i = 0; !sizes[2] && i < 2; i++) attention.biases[i] = random_vector(f, width, -1, 1);
    ValueId q = input(f, width, 2), kv = input(f, 2 * width, 1),
            distances = input(f, sizes[2] ? width : 2 * width, 1);
    tap(f, op_relative(b, q, kv, distances, attention));
    tap(f, op_blend(b, op_clamp(b, q, -1, 1.5f), 0, (BlendOp){5, random_vector(f, 5 * width, -1, 1), 2}));
}

/* width: embeddings of three parts */
static void embedding_parts_case(Fixture *f, Format format, const uint32_t *sizes) {
    (void)format;
    Builder *b = &f->builder;
    f->embedding_width = 3 * sizes[0];
    ValueId last = op_embedding_part(b, sizes[0], 2), x = input(f, sizes[0], 1);
    x = op_add(b, x, op_embed_tokens(b, random_matrix(f, FORMAT_F16, sizes[0], TABLE_ROWS + 9, 1), 9));
    tap(f, op_add(b, x, last));
}

/* heads, head width: a tower's layer, with no tokens, no state and no selected rows */
static void encoder_block_case(Fixture *f, Format format, const uint32_t *sizes) {
    Builder *b = &f->builder;
    uint32_t width = f->embedding_width = sizes[0] * sizes[1];
    f->encodes = f->no_tokens = true;
    ValueId x = op_input(b, width);
    x = op_add(b, x, op_lookup(b, random_matrix(f, format, width, TABLE_ROWS, 1), 2));
    ValueId q = project(f, format, x, width), k = project(f, format, x, width),
            v = project(f, format, x, width);
    x = op_bidirectional(b, q, k, v, (BidirectionalOp){sizes[0], sizes[0], 1 / sqrtf((float)sizes[1])});
    x = op_norm(b, x, (NormOp){width, 1e-5f, .centred = true});
    tap(f, project(f, format, op_activate(b, project(f, format, x, 2 * width), ACTIVATION_GELU), width));
}

/* heads, head width, pairs, adjacent */
static void rope_case(Fixture *f, Format format, const uint32_t *sizes) {
    (void)format;
    tap(f, op_rope(&f->builder, input(f, sizes[0] * sizes[1], 1), rotation(f, sizes[1], sizes[2], sizes[3])));
}

/* inputs, outputs, RMS of the input */
static void project_case(Fixture *f, Format format, const uint32_t *sizes) {
    ValueId x = input(f, sizes[0], (float)sizes[2]);
    tap(f, op_project(&f->builder, x, weights(f, format, sizes[0], sizes[1]),
                      random_vector(f, sizes[1], -1, 1)));
    Matrix interleaved = weights(f, format, sizes[0], 2 * sizes[1]);
    interleaved.outputs = sizes[1];
    interleaved.run = sizes[1] % 2 ? 1 : sizes[1] / 2;
    interleaved.stride = 2 * interleaved.run;
    tap(f, op_project(&f->builder, x, interleaved, NULL));
}

static void rescale(Fixture *f, const Matrix *matrices, uint32_t count) {
    const float *scales = random_vector(f, count, 0.3f, 2);
    for (uint32_t i = 0; i < count; i++) ((Matrix *)matrices)[i].scale = scales[i];
}

/* width, inner width, experts, picks: every matrix has a second scale, and each product a GELU */
static void scaled_case(Fixture *f, Format format, const uint32_t *sizes) {
    Builder *b = &f->builder;
    Matrix m[] = {random_matrix(f, format, sizes[0], TABLE_ROWS, 1), weights(f, format, sizes[0], sizes[1]),
                  weights(f, format, sizes[0], sizes[1]), weights(f, format, sizes[1], sizes[0])};
    rescale(f, m, COUNT_OF(m));
    ValueId x = tap(f, op_embed_tokens(b, m[0], 0)), gate = op_project(b, x, m[1], NULL),
            up = op_project(b, x, m[2], NULL);
    ValueId y = op_project(b, op_gate(b, up, gate, ACTIVATION_GELU_TANH), m[3], NULL);
    tap(f, op_add(b, x, norm(f, y, sizes[0])));
    RouteOp route = {true, true, random_vector(f, sizes[2], -0.1f, 0.1f),
                     random_vector(f, sizes[2], 0.5f, 2)};
    ExpertBank experts = bank(f, format, format, sizes[2], sizes[0], sizes[1]);
    rescale(f, experts.gate, 3 * sizes[2]);
    ValueId picks = op_route(b, input(f, sizes[2], 1), sizes[3], route);
    tap(f, op_experts(b, x, picks, experts, (ExpertsOp){0, ACTIVATION_GELU_TANH}));
}

/* heads, KV heads, key width, value width, key format, value format */
static void attention_case(Fixture *f, Format format, const uint32_t *sizes) {
    (void)format;
    ValueId q = input(f, sizes[0] * sizes[2], 2), k = input(f, sizes[1] * sizes[2], 1);
    ValueId v = input(f, sizes[1] * sizes[3], 1);
    tap(f,
        op_attention(&f->builder, q, k, v, sizes[1], (AttentionOp){0, sizes[0], 1 / sqrtf((float)sizes[2])}));
    f->builder.program.states->key_format = sizes[4];
    f->builder.program.states->value_format = sizes[5];
}

/* heads, KV heads, head width, window, whether it is a ring, and its format. Later ops read the first one's
 * state, the last for selected rows only.
 */
static void window_case(Fixture *f, Format format, const uint32_t *sizes) {
    (void)format;
    Builder *b = &f->builder;
    ValueId q = input(f, sizes[0] * sizes[2], 2), k = input(f, sizes[1] * sizes[2], 1);
    ValueId v = input(f, sizes[1] * sizes[2], 1);
    AttentionOp attention = {0, sizes[0], 1 / sqrtf((float)sizes[2]), sizes[3],
                             random_vector(f, sizes[0], -1, 5)};
    tap(f, op_attention(b, q, k, v, sizes[1], attention));
    b->layer++;
    attention = (AttentionOp){0, sizes[0], attention.scale, sizes[3] + 9, .period = 23, .growth = 0.1f};
    tap(f, op_shared_attention(b, input(f, sizes[0] * sizes[2], 2), attention));
    q = op_rope(b, input(f, sizes[0] * sizes[2], 2), rotation(f, sizes[2], sizes[2] / 2, false));
    tap(f, op_select(b, op_shared_attention(b, q, attention)));
    if (!sizes[4]) return;
    b->program.states->key_format = b->program.states->value_format = sizes[5];
    program_use_rings(&b->program, UINT32_MAX);
}

/* heads, KV heads, head width, window: what a drafter's block has */
static void ahead_case(Fixture *f, Format format, const uint32_t *sizes) {
    (void)format;
    Builder *b = &f->builder;
    uint32_t width = sizes[0] * sizes[2];
    f->encodes = true;
    ValueId q = input(f, width, 2), k = input(f, sizes[1] * sizes[2], 1),
            v = input(f, sizes[1] * sizes[2], 1);
    AttentionOp attention = {0, sizes[0], 1 / sqrtf((float)sizes[2]), sizes[3], .sees_ahead = true};
    tap(f, op_attention(b, q, k, v, sizes[1], attention));
    tap(f, op_shared_attention(b, q, (AttentionOp){0, sizes[0], attention.scale, .sees_ahead = true}));
    tap(f, op_shared_attention(b, q, (AttentionOp){0, sizes[0], attention.scale, .skips_first = true}));
    tap(f, op_shared_attention(b, q,
                               (AttentionOp){0, sizes[0], attention.scale, sizes[3], .sees_blocks = true}));
    tap(f, op_blend(b, q, input(f, 3 * sizes[0], 1), (BlendOp){3, random_vector(f, 3 * width, -1, 1)}));
}

/* heads, groups, head width, state width */
static void mamba_case(Fixture *f, Format format, const uint32_t *sizes) {
    (void)format;
    uint32_t channels = sizes[0] * sizes[2] + 2 * sizes[1] * sizes[3];
    ConvOp conv = {0, 3, random_vector(f, 3 * channels, -1, 1), random_vector(f, channels, -1, 1),
                   ACTIVATION_NONE};
    ValueId xbc = tap(f, op_conv(&f->builder, input(f, channels, 1), conv));
    MambaOp mamba = {0, sizes[0], sizes[1], sizes[2], sizes[3], random_vector(f, sizes[0], -1, -0.01f)};
    mamba.bias = random_vector(f, sizes[0], -4, 1);
    mamba.skip = random_vector(f, sizes[0], -2, 2);
    tap(f, op_mamba(&f->builder, xbc, input(f, sizes[0], 2), mamba));
}

/* parts, inputs of each, outputs of each */
static void parts_case(Fixture *f, Format format, const uint32_t *sizes) {
    Builder *b = &f->builder;
    ValueId x = op_slice(b, input(f, sizes[0] * sizes[1] + 8, 1), 3, sizes[0] * sizes[1]);
    x = op_project_parts(b, x, weights(f, format, sizes[1], sizes[0] * sizes[2]), sizes[0]);
    tap(f, op_join(b, x, input(f, sizes[0] * 5, 1), sizes[0]));
}

/* experts, picks, groups, kept groups */
static void routing_case(Fixture *f, Format format, const uint32_t *sizes) {
    (void)format;
    ValueId x = input(f, sizes[0], 1.5f);
    const float *bias = random_vector(f, sizes[0], -0.1f, 0.1f),
                *scales = random_vector(f, sizes[0], 0.5f, 2);
    for (unsigned ways = 1; ways < 32; ways++) {
        RouteOp route = {
            ways & 1, ways & 2, ways & 4 ? bias : NULL, ways & 8 ? scales : NULL, ways & 16 ? sizes[2] : 0,
            sizes[3]};
        tap(f, op_route(&f->builder, x, sizes[1], route));
    }
}

/* width, inner width, experts, picks. One bank has no gates, and the other is clamped and has biases. */
static void other_experts_case(Fixture *f, Format format, const uint32_t *sizes) {
    Builder *b = &f->builder;
    ValueId x = input(f, sizes[0], 1), picks = op_route(b, input(f, sizes[2], 1), sizes[3], (RouteOp){true});
    ExpertBank experts = bank(f, format, partner(format), sizes[2], sizes[0], sizes[1]);
    experts.gate = NULL;
    tap(f, op_experts(b, x, picks, experts, (ExpertsOp){0, ACTIVATION_RELU_SQUARED}));
    b->layer++;
    experts = bank(f, format, format, sizes[2], sizes[0], sizes[1]);
    experts.gate_bias = random_vector(f, sizes[2] * sizes[1], -1, 1);
    experts.up_bias = random_vector(f, sizes[2] * sizes[1], -1, 1);
    experts.down_bias = random_vector(f, sizes[2] * sizes[0], -1, 1);
    tap(f, op_experts(b, x, picks, experts, (ExpertsOp){0, ACTIVATION_GELU_SIGMOID, {1.2f, 0.9f, 0.7f}}));
}

/* width, taps */
static void conv_case(Fixture *f, Format format, const uint32_t *sizes) {
    (void)format;
    ConvOp conv = {0, sizes[1], random_vector(f, sizes[0] * sizes[1], -1, 1)};
    tap(f, op_conv(&f->builder, input(f, sizes[0], 1), conv));
}

/* K heads, V heads, key width, value width, tiled */
static void delta_case(Fixture *f, Format format, const uint32_t *sizes) {
    (void)format;
    ValueId qkv = input(f, 2 * sizes[0] * sizes[2] + sizes[1] * sizes[3], 1);
    ValueId a = input(f, sizes[1], 2), b = input(f, sizes[1], 2);
    tap(f, op_delta(&f->builder, qkv, a, b, delta_rule(f, sizes)));
}

/* width, picks. A bfloat16 table is full of ties. */
static void picks_case(Fixture *f, Format format, const uint32_t *sizes) {
    (void)format;
    Builder *b = &f->builder;
    ValueId x = op_embed(b, random_matrix(f, FORMAT_BF16, sizes[0], TABLE_ROWS, 3));
    tap(f, op_top(b, op_select(b, x), sizes[1]));
    if (sizes[0] > 1024) return; /* a vocabulary, not a router */
    tap(f, op_route(b, x, sizes[1], (RouteOp){true}));
    tap(f, op_route(b, x, sizes[1], (RouteOp){false}));
}

/* width, inner width, experts, picks. Two banks, whose records differ in size. */
static void experts_case(Fixture *f, Format format, const uint32_t *sizes) {
    Builder *b = &f->builder;
    for (; b->layer < 2; b->layer++) {
        ValueId x = input(f, sizes[0], 1),
                picks = op_route(b, input(f, sizes[2], 1), sizes[3], (RouteOp){true});
        tap(f, op_experts(b, x, picks,
                          bank(f, format, b->layer ? partner(format) : format, sizes[2], sizes[0], sizes[1]),
                          (ExpertsOp){0}));
    }
}

static ValueId feed_forward(Fixture *f, Format format, ValueId h, uint32_t inner) {
    ValueId gate = project(f, format, h, inner), up = project(f, format, h, inner);
    return project(f, partner(format), op_gate(&f->builder, up, gate, ACTIVATION_SILU),
                   value_width(&f->builder.program, h));
}

/* The residual stream starts small, so that it does not hide a block's error. */
static ValueId residual(Fixture *f, uint32_t width) {
    return input(f, width, 0.05f);
}

/* width, inner width, vocabulary: a layer's second half, then the output head */
static void dense_block_case(Fixture *f, Format format, const uint32_t *sizes) {
    Builder *b = &f->builder;
    ValueId x = residual(f, sizes[0]);
    x = op_add(b, x, feed_forward(f, format, norm(f, x, sizes[0]), sizes[1]));
    b->layer++;
    tap(f, project(f, format, tap(f, norm(f, op_select(b, x), sizes[0])), sizes[2]));
}

/* width, heads, KV heads, head width, pairs, with norms and gate */
static void attention_block_case(Fixture *f, Format format, const uint32_t *sizes) {
    Builder *b = &f->builder;
    uint32_t head = sizes[3];
    ValueId x = residual(f, sizes[0]), h = norm(f, x, sizes[0]);
    ValueId q = project(f, format, h, sizes[1] * head), k = project(f, format, h, sizes[2] * head);
    ValueId v = project(f, partner(format), h, sizes[2] * head), gate = 0;
    if (sizes[5]) {
        gate = project(f, format, h, sizes[1] * head);
        q = norm(f, q, head);
        k = norm(f, k, head);
    }
    RopeOp rope = rotation(f, head, sizes[4], !sizes[5]);
    q = op_rope(b, q, rope);
    k = op_rope(b, k, rope);
    ValueId mixed = op_attention(b, q, k, v, sizes[2], (AttentionOp){0, sizes[1], 1 / sqrtf((float)head)});
    if (gate) mixed = op_gate(b, mixed, gate, ACTIVATION_SIGMOID);
    tap(f, op_add(b, x, project(f, format, mixed, sizes[0])));
}

/* K heads, V heads, key width, value width, tiled, width */
static void delta_block_case(Fixture *f, Format format, const uint32_t *sizes) {
    Builder *b = &f->builder;
    uint32_t values = sizes[1] * sizes[3], channels = 2 * sizes[0] * sizes[2] + values;
    ValueId x = residual(f, sizes[5]), h = norm(f, x, sizes[5]);
    ValueId qkv = project(f, partner(format), h, channels), z = project(f, format, h, values);
    ValueId decay = project(f, FORMAT_F32, h, sizes[1]), strength = project(f, format, h, sizes[1]);
    qkv = op_conv(b, qkv, (ConvOp){0, 4, random_vector(f, channels * 4, -1, 1)});
    DeltaOp delta = delta_rule(f, sizes);
    /* A head that forgets at once gives (k . q) v, and normalising that is ill-conditioned near k . q = 0. */
    delta.rate = random_vector(f, sizes[1], -0.2f, -0.01f);
    ValueId mixed =
        op_gate(b, norm(f, op_delta(b, qkv, decay, strength, delta), sizes[3]), z, ACTIVATION_SILU);
    tap(f, op_add(b, x, project(f, format, mixed, sizes[5])));
}

/* width, inner width, experts, picks */
static void moe_block_case(Fixture *f, Format format, const uint32_t *sizes) {
    Builder *b = &f->builder;
    ValueId x = residual(f, sizes[0]), h = norm(f, x, sizes[0]);
    ValueId scores = project(f, FORMAT_F32, h, sizes[2]), shared_gate = project(f, FORMAT_F32, h, 1);
    ValueId shared = op_gate(b, feed_forward(f, format, h, sizes[1]), shared_gate, ACTIVATION_SIGMOID);
    ValueId picks = tap(f, op_route(b, scores, sizes[3], (RouteOp){true}));
    ValueId routed = op_experts(b, h, picks, bank(f, format, partner(format), sizes[2], sizes[0], sizes[1]),
                                (ExpertsOp){0});
    x = op_add(b, x, op_add(b, routed, shared));
    b->layer++;
    tap(f, norm(f, x, sizes[0]));
}

const Case cases[] = {
    {"embed", embed_case, {512}, FLOAT, FORMATS_EVERY},
    {"embed odd", embed_case, {37}, FLOAT, FORMATS_FLOAT},
    {"elementwise", elementwise_case, {2560, 2560}, FLOAT},
    {"elementwise heads", elementwise_case, {768, 128}, FLOAT},
    {"elementwise odd", elementwise_case, {111, 37}, FLOAT},
    {"layer norm", layer_norm_case, {384, 384}, FLOAT},
    {"layer norm odd", layer_norm_case, {111, 37}, FLOAT},
    {"hadamard", hadamard_case, {192, 64}, FLOAT},
    {"hadamard narrow", hadamard_case, {6, 2}, FLOAT},
    {"activations odd", activations_case, {111, 2}, FLOAT},
    {"activations large", activations_case, {64, 60}, FLOAT},
    {"bidirectional 32", bidirectional_case, {3, 3, 32, 32}, CACHED},
    {"bidirectional 72", bidirectional_case, {2, 2, 72, 72}, CACHED, FORMATS_NONE, 290},
    {"bidirectional odd", bidirectional_case, {6, 2, 22, 10}, CACHED},
    {"relative", relative_case, {2, 64, 0}, FLOAT, FORMATS_NONE, 70},
    {"relative window odd", relative_case, {3, 21, 12}, FLOAT, FORMATS_NONE, 70},
    {"embedding parts", embedding_parts_case, {43}, FLOAT, FORMATS_NONE, 70},
    {"encoder block", encoder_block_case, {2, 32}, CACHED_CHAIN, FORMATS_SMALL_BLOCK, 70},
    {"encoder block odd", encoder_block_case, {3, 14}, CACHED_CHAIN, FORMATS_FLOAT, 70},
    {"rope partial", rope_case, {3, 256, 32, false}, FLOAT},
    {"rope adjacent", rope_case, {5, 64, 32, true}, FLOAT},
    {"rope odd", rope_case, {3, 22, 7, false}, FLOAT},
    {"project", project_case, {1280, 272, 1}, PRODUCT, FORMATS_BASIC},
    {"project small", project_case, {768, 70, 1}, PRODUCT, FORMATS_EVERY, 70},
    {"project deep", project_case, {9216, 48, 1}, PRODUCT, FORMATS_BASIC},
    {"project large values", project_case, {256, 37, 100000}, PRODUCT, FORMATS_BASIC},
    {"project one output", project_case, {512, 1, 1}, PRODUCT, FORMATS_BASIC},
    {"project wide", project_case, {160, 11500, 1}, PRODUCT, FORMATS_NONE},
    {"project very deep", project_case, {28672, 16, 1}, PRODUCT, FORMATS_NONE},
    {"project narrow", project_case, {96, 200, 1}, PRODUCT, FORMATS_SMALL_BLOCK},
    {"project odd", project_case, {41, 19, 1}, PRODUCT, FORMATS_FLOAT},
    {"second scales", scaled_case, {64, 96, 6, 2}, CHAIN, FORMATS_SMALL_BLOCK, 70},
    {"attention 64", attention_case, {9, 3, 64, 64}, CACHED},
    {"attention 128", attention_case, {4, 4, 128, 128}, CACHED},
    {"attention 256", attention_case, {12, 2, 256, 256}, CACHED},
    {"attention wide group", attention_case, {20, 1, 96, 96}, CACHED},
    {"attention odd", attention_case, {6, 2, 22, 10}, CACHED},
    {"attention long", attention_case, {4, 1, 128, 128}, CACHED, FORMATS_NONE, 1300},
    {"attention 512", attention_case, {2, 1, 512, 320}, CACHED},
    {"attention latent", attention_case, {20, 1, 576, 512}, CACHED, FORMATS_NONE, 100},
    {"attention wide int8",
     attention_case,
     {2, 1, 320, 512, KV_INT8, KV_INT8},
     ROUNDED(0.006),
     FORMATS_NONE,
     100},
    {"attention int8", attention_case, {8, 2, 192, 160, KV_INT8, KV_INT8}, ROUNDED(0.006)},
    {"attention fp8", attention_case, {4, 2, 80, 128, KV_FP8, KV_FP8}, ROUNDED(0.027)},
    {"attention fp4", attention_case, {4, 1, 112, 80, KV_FP4, KV_FP4}, ROUNDED(0.09)},
    {"attention fp8 fp4 odd", attention_case, {6, 2, 22, 25, KV_FP8, KV_FP4}, ROUNDED(0.09)},
    {"attention k4v2", attention_case, {2, 1, 72, 64, KV_LLOYD4, KV_VQ2}, ROUNDED(0.2), FORMATS_NONE, 1000},
    {"attention vq2 uneven",
     attention_case,
     {2, 1, 22, 25, KV_VQ2, KV_VQ2},
     ROUNDED(0.32),
     FORMATS_NONE,
     900},
    {"window", window_case, {4, 2, 64, 128}, CACHED, FORMATS_NONE, 290},
    {"window 512", window_case, {2, 1, 512, 40}, CACHED},
    {"window ring", window_case, {4, 2, 64, 57, true}, CACHED, FORMATS_NONE, 700},
    {"window ring odd", window_case, {3, 3, 22, 58, true}, CACHED, FORMATS_NONE, 500},
    {"window ring int8", window_case, {4, 2, 64, 100, true, KV_INT8}, ROUNDED(0.006), FORMATS_NONE, 500},
    {"window odd", window_case, {3, 3, 22, 5}, CACHED},
    {"window wide group", window_case, {16, 1, 32, 65}, CACHED},
    {"ahead", ahead_case, {4, 2, 64, 70}, CACHED},
    {"ahead odd", ahead_case, {3, 1, 22, 5}, CACHED},
    {"mamba", mamba_case, {4, 2, 64, 128}, FLOAT},
    {"mamba odd", mamba_case, {6, 3, 37, 11}, FLOAT},
    {"mamba wide", mamba_case, {2, 1, 9, 300}, FLOAT},
    {"parts", parts_case, {3, 256, 96}, PRODUCT, FORMATS_BASIC, 70},
    {"parts narrow", parts_case, {5, 64, 21}, PRODUCT, FORMATS_SMALL_BLOCK, 70},
    {"parts odd", parts_case, {7, 13, 3}, PRODUCT, FORMATS_FLOAT},
    {"routing", routing_case, {128, 8, 8, 4}, FLOAT, FORMATS_NONE, 70},
    {"routing odd", routing_case, {15, 4, 5, 2}, FLOAT},
    {"other experts", other_experts_case, {96, 64, 5, 2}, CHAIN, FORMATS_SMALL_BLOCK, 70},
    {"other experts odd", other_experts_case, {41, 19, 5, 2}, CHAIN, FORMATS_FLOAT},
    {"conv", conv_case, {1024, 4}, FLOAT},
    {"conv odd", conv_case, {77, 3}, FLOAT},
    {"conv long", conv_case, {40, 9}, FLOAT},
    {"conv one tap", conv_case, {40, 1}, FLOAT},
    {"delta", delta_case, {2, 6, 128, 128, true}, {1e-4, 1e-2}},
    {"delta grouped", delta_case, {2, 4, 64, 32, false}, {1e-4, 1e-2}},
    {"delta odd", delta_case, {3, 6, 12, 21, true}, {1e-4, 1e-2}},
    {"delta wide", delta_case, {1, 2, 200, 20, false}, {1e-4, 1e-2}},
    {"picks", picks_case, {256, 8}, FLOAT},
    {"picks all", picks_case, {5, 5}, FLOAT},
    {"picks vocabulary", picks_case, {50021, 64}, FLOAT},
    {"experts", experts_case, {512, 256, 11, 3}, CHAIN, FORMATS_BASIC},
    {"experts small", experts_case, {256, 256, 3, 1}, CHAIN, FORMATS_EVERY, 12},
    {"experts crowded", experts_case, {768, 256, 3, 2}, CHAIN, FORMATS_BASIC},
    {"experts many", experts_case, {32, 32, 300, 10}, CHAIN, FORMATS_NONE},
    {"experts narrow", experts_case, {96, 32, 40, 8}, CHAIN, FORMATS_SMALL_BLOCK},
    {"experts odd", experts_case, {41, 19, 5, 2}, CHAIN, FORMATS_FLOAT},
    {"dense block", dense_block_case, {512, 768, 1003}, CHAIN, FORMATS_BASIC},
    {"dense block odd", dense_block_case, {41, 75, 99}, CHAIN, FORMATS_FLOAT},
    {"attention block gated", attention_block_case, {256, 4, 2, 256, 32, true}, CACHED_CHAIN, FORMATS_BASIC},
    {"attention block", attention_block_case, {192, 3, 1, 64, 32, false}, CACHED_CHAIN, FORMATS_SMALL_BLOCK},
    {"attention block odd", attention_block_case, {41, 6, 2, 24, 3, true}, CACHED_CHAIN, FORMATS_FLOAT},
    {"delta block", delta_block_case, {2, 4, 128, 128, true, 256}, CHAIN, FORMATS_BASIC},
    {"delta block odd", delta_block_case, {2, 6, 12, 20, false, 41}, CHAIN, FORMATS_FLOAT},
    {"moe block", moe_block_case, {256, 256, 16, 4}, CHAIN, FORMATS_BASIC},
    {"moe block odd", moe_block_case, {41, 19, 7, 2}, CHAIN, FORMATS_FLOAT},
};
const size_t case_count = COUNT_OF(cases);
