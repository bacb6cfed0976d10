#include "decode/draft/length.h"

#include <math.h>

#define USUAL_ROW_COST 0.2
#define FADING 0.9 /* a round */
/* Drafting must promise this much more than plain steps, since the estimates are rough. */
#define MARGIN 1.1

DraftRecord draft_record_start(void) {
    DraftRecord record = {.right = {1.2, 2.4, 3.2, 3.7}, .tried = {4, 4, 4, 4}};
    for (int size = 0; size < DRAFT_SIZES; size++) record.row_cost[size] = USUAL_ROW_COST;
    return record;
}

static int size_of(uint32_t rows) {
    return (rows > 2) + (rows > 4) + (rows > 8);
}

void draft_note_outcome(DraftRecord *r, uint32_t grade, uint32_t accepted, uint32_t drafted) {
    r->right[grade] = FADING * r->right[grade] + accepted;
    r->tried[grade] = FADING * r->tried[grade] + accepted + (accepted < drafted);
}

void draft_note_step(DraftRecord *r, uint32_t rows, double seconds) {
    /* A slow moment must not rule out a size for good, as then nothing would measure it again. */
    for (int size = 0; size < DRAFT_SIZES; size++)
        r->row_cost[size] -= 0.001 * fmax(r->row_cost[size] - USUAL_ROW_COST, 0);
    if (rows == 1) {
        r->plain_seconds += (seconds - r->plain_seconds) * (r->plain_seconds > 0 ? 0.2 : 1);
    } else if (r->plain_seconds > 0) {
        double cost = (seconds / r->plain_seconds - 1) / (rows - 1), *known = &r->row_cost[size_of(rows)];
        *known += 0.5 * (fmin(fmax(cost, 0), 1.2) - *known);
        /* A row is no dearer in more company. */
        for (double *larger = known + 1; larger < r->row_cost + DRAFT_SIZES; larger++)
            *larger = fmin(*larger, *known);
    }
}

uint32_t draft_best_length(const DraftRecord *r, uint32_t grade, uint32_t most) {
    /* A short run of luck is no certainty. */
    double chance = r->right[grade] / (r->tried[grade] + 0.5), best_rate = MARGIN;
    double whole = 1, tokens = 1; /* the chance of this length, and what it is expected to give */
    uint32_t best = 0;
    for (uint32_t length = 1; length <= most; length++) {
        whole *= chance;
        tokens += whole;
        double rate = tokens / (1 + r->row_cost[size_of(1 + length)] * length);
        if (rate <= best_rate) continue;
        best_rate = rate;
        best = length;
    }
    return best;
}
