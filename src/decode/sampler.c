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
    sampler->used = mem_alloc(vocabulary, sizeof *sampler->used);
    Spread *spread = &sampler->spread;
    spread->runs = (uint32_t)ceil_div(vocabulary, SPREAD_RUN);
    spread->scores = mem_alloc(spread->runs, SPREAD_RUN * sizeof *spread->scores);
    spread->groups = (uint32_t)ceil_div(spread->runs, SPREAD_GROUP);
    spread->sums = mem_alloc(spread->groups, (SPREAD_GROUP + 1) * sizeof *spread->sums);
    return (sampler->uses && sampler->pool && sampler->used && spread->scores && spread->sums) ||
           fail_memory(error);
}

void sampler_close(Sampler *sampler) {
    mem_free(sampler->uses);
    mem_free(sampler->used);
    mem_free(sampler->spread.scores);
    mem_free(sampler->spread.sums);
    mem_free(sampler->pool);
    mem_free(sampler->bias);
    *sampler = (Sampler){0};
}

/* NULL outside the vocabulary. */
static uint32_t *note_use(Sampler *sampler, int32_t token) {
    if ((uint32_t)token >= sampler->vocabulary) return NULL;
    if (!sampler->uses[token]) sampler->used[sampler->used_count++] = token;
    return &sampler->uses[token];
}

void sampler_start(Sampler *sampler, Sampling sampling, uint64_t seed, const int32_t *prompt, size_t count) {
    if (sampling.temperature == 0) sampling.top_k = 1;
    if (sampling.top_k >= sampler->vocabulary) sampling.top_k = 0;

    sampler->sampling = sampling;
    sampler->random = (Random){seed};
    while (sampler->used_count) sampler->uses[sampler->used[--sampler->used_count]] = 0;
    for (size_t i = 0; i < count; i++) {
        uint32_t *uses = note_use(sampler, prompt[i]);
        if (uses) *uses = 1;
    }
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
    uint32_t *uses = note_use(sampler, token);
    if (uses) *uses += 2;
}

static float penalised(const Sampler *sampler, int32_t id, float logit) {
    if (sampler->bias) logit += sampler->bias[id];
    return draw_penalise(&sampler->sampling, sampler->uses[id], logit);
}

/* The heap's root is its worst pick. */
static void sift_down(Pick *heap, size_t count, size_t at) {
    Pick moving = heap[at];
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        if (child + 1 < count && pick_is_better(heap[child], heap[child + 1])) child++;
        if (!pick_is_better(moving, heap[child])) break;
        heap[at] = heap[child];
    }
    heap[at] = moving;
}

static void make_heap(Pick *picks, size_t count) {
    for (size_t i = count / 2; i-- > 0;) sift_down(picks, count, i);
}

/* Best first. */
static void sort_heap(Pick *heap, size_t count) {
    while (count-- > 1) {
        Pick worst = heap[0];
        heap[0] = heap[count];
        heap[count] = worst;
        sift_down(heap, count, 0);
    }
}

bool sampler_foresee(const Sampler *sampler, Draw *draw) {
    const Sampling *s = &sampler->sampling;
    bool penalises = s->repeat_penalty != 1 || s->presence_penalty != 0 || s->frequency_penalty != 0;
    *draw = (Draw){*s,
                   sampler->vocabulary,
                   {random_bits(&(Random){sampler->random.state})},
                   penalises ? sampler->uses : NULL,
                   .forced = -1};
    if (!s->top_k) return !penalises && !sampler->bias;
    return s->repeat_penalty >= 1 && s->presence_penalty >= 0 && s->frequency_penalty >= 0 &&
           !sampler->bias_raises && s->top_k <= MAX_PICKS;
}

void sampler_skip(Sampler *sampler) {
    random_bits(&sampler->random);
}

int32_t sampler_from_candidates(Sampler *sampler, const Pick *candidates, uint32_t count, uint64_t banned) {
    Draw draw;
    if (!sampler->sampling.top_k || !sampler_foresee(sampler, &draw)) return SAMPLE_UNDECIDED;
    int32_t token = draw_from_candidates(&draw, candidates, count, banned, sampler->bias);
    if (token >= 0) sampler_skip(sampler);
    return token;
}

static void write_scores(Sampler *sampler, const float *logits, const uint32_t *mask) {
    float *scores = sampler->spread.scores;
    uint32_t size = sampler->vocabulary;
    memcpy(scores, logits, size * sizeof *scores);
    for (size_t id = size; id < (size_t)sampler->spread.runs * SPREAD_RUN; id++) scores[id] = -INFINITY;
    for (uint32_t id = 0; sampler->bias && id < size; id++) scores[id] += sampler->bias[id];
    for (const int32_t *id = sampler->used; id < sampler->used + sampler->used_count; id++)
        scores[*id] = penalised(sampler, *id, logits[*id]);
    for (size_t word = 0; mask && 32 * word < size; word++) {
        for (size_t i = 0; mask[word] == 0 && i < 32; i++) scores[32 * word + i] = -INFINITY;
        for (uint32_t out = mask[word] ? ~mask[word] : 0; out; out &= out - 1)
            scores[32 * word + __builtin_ctz(out)] = -INFINITY;
    }
}

/* Leaves the best `kept` of the vocabulary's scores at the front of the pool, best first. */
static void pool_best(Sampler *sampler, const float *scores, uint32_t kept) {
    Pick *heap = sampler->pool;
    for (uint32_t id = 0; id < kept; id++) heap[id] = (Pick){(int32_t)id, scores[id]};
    make_heap(heap, kept);
    for (uint32_t id = kept; id < sampler->vocabulary; id++)
        if (scores[id] > heap->weight) *heap = (Pick){(int32_t)id, scores[id]}, sift_down(heap, kept, 0);
    sort_heap(heap, kept);
}

int32_t sampler_from_logits(Sampler *sampler, const float *logits, const uint32_t *mask) {
    const Sampling *s = &sampler->sampling;
    write_scores(sampler, logits, mask);
    float highest = spread_highest(&sampler->spread);
    if (!isfinite(highest)) return SAMPLE_NOT_FINITE;
    Random random = {random_bits(&sampler->random)};
    if (!s->top_k) return spread_draw(&sampler->spread, highest, s->temperature, s->top_p, s->min_p, random);
    pool_best(sampler, sampler->spread.scores, s->top_k);
    return draw_from_best(s, sampler->pool, random_unit(&random));
}

float sampler_rank(Sampler *sampler, const float *logits, Pick *likeliest, uint32_t count) {
    uint32_t size = sampler->vocabulary, kept = MIN(MAX(count, 1), size);
    pool_best(sampler, logits, kept);
    float highest = sampler->pool[0].weight;
    double total = 0;
    for (uint32_t id = 0; id < size; id++) total += expf(logits[id] - highest);
    float offset = highest + (float)log(total);
    for (uint32_t i = 0; i < count; i++)
        likeliest[i] =
            i < kept ? (Pick){sampler->pool[i].id, sampler->pool[i].weight - offset} : (Pick){-1, -INFINITY};
    return offset;
}
