/* OP_POOL. Each channel keeps a softmax under way, so a block costs the same however it is cut into steps. */
#include <math.h>
#include <string.h>

#include "device/cpu/cpu.h"

enum { POOL_CHANNELS = 64 };

/* All zero before its first row. */
typedef struct Gathering {
    float largest, total, sum;
} Gathering;

typedef struct Channel {
    Gathering own, next; /* this block's, and with an overlap what it leaves to the next */
} Channel;

size_t pool_state_bytes(const Cpu *cpu, const Op *op) {
    return round_up(value_width(&cpu->program, op->out) * sizeof(Channel), 64);
}

static void gather(Gathering *g, float x, float gate) {
    if (g->total == 0) {
        *g = (Gathering){gate, 1, x};
    } else if (gate > g->largest) {
        float shrink = expf(g->largest - gate);
        *g = (Gathering){gate, g->total * shrink + 1, g->sum * shrink + x};
    } else {
        float weight = expf(gate - g->largest);
        *g = (Gathering){g->largest, g->total + weight, g->sum + weight * x};
    }
}

static void pool_channels(const Cpu *cpu, const Op *op, const StepSequence *s, size_t first) {
    const PoolOp *pool = &op->pool;
    size_t width = value_width(&cpu->program, op->out), count = MIN(width - first, POOL_CHANNELS);
    size_t own_at = pool->overlaps ? width : 0;
    Channel *stored = (Channel *)state_of(cpu, pool->state, s) + first, channels[POOL_CHANNELS];
    if (s->index == 0) memset(stored, 0, count * sizeof *stored);
    memcpy(channels, stored, count * sizeof *stored);
    for (size_t i = 0, row = s->first_row; i < s->rows; i++, row++) {
        size_t place = (s->index + i) % pool->ratio;
        const float *x = value_row(cpu, op->in[0], row),
                    *gates = op->in[1] ? value_row(cpu, op->in[1], row) : NULL;
        const float *bias = pool->bias ? pool->bias + place * (own_at + width) : NULL;
        for (Channel *c = channels; c < channels + count; c++) {
            size_t at = first + (size_t)(c - channels), own = own_at + at;
            if (place == 0) *c = (Channel){c->next};
            gather(&c->own, x[own], (gates ? gates[own] : 0) + (bias ? bias[own] : 0));
            if (pool->overlaps) gather(&c->next, x[at], (gates ? gates[at] : 0) + (bias ? bias[at] : 0));
            value_row(cpu, op->out, row)[at] = c->own.sum / c->own.total;
        }
    }
    if (!s->tentative) memcpy(stored, channels, count * sizeof *stored);
}

static uint32_t pool_parts(const StageRun *run) {
    return (uint32_t)ceil_div(value_width(&run->cpu->program, run->stage->instructions->op->out),
                              POOL_CHANNELS);
}

/* Items are [sequence][run of channels]. */
static void pool_job(void *context, uint32_t begin, uint32_t end, uint32_t worker) {
    (void)worker;
    const StageRun *run = context;
    for (size_t item = begin, parts = pool_parts(run); item < end; item++)
        pool_channels(run->cpu, run->stage->instructions->op, &run->cpu->step->sequences[item / parts],
                      item % parts * POOL_CHANNELS);
}

void run_pool(StageRun *run) {
    use_log(run->cpu, run->stage->instructions->op);
    team_run(run->cpu->team, run->cpu->step->sequence_count * pool_parts(run), 1, pool_job, run);
}
