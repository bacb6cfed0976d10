/* The paged cache, and how attention is shared out.
 *
 * A job takes all the query heads of one KV head, so they share each read of the cache. A prefill job also
 * takes several tokens. A decode job takes one token and one span of its pages, and the spans are then merged
 * in order; they are cut by the token's own index, so its bits depend on nothing else. */
#include <math.h>
#include <string.h>

#include "device/cpu/cpu.h"
#include "device/cpu/kv_coarse.h"
#include "program/listed.h"

enum {
    PREFILL_QUERIES = 48, /* query heads of all a job's tokens */
    MAX_SPANS = 32,
    MIN_SPAN_PAGES = 2
};

typedef struct Attention {
    Cpu *cpu;
    const Op *op;
    const State *state;
    CodedPage layout; /* if it is compact */

    uint32_t group;           /* query heads for each KV head */
    uint32_t first_row, rows; /* those in hand */
    uint32_t spans;           /* the most that any of them has */
} Attention;

/* The softmax and sums of some query heads. */
typedef struct Partial {
    Softmax *softmax;
    float *sums;
} Partial;

typedef struct Workspace {
    float *queries, *scores;
    Partial partial;
    uint8_t *widened; /* a coarse page */
} Workspace;

static Attention attention_of(const Cpu *cpu, const Op *op) {
    const State *state = &cpu->program.states[op->attention.state];
    return (Attention){(Cpu *)cpu, op, state, coded_page(state), op->attention.heads / state->kv_heads};
}

size_t page_halves(const State *shape) {
    return PAGE_TOKENS * (shape->key_width + padded_width(shape->value_width));
}

static size_t coded_bytes(CodedPage layout) {
    return layout.keys.bytes + layout.values.bytes;
}

size_t head_page_bytes(const State *state) {
    if (state->ratio) return page_entries(state) * padded_width(state->key_width) * sizeof(uint16_t);
    if (is_coarse(state->key_format)) return coarse_page_bytes(state);
    return state->key_format ? coded_bytes(coded_page(state)) : page_halves(state) * sizeof(uint16_t);
}

size_t ring_bytes(const State *state) {
    if (state->window) return head_page_bytes(state) * state->kv_heads * window_ring_pages(state->window);
    return is_coarse(state->key_format) ? coded_bytes(coded_page(state)) * state->kv_heads * RING_PAGES : 0;
}

size_t paged_state_bytes(const Cpu *cpu, const State *state) {
    return head_page_bytes(state) * state->kv_heads * cpu->config.pages;
}

size_t spill_bytes(const Cpu *cpu, const State *state) {
    return head_page_bytes(state) * state->kv_heads *
           scratch_pages(cpu->config.max_rows, cpu->config.max_sequences);
}

/* A page of a state that has a window, with all its KV heads. */
static uint8_t *window_page(const Cpu *cpu, uint32_t state, const StepSequence *s, Spill spill,
                            uint32_t page) {
    const State *shape = &cpu->program.states[state];
    size_t bytes = head_page_bytes(shape) * shape->kv_heads;
    if (page - spill.first >= spill.count)
        return cpu->slots.base + s->slot * cpu->slot_bytes + cpu->ring_offsets[state] +
               page % window_ring_pages(shape->window) * bytes;
    uint32_t first = scratch_page_of(s->first_row, (uint32_t)(s - cpu->step->sequences));
    return cpu->spills.base + cpu->state_offsets[state] + (first + page - spill.first) * bytes;
}

/* Items are states. */
static void fold_job(void *context, uint32_t begin, uint32_t end, uint32_t worker) {
    (void)worker;
    const Cpu *cpu = context;
    for (uint32_t state = begin; state < end; state++) {
        const State *shape = &cpu->program.states[state];
        for (uint32_t i = 0; shape->window && i < cpu->step->sequence_count; i++) {
            const StepSequence *s = &cpu->step->sequences[i];
            Spill spill = spill_of(s->index, s->rows);
            uint32_t stop = spill.first + spill.count;
            for (uint32_t page = stop - MIN(spill.count, window_ring_pages(shape->window)); page < stop;
                 page++)
                memcpy(window_page(cpu, state, s, (Spill){0}, page), window_page(cpu, state, s, spill, page),
                       head_page_bytes(shape) * shape->kv_heads);
        }
    }
}

void fold_spills(Cpu *cpu) {
    if (cpu->spills.bytes && cpu->step->rows > PAGE_TOKENS)
        team_run(cpu->team, cpu->program.state_count, 1, fold_job, cpu);
}

void *cache_page(const Cpu *cpu, uint32_t state, const StepSequence *s, uint32_t kv_head, uint32_t page) {
    const State *shape = &cpu->program.states[state];
    size_t bytes = head_page_bytes(shape);
    if (shape->window) return window_page(cpu, state, s, spill_of(s->index, s->rows), page) + kv_head * bytes;
    return cpu->pages.base + cpu->state_offsets[state] +
           ((size_t)kv_head * cpu->config.pages + s->pages[page]) * bytes;
}

static void *page_at(const Attention *a, const StepSequence *s, uint32_t kv_head, uint32_t page) {
    return cache_page(a->cpu, a->op->attention.state, s, kv_head, page);
}

static const StepSequence *sequence_of(const Attention *a, uint32_t row) {
    return &a->cpu->step->sequences[a->cpu->row_sequences[step_row(a->cpu, a->op->out, row)]];
}

static uint8_t *ring_page_at(const Attention *a, uint32_t row, size_t kv_head, uint32_t page) {
    const Cpu *cpu = a->cpu;
    uint8_t *ring = cpu->slots.base + sequence_of(a, row)->slot * cpu->slot_bytes +
                    cpu->ring_offsets[a->op->attention.state];
    return ring + (kv_head * RING_PAGES + ring_place(page)) * coded_bytes(a->layout);
}

static uint32_t index_of(const Attention *a, uint32_t row) {
    return sequence_of(a, row)->index + (step_row(a->cpu, a->op->out, row) - sequence_of(a, row)->first_row);
}

void store_entry(Cpu *cpu, const State *shape, uint16_t *page, size_t entry, const float *key,
                 const float *value) {
    enum { RUN = 16 * MAX_LANES };
    const Kernels *kernels = use_slot(cpu, SLOT_NARROW);
    size_t lanes = kernels->lanes, key_width = shape->key_width;
    uint16_t *lane = page + (entry - entry % lanes) * key_width + entry % lanes, halves[RUN];
    for (size_t first = 0; first < key_width; first += RUN) {
        size_t count = MIN(key_width - first, RUN);
        kernels->narrow(key + first, count, halves, lanes);
        for (size_t i = 0; i < count; i++) lane[(first + i) * lanes] = halves[i];
    }
    kernels->narrow(value, shape->value_width, page + PAGE_TOKENS * key_width + entry * lanes,
                    PAGE_TOKENS * lanes);
}

/* Compact pages hold keys and values in a rotated basis, where no channel stands out. The rotation keeps dot
 * products and is its own inverse, so queries go through it too, and results come back through it. */
static void scale_head(const Attention *a, const float *x, size_t width, float factor, float *out) {
    size_t block = a->state->key_format ? width & -width : 1;
    factor /= sqrtf((float)block);
    for (size_t i = 0; i < width; i++) out[i] = x[i] * factor;
    for (size_t i = 0; block > 1 && i < width; i += block)
        use_slot(a->cpu, SLOT_HADAMARD)->hadamard(out + i, block);
}

static uint32_t prefill_tokens(const Attention *a) {
    return a->group > 0 && a->group < PREFILL_QUERIES ? PREFILL_QUERIES / a->group : 1;
}

static Partial carve_partial(const Attention *a, Region *region, size_t queries) {
    Partial partial;
    partial.softmax = carve(region, queries, sizeof(Softmax));
    partial.sums = carve(region, queries * row_stride(a->state->value_width), sizeof(float));
    return partial;
}

static Workspace carve_workspace(const Attention *a, Region *region) {
    size_t queries = (size_t)prefill_tokens(a) * a->group;
    Workspace work;
    work.queries = carve(region, queries * row_stride(a->state->key_width), sizeof(float));
    work.scores = carve(region, queries * PAGE_TOKENS, sizeof(float));
    work.partial = carve_partial(a, region, queries);
    work.widened = carve(region, is_coarse(a->state->key_format), coded_bytes(a->layout));
    return work;
}

/* Decode jobs leave their results in the shared scratch, one after another. */
static size_t span_partial_bytes(const Attention *a) {
    Region one = {0};
    carve_partial(a, &one, a->group);
    return one.bytes;
}

static Partial span_partial(const Attention *a, size_t item) {
    Region region = {shared_scratch(a->cpu).base + item * span_partial_bytes(a)};
    return carve_partial(a, &region, a->group);
}

void attention_room(const Cpu *cpu, const Op *op, Room *room) {
    Attention a = attention_of(cpu, op);
    Region shared = {0}, own = {0};
    carve(&shared, (size_t)DECODE_TILE * a.state->kv_heads * MAX_SPANS, span_partial_bytes(&a));
    carve_workspace(&a, &own);
    room_fit(room, shared, own);
}

void store_kv(Cpu *cpu, const Op *op, uint32_t row, const float *keys, const float *values, uint32_t worker) {
    Attention a = attention_of(cpu, op);
    Region scratch = worker_scratch(cpu, worker);
    Workspace work = carve_workspace(&a, &scratch);
    size_t key_width = a.state->key_width, value_width = a.state->value_width;
    uint32_t index = index_of(&a, row), entry = index % PAGE_TOKENS;
    for (uint32_t head = 0; head < a.state->kv_heads; head++, keys += key_width, values += value_width) {
        void *page = page_at(&a, sequence_of(&a, row), head, index / PAGE_TOKENS);
        if (!a.state->key_format) {
            store_entry(cpu, a.state, page, entry, keys, values);
            continue;
        }
        scale_head(&a, keys, key_width, 1, work.queries);
        scale_head(&a, values, value_width, 1, work.partial.sums);
        if (is_coarse(a.state->key_format)) {
            store_coarse(a.state, page, entry, work.queries, work.partial.sums);
            page = ring_page_at(&a, row, head, index / PAGE_TOKENS);
        }
        store_codes(&a.layout, page, entry, work.queries, work.partial.sums);
    }
}

/* Consecutive tokens of one sequence, one KV head, and pages [first_page, end_page). */
typedef struct Tile {
    uint32_t row, tokens, kv_head, first_page, end_page;
} Tile;

static uint32_t last_seen(const Attention *a, uint32_t row) {
    return sequence_last(&a->op->attention, sequence_of(a, row), index_of(a, row));
}

static uint32_t first_seen(const Attention *a, uint32_t row) {
    return sequence_start(&a->op->attention, sequence_of(a, row), index_of(a, row));
}

static uint32_t pages_seen(const Attention *a, uint32_t row) {
    return last_seen(a, row) / PAGE_TOKENS + 1;
}

static uint32_t pages_passed(const Attention *a, uint32_t row) {
    return first_seen(a, row) / PAGE_TOKENS;
}

/* A coarse state's page number `page`, which lies at `coarse`, as int8. */
static const void *int8_page(const Attention *a, Tile tile, uint32_t page, const void *coarse,
                             uint8_t *room) {
    if (page_is_in_tail(page, index_of(a, tile.row) / PAGE_TOKENS))
        return ring_page_at(a, tile.row, tile.kv_head, page);
    widen_coarse(a->state, coarse, &a->layout, room);
    return room;
}

static void attend(const Attention *a, Tile tile, Workspace work) {
    size_t width = a->state->key_width, queries = (size_t)tile.tokens * a->group;
    for (size_t i = 0; i < queries; i++) {
        size_t head = (size_t)tile.kv_head * a->group + i % a->group;
        uint32_t row = tile.row + (uint32_t)(i / a->group);
        const float *from = value_row(a->cpu, a->op->in[0], row) + head * width;
        float *to = work.queries + i * row_stride(width);
        float scale = attention_scale(&a->op->attention, index_of(a, row));
        scale_head(a, from, width, scale, to);
        work.partial.softmax[i] = SOFTMAX_START;
    }
    memset(work.partial.sums, 0, queries * row_stride(a->state->value_width) * sizeof(float));

    const StepSequence *sequence = sequence_of(a, tile.row);
    uint32_t last_page = pages_seen(a, tile.row + tile.tokens - 1) - 1;
    PageAttention page = {.key_width = a->state->key_width,
                          .value_width = a->state->value_width,
                          .tokens = tile.tokens,
                          .group = a->group,
                          .window = a->op->attention.window,
                          .queries = work.queries,
                          .scores = work.scores,
                          .softmax = work.partial.softmax,
                          .sums = work.partial.sums};
    uint32_t last = last_seen(a, tile.row);
    if (tile.tokens == 1) page.window = last + 1 - first_seen(a, tile.row);
    for (uint32_t i = tile.first_page; i < tile.end_page; i++) {
        page.page = page_at(a, sequence, tile.kv_head, i);
        page.next_page = page_at(a, sequence, tile.kv_head, MIN(i + 1, last_page));
        if (is_coarse(a->state->key_format))
            page.next_page = page.page = int8_page(a, tile, i, page.page, work.widened);
        page.visible = (int64_t)last + 1 - (int64_t)i * PAGE_TOKENS;
        if (a->state->key_format)
            use_slot(a->cpu, SLOT_CODED_ATTENTION)->coded_attention(&page, &a->layout);
        else
            use_slot(a->cpu, SLOT_ATTENTION)->attention(&page);
    }
}

/* Divides query `i` of `partial` by its softmax's total, into its head of the output. */
static void write_head(const Attention *a, Partial partial, size_t i, uint32_t row, size_t kv_head) {
    size_t width = a->state->value_width;
    const float *sums = partial.sums + i * row_stride(width);
    size_t head = kv_head * a->group + i % a->group;
    const float *sinks = a->op->attention.sinks;
    float *out = value_row(a->cpu, a->op->out, row) + head * width;
    float inverse =
        1 / (partial.softmax[i].total + (sinks ? expf(sinks[head] - partial.softmax[i].largest) : 0));
    scale_head(a, sums, width, inverse, out);
}

/* Items are [block of tokens][KV head]. */
static void prefill_job(void *context, uint32_t begin, uint32_t end, uint32_t worker) {
    const Attention *a = context;
    Region scratch = worker_scratch(a->cpu, worker);
    Workspace work = carve_workspace(a, &scratch);
    for (uint32_t item = begin; item < end; item++) {
        uint32_t first = item / a->state->kv_heads * prefill_tokens(a);
        Tile tile = {a->first_row + first, MIN(a->rows - first, prefill_tokens(a)),
                     item % a->state->kv_heads};
        tile.first_page = pages_passed(a, tile.row);
        tile.end_page = pages_seen(a, tile.row + tile.tokens - 1);
        attend(a, tile, work);
        for (uint32_t i = 0; i < tile.tokens * a->group; i++)
            write_head(a, work.partial, i, tile.row + i / a->group, tile.kv_head);
    }
}

static uint32_t span_pages(const Attention *a, uint32_t row) {
    return (uint32_t)MAX(ceil_div(pages_seen(a, row) - pages_passed(a, row), MAX_SPANS), MIN_SPAN_PAGES);
}

static uint32_t span_count(const Attention *a, uint32_t row) {
    return (uint32_t)ceil_div(pages_seen(a, row) - pages_passed(a, row), span_pages(a, row));
}

/* Items are [row][KV head][span]. */
static void span_job(void *context, uint32_t begin, uint32_t end, uint32_t worker) {
    const Attention *a = context;
    Region scratch = worker_scratch(a->cpu, worker);
    Workspace work = carve_workspace(a, &scratch);
    for (uint32_t item = begin; item < end; item++) {
        uint32_t head = item / a->spans, row = a->first_row + head / a->state->kv_heads;
        Tile tile = {row, 1, head % a->state->kv_heads,
                     pages_passed(a, row) + item % a->spans * span_pages(a, row)};
        tile.end_page = MIN(tile.first_page + span_pages(a, row), pages_seen(a, row));
        work.partial = span_partial(a, item);
        if (tile.first_page < tile.end_page) attend(a, tile, work);
    }
}

/* Items are [row][query head]. */
static void merge_job(void *context, uint32_t begin, uint32_t end, uint32_t worker) {
    const Attention *a = context;
    size_t width = a->state->value_width, stride = row_stride(width);
    Region scratch = worker_scratch(a->cpu, worker);
    Partial merged = carve_workspace(a, &scratch).partial;
    for (uint32_t item = begin; item < end; item++) {
        uint32_t row = a->first_row + item / a->op->attention.heads, spans = span_count(a, row);
        size_t i = item % a->group, first = (size_t)(item / a->group) * a->spans;
        Softmax *softmax = &merged.softmax[i];
        float *sums = memset(merged.sums + i * stride, 0, stride * sizeof *sums);
        *softmax = SOFTMAX_START;
        for (size_t span = first; span < first + spans; span++)
            softmax->largest = fmaxf(softmax->largest, span_partial(a, span).softmax[i].largest);
        for (size_t span = first; span < first + spans; span++) {
            Partial part = span_partial(a, span);
            float weight = expf(part.softmax[i].largest - softmax->largest);
            softmax->total += weight * part.softmax[i].total;
            use_slot(a->cpu, SLOT_ADD)->add(sums, part.sums + i * stride, weight, width, sums);
        }
        write_head(a, merged, i, row, item / a->group % a->state->kv_heads);
    }
}

/* Takes the rows up to `end` one by one. */
static void attend_alone(Attention *a, uint32_t end) {
    Team *team = a->cpu->team;
    for (; a->first_row < end; a->first_row += a->rows) {
        a->rows = MIN(end - a->first_row, DECODE_TILE);
        a->spans = 0;
        for (uint32_t i = 0; i < a->rows; i++) a->spans = MAX(a->spans, span_count(a, a->first_row + i));
        team_run(team, a->rows * a->state->kv_heads * a->spans, 1, span_job, a);
        team_run(team, a->rows * a->op->attention.heads, 2 * MAX_SPANS / a->spans, merge_job, a);
    }
}

void run_attention(StageRun *run) {
    Cpu *cpu = run->cpu;
    Attention a = attention_of(cpu, run->stage->instructions->op);
    /* A tile's rows are neighbours, and each sees one entry further than the last. */
    bool tiles = !run->stage->selected && !a.op->attention.sees_ahead && !a.op->attention.skips_first;
    attend_alone(&a, tiles ? cpu->step->decode_rows : run->rows);
    while (a.first_row < run->rows) {
        const StepSequence *sequence = sequence_of(&a, a.first_row);
        if (sequence->canvas || (sequence->block && a.op->attention.sees_blocks)) {
            attend_alone(&a, a.first_row + sequence->rows);
            continue;
        }
        a.rows = sequence->rows;
        team_run(cpu->team, (uint32_t)ceil_div(a.rows, prefill_tokens(&a)) * a.state->kv_heads, 1,
                 prefill_job, &a);
        a.first_row += a.rows;
    }
}
