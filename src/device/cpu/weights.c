/* Reads matrices from their files and packs them into panels, on the team. */
#include <string.h>

#include "device/cpu/cpu.h"

enum { READ_BYTES = 256 << 10, MATRIX_ALIGNMENT = 64 };

typedef struct Loading {
    Cpu *cpu;
    const Op *op;            /* a projection, or */
    const ExpertSlot *slots; /* experts */
    atomic_bool failed;
    Error *error; /* written by whoever fails first */
} Loading;

static size_t panel_bytes(const Cpu *cpu, const Matrix *matrix) {
    return cpu->kernels->lanes * matrix_row_bytes(matrix);
}

static uint32_t panel_count(const Cpu *cpu, const Matrix *matrix) {
    return (uint32_t)ceil_div(matrix->outputs, cpu->kernels->lanes);
}

static uint32_t panels_per_read(const Cpu *cpu, const Matrix *matrix) {
    return (uint32_t)ceil_div(READ_BYTES, panel_bytes(cpu, matrix));
}

_Static_assert(PACK_ROWS % MAX_LANES == 0, "a job is whole panels");

uint64_t packed_bytes(const Matrix *matrix) {
    return round_up(round_up(matrix->outputs, PACK_ROWS) * matrix_row_bytes(matrix), MATRIX_ALIGNMENT);
}

Weights packed_weights(const Matrix *matrix, const uint8_t *panels) {
    return (Weights){panels, matrix->format, matrix->inputs, matrix->outputs, .scale = matrix_scale(matrix)};
}

void loading_room(const Cpu *cpu, const Matrix *matrix, Room *room) {
    Region own = {0};
    carve(&own, panels_per_read(cpu, matrix), panel_bytes(cpu, matrix));
    room_fit(room, (Region){0}, own);
}

/* `panels` is the start of the whole matrix. */
static void pack_rows(const Cpu *cpu, const PackJob *job, uint8_t *panels) {
    const Matrix *matrix = job->matrix;
    uint32_t lanes = cpu->kernels->lanes;
    size_t row_bytes = matrix_row_bytes(matrix), rows = round_up(job->rows, lanes);
    memset(job->bytes + job->rows * row_bytes, 0, (rows - job->rows) * row_bytes);
    for (size_t row = 0; row < rows; row += lanes)
        pack_panel(matrix->format, matrix->inputs, lanes, job->bytes + row * row_bytes,
                   panels + (job->first_row + row) * row_bytes);
}

static void load_panels(Loading *loading, const Matrix *matrix, uint32_t begin, uint32_t end, uint8_t *panels,
                        uint32_t worker) {
    const Cpu *cpu = loading->cpu;
    uint32_t lanes = cpu->kernels->lanes, most = panels_per_read(cpu, matrix);
    for (uint32_t first = begin; first < end && !loading->failed; first += most) {
        uint32_t rows = MIN(MIN(end - first, most) * lanes, matrix->outputs - first * lanes);
        PackJob job = {matrix, first * lanes, rows, worker_scratch(cpu, worker).base};
        Error error;
        if (matrix_read(matrix, job.first_row, rows, job.bytes, &error))
            pack_rows(cpu, &job, panels);
        else if (!atomic_exchange(&loading->failed, true))
            *loading->error = error;
    }
}

bool cpu_pack(Device *device, const PackJob *job, Error *error) {
    (void)error;
    const Cpu *cpu = (const Cpu *)device;
    pack_rows(cpu, job, cpu->pool.base + job->offset);
    return true;
}

static void dense_job(void *context, uint32_t begin, uint32_t end, uint32_t worker) {
    Loading *loading = context;
    uint8_t *panels = (uint8_t *)prepared_of(loading->cpu, loading->op)->weights.panels;
    load_panels(loading, &loading->op->project.matrix, begin, end, panels, worker);
}

static bool is_resident(const Cpu *cpu, const Op *op) {
    return op->kind == OP_PROJECT && !projection_twin(&cpu->program, op) &&
           !layer_is_streamed(&cpu->program, &cpu->config, op->layer);
}

/* Gives each resident projection its place in `region`. */
static void place_dense_weights(Cpu *cpu, Region *region) {
    for (const Op *op = cpu->program.ops; op < cpu->program.ops + cpu->program.op_count; op++) {
        if (op->kind != OP_PROJECT) continue;
        const Matrix *matrix = &op->project.matrix;
        Weights *weights = &prepared_of(cpu, op)->weights;
        *weights = packed_weights(matrix, carve(region, is_resident(cpu, op), packed_bytes(matrix)));
        const Op *twin = projection_twin(&cpu->program, op);
        if (twin) weights->panels = prepared_of(cpu, twin)->weights.panels;
        weights->bias = op->project.bias;
        weights->parts = op->project.parts;
    }
}

size_t dense_weight_bytes(Cpu *cpu) {
    Region region = {0};
    place_dense_weights(cpu, &region);
    return region.bytes;
}

bool pack_dense_weights(Cpu *cpu, Error *error) {
    cpu->weights.bytes = dense_weight_bytes(cpu);
    cpu->weights.base = mem_map(cpu->weights.bytes, true);
    if (!cpu->weights.base)
        return fail(error, ERROR_OUT_OF_MEMORY, "no memory for %zu MiB of weights", cpu->weights.bytes >> 20);
    place_dense_weights(cpu, &(Region){cpu->weights.base});

    Loading loading = {.cpu = cpu, .error = error};
    for (uint32_t i = 0; i < cpu->program.op_count && !loading.failed; i++) {
        loading.op = &cpu->program.ops[i];
        if (!is_resident(cpu, loading.op)) continue;
        const Matrix *matrix = &loading.op->project.matrix;
        team_run(cpu->team, panel_count(cpu, matrix),
                 FILES_CROSS_THREADS ? panels_per_read(cpu, matrix) : UINT32_MAX, dense_job, &loading);
    }
    return !loading.failed;
}

void cpu_map_layer(Device *device, uint32_t layer, uint64_t offset) {
    Cpu *cpu = (Cpu *)device;
    for (const Op *op = cpu->program.ops; op < cpu->program.ops + cpu->program.op_count; op++) {
        if (op->kind != OP_PROJECT || op->layer != layer) continue;
        prepared_of(cpu, op)->weights.panels = cpu->pool.base + offset;
        offset += packed_bytes(&op->project.matrix);
    }
}

void cpu_map_experts(Device *device, const ExpertSlot *slots, size_t count) {
    for (const ExpertSlot *slot = slots; slot < slots + count; slot++)
        ((Cpu *)device)->expert_offsets[slot->bank][slot->expert] = slot->offset;
}

/* NULL for the gates of a bank that has none. */
static const Matrix *part_matrices(const Cpu *cpu, uint32_t bank, int part) {
    const ExpertBank *b = &cpu->program.banks[bank];
    return part == EXPERT_GATE ? b->gate : part == EXPERT_UP ? b->up : b->down;
}

size_t expert_part_offset(const Cpu *cpu, uint32_t bank, int part) {
    size_t offset = 0;
    for (int before = 0; before < part; before++)
        if (part_matrices(cpu, bank, before)) offset += packed_bytes(part_matrices(cpu, bank, before));
    return offset;
}

Weights expert_weights(const Cpu *cpu, uint32_t bank, uint32_t expert, int part) {
    const ExpertBank *b = &cpu->program.banks[bank];
    const Matrix *matrix = part_matrices(cpu, bank, part);
    if (!matrix) return (Weights){0};
    size_t offset = cpu->expert_offsets[bank][expert] + expert_part_offset(cpu, bank, part);
    Weights weights = packed_weights(&matrix[expert], cpu->pool.base + offset);
    const float *biases = part == EXPERT_GATE ? b->gate_bias : part == EXPERT_UP ? b->up_bias : b->down_bias;
    if (biases) weights.bias = biases + (size_t)expert * matrix->outputs;
    return weights;
}

static void experts_job(void *context, uint32_t begin, uint32_t end, uint32_t worker) {
    Loading *loading = context;
    const Cpu *cpu = loading->cpu;
    for (uint32_t item = begin; item < end; item++) {
        const ExpertSlot *slot = &loading->slots[item / EXPERT_MATRICES];
        int part = (int)(item % EXPERT_MATRICES);
        const Matrix *all = part_matrices(cpu, slot->bank, part);
        if (slot->offset == NO_SLOT || !all) continue;
        const Matrix *matrix = &all[slot->expert];
        uint8_t *panels = cpu->pool.base + slot->offset + expert_part_offset(cpu, slot->bank, part);
        load_panels(loading, matrix, 0, panel_count(cpu, matrix), panels, worker);
    }
}

static bool fits_pool(const Cpu *cpu, const ExpertSlot *slot) {
    size_t bytes = expert_part_offset(cpu, slot->bank, EXPERT_MATRICES);
    return slot->offset == NO_SLOT || (bytes <= cpu->pool.bytes && slot->offset <= cpu->pool.bytes - bytes);
}

bool pack_experts(Cpu *cpu, const ExpertSlot *slots, size_t count, Error *error) {
    Loading loading = {.cpu = cpu, .slots = slots, .error = error};
    for (size_t i = 0; i < count && !loading.failed; i++) {
        if (fits_pool(cpu, &slots[i])) continue;
        error_set(error, ERROR_INVALID_ARGUMENT, "expert %u was given a place outside the pool",
                  slots[i].expert);
        loading.failed = true;
    }
    if (!loading.failed)
        team_run(cpu->team, (uint32_t)count * EXPERT_MATRICES, FILES_CROSS_THREADS ? 1 : UINT32_MAX,
                 experts_job, &loading);
    for (size_t i = 0; i < count; i++)
        cpu->expert_offsets[slots[i].bank][slots[i].expert] = loading.failed ? NO_SLOT : slots[i].offset;
    return !loading.failed;
}
