#include "engine/placement/locality.h"

#include <math.h>

#include "base/random.h"
#include "base/size.h"
#include "device/device.h"
#include "tier/frames.h"

enum { WARM_TOKENS = 32, COUNTED_TOKENS = 128 };

/* Published runs of Qwen's mixtures miss about (1 - share) to this power, from 6% to 45% of the experts.
 * Beyond that, what is left is each expert's first read. */
static const double PUBLISHED_POWER = 6, PUBLISHED_MOST = 0.96;
/* Random rows of a thousand weights differ in length by less than this. */
static const double UNTRAINED_SPREAD = 0.04;

static bool read_lengths(const Matrix *router, float *lengths) {
    Error ignored;
    float *row = mem_alloc(router->inputs, sizeof *row);
    bool ok = row;
    for (uint32_t i = 0; ok && i < router->outputs; i++) {
        double squares = 0;
        ok = matrix_read_floats(router, i, 1, row, &ignored);
        for (uint32_t j = 0; j < router->inputs; j++) squares += (double)row[j] * row[j];
        lengths[i] = (float)sqrt(squares);
        ok = ok && isfinite(lengths[i]);
    }
    mem_free(row);
    return ok;
}

/* The standard deviation over the mean. */
static double spread_of(const float *lengths, uint32_t count) {
    double sum = 0, squares = 0;
    for (uint32_t i = 0; i < count; i++) sum += lengths[i], squares += (double)lengths[i] * lengths[i];
    return sum > 0 ? sqrt(MAX(count * squares / (sum * sum) - 1, 0)) : 0;
}

void locality_read(const Program *program, Locality *l) {
    uint32_t every = (uint32_t)ceil_div(program->bank_count, LOCALITY_BANKS);
    *l = (Locality){0};
    bool alike = true;
    for (const Op *op = program->ops; op < program->ops + program->op_count; op++) {
        if (op->kind != OP_EXPERTS || op->experts.bank % every != every / 2) continue;
        const Op *scores = experts_router(program, op);
        const Matrix *router = scores ? &scores->project.matrix : NULL;
        if (!router || router->outputs > LOCALITY_EXPERTS || (l->banks && router->outputs != l->experts) ||
            !read_lengths(router, l->lengths[l->banks]))
            continue;
        l->experts = router->outputs;
        l->picks = value_width(program, op->in[1]);
        alike = alike && spread_of(l->lengths[l->banks], l->experts) < UNTRAINED_SPREAD;
        l->untrained = alike;
        l->banks++;
    }
}

/* A router's picks for an input that points anywhere. */
static void draw_picks(const Locality *l, uint32_t bank, Random *random, uint32_t *uses) {
    float scores[LOCALITY_EXPERTS];
    for (uint32_t i = 0; i < l->experts; i++) {
        double normal = sqrt(-2 * log(1 - random_unit(random))) * cos(2 * M_PI * random_unit(random));
        scores[i] = l->lengths[bank][i] * (float)normal;
        uses[i] = 0;
    }
    for (uint32_t pick = 0; pick < l->picks; pick++) {
        uint32_t best = UINT32_MAX;
        for (uint32_t i = 0; i < l->experts; i++)
            if (!uses[i] && (best == UINT32_MAX || scores[i] > scores[best])) best = i;
        uses[best] = 1;
    }
}

static double simulate(const Locality *l, Popularity *popularity, Frames *frames) {
    Random random = {0};
    uint32_t uses[LOCALITY_EXPERTS], hits = 0;
    for (uint32_t call = 0; call < (WARM_TOKENS + COUNTED_TOKENS) * l->banks; call++) {
        uint32_t bank = call % l->banks, first = bank * l->experts;
        draw_picks(l, bank, &random, uses);
        popularity_observe(popularity, bank, uses, 1);
        for (uint32_t i = 0; i < l->experts; i++) {
            if (!uses[i] || !frames_find(frames, first + i)) continue;
            hits += call >= WARM_TOKENS * l->banks;
            uses[i] = 0;
        }
        for (uint32_t i = 0; i < l->experts; i++)
            if (uses[i]) frames_assign(frames, frames_victim(frames, bank), first + i);
    }
    return (double)hits / ((double)COUNTED_TOKENS * l->banks * l->picks);
}

static double simulated_hit_rate(const Locality *l, double share) {
    BankShape shapes[LOCALITY_BANKS];
    for (uint32_t i = 0; i < l->banks; i++) shapes[i] = (BankShape){l->experts, l->picks, 1};
    uint64_t count = (uint64_t)(share * l->banks * l->experts);
    Arena arena = {0};
    Error ignored;
    Popularity popularity;
    Frames frames;
    bool ok = count >= frames_least_bytes(shapes, l->banks) &&
              popularity_open(&popularity, l->banks, l->experts, &arena, &ignored) &&
              frames_open(&frames, &popularity, shapes, count, &arena, &ignored);
    double rate = ok ? simulate(l, &popularity, &frames) : share;
    arena_free(&arena);
    return rate;
}

double locality_hit_rate(const Locality *l, double share) {
    share = MIN(MAX(share, 0), 1);
    double published = MIN(1 - pow(1 - share, PUBLISHED_POWER), PUBLISHED_MOST);
    double simulated = l->banks ? simulated_hit_rate(l, share) : 0;
    return l->untrained ? simulated : MAX(simulated, published);
}
