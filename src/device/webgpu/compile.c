#include "device/webgpu/writer.h"
#include "program/sources.h"

enum { BUFFER_ALIGNMENT = 64 };

static bool is_whole_row(uint32_t group, uint32_t width) {
    return group == width;
}

static void write_instruction(Writer *w, const Fused *fused) {
    const Op *op = w->op = fused->out[0].op;
    w->rows = w->program->values[op->out].selected ? w->config->max_selected : w->config->max_rows;
    if (op_is_source(op->kind)) {
        given(w, op, value_width(w->program, op->out));
        return;
    }
    switch (op->kind) {
    case OP_PROJECT:
        for (uint32_t i = 0; i < fused->out_count; i++) write_projection(w, fused->in, &fused->out[i]);
        break;
    case OP_EXPERTS: write_experts(w, fused); break;
    case OP_ATTENTION:
    case OP_BIDIRECTIONAL: write_attention(w); break;
    case OP_RELATIVE: write_relative(w); break;
    case OP_CONV:
    case OP_DELTA:
    case OP_MAMBA: write_recurrence(w); break;
    default: write_rowwise(w, fused); break;
    }
}

static bool check_size(const Writer *w, uint64_t bytes, const char *what) {
    if (bytes <= w->most_bytes) return true;
    error_set(w->error, ERROR_UNSUPPORTED, "%s take %llu MB, and this GPU's buffers hold %llu", what,
              (unsigned long long)(bytes / 1000000), (unsigned long long)(w->most_bytes / 1000000));
    return fail_remedy(w->error, "Lower --prefill-chunk, or use the CPU.");
}

static bool lay_out(Writer *w) {
    Compiled *c = w->compiled;
    c->value_bytes = layout_buffers(c->buffers.items, c->buffers.count, BUFFER_ALIGNMENT);
    for (size_t i = 0; i < c->launches.count; i++) {
        Launch *launch = &c->launches.items[i];
        for (uint32_t p = 0; p < launch->param_count; p++)
            if (launch->buffer_mask >> p & 1)
                launch->params[p] = (uint32_t)(c->buffers.items[launch->params[p]].offset / sizeof(uint32_t));
        if (launch->layer < w->program->layers) c->draft_start = (uint32_t)i + 1;
    }
    for (size_t i = 0; i < c->regions.count; i++) {
        const Store *region = &c->regions.items[i];
        if (!check_size(w, region->bytes, "one layer's parts")) return false;
        if (region->use == STORE_STATE) c->unit_bytes[region->kind] += region->bytes;
    }
    return check_size(w, c->value_bytes, "a step's values") &&
           check_size(w, c->vectors.count * sizeof(float), "the small weights") &&
           check_size(w, c->unit_bytes[STATE_RECURRENT], "a sequence's states");
}

bool compile_program(Compiled *c, const Program *program, const DeviceConfig *config, const Adapter *adapter,
                     Error *error) {
    Writer w = {c,
                program,
                config,
                adapter->most_buffer_bytes,
                error,
                .halves = uses_halves(adapter, config),
                .scratch_region = NO_REGION};
    Arena arena = {0};
    uint32_t count = 0;
    const Fused *fused = fuse_program(program, (FusionRules){is_whole_row}, &arena, &count);
    w.region_of = ARENA_NEW(&arena, uint32_t, program->state_count + 1);
    c->buffer_of = ARENA_NEW(&c->arena, uint32_t, program->value_count);
    c->banks = ARENA_NEW(&c->arena, BankUse, program->bank_count + 1);
    writer_has(&w, fused && w.region_of && c->buffer_of && c->banks);
    if (config->max_rows > MOST_GRID) writer_refuse(&w, "so long a step");
    for (; fused && !w.failed && w.instruction < count; w.instruction++)
        write_instruction(&w, &fused[w.instruction]);
    buffer_free(&w.text);
    buffer_free(&w.fields);
    arena_free(&arena);
    return !w.failed && lay_out(&w);
}

void compiled_free(Compiled *c) {
    void *lists[] = {c->launches.items, c->shaders.items, c->regions.items,
                     c->givens.items,   c->buffers.items, c->vectors.items};
    for (size_t i = 0; i < COUNT_OF(lists); i++) mem_free(lists[i]);
    arena_free(&c->arena);
}
