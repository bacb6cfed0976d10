/* Each kind of instruction's kernel arguments. */
#include "device/cuda/binder.h"

/* Of a projection in parts it gives the first, and the others follow. */
static Packed bind_matrix(Binder *b, RegionKind region, const Op *projection) {
    if (!projection) return (Packed){0};
    const ProjectOp *op = &projection->project;
    uint32_t parts = MAX(op->parts, 1);
    Matrix part = op->matrix;
    part.outputs /= parts;
    Packed packed = packed_shape(&part);
    const Op *twin = projection_twin(b->program, projection);
    packed.offset = b->offset_of[projection - b->program->ops] =
        twin ? b->offset_of[twin - b->program->ops] : b->sizes[region];
    for (uint32_t i = 0; !twin && i < parts; i++)
        binder_place(b, region, (Placement){&op->matrix, {i * part.outputs, part.outputs}, .packs = true},
                     packed_bytes(&packed));
    return packed;
}

static Recurrent bind_recurrent(Binder *b, uint64_t count) {
    return (Recurrent){binder_take(b, REGION_SLOTS, count * sizeof(float)),
                       b->compiled->slot_bytes / sizeof(float)};
}

/* A norm without weights gets ones. */
static NormOp bind_norm(Binder *b, const Op *op) {
    if (!op) return (NormOp){0};
    NormOp norm = op->norm;
    float *weight = binder_next_vector(b);
    for (size_t i = 0; weight && i < norm.group; i++) weight[i] = norm.weight ? norm.weight[i] : 1;
    norm.weight = binder_take(b, REGION_VECTORS, norm.group * sizeof *weight);
    norm.bias = binder_floats(b, norm.bias, norm.group);
    return norm;
}

static RopeOp bind_rope(Binder *b, const Op *op) {
    if (!op) return (RopeOp){0};
    RopeOp rope = op->rope;
    rope.frequency = binder_floats(b, rope.frequency, rope.pairs);
    rope.axis = binder_vector(b, rope.axis, rope.pairs, sizeof *rope.axis);
    return rope;
}

static Conv bind_conv(Binder *b, const Op *op, ValueId x) {
    Conv conv = {.x = binder_input(b, x), .width = value_width(b->program, x)};
    if (!op) return conv;
    conv.taps = op->conv.taps;
    size_t count = (size_t)conv.width * conv.taps;
    float *weight = binder_next_vector(b);
    for (size_t i = 0; weight && i < count; i++)
        weight[i % conv.taps * conv.width + i / conv.taps] = op->conv.weight[i];
    conv.weight = binder_take(b, REGION_VECTORS, count * sizeof(float));
    conv.state = bind_recurrent(b, 2 * (uint64_t)b->program->states[op->conv.state].floats);
    return conv;
}

static bool holds_floats(const Packed *matrix) {
    return matrix->outputs && format_traits(matrix->format)->block_weights == 1;
}

static Source bind_source(Binder *b, const FusedInput *in, uint32_t parts, bool fine) {
    Source source = source_shape(value_width(b->program, in->value) / parts, fine);
    source.x = binder_input(b, in->value);
    source.norm = bind_norm(b, in->norm);
    if (in->gate) {
        source.gate = binder_input(b, in->gate->in[1]);
        source.activation = in->gate->gate.activation;
    }
    if (in->activate) source.gate = source.x, source.activation = ACTIVATION_SIGMOID; /* which makes SiLU */
    source.operand = binder_scratch(b, (uint64_t)b->rows * parts * source.stride);
    return source;
}

static Sink bind_sink(Binder *b, const FusedOutput *out) {
    Sink sink = {binder_output(b, out->value), .width = value_width(b->program, out->value)};
    if (out->op->kind == OP_PROJECT) sink.bias = binder_floats(b, out->op->project.bias, sink.width);
    if (out->gate) sink.activation = out->gate->gate.activation;
    if (out->gate && !out->partner) {
        sink.gate = binder_input(b, out->gate->in[1]);
        sink.gate_width = value_width(b->program, out->gate->in[1]);
    }
    for (size_t i = 0; i < COUNT_OF(sink.add); i++) sink.add[i] = binder_input(b, out->add[i]);
    return sink;
}

static void bind_product(Binder *b, const Fused *fused, Instruction *instruction) {
    Product *product = &instruction->product;
    RegionKind region =
        layer_is_streamed(b->program, b->config, instruction->layer) ? REGION_RAM : REGION_WEIGHTS;
    instruction->streamed_from = b->sizes[REGION_RAM];
    bool fine = false;
    for (uint32_t i = 0; i < fused->out_count; i++) {
        Segment *segment = &product->segments[i];
        segment->matrix = bind_matrix(b, region, fused->out[i].op);
        if (fused->out[i].scale) segment->matrix.scale *= fused->out[i].scale->scale.factor;
        segment->gate = bind_matrix(b, region, fused->out[i].partner);
        segment->sink = bind_sink(b, &fused->out[i]);
        fine = fine || holds_floats(&segment->matrix) || holds_floats(&segment->gate);
    }
    product->segment_count = fused->out_count;
    product->weights = binder_address(b, region, 0);
    instruction->streamed_bytes = b->sizes[REGION_RAM] - instruction->streamed_from;
    b->sizes[REGION_FRAME] = MAX(b->sizes[REGION_FRAME], instruction->streamed_bytes);
    product->parts = fused->out[0].op->project.parts;
    product->source = bind_source(b, &fused->in[0], MAX(product->parts, 1), fine);
    if (!product->parts) return;
    product->segments->sink.width /= product->parts;
    product->part_bytes = round_up(packed_bytes(&product->segments->matrix), REGION_ALIGNMENT);
}

static Choice bind_choice(Binder *b, const Op *op) {
    Choice choice = {binder_input(b, op->in[0]), binder_output(b, op->out),
                     value_width(b->program, op->in[0]), value_width(b->program, op->out)};
    if (op->kind == OP_TOP) {
        choice.scratch = binder_scratch(b, top_scratch_bytes(choice.width, b->rows));
        return choice;
    }
    choice.op = op->route;
    choice.op.bias = binder_floats(b, choice.op.bias, choice.width);
    choice.op.embedding_bias = binder_floats(b, choice.op.embedding_bias, choice.width);
    choice.op.scales = binder_floats(b, choice.op.scales, choice.width);
    choice.op.by_token =
        binder_vector(b, choice.op.by_token, (size_t)choice.op.words * choice.picks, sizeof(int32_t));
    if (choice.op.groups == choice.op.kept_groups) choice.op.groups = 0;
    return choice;
}

uint64_t placed_bytes(const Matrix *matrix) {
    Packed packed = packed_shape(matrix);
    return round_up(packed_bytes(&packed), REGION_ALIGNMENT);
}

Record record_shape(const ExpertBank *bank) {
    Record record = {0};
    const Matrix *matrices[] = {bank->gate, bank->up, bank->down};
    Packed *parts[] = {&record.gate, &record.up, &record.down};
    for (size_t i = !bank->gate; i < COUNT_OF(parts); i++) {
        *parts[i] = packed_shape(matrices[i]);
        parts[i]->offset = advance(&record.bytes, packed_bytes(parts[i]));
        parts[i]->scale = 1; /* each expert's is among its terms */
    }
    return record;
}

static bool has_scales(const Matrix *matrices, uint32_t count) {
    for (uint32_t i = 0; matrices && i < count; i++)
        if (matrices[i].scale != 0) return true;
    return false;
}

static ExpertTerms bind_terms(Binder *b, const Matrix *matrices, const float *biases, size_t count) {
    if (!matrices) return (ExpertTerms){0};
    ExpertTerms terms = {.biases = binder_floats(b, biases, count * matrices->outputs)};
    if (!has_scales(matrices, (uint32_t)count)) return terms;
    float *scales = binder_next_vector(b);
    for (size_t i = 0; scales && i < count; i++) scales[i] = matrix_scale(&matrices[i]);
    terms.scales = binder_take(b, REGION_VECTORS, count * sizeof *scales);
    return terms;
}

static bool sink_finishes_hidden(const ExpertsOp *op, const ExpertBank *bank) {
    return bank->gate && sink_takes_activation(op->activation) && op->limits.up == 0 && !bank->gate_bias &&
           !bank->up_bias && !has_scales(bank->gate, bank->count) && !has_scales(bank->up, bank->count);
}

static void bind_experts(Binder *b, const Fused *fused, Instruction *instruction) {
    const Op *op = fused->out[0].op;
    const ExpertBank *bank = &b->program->banks[op->experts.bank];
    Record record = record_shape(bank);
    Experts *e = &instruction->experts;
    *e = (Experts){.gate = record.gate, .up = record.up, .down = record.down, .op = op->experts};
    e->gate_terms = bind_terms(b, bank->gate, bank->gate_bias, bank->count);
    e->up_terms = bind_terms(b, bank->up, bank->up_bias, bank->count);
    e->down_terms = bind_terms(b, bank->down, bank->down_bias, bank->count);
    instruction->bank = op->experts.bank;
    instruction->routes = fused->in[1].route != NULL;
    if (instruction->routes) {
        e->route = bind_choice(b, fused->in[1].route);
        /* An instruction on selected rows may launch nothing. */
        uint32_t last_writer = MAX(b->writer_of[fused->in[0].value], b->writer_of[fused->in[1].value]);
        e->settled = last_writer + 1 < b->current && !fused->in[0].gate && !instruction[-1].selected;
    } else {
        e->route =
            (Choice){NULL, binder_input(b, op->in[1]), bank->count, value_width(b->program, op->in[1])};
    }
    uint64_t entries = (uint64_t)b->rows * e->route.picks;
    e->sink = bind_sink(b, &fused->out[0]);
    e->source = bind_source(b, &fused->in[0], 1, holds_floats(&e->gate) || holds_floats(&e->up));
    e->hidden = source_shape(e->up.outputs, holds_floats(&e->down));
    e->hidden.x = binder_scratch(b, entries * e->hidden.width * sizeof(float));
    e->hidden.operand = binder_scratch(b, entries * e->hidden.stride);
    e->outputs = binder_scratch(b, entries * e->sink.width * sizeof(float));
    if (!sink_finishes_hidden(&op->experts, bank))
        e->raw = binder_scratch(b, (bank->gate ? 2 : 1) * entries * e->hidden.width * sizeof(float));
    e->groups = binder_scratch(b, expert_groups_bytes(bank->count, entries));
}

static Heads bind_heads(Binder *b, const FusedInput *in) {
    Heads heads = {binder_input(b, in->value), bind_norm(b, in->norm)};
    heads.rope = bind_rope(b, in->rope);
    return heads;
}

/* Keys, values, and the ring of each. */
static void bind_caches(Binder *b, const State *state, Cache caches[4]) {
    for (int i = 0; i < 2; i++) {
        Cache *cache = &caches[i], *ring = &caches[2 + i];
        *cache = cache_shape(i ? state->value_format : state->key_format,
                             i ? state->value_width : state->key_width);
        cache->first = binder_address(b, REGION_PAGES, b->sizes[REGION_PAGES]);
        cache->page_bytes = b->compiled->page_bytes;
        b->sizes[REGION_PAGES] += (uint64_t)state->kv_heads * cache->head_bytes;
        if (!is_coarse(cache->format)) continue;
        *ring = cache_shape(KV_INT8, cache->width);
        ring->page_bytes = (uint64_t)state->kv_heads * ring->head_bytes;
        ring->first = binder_take(b, REGION_SLOTS, RING_PAGES * ring->page_bytes);
    }
}

static void bind_window(Binder *b, const State *state, BoundCache *bound) {
    Cache keys = cache_shape(state->key_format, state->key_width),
          values = cache_shape(state->value_format, state->value_width);
    keys.page_bytes = values.page_bytes = (uint64_t)state->kv_heads * (keys.head_bytes + values.head_bytes);
    keys.first = binder_take(b, REGION_SLOTS, window_ring_pages(state->window) * keys.page_bytes);
    if (keys.first) values.first = keys.first + (size_t)state->kv_heads * keys.head_bytes;
    *bound = (BoundCache){{keys, values}, .spill_buffer = b->buffer_count};
    bound->spill = binder_scratch(b, keys.page_bytes * scratch_pages(b->rows, b->config->max_sequences));
}

/* A drafter reads the ring in a step of its own. */
static void read_window(Binder *b, const Op *op, BoundCache *bound, Attention *a) {
    a->ring_pages = window_ring_pages(b->program->states[op->attention.state].window);
    a->spill = bound->spill;
    if (!op_drafts(b->program, op)) binder_read_spill(b, bound, &a->folds);
}

static void bind_cached(Binder *b, const Op *op, Attention *a) {
    const State *state = &b->program->states[op->attention.state];
    BoundCache *bound = &b->caches[op->attention.state];
    Cache *caches = bound->parts;
    if (op_starts_cache(b->program, op) && state->window) bind_window(b, state, bound);
    if (op_starts_cache(b->program, op) && !state->window) bind_caches(b, state, caches);
    *a = (Attention){.op = op->attention,
                     .meets_canvas = program_has_op(b->program, OP_CANVAS) || op_drafts(b->program, op),
                     .kv_heads = state->kv_heads,
                     .keys = caches[0],
                     .values = caches[1],
                     .rings = {caches[2], caches[3]},
                     .slot_bytes = b->compiled->slot_bytes};
    if (state->window) read_window(b, op, bound, a);
    a->op.sinks = binder_floats(b, a->op.sinks, a->op.heads);
    a->splits = attention_splits(b->gpu, a, b->config->max_context);
    a->parts = binder_scratch(b, attention_parts_bytes(a, b->rows));
}

static void bind_bidirectional(Binder *b, const Op *op, Attention *a) {
    const BidirectionalOp *shape = &op->bidirectional;
    *a = (Attention){.op = {.heads = shape->heads, .scale = shape->scale, .sees_ahead = true},
                     .bidirectional = true,
                     .whole_step = shape->whole_step,
                     .kv_heads = shape->kv_heads};
    a->keys = cache_shape(KV_PLAIN, value_width(b->program, op->in[1]) / a->kv_heads);
    a->values = cache_shape(KV_PLAIN, value_width(b->program, op->in[2]) / a->kv_heads);
    a->keys.page_bytes = a->values.page_bytes =
        (uint64_t)a->kv_heads * (a->keys.head_bytes + a->values.head_bytes);
    a->keys.first = binder_scratch(b, a->keys.page_bytes * scratch_pages(b->rows, b->config->max_sequences));
    if (a->keys.first) a->values.first = a->keys.first + (size_t)a->kv_heads * a->keys.head_bytes;
}

static void bind_attention(Binder *b, const Fused *fused, Attention *a) {
    const Op *op = fused->out[0].op;
    (op->kind == OP_ATTENTION ? bind_cached : bind_bidirectional)(b, op, a);
    a->q = bind_heads(b, &fused->in[0]);
    a->k = bind_heads(b, &fused->in[1]);
    a->v = bind_heads(b, &fused->in[2]);
    a->out = binder_output(b, op->out);
    a->queries = binder_scratch(b, (uint64_t)b->rows * a->op.heads * a->keys.width * sizeof *a->queries);
    if (!attention_is_fast(a)) binder_warn_general(b, op->kind, a->keys.width, a->values.width);
}

static Relative bind_relative(Binder *b, const Op *op) {
    Relative r = {binder_input(b, op->in[0]), binder_input(b, op->in[1]),       binder_input(b, op->in[2]),
                  binder_output(b, op->out),  value_width(b->program, op->out), op->relative};
    for (size_t i = 0; i < COUNT_OF(r.op.biases); i++)
        r.op.biases[i] = binder_floats(b, r.op.biases[i], r.width);
    return r;
}

static void bind_delta(Binder *b, const Fused *fused, Delta *d) {
    const Op *op = fused->out[0].op;
    *d = (Delta){bind_conv(b, fused->in[0].conv, fused->in[0].value), binder_input(b, op->in[1]),
                 binder_input(b, op->in[2]), .op = op->delta};
    d->out = binder_output(b, op->out);
    d->op.rate = binder_floats(b, op->delta.rate, op->delta.v_heads);
    d->op.bias = binder_floats(b, op->delta.bias, value_width(b->program, op->in[1]));
    d->state = bind_recurrent(b, b->program->states[op->delta.state].floats);
    uint32_t chunked_rows = op->delta.by_channel ? 0 : b->rows;
    d->prepared = binder_scratch(b, delta_prepared_bytes(&op->delta, chunked_rows));
    d->chunks = binder_scratch(b, delta_chunks_bytes(&op->delta, chunked_rows, b->config->max_sequences));
    if (!delta_is_fast(&op->delta))
        binder_warn_general(b, op->kind, op->delta.key_width, op->delta.value_width);
}

static Mamba bind_mamba(Binder *b, const Op *op) {
    Mamba m = {binder_input(b, op->in[0]), binder_input(b, op->in[1]), binder_output(b, op->out), op->mamba};
    m.op.rate = binder_floats(b, m.op.rate, m.op.heads);
    m.op.bias = binder_floats(b, m.op.bias, m.op.heads);
    m.op.skip = binder_floats(b, m.op.skip, m.op.heads);
    m.state = bind_recurrent(b, b->program->states[op->mamba.state].floats);
    if (!mamba_is_fast(&m.op)) binder_warn_general(b, op->kind, m.op.state_width, m.op.head_width);
    return m;
}

static Pooling bind_pooling(Binder *b, const Op *op) {
    Pooling p = {binder_input(b, op->in[0]), binder_input(b, op->in[1]), binder_output(b, op->out),
                 value_width(b->program, op->in[0]), op->pool};
    p.op.bias = binder_floats(b, p.op.bias, (size_t)p.op.ratio * p.width);
    p.state = bind_recurrent(b, b->program->states[op->pool.state].floats);
    return p;
}

static Norm bind_whole_norm(Binder *b, const FusedOutput *out) {
    Norm norm = {binder_input(b, out->op->in[0]), bind_norm(b, out->op)};
    norm.sink = bind_sink(b, out);
    if (!out->scale) return norm;
    const ScaleOp *scale = &out->scale->scale;
    float *scales = binder_next_vector(b);
    for (size_t i = 0; scales && i < norm.sink.width; i++)
        scales[i] = scale->factor * (scale->weight ? scale->weight[i] : 1);
    norm.scales = binder_take(b, REGION_VECTORS, norm.sink.width * sizeof *scales);
    norm.sink.bias = binder_floats(b, scale->bias, norm.sink.width);
    return norm;
}

static Mix bind_mix(Binder *b, const Fused *fused) {
    const Op *op = fused->out[0].op, *gate = fused->in[0].gate, *activate = fused->in[1].activate;
    return (Mix){binder_input(b, fused->in[0].value),
                 binder_input(b, gate ? gate->in[1] : 0),
                 binder_input(b, fused->in[1].value),
                 binder_input(b, fused->out[0].add[0]),
                 binder_output(b, fused->out[0].value),
                 value_width(b->program, op->out) / op->mix.to,
                 op->mix,
                 gate ? gate->gate.activation : ACTIVATION_NONE,
                 activate ? activate->activation : ACTIVATION_NONE};
}

static Sum bind_sum(Binder *b, const Op *op) {
    uint32_t width = value_width(b->program, op->out);
    if (width > b->summed_width)
        b->summed = binder_take(b, REGION_RAM, sizeof(float) * b->config->max_rows * width);
    b->summed_width = MAX(b->summed_width, width);
    return (Sum){binder_input(b, op->in[0]), binder_output(b, op->out), b->summed, width, op->sum};
}

static Rowwise bind_rowwise(Binder *b, const Op *op) {
    Rowwise r = {op->kind,
                 {binder_input(b, op->in[0]), binder_input(b, op->in[1])},
                 {value_width(b->program, op->in[0]), value_width(b->program, op->in[1])},
                 binder_output(b, op->out),
                 value_width(b->program, op->out)};
    switch (op->kind) {
    case OP_SCALE:
        r.scale = op->scale;
        r.scale.weight = binder_floats(b, r.scale.weight, r.width);
        r.scale.bias = binder_floats(b, r.scale.bias, r.width);
        break;
    case OP_HADAMARD:
        r.hadamard = op->hadamard;
        r.hadamard.signs = binder_floats(b, r.hadamard.signs, r.width);
        r.hadamard.order = binder_vector(b, r.hadamard.order, r.width, sizeof *r.hadamard.order);
        break;
    case OP_BLEND:
        r.blend =
            (BlendOp){op->blend.taps, binder_floats(b, op->blend.weight, (size_t)op->blend.taps * r.width),
                      op->blend.ahead};
        break;
    case OP_CLAMP: r.clamp = op->clamp; break;
    case OP_SELECT: r.select = op->select; break;
    case OP_SINKHORN: r.sinkhorn = op->sinkhorn; break;
    case OP_SLICE: r.slice = op->slice; break;
    case OP_JOIN: r.join = op->join; break;
    case OP_GATE: r.activation = op->gate.activation; break;
    case OP_ACTIVATE: r.activation = op->activation; break;
    case OP_ROPE: r.rope = bind_rope(b, op); break;
    default: break;
    }
    return r;
}

/* A drafter shares the model's table. */
static const uint8_t *place_table(Binder *b, const Matrix *table) {
    const Placement *placed = b->compiled->placements;
    for (; placed < b->compiled->placements + b->compiled->placement_count; placed++)
        if (!placed->packs && matrix_same(placed->matrix, table)) return placed->to;
    binder_place(b, b->config->spills ? REGION_RAM : REGION_WEIGHTS, (Placement){table}, matrix_bytes(table));
    b->table_bytes += matrix_bytes(table);
    return placed->to;
}

static Embed bind_table(Binder *b, const Op *op, const Matrix *table, uint32_t by) {
    return (Embed){place_table(b, table),    table->format,       table->inputs,
                   table->outputs,           matrix_scale(table), by,
                   binder_output(b, op->out)};
}

/* What the step gives whole has no table. */
static Embed bind_source_op(Binder *b, const Op *op) {
    if (op->kind == OP_LOOKUP) return bind_table(b, op, &op->lookup.table, op->lookup.axis);
    if (op->kind == OP_INPUT || op->embed.part)
        return (Embed){.width = value_width(b->program, op->out),
                       .rows = INT32_MAX,
                       .by = BY_TOKEN,
                       .out = binder_output(b, op->out),
                       .part = op->kind == OP_EMBED ? op->embed.part : 0};
    Embed embed = bind_table(b, op, &op->embed.table, op->embed.tokens_only ? BY_TOKEN_OR_FIRST : BY_TOKEN);
    embed.shift = op->embed.shift;
    return embed;
}

static RowLog bind_log(Binder *b, const Fused *fused) {
    RowLog log = {0};
    for (int i = 0; i < OP_MAX_INPUTS && fused->in[i].value; i++) {
        log.in[i] = binder_input(b, fused->in[i].value);
        log.widths[i] = value_width(b->program, fused->in[i].value);
        log.rows[i] = binder_lasting(b, sizeof(float) * DECODE_TILE * log.widths[i]);
    }
    return log;
}

void bind_instruction(Binder *b, const Fused *fused, Instruction *to) {
    const Op *op = fused->out[0].op;
    *to = (Instruction){op->kind, op->layer, b->program->values[op->out].selected};
    b->rows = to->selected ? b->config->max_selected : b->config->max_rows;
    if (op_is_recurrent(op->kind)) to->log = bind_log(b, fused);
    switch (op->kind) {
    case OP_EMBED:
    case OP_LOOKUP:
    case OP_INPUT: to->embed = bind_source_op(b, op); break;
    case OP_NGRAMS:
    case OP_CANVAS:
        to->given = (Given){b->program, op,
                            binder_take(b, REGION_RAM, b->rows * value_row_bytes(b->program, op->out)),
                            binder_output(b, op->out)};
        break;
    case OP_NORM: to->norm = bind_whole_norm(b, &fused->out[0]); break;
    case OP_MIX: to->mix = bind_mix(b, fused); break;
    case OP_SUM: to->sum = bind_sum(b, op); break;
    case OP_POOL: to->pooling = bind_pooling(b, op); break;
    case OP_KEEP: to->keep = bind_keep(b, op); break;
    case OP_INDEX: to->index = bind_index(b, op); break;
    case OP_SPARSE: bind_sparse(b, op, &to->sparse); break;
    case OP_PROJECT: bind_product(b, fused, to); break;
    case OP_EXPERTS: bind_experts(b, fused, to); break;
    case OP_ATTENTION:
    case OP_BIDIRECTIONAL: bind_attention(b, fused, &to->attention); break;
    case OP_RELATIVE: to->relative = bind_relative(b, op); break;
    case OP_DELTA: bind_delta(b, fused, &to->delta); break;
    case OP_MAMBA: to->mamba = bind_mamba(b, op); break;
    case OP_CONV:
        to->conv = bind_conv(b, op, op->in[0]);
        to->conv.out = binder_output(b, op->out);
        to->conv.bias = binder_floats(b, op->conv.bias, to->conv.width);
        to->conv.activation = op->conv.activation;
        break;
    case OP_ROUTE:
    case OP_TOP: to->choice = bind_choice(b, op); break;
    default: to->rowwise = bind_rowwise(b, op); break;
    }
}
