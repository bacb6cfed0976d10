/* Attention by relative position. Sound has few rows, so its keys are read where they lie. */
#include <math.h>
#include <string.h>

#include "device/cpu/cpu.h"

typedef struct Workspace {
    float *scores, *queries[2], *sums;
} Workspace;

static size_t head_width(const Cpu *cpu, const Op *op) {
    return value_width(&cpu->program, op->out) / op->relative.heads;
}

static Workspace carve_workspace(const Cpu *cpu, const Op *op, Region *region) {
    size_t width = padded_width(head_width(cpu, op));
    Workspace work;
    work.scores = carve(region, cpu->config.max_rows, sizeof(float));
    for (int i = 0; i < 2; i++) work.queries[i] = carve(region, width, sizeof(float));
    work.sums = carve(region, width, sizeof(float));
    return work;
}

void relative_room(const Cpu *cpu, const Op *op, Room *room) {
    Region own = {0};
    carve_workspace(cpu, op, &own);
    room_fit(room, (Region){0}, own);
}

static float dot(const float *a, const float *b, size_t count) {
    float sums[MAX_LANES] = {0}, total = 0;
    size_t i = 0;
    for (; i + MAX_LANES <= count; i += MAX_LANES)
        for (size_t lane = 0; lane < MAX_LANES; lane++) sums[lane] += a[i + lane] * b[i + lane];
    for (; i < count; i++) total += a[i] * b[i];
    for (size_t lane = 0; lane < MAX_LANES; lane++) total += sums[lane];
    return total;
}

static void attend(Cpu *cpu, const Op *op, uint32_t row, size_t head, Workspace work) {
    const RelativeOp *r = &op->relative;
    const StepSequence *s = &cpu->step->sequences[cpu->row_sequences[row]];
    size_t width = head_width(cpu, op), at = head * width, all = width * r->heads;
    uint32_t own = row - s->first_row, first = relative_start(r, own), end = r->window ? own + 1 : s->rows;
    for (int i = 0; i < 2; i++)
        use_slot(cpu, SLOT_SCALE)
            ->scale(value_row(cpu, op->in[0], row) + at, width,
                    &(ScaleOp){1, .bias = r->biases[i] ? r->biases[i] + at : NULL}, work.queries[i]);
    float largest = -INFINITY, total = 0;
    for (uint32_t t = first; t < end; t++) {
        const float *distance = t <= own ? value_row(cpu, op->in[2], s->first_row + own - t)
                                         : value_row(cpu, op->in[2], s->first_row + t - own) + all;
        float score =
            r->scale * (dot(work.queries[0], value_row(cpu, op->in[1], s->first_row + t) + at, width) +
                        dot(work.queries[1], distance + at, width));
        work.scores[t] = r->cap > 0 ? r->cap * tanhf(score / r->cap) : score;
        largest = fmaxf(largest, work.scores[t]);
    }
    memset(work.sums, 0, width * sizeof *work.sums);
    for (uint32_t t = first; t < end; t++) {
        const float *value = value_row(cpu, op->in[1], s->first_row + t) + all + at;
        float weight = expf(work.scores[t] - largest);
        total += weight;
        for (size_t i = 0; i < width; i++) work.sums[i] += weight * value[i];
    }
    use_slot(cpu, SLOT_SCALE)
        ->scale(work.sums, width, &(ScaleOp){1 / total}, value_row(cpu, op->out, row) + at);
}

/* Items are [head][row]. */
static void attend_job(void *context, uint32_t begin, uint32_t end, uint32_t worker) {
    const StageRun *run = context;
    const Op *op = run->stage->instructions->op;
    Region scratch = worker_scratch(run->cpu, worker);
    Workspace work = carve_workspace(run->cpu, op, &scratch);
    for (uint32_t item = begin; item < end; item++)
        attend(run->cpu, op, item % run->rows, item / run->rows, work);
}

void run_relative(StageRun *run) {
    team_run(run->cpu->team, run->rows * run->stage->instructions->op->relative.heads, 1, attend_job, run);
}
