/* Listed states, their indexers, and sparse attention. Rows see different entries, so each goes by itself, in
 * prefill as in decode. */
#include "program/listed.h"

#include <math.h>
#include <string.h>

#include "device/cpu/cpu.h"

enum { INDEX_SPAN = 16 * PAGE_TOKENS /* entries in a job */ };

typedef struct Seat {
    const StepSequence *sequence;
    uint32_t index;
} Seat;

static Seat seat_of(const Cpu *cpu, const Op *op, uint32_t row) {
    row = step_row(cpu, op->out, row);
    const StepSequence *s = &cpu->step->sequences[cpu->row_sequences[row]];
    return (Seat){s, s->index + (row - s->first_row)};
}

static uint16_t *entry_at(const Cpu *cpu, uint32_t state, const StepSequence *s, uint32_t entry) {
    const State *shape = &cpu->program.states[state];
    EntryPlace place = entry_place(shape, entry);
    return (uint16_t *)cache_page(cpu, state, s, 0, place.page) +
           place.within * padded_width(shape->key_width);
}

void keep_entry(Cpu *cpu, const Op *op, uint32_t row, const float *x) {
    const State *shape = &cpu->program.states[op->keep.state];
    Seat seat = seat_of(cpu, op, row);
    if (!ends_block(shape, seat.index)) return;
    uint16_t *entry = entry_at(cpu, op->keep.state, seat.sequence, seat.index / shape->ratio);
    use_slot(cpu, SLOT_NARROW)->narrow(x, shape->key_width, entry, cpu->kernels->lanes);
}

/* Adds up to `count` entries from `first` on, as far as the listing or their page goes. Returns how many. */
static uint32_t list_run(const Cpu *cpu, uint32_t state, const StepSequence *s, uint32_t first,
                         uint32_t count, Listing *l) {
    const State *shape = &cpu->program.states[state];
    uint32_t in_page = entries_through(shape, (entry_place(shape, first).page + 1) * PAGE_TOKENS - 1) - first;
    const uint16_t *entry = entry_at(cpu, state, s, first);
    count = MIN(MIN(count, in_page), PAGE_TOKENS - l->count);
    for (size_t i = 0; i < count; i++) l->entries[l->count++] = entry + i * padded_width(shape->key_width);
    return count;
}

static Listing carve_listing(const Cpu *cpu, const Op *op, Region *region) {
    uint32_t all = value_width(&cpu->program, op->in[0]);
    Listing l = {0};
    if (op->kind == OP_INDEX) {
        l.key_width = cpu->program.states[op->index.state].key_width;
        l.heads = all / l.key_width;
    } else {
        l.key_width = all / op->sparse.heads;
        l.heads = op->sparse.heads / op->sparse.kv_heads;
        l.value_width = op->sparse.value_width;
    }
    l.queries = carve(region, l.heads * row_stride(l.key_width), sizeof(float));
    l.scores = carve(region, (size_t)l.heads * PAGE_TOKENS, sizeof(float));
    l.softmax = carve(region, l.heads, sizeof(Softmax));
    l.sums = carve(region, l.heads * listed_stride(l.value_width), sizeof(float));
    return l;
}

static void take_queries(Listing *l, const float *q, float scale) {
    for (size_t head = 0, stride = row_stride(l->key_width); head < l->heads; head++, q += l->key_width) {
        float *to = (float *)l->queries + head * stride;
        for (size_t i = 0; i < l->key_width; i++) to[i] = q[i] * scale;
        memset(to + l->key_width, 0, (stride - l->key_width) * sizeof *to);
    }
}

/* The scores of a tile of rows lie in the shared scratch, this far apart. */
static size_t score_stride(const Cpu *cpu, const Op *op) {
    return round_up(entries_through(&cpu->program.states[op->index.state], cpu->config.max_context),
                    PAGE_TOKENS);
}

void listed_room(const Cpu *cpu, const Op *op, Room *room) {
    Region shared = {0}, own = {0};
    if (op->kind == OP_INDEX) carve(&shared, DECODE_TILE * score_stride(cpu, op), sizeof(float));
    carve_listing(cpu, op, &own);
    room_fit(room, shared, own);
}

typedef struct Indexing {
    Cpu *cpu;
    const Op *op;
    uint32_t first_row, spans;
} Indexing;

/* Those that it may pick, or whose runs it may. */
static uint32_t entries_of(const Cpu *cpu, const Op *op, uint32_t row) {
    uint32_t entries = entries_through(&cpu->program.states[op->index.state], seat_of(cpu, op, row).index);
    return op->in[2] ? entries_in_picked(entries, op->index.run, value_width(&cpu->program, op->in[2]))
                     : entries;
}

static bool picks_runs(const Op *op) {
    return op->index.run && !op->in[2];
}

static uint32_t choices_of(const Cpu *cpu, const Op *op, uint32_t row) {
    return runs_over(entries_of(cpu, op, row), picks_runs(op) ? op->index.run : 1);
}

uint32_t entries_scored(const Cpu *cpu, const Op *op, uint32_t row) {
    return choices_of(cpu, op, row) > value_width(&cpu->program, op->out) ? entries_of(cpu, op, row) : 0;
}

static const Pick *runs_of(const Cpu *cpu, const Op *op, uint32_t row) {
    return op->in[2] ? (const Pick *)value_row(cpu, op->in[2], row) : NULL;
}

static float *scores_of(const Indexing *x, uint32_t row) {
    return (float *)shared_scratch(x->cpu).base + (row - x->first_row) * score_stride(x->cpu, x->op);
}

/* Items are [row][span]. */
static void score_job(void *context, uint32_t begin, uint32_t end, uint32_t worker) {
    const Indexing *x = context;
    Cpu *cpu = x->cpu;
    const Op *op = x->op;
    Region scratch = worker_scratch(cpu, worker);
    Listing l = carve_listing(cpu, op, &scratch);
    for (uint32_t item = begin; item < end; item++) {
        uint32_t row = x->first_row + item / x->spans, entry = item % x->spans * INDEX_SPAN;
        uint32_t stop = MIN(entry + INDEX_SPAN, entries_scored(cpu, op, row));
        const StepSequence *s = seat_of(cpu, op, row).sequence;
        const Pick *runs = runs_of(cpu, op, row);
        take_queries(&l, value_row(cpu, op->in[0], row), 1);
        for (; entry < stop; entry += l.count) {
            for (l.count = 0; l.count < MIN(stop - entry, PAGE_TOKENS);) {
                uint32_t at = entry + l.count, run = op->index.run;
                list_run(cpu, op->index.state, s, entry_in_picked(runs, run, at),
                         runs ? MIN(stop - at, run - at % run) : stop - at, &l);
            }
            use_slot(cpu, SLOT_INDEX)
                ->index(&l, op->in[1] ? value_row(cpu, op->in[1], row) : NULL, scores_of(x, row) + entry);
        }
    }
}

/* These order as the scores do. */
static uint32_t key_of(float score) {
    uint32_t bits;
    score += 0.0f; /* so that there is one zero */
    memcpy(&bits, &score, sizeof bits);
    return bits >> 31 ? ~bits : bits | 1u << 31;
}

/* Finds the lowest key among the best `*count`, a byte at a time, and leaves how many of them have it. */
static uint32_t lowest_kept(const float *scores, uint32_t entries, uint32_t *count) {
    uint32_t lowest = 0;
    for (int shift = 24; shift >= 0; shift -= 8) {
        uint32_t counts[256] = {0}, byte = 255;
        for (uint32_t i = 0; i < entries; i++) {
            uint32_t rest = (key_of(scores[i]) ^ lowest) >> shift;
            if (rest < 256) counts[rest]++;
        }
        for (; counts[byte] < *count; byte--) *count -= counts[byte];
        lowest |= byte << shift;
    }
    return lowest;
}

static void score_runs(float *scores, uint32_t entries, uint32_t run) {
    for (uint32_t i = 0; i < entries; i++)
        scores[i / run] = i % run ? fmaxf(scores[i / run], scores[i]) : scores[i];
    scores[(entries - 1) / run] = INFINITY;
}

static void choose_job(void *context, uint32_t begin, uint32_t end, uint32_t worker) {
    (void)worker;
    const Indexing *x = context;
    for (uint32_t row = x->first_row + begin; row < x->first_row + end; row++) {
        const Pick *runs = runs_of(x->cpu, x->op, row);
        uint32_t run = x->op->index.run, entries = choices_of(x->cpu, x->op, row),
                 count = value_width(&x->cpu->program, x->op->out);
        Pick *out = (Pick *)value_row(x->cpu, x->op->out, row);
        if (entries <= count) {
            for (uint32_t i = 0; i < count; i++)
                out[i] = (Pick){i < entries ? (int32_t)entry_in_picked(runs, run, i) : -1};
            continue;
        }
        float *scores = scores_of(x, row);
        if (picks_runs(x->op)) score_runs(scores, entries_of(x->cpu, x->op, row), run);
        uint32_t equals = count, lowest = lowest_kept(scores, entries, &equals);
        for (uint32_t i = 0; i < entries; i++) {
            uint32_t key = key_of(scores[i]);
            if (key < lowest || (key == lowest && equals == 0)) continue;
            equals -= key == lowest;
            *out++ = (Pick){(int32_t)entry_in_picked(runs, run, i)};
        }
    }
}

void run_index(StageRun *run) {
    Indexing x = {run->cpu, run->stage->instructions->op};
    for (uint32_t rows; x.first_row < run->rows; x.first_row += rows) {
        rows = MIN(run->rows - x.first_row, DECODE_TILE);
        x.spans = 0;
        for (uint32_t i = 0; i < rows; i++)
            x.spans =
                MAX(x.spans, (uint32_t)ceil_div(entries_scored(x.cpu, x.op, x.first_row + i), INDEX_SPAN));
        team_run(x.cpu->team, rows * x.spans, 1, score_job, &x);
        team_run(x.cpu->team, rows, 1, choose_job, &x);
    }
}

static void attend_to_run(Cpu *cpu, uint32_t state, const StepSequence *s, uint32_t first, uint32_t end,
                          Listing *l) {
    while (first < end) {
        first += list_run(cpu, state, s, first, end - first, l);
        if (l->count < PAGE_TOKENS) continue;
        use_slot(cpu, SLOT_SPARSE)->sparse(l);
        l->count = 0;
    }
}

static void attend_to_seen(Cpu *cpu, const Op *op, uint32_t row, Listing *l) {
    const SparseOp *a = &op->sparse;
    Seat seat = seat_of(cpu, op, row);
    l->count = 0;
    if (a->far != NO_STATE) {
        uint32_t entries = entries_through(&cpu->program.states[a->far], seat.index);
        for (uint32_t i = 0; i < value_width(&cpu->program, op->in[1]); i++) {
            int32_t id = ((const Pick *)value_row(cpu, op->in[1], row))[i].id;
            if (id >= 0) attend_to_run(cpu, a->far, seat.sequence, id * a->span, (id + 1) * a->span, l);
        }
        attend_to_run(cpu, a->far, seat.sequence, op->in[1] ? entries - entries % a->span : 0, entries, l);
    }
    if (a->near != NO_STATE)
        attend_to_run(cpu, a->near, seat.sequence, seat.index + 1 - MIN(a->window, seat.index + 1),
                      seat.index + 1, l);
    if (l->count) use_slot(cpu, SLOT_SPARSE)->sparse(l);
}

uint32_t entries_attended(const Cpu *cpu, const Op *op, uint32_t row) {
    const SparseOp *a = &op->sparse;
    uint32_t index = seat_of(cpu, op, row).index;
    uint32_t far = a->far == NO_STATE ? 0 : entries_through(&cpu->program.states[a->far], index);
    if (op->in[1]) far = MIN(far, value_width(&cpu->program, op->in[1]) * a->span + far % a->span);
    return far + (a->near == NO_STATE ? 0 : MIN(a->window, index + 1));
}

typedef struct Attending {
    Cpu *cpu;
    const Op *op;
    uint32_t heads, parts; /* a KV head's queries go in so many parts of so many heads */
} Attending;

/* Items are [row][KV head][part]. */
static void sparse_job(void *context, uint32_t begin, uint32_t end, uint32_t worker) {
    const Attending *x = context;
    Cpu *cpu = x->cpu;
    const SparseOp *a = &x->op->sparse;
    Region scratch = worker_scratch(cpu, worker);
    Listing l = carve_listing(cpu, x->op, &scratch);
    size_t group = l.heads, stride = listed_stride(l.value_width);
    for (uint32_t item = begin; item < end; item++) {
        uint32_t row = item / x->parts / a->kv_heads, kv_head = item / x->parts % a->kv_heads;
        size_t within = (size_t)(item % x->parts) * x->heads, first = kv_head * group + within;
        l.heads = (uint32_t)MIN(group - within, x->heads);
        l.keys_at = kv_head * l.key_width;
        l.values_at = a->values_at + kv_head * l.value_width;
        take_queries(&l, value_row(cpu, x->op->in[0], row) + first * l.key_width, a->scale);
        memset(l.sums, 0, l.heads * stride * sizeof *l.sums);
        for (size_t h = 0; h < l.heads; h++)
            l.softmax[h] = a->sinks ? (Softmax){a->sinks[first + h], 1} : SOFTMAX_START;
        attend_to_seen(cpu, x->op, row, &l);
        for (size_t h = 0; h < l.heads; h++)
            use_slot(cpu, SLOT_SCALE)
                ->scale(l.sums + h * stride, l.value_width, &(ScaleOp){1 / l.softmax[h].total},
                        value_row(cpu, x->op->out, row) + (first + h) * l.value_width);
    }
}

void run_sparse(StageRun *run) {
    const Op *op = run->stage->instructions->op;
    uint32_t group = op->sparse.heads / op->sparse.kv_heads, whole = run->rows * op->sparse.kv_heads;
    Attending x = {run->cpu, op};
    x.heads = (uint32_t)round_up(ceil_div(group, ceil_div(run->cpu->config.threads, whole)), LISTED_HEADS);
    x.parts = (uint32_t)ceil_div(group, x.heads);
    team_run(run->cpu->team, whole * x.parts, 1, sparse_job, &x);
}
