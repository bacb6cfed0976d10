/* The ops with a recurrent state. Each runs along its sequence, so jobs are cut across channels or heads. */
#include <math.h>
#include <string.h>

#include "device/cpu/cpu.h"
#include "device/cpu/fetch.h"

enum { CONV_CHANNELS = 512, DELTA_ROWS = 32, ROWS_AHEAD = 3 };

/* What the delta rule and Mamba-2 have in common. */
typedef struct ScanShape {
    uint32_t state, heads, key_width, value_width;
} ScanShape;

static ScanShape scan_shape(const Op *op) {
    const DeltaOp *d = &op->delta;
    const MambaOp *m = &op->mamba;
    return op->kind == OP_DELTA ? (ScanShape){d->state, d->v_heads, d->key_width, d->value_width}
                                : (ScanShape){m->state, m->heads, m->state_width, m->head_width};
}

static size_t head_floats(ScanShape shape) {
    return round_up(shape.value_width, DELTA_COLUMNS) * shape.key_width;
}

size_t recurrent_state_bytes(const Cpu *cpu, const Op *op) {
    if (op->kind == OP_POOL) return pool_state_bytes(cpu, op);
    if (op->kind != OP_CONV) return scan_shape(op).heads * head_floats(scan_shape(op)) * sizeof(float);
    return (op->conv.taps - 1) * cpu->plan.values[op->out].stride * sizeof(float);
}

void add_log(Cpu *cpu, const Op *op) {
    cpu->log_offsets[op - cpu->program.ops] = cpu->logs.bytes;
    for (int i = 0; i < OP_MAX_INPUTS && op->in[i]; i++)
        carve(&cpu->logs, DECODE_TILE * cpu->plan.values[op->in[i]].stride, sizeof(float));
}

void use_log(const Cpu *cpu, const Op *op) {
    const Step *step = cpu->step;
    Region region = {cpu->logs.base, cpu->log_offsets[op - cpu->program.ops]};
    for (int i = 0; i < OP_MAX_INPUTS && op->in[i]; i++) {
        size_t bytes = cpu->plan.values[op->in[i]].stride * sizeof(float);
        uint8_t *log = region.base + region.bytes;
        carve(&region, DECODE_TILE, bytes);
        if (step->kind == STEP_REPLAY)
            memcpy(value_row(cpu, op->in[i], 0), log + step->logged_row * bytes, step->rows * bytes);
        else
            memcpy(log, value_row(cpu, op->in[i], 0), step_logged_rows(step) * bytes);
    }
}

bool prepare_conv(Cpu *cpu, const Op *op) {
    size_t taps = op->conv.taps, stride = cpu->plan.values[op->out].stride;
    float *transposed = ARENA_NEW(&cpu->arena, float, (taps + 1) * stride);
    for (size_t channel = 0; transposed && channel < value_width(&cpu->program, op->out); channel++)
        for (size_t tap = 0; tap < taps; tap++)
            transposed[tap * stride + channel] = op->conv.weight[channel * taps + tap];
    if (transposed && op->conv.bias)
        memcpy(transposed + taps * stride, op->conv.bias,
               value_width(&cpu->program, op->out) * sizeof(float));
    prepared_of(cpu, op)->taps = transposed;
    return transposed;
}

static uint32_t conv_parts(const Cpu *cpu, const Op *op) {
    return (uint32_t)ceil_div(value_width(&cpu->program, op->out), CONV_CHANNELS);
}

static void convolve_channels(Cpu *cpu, const Op *op, const StepSequence *sequence, uint32_t first) {
    float *history = state_of(cpu, op->conv.state, sequence) + first;
    Convolution conv = {.channels = MIN(value_width(&cpu->program, op->out) - first, CONV_CHANNELS),
                        .rows = sequence->rows,
                        .taps = op->conv.taps,
                        .stride = cpu->plan.values[op->out].stride,
                        .weights = prepared_of(cpu, op)->taps + first,
                        .history = history,
                        .activation = op->conv.activation,
                        .x = value_row(cpu, op->in[0], sequence->first_row) + first,
                        .out = value_row(cpu, op->out, sequence->first_row) + first};
    conv.bias = conv.weights + conv.taps * conv.stride;
    size_t past = conv.taps - 1, bytes = conv.channels * sizeof(float);
    for (size_t i = 0; sequence->index == 0 && i < past; i++) memset(history + i * conv.stride, 0, bytes);
    use_slot(cpu, SLOT_CONV)->conv(&conv);
    for (size_t i = 0, at = conv.rows; !sequence->tentative && i < past; i++, at++)
        memcpy(history + i * conv.stride,
               at < past ? history + at * conv.stride : conv.x + (at - past) * conv.stride, bytes);
}

/* Items are [sequence][run of channels]. */
static void conv_job(void *context, uint32_t begin, uint32_t end, uint32_t worker) {
    (void)worker;
    StageRun *run = context;
    const Op *op = run->stage->instructions->op;
    for (uint32_t item = begin, parts = conv_parts(run->cpu, op); item < end; item++)
        convolve_channels(run->cpu, op, &run->cpu->step->sequences[item / parts],
                          item % parts * CONV_CHANNELS);
}

void run_conv(StageRun *run) {
    use_log(run->cpu, run->stage->instructions->op);
    uint32_t parts = conv_parts(run->cpu, run->stage->instructions->op);
    team_run(run->cpu->team, run->cpu->step->sequence_count * parts, 1, conv_job, run);
}

static void blend_job(void *context, uint32_t begin, uint32_t end, uint32_t worker) {
    (void)worker;
    const StageRun *run = context;
    const Cpu *cpu = run->cpu;
    const Op *op = run->stage->instructions->op;
    size_t width = value_width(&cpu->program, op->out),
           groups = MAX(value_width(&cpu->program, op->in[1]) / op->blend.taps, 1);
    for (size_t row = begin; row < end; row++) {
        float *out = memset(value_row(cpu, op->out, row), 0, width * sizeof *out);
        const StepSequence *s = &cpu->step->sequences[cpu->row_sequences[row]];
        for (size_t t = 0; t < op->blend.taps; t++) {
            size_t from = row + op->blend.ahead - t;
            if (from - s->first_row >= s->rows) continue;
            const float *x = value_row(cpu, op->in[0], from), *weight = op->blend.weight + t * width;
            const float *changes = op->in[1] ? value_row(cpu, op->in[1], row) + t * groups : &(float){0};
            for (size_t group = 0, i = 0, size = width / groups; group < groups; group++)
                for (; i < (group + 1) * size; i++) out[i] += (weight[i] + changes[group]) * x[i];
        }
    }
}

void run_blend(StageRun *run) {
    team_run(run->cpu->team, run->rows, 1, blend_job, run);
}

/* Of a row: its normalised query and key, and by channel its decays and the key times them. */
static size_t key_floats(const DeltaOp *delta) {
    return (size_t)(delta->by_channel ? 4 : 2) * delta->key_width;
}

static float *carve_keys(const DeltaOp *delta, Region *region) {
    return carve(region, DELTA_ROWS * key_floats(delta), sizeof(float));
}

/* A tentative sequence works on a copy of each head. */
void scan_room(const Op *op, Room *room) {
    Region own = {0};
    if (op->kind == OP_DELTA) carve_keys(&op->delta, &own);
    carve(&own, head_floats(scan_shape(op)), sizeof(float));
    room_fit(room, (Region){0}, own);
}

static float softplus(float x) {
    return x > 20 ? x : log1pf(expf(x));
}

static float decay_of(const DeltaOp *d, size_t head, float x) {
    return expf(d->floor != 0 ? d->floor / (1 + expf(d->rate[head] * x)) : d->rate[head] * softplus(x));
}

/* Fills in the row's key_floats. */
static DeltaRow delta_row(Cpu *cpu, const Op *op, uint32_t row, uint32_t head, float *keys) {
    const DeltaOp *d = &op->delta;
    size_t width = d->key_width, k_head = d->tiled ? head % d->k_heads : head / (d->v_heads / d->k_heads);
    const float *qkv = value_row(cpu, op->in[0], row), *q = qkv + k_head * width, *k = q + d->k_heads * width;
    const Kernels *kernels = use_slot(cpu, SLOT_NORM);
    size_t ahead = ROWS_AHEAD * cpu->plan.values[op->in[0]].stride * sizeof(float);
    fetch_run(q, width * sizeof *q, ahead);
    fetch_run(k, width * sizeof *k, ahead);
    /* Multiplying by key_width under the root divides q by its square root. */
    kernels->norm(q, width, 1 / (float)width, d->epsilon * (float)width, NULL, keys);
    kernels->norm(k, width, 1, d->epsilon, NULL, keys + width);
    const float *a = value_row(cpu, op->in[1], row);
    float b = value_row(cpu, op->in[2], row)[head], *decays = keys + 2 * width;
    for (size_t i = 0, at = head * width; d->by_channel && i < width; i++, at++) {
        decays[i] = decay_of(d, head, a[at] + d->bias[at]);
        decays[width + i] = decays[i] * keys[width + i];
    }
    return (DeltaRow){.q = keys,
                      .k = keys + width,
                      .v = qkv + 2 * width * d->k_heads + (size_t)head * d->value_width,
                      .out = value_row(cpu, op->out, row) + (size_t)head * d->value_width,
                      .decay = d->by_channel ? 1 : decay_of(d, head, a[head] + d->bias[head]),
                      .decays = decays,
                      .decayed_k = d->by_channel ? decays + width : NULL,
                      .beta = 1 / (1 + expf(-b))};
}

static DeltaRow mamba_row(const Cpu *cpu, const Op *op, uint32_t row, size_t head) {
    const MambaOp *m = &op->mamba;
    size_t width = m->state_width, group = head / (m->heads / m->groups);
    const float *x = value_row(cpu, op->in[0], row),
                *b = x + (size_t)m->heads * m->head_width + group * width;
    float step = softplus(value_row(cpu, op->in[1], row)[head] + m->bias[head]);
    return (DeltaRow){.q = b + m->groups * width,
                      .k = b,
                      .v = x + head * m->head_width,
                      .out = value_row(cpu, op->out, row) + head * m->head_width,
                      .decay = expf(m->rate[head] * step),
                      .beta = step,
                      .skip = m->skip[head]};
}

static void scan_head(Cpu *cpu, const Op *op, const StepSequence *sequence, uint32_t head, Region scratch) {
    ScanShape shape = scan_shape(op);
    float *keys = op->kind == OP_DELTA ? carve_keys(&op->delta, &scratch) : NULL;
    DeltaRow rows[DELTA_ROWS];
    DeltaScan scan = {.state = state_of(cpu, shape.state, sequence) + head * head_floats(shape),
                      .key_width = shape.key_width,
                      .value_width = shape.value_width,
                      .rows = rows};
    if (sequence->index == 0) memset(scan.state, 0, head_floats(shape) * sizeof(float));
    if (sequence->tentative)
        scan.state = memcpy(scratch.base + scratch.bytes, scan.state, head_floats(shape) * sizeof(float));
    for (uint32_t first = 0; first < sequence->rows; first += DELTA_ROWS) {
        scan.count = MIN(sequence->rows - first, DELTA_ROWS);
        for (uint32_t i = 0, row = sequence->first_row + first; i < scan.count; i++, row++)
            rows[i] = keys ? delta_row(cpu, op, row, head, keys + i * key_floats(&op->delta))
                           : mamba_row(cpu, op, row, head);
        if (!keys)
            use_slot(cpu, SLOT_MAMBA)->mamba(&scan);
        else if (op->delta.by_channel)
            use_slot(cpu, SLOT_CHANNEL_DELTA)->channel_delta(&scan);
        else
            use_slot(cpu, SLOT_DELTA)->delta(&scan);
    }
}

/* Items are [sequence][head]. */
static void scan_job(void *context, uint32_t begin, uint32_t end, uint32_t worker) {
    StageRun *run = context;
    const Op *op = run->stage->instructions->op;
    for (uint32_t item = begin, heads = scan_shape(op).heads; item < end; item++)
        scan_head(run->cpu, op, &run->cpu->step->sequences[item / heads], item % heads,
                  worker_scratch(run->cpu, worker));
}

void run_scan(StageRun *run) {
    use_log(run->cpu, run->stage->instructions->op);
    uint32_t heads = scan_shape(run->stage->instructions->op).heads;
    team_run(run->cpu->team, run->cpu->step->sequence_count * heads, 1, scan_job, run);
}
