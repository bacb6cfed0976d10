/* The ops that need only one row at a time. */
#include <math.h>
#include <string.h>

#include "device/cpu/products.h"
#include "program/sources.h"

enum { GRAIN_ROWS = 4 };

bool run_source(StageRun *run, Error *error) {
    Cpu *cpu = run->cpu;
    const Op *op = run->stage->instructions->op;
    for (uint32_t row = 0; row < run->rows; row++)
        if (!source_read(&cpu->program, op, cpu->step, row, value_row(cpu, op->out, row), error))
            return false;
    return true;
}

static bool rotate_alike(const RopeOp *a, const RopeOp *b) {
    return a->frequency == b->frequency && a->axis == b->axis && a->pairs == b->pairs &&
           a->magnitude == b->magnitude;
}

bool prepare_rotation(Cpu *cpu, const Op *op) {
    if (op->in[1]) {
        room_fit(&cpu->room, (Region){0},
                 (Region){.bytes = round_up(sizeof(float) * 2 * op->rope.pairs, 64)});
        return true;
    }
    Rotation *rotation = cpu->rotations;
    while (rotation && !rotate_alike(rotation->rope, &op->rope)) rotation = rotation->next;
    if (!rotation) {
        rotation = ARENA_NEW(&cpu->arena, Rotation, 1);
        float *turns = ARENA_NEW(&cpu->arena, float, (size_t)cpu->config.max_rows * 2 * op->rope.pairs);
        if (!rotation || !turns) return false;
        *rotation = (Rotation){&op->rope, turns, cpu->rotations};
        cpu->rotations = rotation;
    }
    prepared_of(cpu, op)->rotation = rotation;
    return true;
}

static void compute_turns(const RopeOp *rope, const float position[3], float *turns) {
    for (size_t i = 0; i < rope->pairs; i++) {
        float angle = position[rope->axis[i]] * rope->frequency[i];
        turns[i] = rope->magnitude * cosf(angle);
        turns[rope->pairs + i] = rope->magnitude * sinf(angle);
    }
}

void compute_rotations(Cpu *cpu) {
    for (const Rotation *rotation = cpu->rotations; rotation; rotation = rotation->next) {
        for (size_t row = 0; row < cpu->step->rows; row++) {
            const int32_t *axis = cpu->step->positions[row].axis;
            compute_turns(rotation->rope, (float[]){(float)axis[0], (float)axis[1], (float)axis[2]},
                          rotation->turns + row * 2 * rotation->rope->pairs);
        }
    }
}

/* Pair i is (i step, i step + gap). */
static inline void turn_pairs(const float *restrict x, const float *turns, size_t pairs, size_t step,
                              size_t gap, float *restrict out) {
    for (size_t i = 0; i < pairs; i++) {
        float a = x[i * step], b = x[i * step + gap], cosine = turns[i], sine = turns[pairs + i];
        out[i * step] = a * cosine - b * sine;
        out[i * step + gap] = a * sine + b * cosine;
    }
}

static void rotate(const RopeOp *rope, const float *turns, const float *x, size_t width, float *out) {
    memcpy(out, x, width * sizeof *x);
    for (size_t head = rope->first; head < width; head += rope->head_width) {
        if (rope->adjacent)
            turn_pairs(x + head, turns, rope->pairs, 2, 1, out + head);
        else
            turn_pairs(x + head, turns, rope->pairs, 1, rope->pairs, out + head);
    }
}

static void join(size_t parts, const float *a, size_t a_width, const float *b, size_t b_width, float *out) {
    for (size_t part = 0, first = a_width / parts, second = b_width / parts; part < parts; part++) {
        memcpy(out + part * (first + second), a + part * first, first * sizeof *a);
        memcpy(out + part * (first + second) + first, b + part * second, second * sizeof *b);
    }
}

static void normalise(Cpu *cpu, const NormOp *op, const float *x, float *out) {
    if (op->centred) use_slot(cpu, SLOT_CENTRE)->centre(x, op->group, out);
    use_slot(cpu, SLOT_NORM)
        ->norm(op->centred ? out : x, op->group, (float)op->group, op->epsilon, op->weight, out);
    if (op->bias) use_slot(cpu, SLOT_SCALE)->scale(out, op->group, &(ScaleOp){1, .bias = op->bias}, out);
}

static void transform(Cpu *cpu, const HadamardOp *op, const float *x, size_t width, float *out) {
    for (size_t i = 0; op->order && i < width; i++) out[i] = x[op->order[i]];
    use_slot(cpu, SLOT_SCALE)
        ->scale(op->order ? out : x, width, &(ScaleOp){1 / sqrtf((float)op->block), op->signs}, out);
    for (size_t at = 0; at < width; at += op->block)
        use_slot(cpu, SLOT_HADAMARD)->hadamard(out + at, op->block);
}

typedef struct Row {
    Cpu *cpu;
    uint32_t number, worker;
} Row;

static float *row_of(Row row, ValueId value) {
    return value_row(row.cpu, value, row.cpu->plan.values[value].per_worker ? row.worker : row.number);
}

static void select_row(Row row, const Op *op) {
    const Program *program = &row.cpu->program;
    Row from = row;
    if (!program->values[op->in[0]].selected) from.number = row.cpu->step->selected[row.number];
    size_t bytes = value_row_bytes(program, op->in[0]);
    for (size_t i = 0; i <= op->select.followers; i++, from.number++)
        memcpy((char *)row_of(row, op->out) + i * bytes, row_of(from, op->in[0]), bytes);
}

static const float *turns_of(Row row, const Op *op) {
    if (!op->in[1])
        return prepared_of(row.cpu, op)->rotation->turns +
               (size_t)step_row(row.cpu, op->out, row.number) * 2 * op->rope.pairs;
    float *turns = (float *)worker_scratch(row.cpu, row.worker).base;
    compute_turns(&op->rope, row_of(row, op->in[1]), turns);
    return turns;
}

static void gate(Cpu *cpu, Activation activation, const float *x, size_t width, const float *gates,
                 size_t runs, float *out) {
    if (runs == width || runs == 1) {
        use_slot(cpu, SLOT_GATE)->gate(x, gates, runs == 1, activation, width, out);
        return;
    }
    for (size_t i = 0, run = width / runs; i < runs; i++)
        use_slot(cpu, SLOT_SCALE)
            ->scale(x + i * run, run, &(ScaleOp){(float)activation_of(activation, gates[i])}, out + i * run);
}

static void run_op(Row row, const Op *op) {
    Cpu *cpu = row.cpu;
    uint32_t width = value_width(&cpu->program, op->in[0]), out_width = value_width(&cpu->program, op->out);
    const float *x = row_of(row, op->in[0]);
    float *out = row_of(row, op->out);
    switch (op->kind) {
    case OP_NORM:
        for (size_t at = 0; at < width; at += op->norm.group) normalise(cpu, &op->norm, x + at, out + at);
        break;
    case OP_SCALE: use_slot(cpu, SLOT_SCALE)->scale(x, width, &op->scale, out); break;
    case OP_CLAMP:
        use_slot(cpu, SLOT_CLAMP)
            ->clamp(memcpy(out, x, width * sizeof *x), width, op->clamp.low, op->clamp.high, 0);
        break;
    case OP_HADAMARD: transform(cpu, &op->hadamard, x, width, out); break;
    case OP_ACTIVATE: use_slot(cpu, SLOT_ACTIVATE)->activate(x, op->activation, width, out); break;
    case OP_SLICE: memcpy(out, x + op->slice.first, out_width * sizeof *x); break;
    case OP_JOIN: join(op->join.parts, x, width, row_of(row, op->in[1]), out_width - width, out); break;
    case OP_ADD: use_slot(cpu, SLOT_ADD)->add(x, row_of(row, op->in[1]), 1, width, out); break;
    case OP_MIX:
        mix_streams(cpu, &op->mix, x, op->in[1] ? row_of(row, op->in[1]) : NULL, width / op->mix.from, out);
        break;
    case OP_SINKHORN: balance_streams(&op->sinkhorn, x, out); break;
    case OP_LIKENESS: liken_streams(x, row_of(row, op->in[1]), width / out_width, out_width, out); break;
    case OP_GATE:
        gate(cpu, op->gate.activation, x, width, row_of(row, op->in[1]),
             value_width(&cpu->program, op->in[1]), out);
        break;
    case OP_ROPE: rotate(&op->rope, turns_of(row, op), x, width, out); break;
    case OP_KEEP: keep_entry(cpu, op, row.number, x); break;
    case OP_ROUTE: choose_experts(cpu, op, step_row(cpu, op->out, row.number), x, (Pick *)out); break;
    case OP_TOP: use_slot(cpu, SLOT_TOP)->top(x, width, out_width, (Pick *)out); break;
    default: select_row(row, op);
    }
}

static void quantise_row(Row row, ValueId value, uint32_t rows) {
    Block block = value_block(row.cpu, value, row.number, rows);
    use_slot(row.cpu, SLOT_QUANTISE)
        ->quantise(row_of(row, value), value_width(&row.cpu->program, value) / GROUP_WEIGHTS,
                   block.groups + row.number % BLOCK_ROWS, block.rows);
}

static void rows_job(void *context, uint32_t begin, uint32_t end, uint32_t worker) {
    StageRun *run = context;
    for (Row row = {run->cpu, begin, worker}; row.number < end; row.number++) {
        for (uint32_t i = 0; i < run->stage->count; i++) {
            const Op *op = run->stage->instructions[i].op;
            switch (run->stage->instructions[i].action) {
            case ACTION_QUANTISE: quantise_row(row, op->out, run->rows); break;
            case ACTION_STORE_KV:
                store_kv(run->cpu, op, row.number, row_of(row, op->in[1]), row_of(row, op->in[2]), worker);
                break;
            default: run_op(row, op);
            }
        }
    }
}

void run_rows(StageRun *run) {
    team_run(run->cpu->team, run->rows, GRAIN_ROWS, rows_job, run);
}
