/* The DeviceApi of the CPU: opening and closing, and the walk over a plan's stages. */
#include <stdio.h>
#include <string.h>

#include "base/system.h"
#include "device/cpu/hoist.h"
#include "device/cpu/products.h"
#include "device/cpu/state.h"
#include "program/sources.h"

static bool cpu_probe(uint32_t card, DeviceInfo *info, Error *error) {
    (void)card, (void)error;
    const Kernels *tables[MAX_VARIANTS];
    size_t count = usable_kernels(tables);
    *info = (DeviceInfo){.free_bytes = system_free_memory(), .variant_count = (uint32_t)count};
    snprintf(info->description, sizeof info->description, "%s", tables[count - 1]->description);
    for (size_t i = 0; i < count; i++) info->variants[i] = tables[i]->isa;
    return true;
}

static const Kernels *choose_kernels(const char *variant, Error *error) {
    const Kernels *tables[MAX_VARIANTS];
    size_t count = usable_kernels(tables);
    if (!variant) return tables[count - 1];
    char known[MAX_VARIANTS * 16] = "";
    for (size_t i = 0, at = 0; i < count; i++) {
        if (strcmp(tables[i]->isa, variant) == 0) return tables[i];
        at += (size_t)snprintf(known + at, sizeof known - at, "%s%s", i ? ", " : "", tables[i]->isa);
    }
    error_set(error, ERROR_INVALID_ARGUMENT, "this CPU has no kernels called \"%s\"", variant);
    error_set_remedy(error, "choose one of: %s", known);
    return NULL;
}

static size_t cpu_kernels(const Device *device, KernelSlot *slots, size_t capacity) {
    const Cpu *cpu = (const Cpu *)device;
    for (size_t i = 0; i < MIN(capacity, SLOT_COUNT); i++)
        slots[i] = (KernelSlot){cpu->kernels->slot_names[i], cpu->used[i]};
    return SLOT_COUNT;
}

/* Every shape runs on the same kernels, but heads that do not fill their tiles waste part of the work. */
static void log_slow_shapes(const Cpu *cpu) {
    bool told[OP_KIND_COUNT] = {false};
    for (const Op *op = cpu->program.ops; op < cpu->program.ops + cpu->program.op_count; op++) {
        if ((op->kind != OP_ATTENTION && op->kind != OP_DELTA) || told[op->kind]) continue;
        uint32_t width = op->kind == OP_DELTA ? op->delta.value_width
                                              : cpu->program.states[op->attention.state].value_width;
        uint32_t tile = op->kind == OP_DELTA ? DELTA_COLUMNS : STRIP_PANELS * cpu->kernels->lanes;
        told[op->kind] = width % tile != 0;
        if (told[op->kind])
            log_line(&cpu->config.log, LOG_INFO, "%s heads of width %u take the general kernel, padded to %u",
                     op_name(op->kind), width, (uint32_t)round_up(width, tile));
    }
}

static bool prepare_bank(Cpu *cpu, const Op *op) {
    const ExpertBank *bank = &cpu->program.banks[op->experts.bank];
    experts_room(cpu, op, &cpu->room);
    if (bank->gate) loading_room(cpu, bank->gate, &cpu->room);
    loading_room(cpu, bank->up, &cpu->room);
    loading_room(cpu, bank->down, &cpu->room);
    uint64_t *offsets = cpu->expert_offsets[op->experts.bank] = ARENA_NEW(&cpu->arena, uint64_t, bank->count);
    for (uint32_t i = 0; offsets && i < bank->count; i++) offsets[i] = NO_SLOT;
    return offsets;
}

static void add_state(Cpu *cpu, uint32_t state, size_t bytes, size_t *total) {
    cpu->state_offsets[state] = *total;
    *total += bytes;
}

static void add_cache(Cpu *cpu, uint32_t state) {
    const State *shape = &cpu->program.states[state];
    if (shape->window)
        add_state(cpu, state, spill_bytes(cpu, shape), &cpu->spills.bytes);
    else
        add_state(cpu, state, paged_state_bytes(cpu, shape), &cpu->pages.bytes);
    cpu->ring_offsets[state] = cpu->slot_bytes;
    cpu->slot_bytes += ring_bytes(shape);
}

/* Counts the op's state and scratch, and makes its tables. Fails only for want of memory. */
static bool prepare_op(Cpu *cpu, const Op *op) {
    if (op_is_recurrent(op->kind)) {
        add_log(cpu, op);
        add_state(cpu, recurrent_state_of(op), recurrent_state_bytes(cpu, op), &cpu->slot_bytes);
    }
    switch (op->kind) {
    case OP_PROJECT: loading_room(cpu, &op->project.matrix, &cpu->room); return true;
    case OP_ROPE: return prepare_rotation(cpu, op);
    case OP_ATTENTION:
        if (op_starts_cache(&cpu->program, op)) add_cache(cpu, op->attention.state);
        attention_room(cpu, op, &cpu->room);
        return true;
    case OP_BIDIRECTIONAL: bidirectional_room(cpu, op, &cpu->room); return true;
    case OP_RELATIVE: relative_room(cpu, op, &cpu->room); return true;
    case OP_KEEP: add_cache(cpu, op->keep.state); return true;
    case OP_INDEX:
    case OP_SPARSE: listed_room(cpu, op, &cpu->room); return true;
    case OP_CONV: return prepare_conv(cpu, op);
    case OP_DELTA:
    case OP_MAMBA: scan_room(op, &cpu->room); return true;
    case OP_EXPERTS: return prepare_bank(cpu, op);
    default: return true;
    }
}

static bool map_region(Region *region, bool dense, const char *purpose, Error *error) {
    region->base = mem_map(region->bytes, dense);
    return region->base ||
           fail(error, ERROR_OUT_OF_MEMORY, "no memory for %zu MiB of %s", region->bytes >> 20, purpose);
}

static bool prepare(Cpu *cpu, const Program *program, Error *error) {
    Arena *arena = &cpu->arena;
    if (!hoist_selection(program, arena, &cpu->program)) return fail_memory(error);
    if (!plan_compile(&cpu->program, &cpu->config, arena, &cpu->plan, error)) return false;
    cpu->prepared = ARENA_NEW(arena, Prepared, cpu->program.op_count);
    cpu->state_offsets = ARENA_NEW(arena, size_t, program->state_count);
    cpu->ring_offsets = ARENA_NEW(arena, size_t, program->state_count);
    cpu->log_offsets = ARENA_NEW(arena, size_t, cpu->program.op_count);
    cpu->expert_offsets = ARENA_NEW(arena, uint64_t *, program->bank_count);
    cpu->row_sequences = ARENA_NEW(arena, uint32_t, cpu->config.max_rows);
    if (!cpu->prepared || !cpu->state_offsets || !cpu->ring_offsets || !cpu->log_offsets ||
        !cpu->expert_offsets || !cpu->row_sequences)
        return fail_memory(error);

    Region gated = {0};
    carve_gated_scratch(&gated);
    room_fit(&cpu->room, (Region){0}, gated);
    for (uint32_t i = 0; i < cpu->program.op_count; i++)
        if (!prepare_op(cpu, &cpu->program.ops[i])) return fail_memory(error);
    cpu->slots.bytes = cpu->slot_bytes * cpu->config.slots;
    cpu->scratch.bytes = cpu->room.shared + cpu->room.per_worker * cpu->config.threads;
    return prepare_lookahead(cpu) || fail_memory(error);
}

static bool map_regions(Cpu *cpu, Error *error) {
    return map_region(&cpu->pages, false, "KV cache", error) &&
           map_region(&cpu->slots, true, "recurrent state", error) &&
           map_region(&cpu->spills, false, "scratch", error) &&
           map_region(&cpu->logs, false, "logged rows", error) &&
           map_region(&cpu->scratch, false, "scratch", error);
}

static void cpu_close(Device *device) {
    Cpu *cpu = (Cpu *)device;
    if (!cpu) return;
    team_close(cpu->team);
    const Region regions[] = {
        cpu->weights, cpu->pool, cpu->pages,   cpu->slots,
        cpu->spills,  cpu->logs, cpu->scratch, {cpu->plan.region, cpu->plan.region_bytes}};
    for (size_t i = 0; i < COUNT_OF(regions); i++) mem_unmap(regions[i].base, regions[i].bytes);
    arena_free(&cpu->arena);
    mem_free(cpu);
}

/* Compiled and measured, but with no threads, state or weights yet. */
static Cpu *cpu_compile(const Program *program, const DeviceConfig *config, Error *error) {
    const Kernels *kernels = choose_kernels(config->variant, error);
    if (!kernels) return NULL;
    Cpu *cpu = mem_alloc(1, sizeof *cpu);
    if (!cpu) return (void)fail_memory(error), NULL;
    cpu->device.api = cpu_device();
    cpu->config = *config;
    cpu->config.threads = MAX(config->threads, 1);
    cpu->kernels = kernels;
    if (prepare(cpu, program, error)) return cpu;
    cpu_close(&cpu->device);
    return NULL;
}

static bool cpu_measure(const Program *program, const DeviceConfig *config, DeviceNeeds *needs,
                        Error *error) {
    DeviceConfig resident = *config;
    resident.streamed_layers = 0;
    Cpu *cpu = cpu_compile(program, &resident, error);
    if (!cpu) return false;
    *needs = (DeviceNeeds){.weights = dense_weight_bytes(cpu),
                           .scratch = cpu->scratch.bytes + cpu->spills.bytes + cpu->logs.bytes +
                                      cpu->plan.region_bytes + cpu->arena.total,
                           .page = cpu_state_bytes(&cpu->device, STATE_PAGED),
                           .slot = cpu->slot_bytes};
    cpu_close(&cpu->device);
    return true;
}

static Device *cpu_open(const Program *program, const DeviceConfig *config, Error *error) {
    Cpu *cpu = cpu_compile(program, config, error);
    if (!cpu) return NULL;
    cpu->team = team_open(cpu->config.threads, error);
    if (!cpu->team || !map_regions(cpu, error) || !pack_dense_weights(cpu, error)) {
        cpu_close(&cpu->device);
        return NULL;
    }
    /* Paging leaves no memory spare, so what every conversation will touch is claimed before others take it.
     */
    if (config->readers) memset(cpu->slots.base, 0, cpu->slots.bytes);
    log_slow_shapes(cpu);
    return &cpu->device;
}

static uint64_t cpu_expert_bytes(const Device *device, uint32_t bank) {
    return expert_part_offset((const Cpu *)device, bank, EXPERT_MATRICES);
}

static bool cpu_reserve_experts(Device *device, uint64_t bytes, Error *error) {
    Cpu *cpu = (Cpu *)device;
    cpu->pool.bytes = bytes;
    return map_region(&cpu->pool, true, "experts", error);
}

static bool cpu_place_experts(Device *device, const ExpertSlot *slots, size_t count, Error *error) {
    return pack_experts((Cpu *)device, slots, count, error);
}

static void cpu_watch(Device *device, Watch watch) {
    Cpu *cpu = (Cpu *)device;
    cpu->watch = watch;
    cpu->lookahead.on = watch == WATCH_GUESSES;
}

static bool cpu_begin(Device *device, const Step *step, Error *error) {
    Cpu *cpu = (Cpu *)device;
    if (step->rows > cpu->config.max_rows || step->selected_count > cpu->config.max_selected ||
        step->sequence_count > cpu->config.max_sequences)
        return fail(error, ERROR_INVALID_ARGUMENT,
                    "the step has more rows or sequences than the device was opened for");
    cpu->step = step;
    cpu->next_stage = cpu->waiting_experts = cpu->lookahead.bank = 0;
    for (uint32_t i = 0; i < step->sequence_count; i++)
        for (uint32_t row = 0; row < step->sequences[i].rows; row++)
            cpu->row_sequences[step->sequences[i].first_row + row] = i;
    while (cpu->plan.stages[cpu->next_stage].layer < step_first_layer(&cpu->program, step)) cpu->next_stage++;
    if (step->kind == STEP_MODEL) sources_read_ahead(&cpu->program, step);
    if (step->kind != STEP_REPLAY) compute_rotations(cpu);
    return true;
}

/* The gaps between rows go along, so that it takes one exchange. */
static void run_sum(StageRun *run) {
    const Op *op = run->stage->instructions->op;
    float *out = value_row(run->cpu, op->out, 0);
    size_t count = (size_t)run->rows * run->cpu->plan.values[op->out].stride;
    memcpy(out, value_row(run->cpu, op->in[0], 0), count * sizeof *out);
    op->sum.add_up(op->sum.user, out, count);
}

static RunStatus run_stage(StageRun *run, MissingExperts *missing, Error *error) {
    switch (run->stage->kind) {
    case STAGE_SOURCE: return run_source(run, error) ? RUN_DONE : RUN_FAILED;
    case STAGE_EXPERTS: return run_experts(run, missing);
    case STAGE_ROWS: run_rows(run); break;
    case STAGE_PRODUCTS:
        run_products(run);
        run_lookahead(run);
        break;
    case STAGE_ATTENTION: run_attention(run); break;
    case STAGE_BIDIRECTIONAL: run_bidirectional(run); break;
    case STAGE_RELATIVE: run_relative(run); break;
    case STAGE_POOL: run_pool(run); break;
    case STAGE_INDEX: run_index(run); break;
    case STAGE_SPARSE: run_sparse(run); break;
    case STAGE_CONV: run_conv(run); break;
    case STAGE_BLEND: run_blend(run); break;
    case STAGE_SUM: run_sum(run); break;
    case STAGE_SCAN: run_scan(run); break;
    }
    return RUN_DONE;
}

static RunStatus cpu_run(Device *device, uint32_t end_layer, MissingExperts *missing, Error *error) {
    Cpu *cpu = (Cpu *)device;
    for (; cpu->next_stage < cpu->plan.stage_count; cpu->next_stage++) {
        const Stage *stage = &cpu->plan.stages[cpu->next_stage];
        if (stage->layer >= end_layer) break;
        StageRun run = {cpu, stage, stage->selected ? cpu->step->selected_count : cpu->step->rows};
        bool recurrent = stage->kind == STAGE_CONV || stage->kind == STAGE_SCAN || stage->kind == STAGE_POOL;
        if (run.rows == 0 || (cpu->step->kind == STEP_REPLAY && !recurrent)) continue;
        double start = cpu->profile ? system_seconds() : 0;
        RunStatus status = run_stage(&run, missing, error);
        if (cpu->profile) profile_stage(&run, system_seconds() - start, status == RUN_DONE);
        if (status != RUN_DONE) return status;
    }
    if (cpu->step->kind == STEP_MODEL && end_layer >= cpu->program.layers) fold_spills(cpu);
    return RUN_DONE;
}

static void cpu_profile(Device *device, Profile *profile) {
    ((Cpu *)device)->profile = profile;
}

static bool cpu_finish(Device *device, Error *error) {
    (void)device, (void)error;
    return true;
}

static bool cpu_read(Device *device, ValueId value, uint32_t first_row, uint32_t rows, void *out,
                     Error *error) {
    (void)error;
    const Cpu *cpu = (const Cpu *)device;
    size_t bytes = value_row_bytes(&cpu->program, value);
    for (size_t i = 0; i < rows; i++)
        memcpy((char *)out + i * bytes, value_row(cpu, value, first_row + i), bytes);
    return true;
}

const DeviceApi *cpu_device(void) {
    static const DeviceApi api = {.abi = DEVICE_ABI,
                                  .name = "cpu",
                                  .probe = cpu_probe,

                                  .measure = cpu_measure,
                                  .packed_bytes = packed_bytes,
                                  .open = cpu_open,
                                  .close = cpu_close,
                                  .kernels = cpu_kernels,
                                  .expert_bytes = cpu_expert_bytes,
                                  .reserve_experts = cpu_reserve_experts,
                                  .place_experts = cpu_place_experts,
                                  .pack = cpu_pack,
                                  .map_experts = cpu_map_experts,
                                  .map_layer = cpu_map_layer,
                                  .watch = cpu_watch,
                                  .routing = cpu_routing,
                                  .begin = cpu_begin,
                                  .run = cpu_run,
                                  .finish = cpu_finish,
                                  .read = cpu_read,
                                  .profile = cpu_profile,
                                  .state_bytes = cpu_state_bytes,
                                  .copy_state = cpu_copy_state,
                                  .save_state = cpu_save_state,
                                  .load_state = cpu_load_state};
    return &api;
}
