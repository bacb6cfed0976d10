#include "program/builder.h"

#include <stdarg.h>
#include <stdio.h>

void builder_fail(Builder *builder, ErrorCode code, const char *format, ...) {
    if (builder->failed) return;
    builder->failed = true;
    *builder->error = (Error){.code = code};
    va_list args;
    va_start(args, format);
    vsnprintf(builder->error->message, sizeof builder->error->message, format, args);
    va_end(args);
}

void *builder_alloc(Builder *builder, size_t count, size_t size) {
    void *items = builder->failed ? NULL : arena_alloc(&builder->program.arena, count, size);
    if (!items) builder_fail(builder, ERROR_OUT_OF_MEMORY, "out of memory");
    return items;
}

/* Makes room for one more item in one of the program's arrays. */
static bool make_room(Builder *builder, void *items, size_t *capacity, uint32_t count, size_t size) {
    if (!builder->failed && !mem_grow(items, capacity, count + 1, size))
        builder_fail(builder, ERROR_OUT_OF_MEMORY, "out of memory");
    return !builder->failed;
}

static ValueId add_value(Builder *builder, Value value) {
    Program *p = &builder->program;
    if (!make_room(builder, &p->values, &builder->value_capacity, p->value_count, sizeof value)) return 0;
    p->values[p->value_count] = value;
    return p->value_count++;
}

uint32_t builder_add_state(Builder *builder, State state) {
    Program *p = &builder->program;
    if (!make_room(builder, &p->states, &builder->state_capacity, p->state_count, sizeof state)) return 0;
    p->states[p->state_count] = state;
    return p->state_count++;
}

void builder_start(Builder *builder, Error *error) {
    *builder = (Builder){.error = error};
    add_value(builder, (Value){0}); /* so that no value has id 0 */
}

bool builder_finish(Builder *builder, Program *program) {
    if (builder->failed) program_free(&builder->program);
    *program = builder->program;
    return !builder->failed;
}

static uint32_t width(const Builder *builder, ValueId value) {
    return builder->failed ? 0 : value_width(&builder->program, value);
}

/* Fails unless the op's shapes agree. Returns whether building goes on. */
static bool require(Builder *builder, OpKind kind, bool shapes_agree) {
    if (!shapes_agree)
        builder_fail(builder, ERROR_BAD_MODEL, "the sizes that meet in layer %u's %s do not fit together",
                     builder->layer, op_name(kind));
    return !builder->failed;
}

static bool takes_selected_rows(OpKind kind) {
    return kind == OP_NORM || kind == OP_PROJECT || kind == OP_ADD || kind == OP_GATE || kind == OP_TOP ||
           kind == OP_SCALE || kind == OP_HADAMARD || kind == OP_ACTIVATE || kind == OP_SLICE ||
           kind == OP_JOIN || kind == OP_CLAMP || kind == OP_MIX;
}

static ValueId emit(Builder *builder, Op op, uint32_t out_width) {
    Program *p = &builder->program;
    if (!make_room(builder, &p->ops, &builder->op_capacity, p->op_count, sizeof op)) return 0;
    bool selected = p->values[op.in[0]].selected, agree = out_width > 0;
    for (int i = 0; i < OP_MAX_INPUTS && op.in[i]; i++) {
        Value *in = &p->values[op.in[i]];
        agree =
            agree && in->selected == selected &&
            (in->type == VALUE_PICKS) ==
                (op.kind == OP_INDEX ? i == 2 : (op.kind == OP_EXPERTS || op.kind == OP_SPARSE) && i == 1);
        in->readers++;
    }
    if (!require(builder, op.kind, agree && (!selected || takes_selected_rows(op.kind)))) return 0;
    op.layer = builder->drafts ? p->layers : builder->layer;
    bool picks = op.kind == OP_ROUTE || op.kind == OP_TOP || op.kind == OP_INDEX;
    op.out = add_value(builder, (Value){.type = picks ? VALUE_PICKS : VALUE_FLOATS,
                                        .width = out_width,
                                        .selected = selected || op.kind == OP_SELECT,
                                        .producer = p->op_count});
    p->ops[p->op_count++] = op;
    if (!builder->drafts) p->layers = op.layer + 1;
    return op.out;
}

static bool divides(uint64_t part, uint64_t whole) {
    return part > 0 && whole % part == 0;
}

ValueId op_embed(Builder *builder, Matrix table) {
    return emit(builder, (Op){.kind = OP_EMBED, .embed = {table}}, table.inputs);
}

ValueId op_embed_tokens(Builder *builder, Matrix table, uint32_t shift) {
    return emit(builder, (Op){.kind = OP_EMBED, .embed = {table, .tokens_only = true, shift}}, table.inputs);
}

ValueId op_embedding_part(Builder *builder, uint32_t width, uint32_t part) {
    require(builder, OP_EMBED, part > 0);
    return emit(builder, (Op){.kind = OP_EMBED, .embed = {.part = part}}, width);
}

ValueId op_input(Builder *builder, uint32_t width) {
    return emit(builder, (Op){.kind = OP_INPUT}, width);
}

ValueId op_lookup(Builder *builder, Matrix table, uint32_t axis) {
    require(builder, OP_LOOKUP, axis < 3);
    return emit(builder, (Op){.kind = OP_LOOKUP, .lookup = {table, axis}}, table.inputs);
}

ValueId op_ngrams(Builder *builder, NgramOp ngrams) {
    uint64_t rows = (uint64_t)(ngrams.longest - 1) * ngrams.heads;
    require(builder, OP_NGRAMS,
            ngrams.longest <= LONGEST_NGRAM && rows <= MOST_NGRAM_ROWS && (!ngrams.map || ngrams.words));
    for (size_t i = 0; !builder->failed && i < rows; i++)
        require(builder, OP_NGRAMS,
                ngrams.offsets[i] >= 0 && ngrams.sizes[i] > 0 &&
                    ngrams.sizes[i] <= ngrams.table.outputs - ngrams.offsets[i]);
    return emit(builder, (Op){.kind = OP_NGRAMS, .ngrams = ngrams}, (uint32_t)rows * ngrams.table.inputs);
}

ValueId op_canvas(Builder *builder, uint32_t hint_width) {
    return emit(builder, (Op){.kind = OP_CANVAS}, 1 + hint_width);
}

ValueId op_position(Builder *builder) {
    return emit(builder, (Op){.kind = OP_POSITION}, 3);
}

ValueId op_scale(Builder *builder, ValueId x, ScaleOp scale) {
    return emit(builder, (Op){.kind = OP_SCALE, .in = {x}, .scale = scale}, width(builder, x));
}

ValueId op_clamp(Builder *builder, ValueId x, float low, float high) {
    require(builder, OP_CLAMP, low <= high);
    return emit(builder, (Op){.kind = OP_CLAMP, .in = {x}, .clamp = {low, high}}, width(builder, x));
}

ValueId op_hadamard(Builder *builder, ValueId x, HadamardOp hadamard) {
    uint32_t block = hadamard.block;
    require(builder, OP_HADAMARD, divides(block, width(builder, x)) && (block & (block - 1)) == 0);
    return emit(builder, (Op){.kind = OP_HADAMARD, .in = {x}, .hadamard = hadamard}, width(builder, x));
}

ValueId op_activate(Builder *builder, ValueId x, Activation activation) {
    return emit(builder, (Op){.kind = OP_ACTIVATE, .in = {x}, .activation = activation}, width(builder, x));
}

ValueId op_norm(Builder *builder, ValueId x, NormOp norm) {
    require(builder, OP_NORM, divides(norm.group, width(builder, x)));
    return emit(builder, (Op){.kind = OP_NORM, .in = {x}, .norm = norm}, width(builder, x));
}

ValueId op_project(Builder *builder, ValueId x, Matrix matrix, const float *bias) {
    require(builder, OP_PROJECT, matrix.inputs == width(builder, x));
    return emit(builder, (Op){.kind = OP_PROJECT, .in = {x}, .project = {matrix, bias}}, matrix.outputs);
}

ValueId op_project_parts(Builder *builder, ValueId x, Matrix matrix, uint32_t parts) {
    require(builder, OP_PROJECT,
            divides(parts, matrix.outputs) && (uint64_t)parts * matrix.inputs == width(builder, x));
    return emit(builder, (Op){.kind = OP_PROJECT, .in = {x}, .project = {matrix, .parts = parts}},
                matrix.outputs);
}

ValueId op_slice(Builder *builder, ValueId x, uint32_t first, uint32_t count) {
    require(builder, OP_SLICE, (uint64_t)first + count <= width(builder, x));
    return emit(builder, (Op){.kind = OP_SLICE, .in = {x}, .slice = {first}}, count);
}

ValueId op_join(Builder *builder, ValueId a, ValueId b, uint32_t parts) {
    require(builder, OP_JOIN, divides(parts, width(builder, a)) && divides(parts, width(builder, b)));
    return emit(builder, (Op){.kind = OP_JOIN, .in = {a, b}, .join = {parts}},
                width(builder, a) + width(builder, b));
}

ValueId op_add(Builder *builder, ValueId a, ValueId b) {
    require(builder, OP_ADD, width(builder, a) == width(builder, b));
    return emit(builder, (Op){.kind = OP_ADD, .in = {a, b}}, width(builder, a));
}

ValueId op_mix(Builder *builder, ValueId x, ValueId weights, MixOp mix) {
    if (!require(builder, OP_MIX,
                 divides(mix.from, width(builder, x)) && mix.from <= MOST_STREAMS && mix.to <= MOST_STREAMS &&
                     (!weights || width(builder, weights) == mix.from * mix.to)))
        return 0;
    return emit(builder, (Op){.kind = OP_MIX, .in = {x, weights}, .mix = mix},
                width(builder, x) / mix.from * mix.to);
}

ValueId op_sinkhorn(Builder *builder, ValueId x, SinkhornOp sinkhorn) {
    require(builder, OP_SINKHORN,
            sinkhorn.size <= MOST_STREAMS && width(builder, x) == sinkhorn.size * sinkhorn.size);
    return emit(builder, (Op){.kind = OP_SINKHORN, .in = {x}, .sinkhorn = sinkhorn}, width(builder, x));
}

ValueId op_likeness(Builder *builder, ValueId a, ValueId b, uint32_t runs) {
    require(builder, OP_LIKENESS, width(builder, a) == width(builder, b) && divides(runs, width(builder, a)));
    return emit(builder, (Op){.kind = OP_LIKENESS, .in = {a, b}}, runs);
}

ValueId op_gate(Builder *builder, ValueId x, ValueId gate, Activation activation) {
    require(builder, OP_GATE, divides(width(builder, gate), width(builder, x)));
    return emit(builder, (Op){.kind = OP_GATE, .in = {x, gate}, .gate = {activation}}, width(builder, x));
}

ValueId op_rope_at(Builder *builder, ValueId x, ValueId position, RopeOp rope) {
    require(builder, OP_ROPE,
            divides(rope.head_width, width(builder, x)) && rope.pairs > 0 &&
                rope.first + 2 * (uint64_t)rope.pairs <= rope.head_width &&
                (!position || width(builder, position) == 3));
    return emit(builder, (Op){.kind = OP_ROPE, .in = {x, position}, .rope = rope}, width(builder, x));
}

ValueId op_rope(Builder *builder, ValueId x, RopeOp rope) {
    return op_rope_at(builder, x, 0, rope);
}

static bool heads_fit(const Builder *builder, ValueId q, ValueId k, ValueId v, uint32_t heads,
                      uint32_t kv_heads) {
    uint32_t keys = width(builder, k), values = width(builder, v);
    return divides(kv_heads, heads) && divides(kv_heads, keys) && divides(kv_heads, values) &&
           width(builder, q) == (uint64_t)heads * (keys / kv_heads);
}

ValueId op_bidirectional(Builder *builder, ValueId q, ValueId k, ValueId v, BidirectionalOp attention) {
    if (!require(builder, OP_BIDIRECTIONAL, heads_fit(builder, q, k, v, attention.heads, attention.kv_heads)))
        return 0;
    return emit(builder, (Op){.kind = OP_BIDIRECTIONAL, .in = {q, k, v}, .bidirectional = attention},
                width(builder, v) / attention.kv_heads * attention.heads);
}

ValueId op_relative(Builder *builder, ValueId q, ValueId kv, ValueId distances, RelativeOp attention) {
    uint32_t all = width(builder, q);
    require(builder, OP_RELATIVE,
            divides(attention.heads, all) && width(builder, kv) == 2 * all &&
                width(builder, distances) == (attention.window ? all : 2 * all));
    return emit(builder, (Op){.kind = OP_RELATIVE, .in = {q, kv, distances}, .relative = attention}, all);
}

ValueId op_attention(Builder *builder, ValueId q, ValueId k, ValueId v, uint32_t kv_heads,
                     AttentionOp attention) {
    if (!require(builder, OP_ATTENTION, heads_fit(builder, q, k, v, attention.heads, kv_heads))) return 0;
    State state = {STATE_PAGED, kv_heads, width(builder, k) / kv_heads, width(builder, v) / kv_heads};
    attention.state = builder_add_state(builder, state);
    return emit(builder, (Op){.kind = OP_ATTENTION, .in = {q, k, v}, .attention = attention},
                attention.heads * state.value_width);
}

ValueId op_resumed_attention(Builder *builder, ValueId q, ValueId k, ValueId v, AttentionOp attention) {
    if (!require(builder, OP_ATTENTION, attention.state < builder->program.state_count)) return 0;
    State state = builder->program.states[attention.state];
    require(builder, OP_ATTENTION,
            divides(state.kv_heads, attention.heads) &&
                width(builder, q) == (uint64_t)attention.heads * state.key_width);
    require(builder, OP_ATTENTION,
            !k || (builder->drafts && width(builder, k) == state.kv_heads * state.key_width &&
                   width(builder, v) == state.kv_heads * state.value_width));
    return emit(builder, (Op){.kind = OP_ATTENTION, .in = {q, k, v}, .attention = attention},
                attention.heads * state.value_width);
}

ValueId op_shared_attention(Builder *builder, ValueId q, AttentionOp attention) {
    return op_resumed_attention(builder, q, 0, 0, attention);
}

uint32_t op_keep(Builder *builder, ValueId entry, uint32_t ratio) {
    require(builder, OP_KEEP, ratio > 0);
    uint32_t state =
        builder_add_state(builder, (State){STATE_PAGED, 1, width(builder, entry), .ratio = ratio});
    emit(builder, (Op){.kind = OP_KEEP, .in = {entry}, .keep = {state}}, 1);
    return state;
}

/* 0 unless it is a listed state. */
static uint32_t entry_width(const Builder *builder, uint32_t state) {
    const Program *p = &builder->program;
    return state < p->state_count && p->states[state].ratio ? p->states[state].key_width : 0;
}

ValueId op_index(Builder *builder, ValueId q, ValueId weights, uint32_t state, uint32_t picks) {
    uint32_t each = entry_width(builder, state);
    require(builder, OP_INDEX,
            divides(each, width(builder, q)) &&
                (!weights || width(builder, weights) == width(builder, q) / each));
    return emit(builder, (Op){.kind = OP_INDEX, .in = {q, weights}, .index = {state}}, picks);
}

ValueId op_index_runs(Builder *builder, ValueId q, ValueId weights, IndexOp index, uint32_t picks) {
    ValueId out = op_index(builder, q, weights, index.state, picks);
    if (require(builder, OP_INDEX, index.run > 0) && out)
        builder->program.ops[builder->program.op_count - 1].index = index;
    return out;
}

ValueId op_index_within(Builder *builder, ValueId q, ValueId weights, ValueId runs, uint32_t picks) {
    if (builder->failed) return 0;
    Op first = *value_producer(&builder->program, runs);
    if (!require(builder, OP_INDEX, first.kind == OP_INDEX && first.index.run && !first.in[2] && weights))
        return 0;
    /* The runs must hold as many entries as are picked, though the newest may have just one. */
    require(builder, OP_INDEX,
            width(builder, q) == width(builder, weights) * entry_width(builder, first.index.state) &&
                (uint64_t)(width(builder, runs) - 1) * first.index.run + 1 >= picks);
    return emit(builder, (Op){.kind = OP_INDEX, .in = {q, weights, runs}, .index = first.index}, picks);
}

ValueId op_sparse(Builder *builder, ValueId q, ValueId picks, SparseOp s) {
    if (!require(builder, OP_SPARSE, divides(s.kv_heads, s.heads) && divides(s.heads, width(builder, q))))
        return 0;
    uint64_t keys = width(builder, q) / (s.heads / s.kv_heads),
             end = s.values_at + (uint64_t)s.kv_heads * s.value_width;
    uint64_t least = keys > end ? keys : end;
    require(builder, OP_SPARSE,
            s.far == NO_STATE ? !picks && s.near != NO_STATE
                              : entry_width(builder, s.far) >= least && (!picks || s.span > 0));
    require(builder, OP_SPARSE,
            s.near == NO_STATE || (entry_width(builder, s.near) >= least &&
                                   builder->program.states[s.near].ratio == 1 && s.window > 0));
    return emit(builder, (Op){.kind = OP_SPARSE, .in = {q, picks}, .sparse = s}, s.heads * s.value_width);
}

ValueId op_blend(Builder *builder, ValueId x, ValueId changes, BlendOp blend) {
    require(builder, OP_BLEND,
            !changes || (divides(blend.taps, width(builder, changes)) &&
                         divides(width(builder, changes) / blend.taps, width(builder, x))));
    return emit(builder, (Op){.kind = OP_BLEND, .in = {x, changes}, .blend = blend}, width(builder, x));
}

static uint32_t add_recurrent_state(Builder *builder, OpKind kind, uint64_t floats) {
    require(builder, kind, floats <= INT32_MAX);
    return builder_add_state(builder, (State){.kind = STATE_RECURRENT, .floats = (uint32_t)floats});
}

ValueId op_pool(Builder *builder, ValueId x, ValueId gates, PoolOp pool) {
    uint32_t in = width(builder, x), halves = 1 + pool.overlaps;
    require(builder, OP_POOL,
            pool.ratio > 0 && in % halves == 0 && (gates ? width(builder, gates) == in : !pool.bias));
    pool.state = add_recurrent_state(builder, OP_POOL, 3 * (uint64_t)in);
    return emit(builder, (Op){.kind = OP_POOL, .in = {x, gates}, .pool = pool}, in / halves);
}

ValueId op_conv(Builder *builder, ValueId x, ConvOp conv) {
    require(builder, OP_CONV, conv.taps > 0);
    conv.state = add_recurrent_state(builder, OP_CONV, (uint64_t)(conv.taps - 1) * width(builder, x));
    return emit(builder, (Op){.kind = OP_CONV, .in = {x}, .conv = conv}, width(builder, x));
}

ValueId op_delta(Builder *builder, ValueId qkv, ValueId a, ValueId b, DeltaOp delta) {
    uint64_t keys = (uint64_t)delta.k_heads * delta.key_width,
             values = (uint64_t)delta.v_heads * delta.value_width;
    require(builder, OP_DELTA,
            keys > 0 && divides(delta.k_heads, delta.v_heads) && width(builder, qkv) == 2 * keys + values &&
                width(builder, a) == (uint64_t)delta.v_heads * (delta.by_channel ? delta.key_width : 1) &&
                width(builder, b) == delta.v_heads);
    delta.state = add_recurrent_state(builder, OP_DELTA, values * delta.key_width);
    return emit(builder, (Op){.kind = OP_DELTA, .in = {qkv, a, b}, .delta = delta}, (uint32_t)values);
}

ValueId op_mamba(Builder *builder, ValueId xbc, ValueId steps, MambaOp mamba) {
    uint64_t inner = (uint64_t)mamba.heads * mamba.head_width,
             keys = (uint64_t)mamba.groups * mamba.state_width;
    require(builder, OP_MAMBA,
            keys > 0 && divides(mamba.groups, mamba.heads) && width(builder, xbc) == inner + 2 * keys &&
                width(builder, steps) == mamba.heads);
    mamba.state = add_recurrent_state(builder, OP_MAMBA, inner * mamba.state_width);
    return emit(builder, (Op){.kind = OP_MAMBA, .in = {xbc, steps}, .mamba = mamba}, (uint32_t)inner);
}

ValueId op_route(Builder *builder, ValueId scores, uint32_t picks, RouteOp route) {
    uint32_t experts = width(builder, scores);
    require(builder, OP_ROUTE, picks <= MAX_PICKS && picks <= experts);
    require(builder, OP_ROUTE,
            experts <= MAX_RANKED || !(route.bias || route.groups || route.root_softplus || route.by_token));
    require(builder, OP_ROUTE, route.bias || !route.embedding_bias);
    for (size_t i = 0; !builder->failed && route.by_token && i < (size_t)route.words * picks; i++)
        require(builder, OP_ROUTE, (uint32_t)route.by_token[i] < experts);
    if (route.groups)
        require(builder, OP_ROUTE,
                divides(route.groups, experts) && experts / route.groups >= 2 && route.groups <= MAX_PICKS &&
                    route.kept_groups <= route.groups && picks <= experts / route.groups * route.kept_groups);
    return emit(builder, (Op){.kind = OP_ROUTE, .in = {scores}, .route = route}, picks);
}

static bool all_alike(const Matrix *matrices, uint32_t count, uint32_t inputs, uint32_t outputs) {
    for (uint32_t i = 0; i < count; i++)
        if (matrices[i].inputs != inputs || matrices[i].outputs != outputs ||
            matrices[i].format != matrices[0].format)
            return false;
    return true;
}

ValueId op_experts(Builder *builder, ValueId x, ValueId picks, ExpertBank bank, ExpertsOp experts) {
    if (builder->failed) return 0;
    Program *p = &builder->program;
    uint32_t outer = width(builder, x), inner = bank.up->outputs;
    require(builder, OP_EXPERTS,
            width(builder, value_producer(p, picks)->in[0]) == bank.count &&
                (bank.gate ? all_alike(bank.gate, bank.count, outer, inner) : experts.limits.up == 0) &&
                all_alike(bank.up, bank.count, outer, inner) &&
                all_alike(bank.down, bank.count, inner, outer));
    if (!make_room(builder, &p->banks, &builder->bank_capacity, p->bank_count, sizeof bank)) return 0;
    experts.bank = p->bank_count++;
    p->banks[experts.bank] = bank;
    return emit(builder, (Op){.kind = OP_EXPERTS, .in = {x, picks}, .experts = experts}, outer);
}

ValueId op_select(Builder *builder, ValueId x) {
    return emit(builder, (Op){.kind = OP_SELECT, .in = {x}}, width(builder, x));
}

ValueId op_select_runs(Builder *builder, ValueId x, uint32_t rows) {
    return emit(builder, (Op){.kind = OP_SELECT, .in = {x}, .select = {rows - 1}}, rows * width(builder, x));
}

ValueId op_top(Builder *builder, ValueId x, uint32_t picks) {
    require(builder, OP_TOP, picks <= MAX_PICKS && picks <= width(builder, x));
    return emit(builder, (Op){.kind = OP_TOP, .in = {x}}, picks);
}

ValueId builder_tap(Builder *builder, ValueId value) {
    if (!builder->failed) builder->program.values[value].tapped = true;
    return value;
}

ValueId builder_mark_channels(Builder *builder, ValueId value) {
    if (!builder->failed) builder->program.values[value].channels = true;
    return value;
}

ValueId builder_emit(Builder *builder, Op op, uint32_t out_width) {
    return emit(builder, op, out_width);
}
