/* Names each stage for a profile, and counts the least work that it could have done. */
#include <stdio.h>
#include <string.h>

#include "device/cpu/products.h"

static void name_format(OpCost *cost, Format format) {
    const char *name = format_traits(format)->name;
    size_t length = strlen(cost->name);
    if (!strstr(cost->name, name)) snprintf(cost->name + length, sizeof cost->name - length, " %s", name);
}

static void add_matrix(OpCost *cost, const Matrix *matrix, uint64_t reads, uint64_t rows) {
    name_format(cost, matrix->format);
    cost->bytes += reads * packed_bytes(matrix);
    cost->multiply_adds += rows * matrix->inputs * matrix->outputs;
}

static OpCost products_cost(const StageRun *run) {
    const Stage *stage = run->stage;
    OpCost cost = stage->layer + 1 == run->cpu->program.layers ? (OpCost){"head"} : (OpCost){"project"};
    for (const Instruction *each = stage->instructions; each < stage->instructions + stage->count; each++)
        for (int input = 0; input <= (each->action == ACTION_GATED); input++)
            add_matrix(&cost, &projection_of(run->cpu, each, input)->project.matrix, 1, run->rows);
    return cost;
}

static OpCost experts_cost(const StageRun *run, const Op *op) {
    const Program *program = &run->cpu->program;
    const Matrix *parts[MOST_EXPERT_PARTS];
    uint32_t count = expert_parts(&program->banks[op->experts.bank], 0, parts), picked = experts_picked(run);
    OpCost cost = {"experts"};
    for (uint32_t i = 0; i < count; i++)
        add_matrix(&cost, parts[i], picked, (uint64_t)run->rows * value_width(program, op->in[1]));
    return cost;
}

static OpCost attention_cost(const StageRun *run, const Op *op) {
    const Cpu *cpu = run->cpu;
    const State *state = &cpu->program.states[op->attention.state];
    OpCost cost = {"attention"};
    uint64_t width = state->key_width + state->value_width;
    const StepSequence *last = NULL;
    for (uint32_t i = 0; i < run->rows; i++) {
        uint32_t row = step_row(cpu, op->out, i);
        const StepSequence *sequence = &cpu->step->sequences[cpu->row_sequences[row]];
        uint32_t index = sequence->index + (row - sequence->first_row);
        uint64_t seen = index + 1 - attention_start(&op->attention, index);
        cost.multiply_adds += seen * op->attention.heads * width;
        cost.bytes += (sequence == last ? 1 : seen) * state->kv_heads * head_page_bytes(state) / PAGE_TOKENS;
        last = sequence;
    }
    return cost;
}

static OpCost listed_cost(const StageRun *run, const Op *op) {
    const Cpu *cpu = run->cpu;
    bool scores = op->kind == OP_INDEX;
    OpCost cost = scores ? (OpCost){"indexer"} : (OpCost){"sparse attention"};
    uint32_t state = scores ? op->index.state : op->sparse.far != NO_STATE ? op->sparse.far : op->sparse.near;
    uint64_t width =
        value_width(&cpu->program, op->in[0]) + (scores ? 0 : value_width(&cpu->program, op->out));
    for (uint32_t row = 0; row < run->rows; row++) {
        uint64_t entries = (scores ? entries_scored : entries_attended)(cpu, op, row);
        cost.multiply_adds += entries * width;
        cost.bytes += entries * cpu->program.states[state].key_width * sizeof(uint16_t);
    }
    return cost;
}

/* The state is read and written. */
static OpCost recurrent_cost(const StageRun *run, const Op *op) {
    const Cpu *cpu = run->cpu;
    OpCost cost = {.bytes = 2 * recurrent_state_bytes(cpu, op) * cpu->step->sequence_count};
    snprintf(cost.name, sizeof cost.name, "%s", op_name(op->kind));
    uint64_t outputs = (uint64_t)run->rows * value_width(&cpu->program, op->out);
    cost.multiply_adds = outputs * (op->kind == OP_CONV    ? op->conv.taps
                                    : op->kind == OP_DELTA ? 3 * op->delta.key_width
                                                           : 2 * op->mamba.state_width);
    return cost;
}

static OpCost stage_cost(const StageRun *run) {
    const Op *op = run->stage->instructions->op;
    switch (run->stage->kind) {
    case STAGE_PRODUCTS: return products_cost(run);
    case STAGE_EXPERTS: return experts_cost(run, op);
    case STAGE_ATTENTION: return attention_cost(run, op);
    case STAGE_CONV:
    case STAGE_SCAN: return recurrent_cost(run, op);
    case STAGE_BIDIRECTIONAL: return (OpCost){"bidirectional"};
    case STAGE_RELATIVE: return (OpCost){"relative"};
    case STAGE_INDEX:
    case STAGE_SPARSE: return listed_cost(run, op);
    case STAGE_POOL: return (OpCost){"pool"};
    case STAGE_BLEND: return (OpCost){"blend"};
    case STAGE_SUM: return (OpCost){"sum across ranks"};
    case STAGE_SOURCE: return (OpCost){"embed"};
    case STAGE_ROWS: break;
    }
    return (OpCost){"rows"};
}

void profile_stage(const StageRun *run, double seconds, bool done) {
    OpCost cost = stage_cost(run);
    cost.seconds = seconds;
    if (!done) cost.bytes = cost.multiply_adds = 0;
    profile_add(run->cpu->profile, &cost);
}
