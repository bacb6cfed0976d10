/* Times ordinary sessions. */
#include <stdlib.h>

#include "base/measure.h"
#include "base/size.h"
#include "base/system.h"
#include "engine/engine.h"

enum { WARM_UP_PROMPT = 64, WARM_UP_TOKENS = 4, MAX_REPEAT = 1000 };

typedef struct Bench {
    weir_model *model;
    weir_bench_options options;
    weir_session **sessions;
    int32_t *tokens; /* [max_context] */
    Random random;
} Bench;

/* Gives each session `fresh` new tokens after its first `kept`, and pulls `generated` tokens from it. */
static weir_status run_round(Bench *b, uint32_t kept, uint32_t fresh, uint32_t generated, double *seconds) {
    weir_generate_options options = {sizeof options, .max_tokens = generated, .has_seed = true,
                                     .ignore_eos = true};
    uint32_t count = b->options.sequences;
    for (uint32_t i = 0; i < count; i++) {
        weir_session *session = b->sessions[i];
        memcpy(b->tokens, session->sequence.tokens, kept * sizeof *b->tokens);
        for (uint32_t j = kept; j < kept + fresh; j++)
            b->tokens[j] = (int32_t)random_below(&b->random, b->model->voice.live_tokens);
        /* Never the token that stood there, or the session would keep more than it is meant to. */
        if (b->tokens[kept] == session->sequence.tokens[kept])
            b->tokens[kept] = (b->tokens[kept] + 1) % (int32_t)b->model->voice.live_tokens;
        Error error;
        Prompt prompt = {{b->tokens, kept + fresh}, .history_tokens = b->options.depth};
        if (!session_start(session, &prompt, NULL, &options, &error)) return api_result(false, &error);
    }
    double start = system_seconds();
    for (uint32_t done = 0; done < count;) {
        done = 0;
        for (uint32_t i = 0; i < count; i++) {
            const weir_event *event;
            weir_status status = weir_session_next(b->sessions[i], &event);
            if (status != WEIR_OK) return status;
            done += event->kind == WEIR_EVENT_DONE;
        }
    }
    *seconds = system_seconds() - start;
    return WEIR_OK;
}

static int by_value(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static int dearest_first(const void *a, const void *b) {
    return by_value(&((const OpCost *)b)->seconds, &((const OpCost *)a)->seconds);
}

static void set_profile(Bench *b, Profile *profile) {
    if (!b->options.profile) return;
    model_lock(b->model);
    b->model->device->api->profile(b->model->device, profile);
    model_unlock(b->model);
}

static void report_profile(const Bench *b, Profile *profile, bool decode, double seconds, double tokens) {
    OpCost outside = {"outside", seconds};
    for (uint32_t i = 0; i < profile->count; i++) outside.seconds -= profile->ops[i].seconds;
    profile_add(profile, &outside);
    qsort(profile->ops, profile->count, sizeof *profile->ops, dearest_first);
    for (const OpCost *op = profile->ops; op < profile->ops + profile->count; op++) {
        weir_op_cost cost = {sizeof cost,
                             op->name,
                             decode,
                             op->seconds / tokens,
                             (double)op->bytes / tokens,
                             (double)op->multiply_adds / tokens};
        b->options.profile(b->options.user, &cost);
    }
}

/* The median rate of `repeat` rounds of one phase. */
static weir_status measure(Bench *b, bool decode, double *rate) {
    uint32_t fresh = decode ? 1 : b->options.prompt_tokens, generated = decode ? b->options.gen_tokens : 1;
    uint32_t repeat = b->options.repeat;
    double seconds[MAX_REPEAT] = {0}, total = 0,
           tokens = (double)(fresh + generated - 1) * b->options.sequences;
    Profile profile = {0};
    weir_status status = WEIR_OK;
    set_profile(b, &profile);
    for (uint32_t i = 0; i < repeat && status == WEIR_OK; total += seconds[i++])
        status = run_round(b, b->options.depth, fresh, generated, &seconds[i]);
    set_profile(b, NULL);
    if (status != WEIR_OK) return status;
    if (b->options.profile) report_profile(b, &profile, decode, total, tokens * repeat);
    qsort(seconds, repeat, sizeof *seconds, by_value);
    double median = (seconds[(repeat - 1) / 2] + seconds[repeat / 2]) / 2;
    *rate = tokens / median;
    return WEIR_OK;
}

static weir_status measure_decode(Bench *b, weir_bench_result *result) {
    weir_model_stats before = {sizeof before}, after = before;
    weir_model_get_stats(b->model, &before);
    weir_status status = measure(b, true, &result->decode_tok_s);
    weir_model_get_stats(b->model, &after);
    uint64_t hits = after.expert_hits - before.expert_hits,
             misses = after.expert_misses - before.expert_misses;
    if (misses) result->expert_hit_rate = (double)hits / (double)(hits + misses);
    result->disk_bytes_per_token =
        (after.disk_bytes - before.disk_bytes) / MAX(after.generated_tokens - before.generated_tokens, 1);
    return status;
}

static weir_status run_bench(Bench *b, weir_bench_result *result) {
    const weir_bench_options *o = &b->options;
    weir_status status = WEIR_OK;
    for (uint32_t i = 0; i < o->sequences; i++) {
        if ((status = weir_session_open(b->model, &b->sessions[i])) != WEIR_OK) return status;
        b->sessions[i]->forced = true;
        b->sessions[i]->forcing = (Random){random_bits(&b->random)};
    }
    double seconds;
    uint32_t warm_prompt = MAX(MIN(o->prompt_tokens, WARM_UP_PROMPT), 1);
    status = run_round(b, 0, o->depth + warm_prompt, WARM_UP_TOKENS, &seconds);
    if (status == WEIR_OK && o->prompt_tokens) status = measure(b, false, &result->prefill_tok_s);
    if (status == WEIR_OK && o->gen_tokens) status = measure_decode(b, result);
    result->peak_rss_bytes = system_peak_rss();
    if (status == WEIR_OK && o->profile)
        result->memory_bytes_per_s = measure_memory_speed(b->model->info.threads);
    return status;
}

static bool check_options(const weir_model *model, weir_bench_options *o, Error *error) {
    o->sequences = MAX(o->sequences, 1);
    o->repeat = MAX(o->repeat, 1);
    if (o->repeat > MAX_REPEAT) return fail(error, ERROR_INVALID_ARGUMENT, "repeat is over %d", MAX_REPEAT);
    if (o->profile && !model->device->api->profile)
        return fail(error, ERROR_UNSUPPORTED, "the %s device cannot time its ops",
                    model->device->api->name) ||
               fail_remedy(error, "Profile with --device cpu, and without --lossless.");
    if (o->sequences > model->plan.config.max_sequences)
        return fail(error, ERROR_BUSY, "the model has fewer than %u sessions", o->sequences);
    uint64_t need = (uint64_t)o->depth + MAX(MAX(o->prompt_tokens, o->gen_tokens), 1) + 1;
    return need <= model->info.max_context ||
           fail(error, ERROR_CONTEXT_EXCEEDED, "the benchmark takes %llu tokens, and the context holds %u",
                (unsigned long long)need, model->info.max_context);
}

weir_status weir_bench(weir_model *model, const weir_bench_options *options, weir_bench_result *result) {
    Error error;
    Bench b = {model};
    if (!api_take_options(&b.options, sizeof b.options, options, &error) ||
        !check_options(model, &b.options, &error))
        return api_result(false, &error);
    b.sessions = mem_alloc(b.options.sequences, sizeof *b.sessions);
    b.tokens = mem_alloc(model->info.max_context, sizeof *b.tokens);
    weir_bench_result ours = {sizeof ours, .expert_hit_rate = 1};
    weir_status status =
        b.sessions && b.tokens ? run_bench(&b, &ours) : api_result(fail_memory(&error), &error);
    api_give_result(result, &ours, sizeof ours);
    for (uint32_t i = 0; b.sessions && i < b.options.sequences; i++) weir_session_close(b.sessions[i]);
    mem_free(b.sessions);
    mem_free(b.tokens);
    return status;
}
