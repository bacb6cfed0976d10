#include "decode/sampler.h"

#include <math.h>

#include "base/size.h"

bool sampling_check(const Sampling *s, Error *error) {
    const struct {
        const char *name;
        float value, low, high;
    } ranges[] = {
        {"temperature", s->temperature, 0, 100},
        {"top_p", s->top_p, 0, 1},
        {"min_p", s->min_p, 0, 1},
        {"repeat_penalty", s->repeat_penalty, 0.01f, 100},
        {"presence_penalty", s->presence_penalty, -100, 100},
        {"frequency_penalty", s->frequency_penalty, -100, 100},
    };
    for (size_t i = 0; i < COUNT_OF(ranges); i++)
        if (!(ranges[i].value >= ranges[i].low && ranges[i].value <= ranges[i].high))
            return fail(error, ERROR_INVALID_ARGUMENT, "%s is %g, outside %g to %g", ranges[i].name,
                        ranges[i].value, ranges[i].low, ranges[i].high);
    return true;
}

bool sampler_open(Sampler *sampler, uint32_t vocabulary, Error *error) {
    *sampler = (Sampler){.vocabulary = vocabulary};
    sampler->uses = mem_alloc(vocabulary, sizeof *sampler->uses);
    sampler->pool = mem_alloc(vocabulary, sizeof *sampler->pool);
    return (sampler->uses && sampler->pool) || fail_memory(error);
}

void sampler_close(Sampler *sampler) {
    mem_free(sampler->uses);
    mem_free(sampler->pool);
    mem_free(sampler->bias);
    *sampler = (Sampler){0};
}

void sampler_start(Sampler *sampler, Sampling sampling, uint64_t seed, const int32_t *prompt, size_t count) {
    if (sampling.temperature == 0) sampling.top_k = 1;
    sampler->sampling = sampling;
    sampler->random = (Random){seed};
    memset(sampler->uses, 0, sampler->vocabulary * sizeof *sampler->uses);
    for (size_t i = 0; i < count; i++)
        if ((uint32_t)prompt[i] < sampler->vocabulary) sampler->uses[prompt[i]] = 1;
}

bool sampler_add_bias(Sampler *sampler, int32_t token, float bias, Error *error) {
    /* Enough to ban or force a token, and still finite when every token is banned. */
    const float limit = 1e6f;
    if (isnan(bias))
        return fail(error, ERROR_INVALID_ARGUMENT, "the bias of token %d is not a number", token);
    if ((uint32_t)token >= sampler->vocabulary)
        return fail(error, ERROR_INVALID_ARGUMENT, "the bias is for token %d, outside the vocabulary of %u",
                    token, sampler->vocabulary);
    if (!sampler->bias && !(sampler->bias = mem_alloc(sampler->vocabulary, sizeof *sampler->bias)))
        return fail_memory(error);
    sampler->bias[token] = fmaxf(fminf(sampler->bias[token] + bias, limit), -limit);
    sampler->bias_raises |= bias > 0;
    return true;
}

void sampler_accept(Sampler *sampler, int32_t token) {
    if ((uint32_t)token < sampler->vocabulary) sampler->uses[token] += 2;
}

static Pick penalised(const Sampler *sampler, int32_t id, float logit) {
    const Sampling *s = &sampler->sampling;
    uint32_t uses = sampler->uses[id], in_reply = uses / 2;
    if (sampler->bias) logit += sampler->bias[id];
    if (uses) logit = logit > 0 ? logit / s->repeat_penalty : logit * s->repeat_penalty;
    if (in_reply) logit -= s->presence_penalty + s->frequency_penalty * (float)in_reply;
    return (Pick){id, logit};
}

static bool better(Pick a, Pick b) {
    return a.weight > b.weight || (a.weight == b.weight && a.id < b.id);
}

/* The heap's root is its worst pick. */
static void sift_down(Pick *heap, size_t count, size_t at) {
    Pick moving = heap[at];
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        if (child + 1 < count && better(heap[child], heap[child + 1])) child++;
        if (!better(moving, heap[child])) break;
        heap[at] = heap[child];
    }
    heap[at] = moving;
}

/* Leaves the best `kept` picks at the front, best first. */
static void sort_best(Pick *picks, size_t count, size_t kept) {
    for (size_t i = kept / 2; i-- > 0;) sift_down(picks, kept, i);
    for (size_t i = kept; i < count; i++) {
        if (!better(picks[i], picks[0])) continue;
        picks[0] = picks[i];
        sift_down(picks, kept, 0);
    }
    while (kept-- > 1) {
        Pick worst = picks[0];
        picks[0] = picks[kept];
        picks[kept] = worst;
        sift_down(picks, kept, 0);
    }
}

/* Draws from the first `count` picks of the pool, which hold logits. */
static int32_t draw(Sampler *sampler, size_t count, bool sorted) {
    const Sampling *s = &sampler->sampling;
    Pick *picks = sampler->pool;
    float highest = -INFINITY;
    for (size_t i = 0; i < count; i++) highest = fmaxf(highest, picks[i].weight);
    if (!isfinite(highest)) return SAMPLE_NOT_FINITE;
    if (count == 1) return picks[0].id;

    double total = 0;
    for (size_t i = 0; i < count; i++)
        total += picks[i].weight = expf((picks[i].weight - highest) / s->temperature);

    /* Tokens below this share cannot reach 1 - top_p between them, so dropping them first spares the sort. */
    double least = fmax(s->min_p, fmin(1, (1 - s->top_p) * total / (double)count));
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        if (picks[i].weight >= least && picks[i].weight > 0) picks[kept++] = picks[i];
    if (s->top_p < 1 && !sorted) sort_best(picks, kept, kept);

    double mass = 0;
    size_t nucleus = 0;
    do mass += picks[nucleus++].weight;
    while (nucleus < kept && (s->top_p == 1 || mass < s->top_p * total));

    double target = random_unit(&sampler->random) * mass;
    size_t chosen = 0;
    while (chosen + 1 < nucleus && (target -= picks[chosen].weight) >= 0) chosen++;
    return picks[chosen].id;
}

int32_t sampler_from_candidates(Sampler *sampler, const Pick *candidates, uint32_t count, uint64_t banned) {
    _Static_assert(MAX_PICKS <= 64, "a bit for each candidate");
    const Sampling *s = &sampler->sampling;
    bool penalties_only_lower =
        s->repeat_penalty >= 1 && s->presence_penalty >= 0 && s->frequency_penalty >= 0;
    if (!penalties_only_lower || sampler->bias_raises || s->top_k == 0) return SAMPLE_UNDECIDED;
    uint32_t real = 0;
    for (uint32_t i = 0; i < count; i++) {
        if (!isfinite(candidates[i].weight)) return SAMPLE_UNDECIDED;
        if ((uint32_t)candidates[i].id < sampler->vocabulary && !(banned >> i & 1))
            sampler->pool[real++] = penalised(sampler, candidates[i].id, candidates[i].weight);
    }
    if (real < s->top_k) return SAMPLE_UNDECIDED;
    sort_best(sampler->pool, real, s->top_k);
    /* Every token outside the candidates stands behind the last of them. */
    if (better(candidates[count - 1], sampler->pool[s->top_k - 1])) return SAMPLE_UNDECIDED;
    return draw(sampler, s->top_k, true);
}

int32_t sampler_from_logits(Sampler *sampler, const float *logits, const uint32_t *mask) {
    size_t count = 0;
    for (uint32_t id = 0; id < sampler->vocabulary; id++) {
        uint32_t rest = mask ? mask[id / 32] >> id % 32 : 1;
        if (rest == 0) id |= 31;
        if (!(rest & 1)) continue;
        if (isnan(logits[id])) return SAMPLE_NOT_FINITE;
        sampler->pool[count++] = penalised(sampler, (int32_t)id, logits[id]);
    }
    size_t top_k = MIN(sampler->sampling.top_k, count);
    if (top_k) sort_best(sampler->pool, count, top_k);
    return draw(sampler, top_k ? top_k : count, top_k > 0);
}

float sampler_rank(Sampler *sampler, const float *logits, Pick *likeliest, uint32_t count) {
    uint32_t size = sampler->vocabulary, kept = MIN(MAX(count, 1), size);
    for (uint32_t id = 0; id < size; id++) sampler->pool[id] = (Pick){(int32_t)id, logits[id]};
    sort_best(sampler->pool, size, kept);
    float highest = sampler->pool[0].weight;
    double total = 0;
    for (uint32_t id = 0; id < size; id++) total += expf(logits[id] - highest);
    float offset = highest + (float)log(total);
    for (uint32_t i = 0; i < count; i++)
        likeliest[i] =
            i < kept ? (Pick){sampler->pool[i].id, sampler->pool[i].weight - offset} : (Pick){-1, -INFINITY};
    return offset;
}
