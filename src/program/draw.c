#include "program/draw.h"

int32_t draw_from_best(const Sampling *s, Pick *picks, double unit) {
    float highest = picks->weight;
    for (uint32_t i = 0; i < s->top_k; i++) picks[i].weight = draw_weight(s, picks[i].weight, highest);
    return draw_among(s, picks, s->top_k, unit);
}

int32_t draw_from_candidates(const Draw *draw, const Pick *candidates, uint32_t count, uint64_t banned,
                             const float *bias) {
    _Static_assert(MAX_PICKS <= 64, "a bit for each candidate");
    const Sampling *s = &draw->sampling;
    Pick ranked[MAX_PICKS] = {0};
    uint32_t real = 0;
    for (uint32_t i = 0; i < count; i++) {
        Pick pick = candidates[i];
        if (!isfinite(pick.weight)) return DRAW_UNDECIDED;
        if ((uint32_t)pick.id >= draw->vocabulary || banned >> i & 1) continue;
        if (bias) pick.weight += bias[pick.id];
        if (draw->uses) pick.weight = draw_penalise(s, draw->uses[pick.id], pick.weight);
        uint32_t at = real++;
        for (; at > 0 && pick_is_better(pick, ranked[at - 1]); at--) ranked[at] = ranked[at - 1];
        ranked[at] = pick;
    }
    /* Every token outside the candidates stands behind the last of them. */
    if (real < s->top_k || pick_is_better(candidates[count - 1], ranked[s->top_k - 1])) return DRAW_UNDECIDED;
    return draw->forced >= 0 ? draw->forced
                             : draw_from_best(s, ranked, random_unit(&(Random){draw->random.state}));
}
