#include "engine/placement/pager.h"

#include "base/size.h"
#include "base/system.h"
#include "device/loader.h"
#include "engine/placement/gpu_tier.h"
#include "engine/placement/layer_stream.h"
#include "engine/placement/records.h"
#include "engine/placement/survey.h"
#include "tier/trial.h"

/* Look-ahead is judged by the time per miss. A step's other work counts as this share of its picks. */
static const double BASE_WORK = 0.125, TRIAL_TOKENS = 1.5;

struct Pager {
    const Program *program;
    const Plan *plan;
    Device *device;
    Pager *inner;
    Arena arena;
    Readers *readers;
    LayerStream *layers;
    ExpertTier *experts; /* NULL unless some are on disk */
    GpuTier *gpu;
    Popularity popularity;
    uint32_t *uses;
    uint32_t model_banks;   /* any others are a drafter's */
    const char *state_path; /* set once there is something to save */
    Trial lookahead;
    PagerCounts counts;
    uint64_t loading_bytes, rows;

    /* The step in hand. */
    bool timed, drafts;
    uint32_t layer;
    double started;
    PagerCounts before;
};

static bool pack(void *device, const PackJob *job, Error *error) {
    return ((Device *)device)->api->pack(device, job, error);
}

static bool open_readers(Pager *p, Error *error) {
    static const IoMode modes[] = {
        [WEIR_IO_AUTO] = IO_MEASURED, [WEIR_IO_DIRECT] = IO_DIRECT, [WEIR_IO_BUFFERED] = IO_BUFFERED};
    const Plan *plan = p->plan;
    const File *last = NULL;
    bool direct = true;
    for (const Op *op = p->program->ops; op < p->program->ops + p->program->op_count; op++) {
        const File *file = op->kind == OP_PROJECT   ? op->project.matrix.file
                           : op->kind == OP_EXPERTS ? p->program->banks[op->experts.bank].up->file
                                                    : last;
        if (file == last) continue;
        file_expect_scattered_reads(last = file);
        direct = direct && file_allows_direct(file);
    }
    if (!direct && plan->io == WEIR_IO_DIRECT)
        log_line(&plan->config.log, LOG_WARNING,
                 "the model's file system has no direct reads; using buffered ones");
    p->readers = readers_open((Packer){p->device, plan->api->packed_bytes, pack}, plan->config.readers,
                              reader_buffer_bytes(p->program), direct ? modes[plan->io] : IO_BUFFERED, error);
    if (p->readers) readers_warm_cache(p->readers, 2 * plan->streamed_bytes);
    return p->readers;
}

/* The norms' weights tell models apart, and are the same in every quant of one. */
static uint64_t model_mark(const Program *program) {
    uint64_t mark = program->op_count;
    for (const Op *op = program->ops; op < program->ops + program->op_count; op++)
        if (op->kind == OP_NORM && op->norm.weight)
            mark = mark * 31 + str_hash((Str){(const char *)op->norm.weight, op->norm.group * sizeof(float)});
    return mark;
}

/* Returns whether there was a saved state to start from. */
static bool load_state(Pager *p) {
    const char *path = p->plan->expert_state;
    Error error;
    if (!path || !path[0]) return false;
    if (popularity_load(&p->popularity, model_mark(p->program), path, &error)) return true;
    if (error.code != ERROR_NOT_FOUND)
        log_line(&p->plan->config.log, LOG_WARNING, "ignoring the expert state: %s", error.message);
    return false;
}

/* The one that is filled from disk. */
static uint64_t lowest_pool_bytes(const Plan *plan) {
    return plan->bytes[route_on_gpu(plan->route) && !plan_spills(plan) ? TIER_VRAM : TIER_RAM][PART_EXPERTS];
}

/* That pool starts at `offset`. */
static bool open_tiers(Pager *p, uint64_t offset, Error *error) {
    const Plan *plan = p->plan;
    const Program *program = p->program;
    if (plan_spills(plan)) {
        if (!(p->gpu = ARENA_NEW(&p->arena, GpuTier, 1))) return fail_memory(error);
        if (!gpu_tier_open(p->gpu, program, p->device, &p->popularity, plan->host_banks, offset, &p->arena,
                           error))
            return false;
        if (!plan->bytes[TIER_DISK][PART_EXPERTS])
            return gpu_tier_fill_ram(p->gpu, program, offset, &p->arena, error);
    }
    if (!p->readers && !open_readers(p, error)) return false;
    ExpertTierSetup setup = {program,
                             p->device,
                             p->readers,
                             &p->popularity,
                             offset,
                             lowest_pool_bytes(plan),
                             p->gpu ? &p->gpu->frames : NULL};
    p->experts = expert_tier_open(setup, &p->arena, error);
    if (p->gpu) p->gpu->below = p->experts;
    return p->experts;
}

/* What the GPU takes from RAM leaves room there for more. */
static bool warm_tiers(Pager *p, Error *error) {
    if (p->experts && !expert_tier_warm(p->experts, error)) return false;
    if (!p->gpu) return true;
    gpu_tier_note_all(p->gpu);
    return gpu_tier_promote(p->gpu, error) && p->device->api->finish(p->device, error) &&
           (!p->experts || expert_tier_warm(p->experts, error));
}

static bool open_experts(Pager *p, uint64_t offset, Error *error) {
    const Program *program = p->program;
    const char *path = p->plan->expert_state;
    uint32_t stride = widest_bank(program);
    if (!(p->uses = ARENA_NEW(&p->arena, uint32_t, stride))) return fail_memory(error);
    if (!popularity_open(&p->popularity, program->bank_count, stride, &p->arena, error) ||
        !open_tiers(p, offset, error) || (load_state(p) && !warm_tiers(p, error)))
        return false;
    if (p->readers) p->loading_bytes = readers_counts(p->readers).bytes;
    for (const Op *op = program->ops; op < program->ops + program->op_count; op++)
        if (op->kind == OP_EXPERTS) p->lookahead.round_work += TRIAL_TOKENS * value_width(program, op->in[1]);
    return !path || !path[0] || (p->state_path = arena_copy(&p->arena, path, strlen(path))) ||
           fail_memory(error);
}

static bool place_weights(Pager *p, Error *error) {
    const Plan *plan = p->plan;
    const DeviceApi *api = plan->api;
    if (plan->route == ROUTE_GPU_RESIDENT || plan->route == ROUTE_CPU_RESIDENT)
        return device_place_all_experts(p->device, p->program, error);
    bool gpu = plan_spills(plan);
    /* The pool in RAM comes after the GPU's, or after the CPU's frames for layers. */
    uint64_t ram = lowest_pool_bytes(plan);
    uint64_t first = gpu ? plan->bytes[TIER_VRAM][PART_EXPERTS] : LAYER_FRAMES * plan->layer_frame_bytes;
    if (!api->reserve_experts(p->device, gpu ? first : first + ram, error) ||
        (gpu && !api->extend_pool(p->device, ram, error)))
        return false;
    if (!gpu && first &&
        !(open_readers(p, error) &&
          (p->layers = layer_stream_open(p->program, plan, p->device, p->readers, &p->arena, error))))
        return false;
    return p->program->bank_count == 0 || open_experts(p, first, error);
}

Pager *pager_open(Model *model, const Plan *plan, Error *error) {
    Pager *p = mem_alloc(1, sizeof *p);
    if (!p) return (void)fail_memory(error), NULL;
    *p = (Pager){&model->program, plan, .model_banks = banks_below(&model->program, model->program.layers)};
    survey_note_promise((int64_t)plan->ram_bytes);
    if (!plan->holds_ngrams || model_hold_ngrams(model, error))
        p->device = plan->api->open(&model->program, &plan->config, error);
    if (p->device && place_weights(p, error)) return p;
    pager_close(p);
    return NULL;
}

Pager *pager_around(Pager *inner, Device *device, Error *error) {
    Pager *p = mem_alloc(1, sizeof *p);
    if (p) return *p = (Pager){inner->program, inner->plan, device, inner}, p;
    device->api->close(device);
    pager_close(inner);
    return (void)fail_memory(error), NULL;
}

static void log_totals(const Pager *p) {
    PagerCounts c = pager_counts(p);
    uint64_t picked = c.expert_hits + c.expert_misses;
    Buffer line = {0};
    if (picked)
        buffer_printf(&line, "; %.1f%% of expert reads hit", 100.0 * (double)c.expert_hits / (double)picked);
    if (p->readers) {
        ReadCounts reads = readers_counts(p->readers);
        buffer_printf(&line, "; %.1f MB read a token, %s, at %.2f GB/s",
                      (double)c.disk_bytes / 1e6 / (double)p->rows, reads.direct ? "direct" : "buffered",
                      (double)reads.bytes / 1e9 / MAX(reads.seconds, 1e-9));
    }
    if (picked && !p->gpu)
        buffer_printf(&line, "; look-ahead %s", trial_verdict(&p->lookahead) ? "on" : "off");
    if (line.size && !line.failed) log_line(&p->plan->config.log, LOG_INFO, "%s", line.data + 2);
    buffer_free(&line);
}

void pager_close(Pager *p) {
    if (!p) return;
    Error error;
    if (p->rows) log_totals(p);
    if (p->state_path && p->rows &&
        !popularity_save(&p->popularity, model_mark(p->program), p->state_path, &error))
        log_line(&p->plan->config.log, LOG_WARNING, "the expert state is not saved: %s", error.message);
    readers_close(p->readers);
    if (p->device) p->device->api->close(p->device);
    if (p->inner)
        pager_close(p->inner);
    else
        survey_note_promise(-(int64_t)p->plan->ram_bytes);
    arena_free(&p->arena);
    mem_free(p);
}

Device *pager_device(const Pager *p) {
    return p->device;
}

bool pager_begin(Pager *p, const Step *step, Error *error) {
    Watch watch = !p->experts ? WATCH_AFTERWARDS : p->lookahead.on ? WATCH_GUESSES : WATCH_PICKS;
    if (p->experts) expert_tier_settle(p->experts);
    if (p->gpu && !gpu_tier_promote(p->gpu, error)) return false;
    if (p->experts || p->gpu) p->device->api->watch(p->device, watch);
    p->layer = 0;
    p->drafts = step->kind == STEP_DRAFT;
    if (!p->drafts) p->rows += step->rows;
    p->timed = !p->drafts && p->experts && !p->gpu && step->rows == step->sequence_count;
    p->started = system_seconds();
    p->before = p->counts;
    return p->device->api->begin(p->device, step, error);
}

static void take_routing(Pager *p, uint32_t bank) {
    Routing routing = {.uses = p->uses};
    memset(p->uses, 0, p->popularity.stride * sizeof *p->uses);
    p->device->api->routing(p->device, bank, &routing);
    popularity_observe(&p->popularity, bank, p->uses, routing.rows);
    uint32_t picked = 0, misses = p->experts ? expert_tier_request(p->experts, bank, &routing) : 0;
    if (p->gpu) misses = gpu_tier_note(p->gpu, bank, p->uses);
    for (uint32_t i = 0; i < p->popularity.stride; i++) picked += p->uses[i] > 0;
    p->counts.expert_hits += picked - misses;
    p->counts.expert_misses += misses;
}

static bool run_to(Pager *p, uint32_t end_layer, Error *error) {
    for (;;) {
        MissingExperts missing;
        RunStatus status = p->device->api->run(p->device, end_layer, &missing, error);
        if (status == RUN_DONE || status == RUN_FAILED) return status == RUN_DONE;
        if (!p->experts) return fail(error, ERROR_DEVICE, "expert bank %u is not resident", missing.bank);
        if (status == RUN_ROUTED)
            take_routing(p, missing.bank);
        else if (!expert_tier_supply(p->experts, error))
            return false;
    }
}

bool pager_run(Pager *p, uint32_t end_layer, Error *error) {
    if (!p->layers || p->drafts) return run_to(p, end_layer, error);
    for (; p->layer < MIN(end_layer, p->program->layers); p->layer++) {
        if (!layer_stream_enter(p->layers, p->layer, error) || !run_to(p, p->layer + 1, error)) return false;
        layer_stream_leave(p->layers, p->layer);
    }
    return true;
}

bool pager_finish(Pager *p, Error *error) {
    if (!p->device->api->finish(p->device, error)) return false;
    uint32_t end = p->drafts ? p->program->bank_count : p->model_banks;
    for (uint32_t bank = p->drafts ? p->model_banks : 0; p->gpu && !p->experts && bank < end; bank++)
        take_routing(p, bank);
    double hits = (double)(p->counts.expert_hits - p->before.expert_hits);
    double misses = (double)(p->counts.expert_misses - p->before.expert_misses);
    if (p->timed)
        trial_record(&p->lookahead, misses + BASE_WORK * (hits + misses), system_seconds() - p->started);
    return true;
}

bool pager_step(Pager *p, const Step *step, Error *error) {
    return pager_begin(p, step, error) && pager_run(p, step_end_layer(p->program, step), error) &&
           pager_finish(p, error);
}

bool pager_can_follow(const Pager *p) {
    return p->device->api->follow && !p->plan->config.no_graph && !p->experts && !p->gpu && !p->layers;
}

bool pager_follow(Pager *p, const Step *next, const Draw *draws, int32_t *tokens, Error *error) {
    p->rows += next->rows;
    return p->device->api->follow(p->device, next, draws, tokens, error);
}

bool pager_replay(Pager *p, const Step *step, Error *error) {
    return p->device->api->begin(p->device, step, error) && run_to(p, p->program->layers, error);
}

PagerCounts pager_counts(const Pager *p) {
    if (p->inner) p = p->inner;
    PagerCounts counts = p->counts;
    if (p->readers) counts.disk_bytes = readers_counts(p->readers).bytes - p->loading_bytes;
    return counts;
}
