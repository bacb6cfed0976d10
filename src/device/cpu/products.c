#include "device/cpu/products.h"

#include <math.h>
#include <string.h>

enum {
    TILE_FLOATS = 4 * BLOCK_ROWS * STRIP_PANELS * MAX_LANES, /* of each half of a gated product's scratch */
    GRAIN_WEIGHTS = 1 << 16                                  /* about a microsecond of work */
};

/* Whole groups, so that a job can quantise its own outputs. */
static uint32_t strip_width(const Cpu *cpu) {
    return MAX(STRIP_PANELS * cpu->kernels->lanes, GROUP_WEIGHTS);
}

uint32_t matrix_strips(const Cpu *cpu, uint32_t outputs) {
    return (uint32_t)ceil_div(outputs, strip_width(cpu));
}

uint32_t strip_grain(const Cpu *cpu, uint32_t inputs, uint32_t rows) {
    return (uint32_t)ceil_div(GRAIN_WEIGHTS, (uint64_t)inputs * strip_width(cpu) * rows);
}

Block value_block(const Cpu *cpu, ValueId value, uint32_t row, uint32_t rows) {
    const Storage *storage = &cpu->plan.values[value];
    size_t first = row - row % BLOCK_ROWS, groups = value_width(&cpu->program, value) / GROUP_WEIGHTS;
    return (Block){.rows = (uint32_t)MIN(rows - first, BLOCK_ROWS),
                   .floats = storage->floats && !storage->per_worker ? value_row(cpu, value, first) : NULL,
                   .stride = storage->stride,
                   .groups = storage->groups ? storage->groups + first * groups : NULL,
                   .prefills = step_row(cpu, value, (uint32_t)first) >= cpu->step->decode_rows};
}

/* Outputs [first, first + count), where `out` is the place of the first. */
static void multiply(Cpu *cpu, const Weights *weights, Block x, uint32_t first, uint32_t count, float *out,
                     size_t stride) {
    uint32_t lanes = cpu->kernels->lanes;
    size_t row_bytes = format_bytes(weights->format, weights->inputs);
    Product product = {.weights = weights->panels + first * row_bytes,
                       .panel_bytes = lanes * row_bytes,
                       .panels = (uint32_t)ceil_div(count, lanes),
                       .inputs = weights->inputs,
                       .rows = x.rows,
                       .floats = x.floats,
                       .float_stride = x.stride,
                       .groups = x.groups,
                       .out = out,
                       .out_stride = stride,
                       .prefills = x.prefills};
    use_slot(cpu, weights->format)->project[weights->format](&product);
    if (!weights->bias && weights->scale == 1) return;
    ScaleOp last = {weights->scale, .bias = weights->bias ? weights->bias + first : NULL};
    for (uint32_t row = 0; row < x.rows; row++, out += stride)
        use_slot(cpu, SLOT_SCALE)->scale(out, count, &last, out);
}

/* Outputs [first, end) of one part. A panel that it shares with another part is computed aside. */
static void multiply_part(Cpu *cpu, const Weights *weights, Block x, uint32_t first, uint32_t end,
                          Block out) {
    if (!out.floats) __builtin_unreachable(); /* only a gated product may have none */
    size_t skipped = (size_t)(first / (weights->outputs / weights->parts)) * weights->inputs;
    if (x.floats) x.floats += skipped;
    if (x.groups) x.groups += skipped / GROUP_WEIGHTS * x.rows;
    for (uint32_t lanes = cpu->kernels->lanes, count; first < end; first += count) {
        uint32_t lane = first % lanes;
        count = lane ? 0 : (end - first) / lanes * lanes;
        if (count) {
            multiply(cpu, weights, x, first, count, out.floats + first, out.stride);
            continue;
        }
        float aside[BLOCK_ROWS][MAX_LANES];
        count = MIN(end - first, lanes - lane);
        multiply(cpu, weights, x, first - lane, lane + count, aside[0], MAX_LANES);
        for (size_t row = 0; row < x.rows; row++)
            memcpy(out.floats + row * out.stride + first, aside[row] + lane, count * sizeof(float));
    }
}

void project_strips(Cpu *cpu, const Weights *weights, Block x, Strips strips, Block out) {
    uint32_t first = strips.begin * strip_width(cpu),
             end = MIN(strips.end * strip_width(cpu), weights->outputs);
    if (!weights->parts) {
        multiply(cpu, weights, x, first, end - first, out.floats + first, out.stride);
        return;
    }
    for (uint32_t each = weights->outputs / weights->parts, next; first < end; first = next) {
        next = MIN(first - first % each + each, end);
        multiply_part(cpu, weights, x, first, next, out);
    }
}

float *carve_gated_scratch(Region *region) {
    return carve(region, 2 * (size_t)TILE_FLOATS, sizeof(float));
}

static void apply_gate(Cpu *cpu, const Gated *gated, float *values, float *gates, size_t count, float *out) {
    if (gated->limits.up > 0) {
        use_slot(cpu, SLOT_CLAMP)->clamp(gates, count, -INFINITY, gated->limits.gate, 0);
        use_slot(cpu, SLOT_CLAMP)
            ->clamp(values, count, -gated->limits.up, gated->limits.up, gated->limits.lift);
    }
    if (gated->gate.panels)
        use_slot(cpu, SLOT_GATE)->gate(values, gates, false, gated->activation, count, out);
    else
        use_slot(cpu, SLOT_ACTIVATE)->activate(values, gated->activation, count, out);
}

void project_gated(Cpu *cpu, const Gated *gated, Block x, Strips strips, Block out, float *scratch) {
    uint32_t width = strip_width(cpu), stride = TILE_FLOATS / x.rows / width * width;
    uint32_t end = MIN(strips.end * width, gated->value.outputs);
    for (uint32_t first = strips.begin * width; first < end; first += stride) {
        uint32_t count = MIN(end - first, stride);
        float *values = scratch, *gates = scratch + TILE_FLOATS;
        if (gated->gate.panels) multiply(cpu, &gated->gate, x, first, count, gates, stride);
        multiply(cpu, &gated->value, x, first, count, values, stride);
        for (size_t row = 0; row < x.rows; row++, values += stride, gates += stride) {
            float *result = out.floats ? out.floats + row * out.stride + first : values;
            apply_gate(cpu, gated, values, gates, count, result);
            if (!out.groups) continue;
            QuantGroup *groups = out.groups + (size_t)(first / GROUP_WEIGHTS) * x.rows + row;
            use_slot(cpu, SLOT_QUANTISE)->quantise(result, count / GROUP_WEIGHTS, groups, x.rows);
        }
    }
}

const Op *projection_of(const Cpu *cpu, const Instruction *instruction, int input) {
    const Op *op = instruction->op;
    return instruction->action == ACTION_GATED ? value_producer(&cpu->program, op->in[input]) : op;
}

static uint32_t instruction_strips(const Cpu *cpu, const Instruction *instruction) {
    return matrix_strips(cpu, value_width(&cpu->program, instruction->op->out));
}

static void run_instruction(StageRun *run, const Instruction *instruction, uint32_t row, Strips strips,
                            uint32_t worker) {
    Cpu *cpu = run->cpu;
    const Op *projection = projection_of(cpu, instruction, 0);
    const Weights *weights = &prepared_of(cpu, projection)->weights;
    Block x = value_block(cpu, projection->in[0], row, run->rows);
    Block out = value_block(cpu, instruction->op->out, row, run->rows);
    if (instruction->action != ACTION_GATED) {
        project_strips(cpu, weights, x, strips, out);
        return;
    }
    Gated gated = {*weights, prepared_of(cpu, projection_of(cpu, instruction, 1))->weights,
                   instruction->op->gate.activation};
    Region scratch = worker_scratch(cpu, worker);
    project_gated(cpu, &gated, x, strips, out, carve_gated_scratch(&scratch));
}

/* Items are [block of rows][instruction][strip], so a run of them keeps one block's activations in the cache.
 */
static void product_job(void *context, uint32_t begin, uint32_t end, uint32_t worker) {
    StageRun *run = context;
    for (uint32_t first = 0, row = 0; first < end; row += BLOCK_ROWS) {
        for (uint32_t i = 0; i < run->stage->count && first < end; i++) {
            const Instruction *instruction = &run->stage->instructions[i];
            uint32_t next = first + instruction_strips(run->cpu, instruction);
            if (next > begin)
                run_instruction(run, instruction, row,
                                (Strips){MAX(begin, first) - first, MIN(end, next) - first}, worker);
            first = next;
        }
    }
}

void run_products(StageRun *run) {
    Cpu *cpu = run->cpu;
    const Instruction *instructions = run->stage->instructions;
    uint32_t strips = 0;
    for (uint32_t i = 0; i < run->stage->count; i++) strips += instruction_strips(cpu, &instructions[i]);
    uint32_t inputs = projection_of(cpu, instructions, 0)->project.matrix.inputs;
    team_run(cpu->team, strips * (uint32_t)ceil_div(run->rows, BLOCK_ROWS),
             strip_grain(cpu, inputs, run->rows), product_job, run);
}
