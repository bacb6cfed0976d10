#include "decode/draft/head.h"

#include <math.h>

#define LEAST_CONFIDENCE 0.4

bool candidates_are_doubtful(const Pick *candidates, uint32_t count) {
    double total = 0;
    for (uint32_t i = 0; i < count; i++) total += expf(candidates[i].weight - candidates->weight);
    return 1 / total < LEAST_CONFIDENCE;
}

/* Runs `rows` tokens from `offset` places after the newest on, and selects all but the first `unwanted`. */
static bool run_rows(const HeadRequest *r, const int32_t *tokens, uint32_t offset, uint32_t rows,
                     uint32_t unwanted, Error *error) {
    Position positions[DECODE_TILE];
    uint32_t selected[DECODE_TILE];
    for (uint32_t row = 0; row < rows; row++) {
        selected[row] = unwanted + row;
        for (int axis = 0; axis < 3; axis++)
            positions[row].axis[axis] = r->position.axis[axis] + (int32_t)(offset + row);
    }
    StepSequence sequence = {0,
                             rows,
                             r->place.index + offset,
                             r->place.slot,
                             r->place.pages,
                             .canvas = r->model->drafter.is_canvas};
    if (r->model->drafter.kind == DRAFTER_ASSISTANT) sequence.index--; /* the newest token has no entry yet */
    Step step = {rows,      rows, tokens,   r->hidden,       1,         positions,
                 &sequence, 1,    selected, rows - unwanted, STEP_DRAFT};
    return r->run(r->user, &step, error);
}

static bool read_row(const HeadRequest *r, ValueId value, uint32_t row, void *out, Error *error) {
    return r->device->api->read(r->device, value, row, 1, out, error);
}

static int32_t token_of(const Drafter *drafter, Pick candidate) {
    return drafter->tokens ? drafter->tokens[candidate.id] : candidate.id;
}

/* Rescores the candidates of a selected row, and brings the best to the front. */
static bool score_pairs(const HeadRequest *r, uint32_t row, int32_t previous, Pick *candidates,
                        uint32_t count, Error *error) {
    const Drafter *d = &r->model->drafter;
    float before[MOST_PAIR_RANK], after[MOST_PAIR_RANK];
    uint32_t rank = d->pairs.before.inputs;
    if (!matrix_read_floats(&d->pairs.before, (uint32_t)previous, 1, before, error) ||
        (d->hidden && !read_row(r, d->hidden, row, after, error)))
        return false;
    for (uint32_t i = 0; d->hidden && i < rank; i++) before[i] *= after[i];
    for (Pick *c = candidates; c < candidates + count; c++) {
        int32_t place = d->pairs.after_by_token ? token_of(d, *c) : c->id;
        if (!matrix_read_floats(&d->pairs.after, (uint32_t)place, 1, after, error)) return false;
        for (uint32_t i = 0; i < rank; i++) c->weight += before[i] * after[i];
        Pick best = *c;
        if (best.weight > candidates->weight) *c = *candidates, *candidates = best;
    }
    return true;
}

bool head_propose(const HeadRequest *r, int32_t *draft, uint32_t *length, Error *error) {
    const Drafter *d = &r->model->drafter;
    uint32_t count = value_width(&r->model->program, d->candidates);
    bool chained = drafter_is_chained(d->kind), stays = d->kind == DRAFTER_ASSISTANT;
    int32_t block[DECODE_TILE] = {r->token}, previous = r->token;
    for (size_t i = 1; i < DECODE_TILE; i++) block[i] = d->mask;
    if (!chained && !run_rows(r, block, 0, r->most + !d->from_anchor, !d->from_anchor, error)) return false;
    for (*length = 0; *length < r->most;) {
        Pick candidates[MAX_PICKS];
        if (chained && *length && !read_row(r, d->hidden, 0, r->hidden, error)) return false;
        if (chained && !run_rows(r, &previous, stays ? 0 : *length, 1, 0, error)) return false;
        uint32_t row = chained ? 0 : *length;
        if (!read_row(r, d->candidates, row, candidates, error) ||
            (d->pairs.before.inputs && !score_pairs(r, row, previous, candidates, count, error)))
            return false;
        previous = token_of(d, *candidates);
        if ((uint32_t)previous >= r->model->vocabulary) break;
        draft[(*length)++] = previous;
        if (r->cautious && candidates_are_doubtful(candidates, count)) break;
    }
    return true;
}
