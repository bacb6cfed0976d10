/* sessions_tool MODEL [--paged DEVICE | --drafter DEVICE [DRAFTER] | --drawing DEVICE]: sessions that share a
 * model, reuse their state, draft or are cancelled must generate what a freshly opened model does. That fresh
 * path is checked against transformers elsewhere. */
#include <pthread.h>

#include "base/random.h"
#include "base/size.h"
#include "support/check.h"
#include "weir.h"

enum { SESSIONS = 4, CONTEXT = 400, REPLY = 48, ROUNDS = 10 };

#define MUST(call) REQUIRE_OK((call) == WEIR_OK, *weir_last_error())

static const char *model_path;
static weir_device device;
static weir_numerics numerics = WEIR_NUMERICS_REPRODUCIBLE;

typedef struct Talk {
    weir_session *session;
    int32_t tokens[CONTEXT]; /* the prompt, then the reply */
    weir_scored_token logprobs[REPLY];
    uint32_t prompt, generated, cached;
    weir_finish finish;
    const weir_generate_options *how; /* NULL for the usual */
} Talk;

/* Few tokens, so that drafts are often right and often wrong. The log-probabilities show any other change. */
static const weir_sampling sampling = {sizeof sampling, .temperature = 1, .top_p = 1, .repeat_penalty = 1.1f};
static const weir_scored_token favoured[] = {{'a', 12}, {'b', 12}, {'c', 10}};
static const weir_generate_options how = {sizeof how,
                                          &sampling,
                                          REPLY,
                                          .has_seed = true,
                                          .ignore_eos = true,
                                          .bias = favoured,
                                          .bias_count = COUNT_OF(favoured),
                                          .logprobs = true};

static void start(Talk *talk) {
    MUST(weir_session_complete(talk->session, talk->tokens, talk->prompt, talk->how ? talk->how : &how));
    talk->finish = WEIR_FINISH_NONE;
}

static void pull(Talk *talk) {
    const weir_event *event;
    MUST(weir_session_next(talk->session, &event));
    talk->generated = event->generated_tokens;
    talk->cached = event->cached_tokens;
    talk->finish = event->finish;
    memcpy(talk->tokens + talk->prompt, event->tokens, talk->generated * sizeof(int32_t));
    if (talk->generated && !talk->how)
        memcpy(talk->logprobs, event->logprobs, talk->generated * sizeof *talk->logprobs);
}

static void *pull_to_end(void *talk) {
    while (((Talk *)talk)->finish == WEIR_FINISH_NONE) pull(talk);
    return NULL;
}

static weir_model *open_model(weir_model_options options) {
    weir_model *model;
    options.size = sizeof options;
    options.numerics = numerics;
    options.device = device;
    options.max_context = CONTEXT;
    options.threads = 1;
    MUST(weir_model_open(model_path, &options, &model));
    return model;
}

static void check_against_fresh(const Talk *talk) {
    weir_model *model = open_model((weir_model_options){.spec = WEIR_SPEC_NONE});
    Talk alone = *talk;
    weir_generate_options on_host = talk->how ? *talk->how : how;
    on_host.logprobs = true; /* which keeps the draws from the device */
    if (talk->how) alone.how = &on_host;
    MUST(weir_session_open(model, &alone.session));
    start(&alone);
    pull_to_end(&alone);
    CHECK(alone.cached == 0 && (talk->generated == alone.generated || talk->finish == WEIR_FINISH_CANCELLED));
    CHECK(alone.generated == REPLY || !on_host.ignore_eos || on_host.stop_count);
    CHECK(memcmp(alone.tokens, talk->tokens, (talk->prompt + talk->generated) * sizeof(int32_t)) == 0);
    for (uint32_t i = 0; i < talk->generated; i++) CHECK(alone.logprobs[i].score == talk->logprobs[i].score);
    weir_session_close(alone.session);
    weir_model_close(model);
}

/* Goes on from the whole exchange, or edits it somewhere. Returns the tokens that need not be read again:
 * all but those of the last round of drafting. */
static uint32_t next_prompt(Talk *talk, Random *random) {
    uint32_t whole = talk->prompt + talk->generated;
    bool extend = whole < CONTEXT - 150 && random_below(random, 2);
    uint32_t kept = extend ? whole : random_below(random, MIN(whole, CONTEXT - 150) + 1);
    talk->prompt = kept + 1 + random_below(random, 100);
    for (uint32_t i = kept; i < talk->prompt; i++) talk->tokens[i] = (int32_t)random_below(random, 300);
    return extend && talk->finish == WEIR_FINISH_MAX_TOKENS && whole > 256 ? whole - 17 : 0;
}

/* With `tight`, the pool holds one context and nothing else is kept, so sessions wait and lose their pages.
 */
static void check_mixed_traffic(bool tight, const char *draft_model) {
    weir_model *model = open_model((weir_model_options){.max_sessions = SESSIONS,
                                                        .prefill_chunk = 40,
                                                        .kv_capacity = tight ? CONTEXT : 16 * CONTEXT,
                                                        .host_context = tight ? WEIR_NONE : 0,
                                                        .draft_tokens = tight ? 6 : 2,
                                                        .ngram_min_match = draft_model ? 3 : 1,
                                                        .draft_model = draft_model});
    Talk talks[SESSIONS] = {0};
    Random random = {1};
    for (int i = 0; i < SESSIONS; i++) MUST(weir_session_open(model, &talks[i].session));
    weir_session *extra;
    CHECK(weir_session_open(model, &extra) == WEIR_BUSY && !extra);

    for (int round = 0; round < ROUNDS; round++) {
        uint32_t reusable[SESSIONS];
        for (int i = 0; i < SESSIONS; i++) {
            reusable[i] = next_prompt(&talks[i], &random);
            start(&talks[i]);
        }
        for (uint32_t pulls = random_below(&random, 20); pulls > 0; pulls--)
            pull(&talks[random_below(&random, SESSIONS)]);
        if (round % 3 == 0) pull_to_end(&talks[0]); /* the others pause, which leaves room to draft */
        pthread_t threads[SESSIONS];
        for (int i = 0; i < SESSIONS; i++)
            REQUIRE(pthread_create(&threads[i], NULL, pull_to_end, &talks[i]) == 0);
        if (round % 2) weir_session_cancel(talks[random_below(&random, SESSIONS)].session);
        for (int i = 0; i < SESSIONS; i++) pthread_join(threads[i], NULL);
        for (int i = 0; i < SESSIONS; i++) {
            CHECK(tight || talks[i].cached >= reusable[i] || talks[i].finish == WEIR_FINISH_CANCELLED);
            check_against_fresh(&talks[i]);
        }
    }
    weir_model_stats stats = {sizeof stats};
    weir_model_get_stats(model, &stats);
    CHECK(stats.accepted_tokens > 0 && stats.accepted_tokens < stats.drafted_tokens);
    for (int i = 0; i < SESSIONS; i++) weir_session_close(talks[i].session);
    weir_model_close(model);
}

/* Requests that arrive together read their common start once, and one that nobody pulls holds up no other. */
static void check_shared_start(void) {
    weir_model *model = open_model(
        (weir_model_options){.max_sessions = SESSIONS, .prefill_chunk = 40, .kv_capacity = CONTEXT});
    Talk talks[SESSIONS] = {0};
    for (int i = 0; i < SESSIONS; i++) {
        for (int32_t at = 0; at < 300; at++) talks[i].tokens[talks[i].prompt++] = at < 270 ? at : i;
        MUST(weir_session_open(model, &talks[i].session));
        start(&talks[i]);
    }
    for (int i = SESSIONS; i-- > 0;) {
        pull_to_end(&talks[i]);
        CHECK(talks[i].cached == (i ? 270 : 0));
        check_against_fresh(&talks[i]);
    }
    weir_model_stats stats = {sizeof stats};
    weir_model_get_stats(model, &stats);
    CHECK(stats.generated_tokens == (uint64_t)SESSIONS * REPLY && stats.kv_used == 0 &&
          stats.running_sessions == 0);
    for (int i = 0; i < SESSIONS; i++) weir_session_close(talks[i].session);
    weir_model_close(model);
}

/* In the least memory that will do, a batch shares its start, and then one session goes on alone and drafts.
 */
static void check_paged(const char *drafter, bool copies) {
    enum { SHARED = 140, TALKS = 3 };
    weir_model_options options = {sizeof options,
                                  .device = device,
                                  .numerics = WEIR_NUMERICS_REPRODUCIBLE,
                                  .max_context = CONTEXT,
                                  .threads = 1,
                                  .max_sessions = TALKS,
                                  .prefill_chunk = 40,
                                  .kv_capacity = 2 * CONTEXT,
                                  .draft_tokens = 3,
                                  .draft_model = drafter,
                                  .ngram_draft_tokens = copies ? 0 : WEIR_NONE,
                                  .ngram_min_match = 1};
    uint64_t *budget = device == WEIR_DEVICE_CUDA ? &options.vram : &options.ram;
    *budget = 1;
    weir_model *model;
    REQUIRE(weir_model_open(model_path, &options, &model) == WEIR_BUDGET_TOO_SMALL);
    *budget = weir_last_error()->need_bytes;
    model = open_model(options);
    Talk talks[TALKS] = {0};
    for (int i = 0; i < TALKS; i++) {
        for (int32_t at = 0; at < SHARED + 9; at++) talks[i].tokens[talks[i].prompt++] = at < SHARED ? at : i;
        MUST(weir_session_open(model, &talks[i].session));
        start(&talks[i]);
    }
    for (int turn = 0; turn < REPLY; turn++)
        for (int i = 0; i < TALKS; i++)
            if (talks[i].finish == WEIR_FINISH_NONE) pull(&talks[i]);
    for (int i = 0; i < TALKS; i++) pull_to_end(&talks[i]);
    CHECK(talks[0].cached + talks[1].cached + talks[2].cached == 2 * SHARED);
    check_against_fresh(&talks[1]);

    talks[2].prompt += talks[2].generated;
    start(&talks[2]);
    pull_to_end(&talks[2]);
    CHECK(talks[2].cached >= SHARED);
    check_against_fresh(&talks[2]);

    weir_model_stats stats = {sizeof stats};
    weir_model_get_stats(model, &stats);
    CHECK(device == WEIR_DEVICE_CUDA ? weir_model_get_info(model)->ram_weight_bytes : stats.disk_bytes);
    CHECK(stats.accepted_tokens > 0 && stats.accepted_tokens < stats.drafted_tokens);
    for (int i = 0; i < TALKS; i++) weir_session_close(talks[i].session);
    weir_model_close(model);
}

/* Without the promise of `reproducible`, a drafter must still leave the prompt's own bits alone. */
static void check_fast_drafting(const char *drafter) {
    numerics = WEIR_NUMERICS_FAST;
    weir_model *model = open_model(
        (weir_model_options){.draft_tokens = 4, .ngram_draft_tokens = WEIR_NONE, .draft_model = drafter});
    Talk talk = {0};
    for (int32_t at = 0; at < 100; at++) talk.tokens[talk.prompt++] = at;
    MUST(weir_session_open(model, &talk.session));
    start(&talk);
    pull_to_end(&talk);
    check_against_fresh(&talk);
    weir_session_close(talk.session);
    weir_model_close(model);
}

static void note_draws(void *counts, int level, const char *line) {
    (void)level;
    const char *drawn = strstr(line, "device drew "), *undecided = strstr(line, "and left ");
    if (!drawn || !undecided) return;
    ((long *)counts)[0] = strtol(drawn + strlen("device drew "), NULL, 10);
    ((long *)counts)[1] = strtol(undecided + strlen("and left "), NULL, 10);
}

/* The device draws tokens and runs a step ahead. Replies meanwhile stop, pause, are cancelled, start
 * drafting, or are penalised until the best logits cannot settle a draw; later ones go on from the state that
 * is left. */
static void check_drawing(void) {
    static const weir_sampling ways[] = {
        {sizeof *ways, .temperature = 0, .top_p = 1, .repeat_penalty = 1},
        {sizeof *ways, .temperature = 0.8f, .top_k = 20, .top_p = 0.9f, .repeat_penalty = 1},
        {sizeof *ways, .temperature = 3, .top_k = 9, .top_p = 1, .min_p = 0.1f, .repeat_penalty = 1.05f},
        {sizeof *ways, .temperature = 1, .top_k = 56, .top_p = 1, .repeat_penalty = 1, .presence_penalty = 9},
    };
    static const weir_text stops[] = {{"e", 1}, {"t", 1}, {"a", 1}, {"0", 1}, {"(", 1}, {"Z", 1}};
    long counts[2] = {0}, stopped = 0;
    weir_model *model = open_model((weir_model_options){
        .log = note_draws, .user = counts, .max_sessions = SESSIONS, .kv_capacity = 8 * CONTEXT});
    Talk talks[SESSIONS] = {0};
    weir_generate_options hows[SESSIONS];
    Random random = {2};
    for (int i = 0; i < SESSIONS; i++) MUST(weir_session_open(model, &talks[i].session));
    for (uint32_t round = 0; round < 12; round++) {
        uint32_t count = 1 + round % 3;
        for (uint32_t i = 0; i < count; i++) {
            hows[i] = (weir_generate_options){
                sizeof how,    &ways[(round + i) % COUNT_OF(ways)],
                REPLY,         .has_seed = true,
                .seed = round, .ignore_eos = true,
                .stop = stops, .stop_count = random_below(&random, 2) * COUNT_OF(stops)};
            talks[i].how = &hows[i];
            next_prompt(&talks[i], &random);
            start(&talks[i]);
        }
        for (uint32_t pulls = 0; pulls < 20; pulls++) pull(&talks[pulls % count]);
        if (round % 5 == 1) weir_session_cancel(talks[0].session);
        for (uint32_t i = 0; i < count; i++) {
            pull_to_end(&talks[i]);
            stopped += talks[i].finish == WEIR_FINISH_STOP;
            check_against_fresh(&talks[i]);
        }
    }
    for (int i = 0; i < SESSIONS; i++) weir_session_close(talks[i].session);
    weir_model_close(model);
    printf("%ld drawn, %ld undecided, %ld stopped\n", counts[0], counts[1], stopped);
    CHECK(counts[0] > 100 && counts[1] > 0 && stopped > 0);
}

static void add(weir_conversation *conversation, weir_role role, const char *text) {
    MUST(weir_conversation_add(conversation,
                               &(weir_message){sizeof(weir_message), role, {text, strlen(text)}}));
}

/* Replies to the conversation, and checks the reply. */
static void chat(Talk *talk, const weir_model *model, const weir_conversation *conversation) {
    int32_t *tokens;
    size_t count;
    MUST(weir_tokenize_chat(model, conversation, &tokens, &count));
    memcpy(talk->tokens, tokens, count * sizeof *tokens);
    weir_free(tokens);
    talk->prompt = count;
    talk->finish = WEIR_FINISH_NONE;
    MUST(weir_session_chat(talk->session, conversation, &how));
    pull_to_end(talk);
    check_against_fresh(talk);
}

/* A later turn never starts with the earlier one's whole state, as templates rewrite the reply. */
static void check_chat_reuse(void) {
    static const char system[] = "You keep the weir, and you answer in few words.";
    weir_model *model = open_model((weir_model_options){0});
    weir_conversation *conversation;
    Talk talk = {0};
    MUST(weir_conversation_open(&conversation));
    MUST(weir_session_open(model, &talk.session));
    add(conversation, WEIR_ROLE_SYSTEM, system);
    MUST(weir_session_prime(talk.session, conversation));
    pull_to_end(&talk);
    CHECK(talk.generated == 0 && talk.finish == WEIR_FINISH_END);
    for (int turn = 0; turn < 6; turn++) {
        size_t reusable =
            turn ? talk.prompt - strlen("_assistant\n") : strlen("_system\n_\n") + strlen(system);
        bool again = turn == 3; /* the user asks for another reply to the same message */
        if (turn && !again) add(conversation, WEIR_ROLE_ASSISTANT, "Yes.");
        if (!again) add(conversation, WEIR_ROLE_USER, "Is the river high today?");
        chat(&talk, model, conversation);
        CHECK(talk.cached >= reusable);
    }
    weir_session_close(talk.session);
    weir_conversation_close(conversation);
    weir_model_close(model);
}

static void check_struct_versions(const char *path) {
    struct {
        weir_model_options known;
        uint64_t later;
    } newer = {{sizeof newer}, 1};
    weir_model *model;
    CHECK(weir_model_open(path, &newer.known, &model) == WEIR_UNSUPPORTED && !model);
    CHECK(weir_model_open(path, &(weir_model_options){0}, &model) == WEIR_INVALID_ARGUMENT);
    /* An older caller's struct ends early, and what lies behind it is not ours to read. */
    weir_model_options older = {offsetof(weir_model_options, max_context), .max_context = 7};
    MUST(weir_model_open(path, &older, &model));
    CHECK(weir_model_get_info(model)->max_context > 7);
    weir_model_close(model);
}

int main(int argc, char **argv) {
    REQUIRE(argc == 2 || argc >= 4);
    model_path = argv[1];
    if (argc >= 4) {
        bool drafts = strcmp(argv[2], "--drafter") == 0;
        device = strcmp(argv[3], "cuda") == 0 ? WEIR_DEVICE_CUDA : WEIR_DEVICE_CPU;
        if (strcmp(argv[2], "--drawing") == 0) {
            if (device == WEIR_DEVICE_CPU)
                numerics = WEIR_NUMERICS_LOSSLESS; /* the CPU device leaves draws to the host */
            check_drawing();
            return check_result();
        }
        check_paged(argv[4], !drafts);
        if (drafts) check_fast_drafting(argv[4]);
        return check_result();
    }
    check_mixed_traffic(false, NULL);
    check_mixed_traffic(true, NULL);
    check_mixed_traffic(true, model_path);
    check_shared_start();
    check_chat_reuse();
    check_struct_versions(argv[1]);
    return check_result();
}
