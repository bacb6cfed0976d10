#include "device/cuda/compile.h"

#include <string.h>

#include "device/cuda/binder.h"
#include "device/cuda/status.h"
#include "device/cuda/support.h"

static void bind_all(Binder *b) {
    memset(b->sizes, 0, sizeof b->sizes);
    b->buffer_count = b->compiled->placement_count = 0;
    b->summed_width = 0;
    for (b->current = 0; b->current < b->compiled->instruction_count; b->current++) {
        bind_instruction(b, &b->fused[b->current], &b->compiled->instructions[b->current]);
        if (!op_drafts(b->program, b->fused[b->current].out->op)) b->compiled->draft_start = b->current + 1;
    }
}

static bool allocate_regions(Binder *b, Error *error) {
    static const char *const names[REGION_COUNT] = {
        "the weights",      "the small weights",    "a step's buffers",           "the picks",
        "a streamed layer", "the streamed weights", "the cached keys and values", "the recurrent states"};
    Compiled *c = b->compiled;
    b->sizes[REGION_SLOTS] *= b->config->slots;
    b->sizes[REGION_PAGES] *= b->config->pages;
    for (int i = 0; i < REGION_COUNT; i++) {
        log_line(&b->config->log, LOG_DEBUG, "%s for %s: %.1f MB", i == REGION_RAM ? "RAM" : "GPU memory",
                 names[i], (double)b->sizes[i] / 1e6);
        bool ok = i == REGION_PAGES ? growth_open(&c->pages, b->sizes[i], names[i], b->gpu->stream, error)
                  : i == REGION_RAM ? cuda_allocate_pinned(&c->regions[i], b->sizes[i], names[i], error)
                                    : cuda_allocate(&c->regions[i], b->sizes[i], names[i], error);
        if (!ok) return false;
    }
    c->regions[REGION_PAGES] = c->pages.start;
    /* State is saved in whole units, and what was never written must not be another program's data. */
    return cuda_ok(cudaMemsetAsync(c->regions[REGION_SLOTS], 0, b->sizes[REGION_SLOTS], b->gpu->stream),
                   "starting", error);
}

static bool check_format(const Matrix *matrix, Error *error) {
    if (format_has_kernels(matrix->format)) return true;
    error_set(error, ERROR_UNSUPPORTED, "there are no CUDA kernels for %s weights",
              format_traits(matrix->format)->name);
    return fail_remedy(error, "Use --device cpu, or a file in another format, such as Q4_K_M.");
}

static bool check_formats(const Program *p, Error *error) {
    for (const Op *op = p->ops; op < p->ops + p->op_count; op++)
        if ((op->kind == OP_EMBED && !op->embed.part && !check_format(&op->embed.table, error)) ||
            (op->kind == OP_LOOKUP && !check_format(&op->lookup.table, error)) ||
            (op->kind == OP_PROJECT && !check_format(&op->project.matrix, error)))
            return false;
    for (const ExpertBank *bank = p->banks; bank < p->banks + p->bank_count; bank++)
        if ((bank->gate && !check_format(bank->gate, error)) || !check_format(bank->up, error) ||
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
    c->route_bytes = round_up((uint64_t)rows * c->most_picks * sizeof(Pick), REGION_ALIGNMENT);
}

static size_t most_placements(const Program *p) {
    size_t count = p->op_count;
    for (const Op *op = p->ops; op < p->ops + p->op_count; op++)
        if (op->kind == OP_PROJECT) count += op->project.parts;
    return count;
}

/* The first pass. */
static bool measure_with(Binder *b, Arena *temporary, Error *error) {
    Compiled *c = b->compiled;
    const Program *p = b->program;
    if (!cuda_supports(p, error) || !check_formats(p, error)) return false;
    size_routes(c, p, b->config->max_rows);
    c->has_tails = program_has_tails(p);
    c->has_sums = program_has_op(p, OP_SUM);
    b->fused = fuse_program(p, (FusionRules){source_takes_norm, delta_is_fast, true, true, true}, temporary,
                            &c->instruction_count);
    b->buffers =
        ARENA_NEW(temporary, Lifetime, p->value_count + (size_t)c->instruction_count * MOST_SCRATCH_BUFFERS);
    b->buffer_of = ARENA_NEW(temporary, uint32_t, p->value_count);
    b->writer_of = ARENA_NEW(temporary, uint32_t, p->value_count);
    b->offset_of = ARENA_NEW(temporary, uint64_t, p->op_count);
    b->caches = arena_alloc(temporary, p->state_count + 1, sizeof *b->caches);
    c->instructions = ARENA_NEW(&c->arena, Instruction, c->instruction_count);
    c->placements = ARENA_NEW(&c->arena, Placement, most_placements(p));
    c->values = ARENA_NEW(&c->arena, void *, p->value_count);
    if (!b->fused || !b->buffers || !b->buffer_of || !b->writer_of || !b->caches || !b->offset_of ||
        !c->instructions || !c->placements || !c->values)
        return fail_memory(error);

    bind_all(b);
    c->slot_bytes = b->sizes[REGION_SLOTS];
    c->page_bytes = b->sizes[REGION_PAGES];
    b->sizes[REGION_VALUES] = layout_buffers(b->buffers, b->buffer_count, REGION_ALIGNMENT);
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
                           .host = b.sizes[REGION_ROUTES] + b.sizes[REGION_RAM]};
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
    growth_close(&compiled->pages);
    for (int i = 0; i < REGION_COUNT; i++)
        if (i != REGION_PAGES) (i == REGION_RAM ? cudaFreeHost : cudaFree)(compiled->regions[i]);
    arena_free(&compiled->arena);
}
