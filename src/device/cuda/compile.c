/* Binding runs twice over the fused ops: to measure the regions and find each buffer's lifetime, and then,
 * once they are allocated, for the addresses. */
#include "device/cuda/compile.h"

#include <string.h>

#include "device/cuda/fusion.h"
#include "device/cuda/status.h"
#include "device/cuda/support.h"
#include "program/layout.h"

enum { ALIGNMENT = 256, MOST_SCRATCH_BUFFERS = 5 /* of one instruction */ };

typedef struct Binder {
    Compiled *compiled;
    const Program *program;
    const DeviceConfig *config;
    const Gpu *gpu;
    bool measuring;
    const Fused *fused;
    uint64_t sizes[REGION_COUNT]; /* so far */
    uint8_t *vectors;             /* the host's copy of that region */
    Lifetime *buffers;
    uint32_t buffer_count;
    uint32_t *buffer_of, *writer_of; /* [value] */
    uint32_t current;                /* instruction */
    uint32_t rows;                   /* the most that it takes */
    uint64_t table_bytes;
    bool warned[OP_KIND_COUNT];
} Binder;

static void *address(const Binder *b, RegionKind region, uint64_t offset) {
    return b->measuring ? NULL : b->compiled->regions[region] + offset;
}

static uint64_t advance(uint64_t *size, uint64_t bytes) {
    uint64_t offset = *size;
    *size += round_up(bytes, ALIGNMENT);
    return offset;
}

static void *take(Binder *b, RegionKind region, uint64_t bytes) {
    return address(b, region, advance(&b->sizes[region], bytes));
}

static void *next_vector(const Binder *b) {
    return b->vectors + b->sizes[REGION_VECTORS];
}

static const void *vector(Binder *b, const void *items, size_t count, size_t size) {
    if (!items) return NULL;
    if (!b->measuring) memcpy(next_vector(b), items, count * size);
    return take(b, REGION_VECTORS, count * size);
}

static const float *floats(Binder *b, const float *items, size_t count) {
    return vector(b, items, count, sizeof *items);
}

/* A buffer for the current instruction only, unless `input` extends it. */
static void *scratch(Binder *b, uint64_t bytes) {
    Lifetime *buffer = &b->buffers[b->buffer_count++];
    if (b->measuring) *buffer = (Lifetime){bytes, b->current, b->current};
    return address(b, REGION_VALUES, buffer->offset);
}

static void *output(Binder *b, ValueId value) {
    Lifetime *buffer = &b->buffers[b->buffer_count];
    b->buffer_of[value] = b->buffer_count;
    b->writer_of[value] = b->current;
    bool routes = value_producer(b->program, value)->kind == OP_ROUTE;
    b->compiled->values[value] =
        scratch(b, routes ? 0 : (uint64_t)b->rows * value_row_bytes(b->program, value));
    if (routes) b->compiled->values[value] = take(b, REGION_ROUTES, b->compiled->route_bytes);
    if (b->program->values[value].tapped) buffer->last = UINT32_MAX;
    /* Rows that are given as embeddings are written when the step begins. */
    if (value_producer(b->program, value)->kind == OP_EMBED) buffer->first = 0;
    return b->compiled->values[value];
}

static void *input(Binder *b, ValueId value) {
    if (!value) return NULL;
    Lifetime *buffer = &b->buffers[b->buffer_of[value]];
    buffer->last = MAX(buffer->last, b->current);
    return b->compiled->values[value];
}

static uint64_t place(Binder *b, RegionKind region, const Matrix *matrix, uint64_t bytes, bool packs) {
    uint64_t offset = advance(&b->sizes[region], bytes);
    b->compiled->placements[b->compiled->placement_count++] =
        (Placement){matrix, address(b, region, offset), packs, region == REGION_RAM};
    return offset;
}

static Packed bind_matrix(Binder *b, RegionKind region, const Op *projection) {
    if (!projection) return (Packed){0};
    Packed packed = packed_shape(&projection->project.matrix);
    packed.offset = place(b, region, &projection->project.matrix, packed_bytes(&packed), true);
    return packed;
}

static Recurrent bind_recurrent(Binder *b, uint64_t count) {
    return (Recurrent){take(b, REGION_SLOTS, count * sizeof(float)), b->compiled->slot_bytes / sizeof(float)};
}

static NormOp bind_norm(Binder *b, const Op *op) {
    if (!op) return (NormOp){0};
    return (NormOp){op->norm.group, op->norm.epsilon, floats(b, op->norm.weight, op->norm.group)};
}

static RopeOp bind_rope(Binder *b, const Op *op) {
    if (!op) return (RopeOp){0};
    RopeOp rope = op->rope;
    rope.frequency = floats(b, rope.frequency, rope.pairs);
    rope.axis = vector(b, rope.axis, rope.pairs, sizeof *rope.axis);
    return rope;
}

static Conv bind_conv(Binder *b, const Op *op, ValueId x) {
    Conv conv = {.x = input(b, x), .width = value_width(b->program, x)};
    if (!op) return conv;
    conv.taps = op->conv.taps;
    size_t count = (size_t)conv.width * conv.taps;
    for (size_t i = 0; !b->measuring && i < count; i++)
        ((float *)next_vector(b))[i % conv.taps * conv.width + i / conv.taps] = op->conv.weight[i];
    conv.weight = take(b, REGION_VECTORS, count * sizeof(float));
    conv.state = bind_recurrent(b, 2 * (uint64_t)b->program->states[op->conv.state].floats);
    return conv;
}

static bool holds_floats(const Packed *matrix) {
    return matrix->outputs && format_traits(matrix->format)->block_weights == 1;
}

static Source bind_source(Binder *b, const FusedInput *in, bool fine) {
    Source source = source_shape(value_width(b->program, in->value), fine);
    source.x = input(b, in->value);
    source.norm = bind_norm(b, in->norm);
    if (in->gate) {
        source.gate = input(b, in->gate->in[1]);
        source.activation = in->gate->gate.activation;
    }
    source.operand = scratch(b, (uint64_t)b->rows * source.stride);
    return source;
}

static Sink bind_sink(Binder *b, const FusedOutput *out) {
    Sink sink = {output(b, out->value), .width = value_width(b->program, out->value)};
    if (out->op->kind == OP_PROJECT) sink.bias = floats(b, out->op->project.bias, sink.width);
    if (out->gate) sink.activation = out->gate->gate.activation;
    if (out->gate && !out->partner) {
        sink.gate = input(b, out->gate->in[1]);
        sink.gate_width = value_width(b->program, out->gate->in[1]);
    }
    for (size_t i = 0; i < COUNT_OF(sink.add); i++) sink.add[i] = input(b, out->add[i]);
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
        segment->gate = bind_matrix(b, region, fused->out[i].partner);
        segment->sink = bind_sink(b, &fused->out[i]);
        fine = fine || holds_floats(&segment->matrix) || holds_floats(&segment->gate);
    }
    product->segment_count = fused->out_count;
    product->weights = address(b, region, 0);
    instruction->streamed_bytes = b->sizes[REGION_RAM] - instruction->streamed_from;
    b->sizes[REGION_FRAME] = MAX(b->sizes[REGION_FRAME], instruction->streamed_bytes);
    product->source = bind_source(b, &fused->in[0], fine);
}

static Choice bind_choice(Binder *b, const Op *op) {
    Choice choice = {input(b, op->in[0]), output(b, op->out), value_width(b->program, op->in[0]),
                     value_width(b->program, op->out)};
    if (op->kind == OP_ROUTE)
        choice.rescale = op->route.rescale;
    else
        choice.scratch = scratch(b, top_scratch_bytes(choice.width, b->rows));
    return choice;
}

uint64_t placed_bytes(const Matrix *matrix) {
    Packed packed = packed_shape(matrix);
    return round_up(packed_bytes(&packed), ALIGNMENT);
}

Record record_shape(const ExpertBank *bank) {
    Record record = {packed_shape(bank->gate), packed_shape(bank->up), packed_shape(bank->down)};
    record.gate.offset = advance(&record.bytes, packed_bytes(&record.gate));
    record.up.offset = advance(&record.bytes, packed_bytes(&record.up));
    record.down.offset = advance(&record.bytes, packed_bytes(&record.down));
    return record;
}

static void bind_experts(Binder *b, const Fused *fused, Instruction *instruction) {
    const Op *op = fused->out[0].op;
    const ExpertBank *bank = &b->program->banks[op->experts.bank];
    Record record = record_shape(bank);
    Experts *e = &instruction->experts;
    *e = (Experts){.gate = record.gate, .up = record.up, .down = record.down};
    instruction->bank = op->experts.bank;
    instruction->routes = fused->in[1].route != NULL;
    if (instruction->routes) {
        e->route = bind_choice(b, fused->in[1].route);
        /* An instruction on selected rows may launch nothing. */
        uint32_t last_writer = MAX(b->writer_of[fused->in[0].value], b->writer_of[fused->in[1].value]);
        e->settled = last_writer + 1 < b->current && !fused->in[0].gate && !instruction[-1].selected;
    } else {
        e->route = (Choice){NULL, input(b, op->in[1]), bank->count, value_width(b->program, op->in[1])};
    }
    uint64_t entries = (uint64_t)b->rows * e->route.picks;
    e->sink = bind_sink(b, &fused->out[0]);
    e->source = bind_source(b, &fused->in[0], holds_floats(&e->gate) || holds_floats(&e->up));
    e->hidden = source_shape(e->up.outputs, holds_floats(&e->down));
    e->hidden.x = scratch(b, entries * e->hidden.width * sizeof(float));
    e->hidden.operand = scratch(b, entries * e->hidden.stride);
    e->outputs = scratch(b, entries * e->sink.width * sizeof(float));
    e->groups = scratch(b, expert_groups_bytes(bank->count, entries));
}

static void warn_general(Binder *b, OpKind kind, uint32_t key_width, uint32_t value_width) {
    if (b->warned[kind]) return;
    b->warned[kind] = true;
    log_line(&b->config->log, LOG_WARNING,
             "no fast CUDA kernel for %s with keys of %u and values of %u; using a general one",
             op_name(kind), key_width, value_width);
}

static Heads bind_heads(Binder *b, const FusedInput *in) {
    Heads heads = {input(b, in->value), bind_norm(b, in->norm)};
    heads.rope = bind_rope(b, in->rope);
    return heads;
}

static void bind_attention(Binder *b, const Fused *fused, Attention *a) {
    const Op *op = fused->out[0].op;
    const State *state = &b->program->states[op->attention.state];
    uint64_t entries = (uint64_t)PAGE_TOKENS * state->kv_heads;
    *a = (Attention){.heads = op->attention.heads,
                     .kv_heads = state->kv_heads,
                     .key_width = state->key_width,
                     .value_width = state->value_width,
                     .scale = op->attention.scale};
    a->q = bind_heads(b, &fused->in[0]);
    a->k = bind_heads(b, &fused->in[1]);
    a->v = input(b, op->in[2]);
    a->out = output(b, op->out);
    a->keys = take(b, REGION_PAGES, entries * a->key_width * sizeof *a->keys);
    a->values = take(b, REGION_PAGES, entries * a->value_width * sizeof *a->values);
    a->page_stride = b->compiled->page_bytes / sizeof *a->keys;
    a->queries = scratch(b, (uint64_t)b->rows * a->heads * a->key_width * sizeof *a->queries);
    a->splits = attention_splits(b->gpu, a, b->config->max_context);
    a->parts = scratch(b, attention_parts_bytes(a, b->rows));
    if (!attention_is_fast(state)) warn_general(b, op->kind, a->key_width, a->value_width);
}

static void bind_delta(Binder *b, const Fused *fused, Delta *d) {
    const Op *op = fused->out[0].op;
    *d = (Delta){bind_conv(b, fused->in[0].conv, fused->in[0].value), input(b, op->in[1]),
                 input(b, op->in[2]), .op = op->delta};
    d->out = output(b, op->out);
    d->op.rate = floats(b, op->delta.rate, op->delta.v_heads);
    d->op.bias = floats(b, op->delta.bias, op->delta.v_heads);
    d->state = bind_recurrent(b, b->program->states[op->delta.state].floats);
    d->prepared = scratch(b, delta_prepared_bytes(&op->delta, b->rows));
    d->chunks = scratch(b, delta_chunks_bytes(&op->delta, b->rows, b->config->max_sequences));
    if (!delta_is_fast(&op->delta)) warn_general(b, op->kind, op->delta.key_width, op->delta.value_width);
}

static Rowwise bind_rowwise(Binder *b, const Op *op) {
    Rowwise rowwise = {{input(b, op->in[0]), input(b, op->in[1])},
                       output(b, op->out),
                       value_width(b->program, op->out),
                       value_width(b->program, op->in[1])};
    if (op->kind == OP_NORM) rowwise.norm = bind_norm(b, op);
    if (op->kind == OP_ROPE) rowwise.rope = bind_rope(b, op);
    if (op->kind == OP_GATE) rowwise.gate = op->gate;
    return rowwise;
}

static Embed bind_embed(Binder *b, const Op *op) {
    const Matrix *table = &op->embed.table;
    RegionKind region = b->config->spills ? REGION_RAM : REGION_WEIGHTS;
    uint64_t offset = place(b, region, table, matrix_bytes(table), false);
    b->table_bytes += matrix_bytes(table);
    return (Embed){address(b, region, offset), table->format, table->inputs, table->outputs,
                   output(b, op->out)};
}

static void bind_instruction(Binder *b, const Fused *fused, Instruction *to) {
    const Op *op = fused->out[0].op;
    *to = (Instruction){op->kind, op->layer, b->program->values[op->out].selected};
    b->rows = to->selected ? b->config->max_selected : b->config->max_rows;
    switch (op->kind) {
    case OP_EMBED: to->embed = bind_embed(b, op); break;
    case OP_PROJECT: bind_product(b, fused, to); break;
    case OP_EXPERTS: bind_experts(b, fused, to); break;
    case OP_ATTENTION: bind_attention(b, fused, &to->attention); break;
    case OP_DELTA: bind_delta(b, fused, &to->delta); break;
    case OP_CONV:
        to->conv = bind_conv(b, op, op->in[0]);
        to->conv.out = output(b, op->out);
        break;
    case OP_ROUTE:
    case OP_TOP: to->choice = bind_choice(b, op); break;
    default: to->rowwise = bind_rowwise(b, op); break;
    }
}

static void bind_all(Binder *b) {
    memset(b->sizes, 0, sizeof b->sizes);
    b->buffer_count = b->compiled->placement_count = 0;
    for (b->current = 0; b->current < b->compiled->instruction_count; b->current++)
        bind_instruction(b, &b->fused[b->current], &b->compiled->instructions[b->current]);
}

static bool allocate_regions(Binder *b, Error *error) {
    static const char *const names[REGION_COUNT] = {
        "the weights",      "the small weights",    "a step's buffers",           "the picks",
        "a streamed layer", "the streamed weights", "the cached keys and values", "the recurrent states"};
    b->sizes[REGION_SLOTS] *= b->config->slots;
    b->sizes[REGION_PAGES] *= b->config->pages;
    for (int i = 0; i < REGION_COUNT; i++) {
        log_line(&b->config->log, LOG_DEBUG, "%s for %s: %.1f MB", i == REGION_RAM ? "RAM" : "GPU memory",
                 names[i], (double)b->sizes[i] / 1e6);
        if (!(i == REGION_RAM ? cuda_allocate_pinned : cuda_allocate)(&b->compiled->regions[i], b->sizes[i],
                                                                      names[i], error))
            return false;
        /* State is saved in whole units, and what was never written must not be another program's data. */
        if (i >= REGION_PAGES &&
            !cuda_ok(cudaMemsetAsync(b->compiled->regions[i], 0, b->sizes[i], b->gpu->stream), "starting",
                     error))
            return false;
    }
    return true;
}

static bool check_format(const Matrix *matrix, Error *error) {
    if (format_has_kernels(matrix->format)) return true;
    error_set(error, ERROR_UNSUPPORTED, "there are no CUDA kernels for %s weights",
              format_traits(matrix->format)->name);
    return fail_remedy(error, "Use --device cpu, or a file in another format, such as Q4_K_M.");
}

static bool check_formats(const Program *p, Error *error) {
    for (const Op *op = p->ops; op < p->ops + p->op_count; op++)
        if ((op->kind == OP_EMBED && !check_format(&op->embed.table, error)) ||
            (op->kind == OP_PROJECT && !check_format(&op->project.matrix, error)))
            return false;
    for (const ExpertBank *bank = p->banks; bank < p->banks + p->bank_count; bank++)
        if (!check_format(bank->gate, error) || !check_format(bank->up, error) ||
            !check_format(bank->down, error))
            return false;
    return true;
}

static void size_routes(Compiled *c, const Program *p, uint32_t rows) {
    for (const Op *op = p->ops; op < p->ops + p->op_count; op++) {
        if (op->kind != OP_ROUTE) continue;
        c->most_picks = MAX(c->most_picks, value_width(p, op->out));
        c->route_count++;
    }
    c->route_bytes = round_up((uint64_t)rows * c->most_picks * sizeof(Pick), ALIGNMENT);
}

/* The first pass. */
static bool measure_with(Binder *b, Arena *temporary, Error *error) {
    Compiled *c = b->compiled;
    const Program *p = b->program;
    if (!cuda_supports(p, error) || !check_formats(p, error)) return false;
    size_routes(c, p, b->config->max_rows);
    b->fused = fuse_program(p, temporary, &c->instruction_count);
    b->buffers =
        ARENA_NEW(temporary, Lifetime, p->value_count + (size_t)c->instruction_count * MOST_SCRATCH_BUFFERS);
    b->buffer_of = ARENA_NEW(temporary, uint32_t, p->value_count);
    b->writer_of = ARENA_NEW(temporary, uint32_t, p->value_count);
    c->instructions = ARENA_NEW(&c->arena, Instruction, c->instruction_count);
    c->placements = ARENA_NEW(&c->arena, Placement, p->op_count);
    c->values = ARENA_NEW(&c->arena, void *, p->value_count);
    if (!b->fused || !b->buffers || !b->buffer_of || !b->writer_of || !c->instructions || !c->placements ||
        !c->values)
        return fail_memory(error);

    bind_all(b);
    c->slot_bytes = b->sizes[REGION_SLOTS];
    c->page_bytes = b->sizes[REGION_PAGES];
    b->sizes[REGION_VALUES] = layout_buffers(b->buffers, b->buffer_count, ALIGNMENT);
    return true;
}

static bool compile_with(Binder *b, Arena *temporary, Error *error) {
    if (!measure_with(b, temporary, error) || !allocate_regions(b, error)) return false;
    if (!(b->vectors = arena_alloc(temporary, b->sizes[REGION_VECTORS], 1))) return fail_memory(error);
    b->measuring = false;
    bind_all(b);
    return cuda_ok(cudaMemcpyAsync(b->compiled->regions[REGION_VECTORS], b->vectors, b->sizes[REGION_VECTORS],
                                   cudaMemcpyHostToDevice, b->gpu->stream),
                   "loading weights", error);
}

bool compile_measure(const Program *program, const DeviceConfig *config, const Gpu *gpu, DeviceNeeds *needs,
                     Error *error) {
    Compiled compiled = {0};
    DeviceConfig silent = *config;
    silent.log = (Log){0};
    silent.spills = false;
    silent.streamed_layers = 0;
    Binder b = {&compiled, program, &silent, gpu, .measuring = true};
    bool ok = measure_with(&b, &compiled.arena, error);
    *needs = (DeviceNeeds){.weights = b.sizes[REGION_WEIGHTS] + b.sizes[REGION_VECTORS],
                           .tables = b.table_bytes,
                           .scratch = b.sizes[REGION_VALUES] + b.sizes[REGION_ROUTES],
                           .page = compiled.page_bytes,
                           .slot = compiled.slot_bytes,
                           .host = b.sizes[REGION_ROUTES]};
    arena_free(&compiled.arena);
    return ok;
}

bool compile_program(Compiled *compiled, const Program *program, const DeviceConfig *config, const Gpu *gpu,
                     Error *error) {
    Binder binder = {compiled, program, config, gpu, .measuring = true};
    Arena temporary = {0};
    bool ok = compile_with(&binder, &temporary, error);
    arena_free(&temporary);
    return ok;
}

void compiled_free(Compiled *compiled) {
    for (int i = 0; i < REGION_COUNT; i++) (i == REGION_RAM ? cudaFreeHost : cudaFree)(compiled->regions[i]);
    arena_free(&compiled->arena);
}
