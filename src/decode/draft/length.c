#include "decode/draft/length.h"

#include <math.h>

#define USUAL_ROW_COST 0.2
#define FADING 0.9 /* a round */
/* Drafting must promise this much more than plain steps, since the estimates are rough. */
#define MARGIN 1.1

DraftRecord draft_record_start(void) {
    return (DraftRecord){.right = {1.2, 2.4, 3.2, 3.7}, .tried = {4, 4, 4, 4}, .row_cost = USUAL_ROW_COST};
}

void draft_note_outcome(DraftRecord *r, uint32_t grade, uint32_t accepted, uint32_t drafted) {
    r->right[grade] = FADING * r->right[grade] + accepted;
    r->tried[grade] = FADING * r->tried[grade] + accepted + (accepted < drafted);
}

void draft_note_step(DraftRecord *r, uint32_t rows, double seconds) {
    if (rows == 1) {
        r->plain_seconds += (seconds - r->plain_seconds) * (r->plain_seconds > 0 ? 0.2 : 1);
        /* A slow moment must not end drafting for good, as then nothing would measure it again. */
        r->row_cost -= 0.002 * fmax(r->row_cost - USUAL_ROW_COST, 0);
    } else if (r->plain_seconds > 0) {
        double cost = (seconds / r->plain_seconds - 1) / (rows - 1);
        r->row_cost += 0.2 * (fmin(fmax(cost, 0), 1) - r->row_cost);
    }
}

uint32_t draft_best_length(const DraftRecord *r, uint32_t grade, uint32_t most, bool redo) {
    /* A short run of luck is no certainty. */
    double chance = r->right[grade] / (r->tried[grade] + 0.5), best_rate = MARGIN;
    double whole = 1, tokens = 1, redone = 0; /* the chance of this length, and what it is expected to give */
    uint32_t best = 0;
    for (uint32_t length = 1; length <= most; length++) {
        redone += whole * (1 - chance) * length;
        whole *= chance;
        tokens += whole;
        double rate = tokens / (1 + r->row_cost * (length + (redo ? redone : 0)));
        if (rate <= best_rate) continue;
        best_rate = rate;
        best = length;
    }
    return best;
}
