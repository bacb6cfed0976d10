/* The ops on listed states. */
#include "program/listed.h"

#include <math.h>
#include <stdlib.h>

#include "base/size.h"
#include "device/reference/ops.h"
#include "device/reference/reference.h"

static float *entry_at(const Reference *r, uint32_t state, const StepSequence *s, uint32_t entry) {
    const State *shape = &r->program->states[state];
    EntryPlace place = entry_place(shape, entry);
    size_t number = (size_t)s->pages[place.page] * page_entries(shape) + place.within;
    return (float *)r->states[state].bytes + number * shape->key_width;
}

static void keep_row(Reference *r, const Op *op, const StepSequence *s, uint32_t row, uint32_t index) {
    const State *shape = &r->program->states[op->keep.state];
    if (ends_block(shape, index))
        memcpy(entry_at(r, op->keep.state, s, index / shape->ratio), row_of(r, op->in[0], row),
               shape->key_width * sizeof(float));
}

static int by_id(const void *a, const void *b) {
    return ((const Pick *)a)->id - ((const Pick *)b)->id;
}

static int by_rank(const void *a, const void *b) {
    float first = ((const Pick *)a)->weight, second = ((const Pick *)b)->weight;
    return first > second ? -1 : first < second ? 1 : by_id(a, b);
}

/* These two rewrite the scored entries in `ranked`, and return how many are left. */
static uint32_t merge_runs(Pick *ranked, uint32_t entries, uint32_t run) {
    uint32_t count = 0;
    for (uint32_t entry = 0; entry < entries; entry++) {
        if (entry % run == 0) ranked[count++] = (Pick){(int32_t)(entry / run), ranked[entry].weight};
        ranked[count - 1].weight = fmaxf(ranked[count - 1].weight, ranked[entry].weight);
    }
    if (count) ranked[count - 1].weight = INFINITY;
    return count;
}

static uint32_t keep_runs(Pick *ranked, uint32_t entries, uint32_t run, const Pick *runs,
                          uint32_t run_count) {
    uint32_t count = 0;
    for (uint32_t i = 0; i < run_count && runs[i].id >= 0; i++)
        for (uint32_t entry = runs[i].id * run; entry < MIN((runs[i].id + 1) * run, entries); entry++)
            ranked[count++] = ranked[entry];
    return count;
}

static void index_row(Reference *r, const Op *op, const StepSequence *s, uint32_t row, uint32_t index) {
    const State *shape = &r->program->states[op->index.state];
    size_t width = shape->key_width, heads = value_width(r->program, op->in[0]) / width;
    uint32_t entries = entries_through(shape, index), count = value_width(r->program, op->out);
    const float *q = row_of(r, op->in[0], row), *weights = op->in[1] ? row_of(r, op->in[1], row) : NULL;
    Pick *out = row_of(r, op->out, row);
    for (uint32_t entry = 0; entry < entries; entry++) {
        const float *key = entry_at(r, op->index.state, s, entry);
        double score = 0;
        for (size_t h = 0; h < heads; h++)
            score += fmax(reference_dot(q + h * width, key, width), 0) * (weights ? weights[h] : 1);
        r->ranked[entry] = (Pick){(int32_t)entry, (float)score};
    }
    if (op->in[2])
        entries = keep_runs(r->ranked, entries, op->index.run, row_of(r, op->in[2], row),
                            value_width(r->program, op->in[2]));
    else if (op->index.run)
        entries = merge_runs(r->ranked, entries, op->index.run);
    qsort(r->ranked, entries, sizeof *r->ranked, by_rank);
    qsort(r->ranked, MIN(entries, count), sizeof *r->ranked, by_id);
    for (uint32_t i = 0; i < count; i++) out[i] = (Pick){i < entries ? r->ranked[i].id : -1};
}

/* Lists them in `r->seen`, and returns how many. */
static size_t list_seen(Reference *r, const Op *op, const StepSequence *s, uint32_t row, uint32_t index) {
    const SparseOp *a = &op->sparse;
    size_t count = 0;
    if (a->far != NO_STATE) {
        uint32_t entries = entries_through(&r->program->states[a->far], index);
        const Pick *picks = row_of(r, op->in[1], row);
        for (uint32_t i = 0; i < value_width(r->program, op->in[1]) && picks[i].id >= 0; i++)
            for (uint32_t j = 0; j < a->span; j++)
                r->seen[count++] = entry_at(r, a->far, s, picks[i].id * a->span + j);
        for (uint32_t entry = op->in[1] && a->span ? entries - entries % a->span : 0; entry < entries;
             entry++)
            r->seen[count++] = entry_at(r, a->far, s, entry);
    }
    for (uint32_t back = 0; a->near != NO_STATE && back < a->window && back <= index; back++)
        r->seen[count++] = entry_at(r, a->near, s, index - back);
    return count;
}

static void attend_row(Reference *r, const Op *op, const StepSequence *s, uint32_t row, uint32_t index) {
    const SparseOp *a = &op->sparse;
    size_t count = list_seen(r, op, s, row, index), key_width = value_width(r->program, op->in[0]) / a->heads;
    const float *q = row_of(r, op->in[0], row);
    float *out = row_of(r, op->out, row);
    for (size_t head = 0; head < a->heads; head++, q += key_width, out += a->value_width) {
        size_t kv_head = head / (a->heads / a->kv_heads), values = a->values_at + kv_head * a->value_width;
        double sink = a->sinks ? a->sinks[head] : -INFINITY, highest = sink;
        for (size_t t = 0; t < count; t++) {
            r->scores[t] = a->scale * reference_dot(q, r->seen[t] + kv_head * key_width, key_width);
            highest = fmax(highest, r->scores[t]);
        }
        double total = exp(sink - highest);
        for (size_t t = 0; t < count; t++) total += r->scores[t] = exp(r->scores[t] - highest);
        for (size_t i = 0; i < a->value_width; i++) {
            double sum = 0;
            for (size_t t = 0; t < count; t++) sum += r->scores[t] * r->seen[t][values + i];
            out[i] = (float)(sum / total);
        }
    }
}

void run_listed(Reference *r, const Op *op) {
    for (const StepSequence *s = r->step->sequences; s < r->step->sequences + r->step->sequence_count; s++)
        for (uint32_t i = 0; i < s->rows; i++)
            (op->kind == OP_KEEP    ? keep_row
             : op->kind == OP_INDEX ? index_row
                                    : attend_row)(r, op, s, s->first_row + i, s->index + i);
}
