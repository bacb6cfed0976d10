/* sessions_tool MODEL: sessions that share a model, reuse their state or are cancelled must generate what a
 * fresh one does alone. That fresh path is checked against transformers elsewhere. */
#include <pthread.h>

#include "base/random.h"
#include "base/size.h"
#include "support/check.h"
#include "weir.h"

enum { SESSIONS = 4, CONTEXT = 400, REPLY = 12, ROUNDS = 25 };

#define MUST(call) REQUIRE_OK((call) == WEIR_OK, *weir_last_error())

typedef struct Talk {
    weir_session *session;
    int32_t tokens[CONTEXT]; /* the prompt, then the reply */
    uint32_t prompt, generated, cached;
    weir_finish finish;
} Talk;

static void start(Talk *talk) {
    /* Hot, so that the least change in the logits changes the reply. */
    weir_sampling sampling = {sizeof sampling, .temperature = 1, .top_p = 1, .repeat_penalty = 1};
    weir_generate_options options = {sizeof options, &sampling, REPLY, .has_seed = true, .ignore_eos = true};
    MUST(weir_session_complete(talk->session, talk->tokens, talk->prompt, &options));
    talk->finish = WEIR_FINISH_NONE;
}

static void pull(Talk *talk) {
    const weir_event *event;
    MUST(weir_session_next(talk->session, &event));
    talk->generated = event->generated_tokens;
    talk->cached = event->cached_tokens;
    talk->finish = event->finish;
    memcpy(talk->tokens + talk->prompt, event->tokens, talk->generated * sizeof(int32_t));
}

static void *pull_to_end(void *talk) {
    while (((Talk *)talk)->finish == WEIR_FINISH_NONE) pull(talk);
    return NULL;
}

static void check_against_fresh(const Talk *talk, weir_session *fresh) {
    Talk alone = *talk;
    alone.session = fresh;
    weir_session_reset(fresh);
    start(&alone);
    pull_to_end(&alone);
    CHECK(alone.cached == 0 && (talk->generated == REPLY || talk->finish == WEIR_FINISH_CANCELLED));
    CHECK(memcmp(alone.tokens, talk->tokens, (talk->prompt + talk->generated) * sizeof(int32_t)) == 0);
}

/* Goes on from the whole exchange, or edits it somewhere. Returns the tokens that need not be read again. */
static uint32_t next_prompt(Talk *talk, Random *random) {
    uint32_t whole = talk->prompt + talk->generated;
    bool extend = whole < CONTEXT - 150 && random_below(random, 2);
    uint32_t kept = extend ? whole : random_below(random, MIN(whole, CONTEXT - 150) + 1);
    talk->prompt = kept + 1 + random_below(random, 100);
    for (uint32_t i = kept; i < talk->prompt; i++) talk->tokens[i] = (int32_t)random_below(random, 300);
    return extend && talk->generated ? whole - 1 : 0;
}

static void check_mixed_traffic(weir_model *model, weir_session *fresh) {
    static Talk talks[SESSIONS];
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
        pthread_t threads[SESSIONS];
        for (int i = 0; i < SESSIONS; i++)
            REQUIRE(pthread_create(&threads[i], NULL, pull_to_end, &talks[i]) == 0);
        if (round % 2) weir_session_cancel(talks[random_below(&random, SESSIONS)].session);
        for (int i = 0; i < SESSIONS; i++) pthread_join(threads[i], NULL);
        for (int i = 0; i < SESSIONS; i++) {
            CHECK(talks[i].cached >= reusable[i]);
            check_against_fresh(&talks[i], fresh);
        }
    }
    for (int i = 0; i < SESSIONS; i++) weir_session_close(talks[i].session);
}

/* A later turn never starts with the earlier one's whole state, as templates rewrite the reply. */
static void check_chat_reuse(weir_model *model, weir_session *fresh) {
    weir_conversation *conversation;
    Talk talk = {0};
    MUST(weir_conversation_open(&conversation));
    MUST(weir_session_open(model, &talk.session));
    weir_sampling sampling = {sizeof sampling, .temperature = 1, .top_p = 1, .repeat_penalty = 1};
    weir_generate_options options = {sizeof options, &sampling, REPLY, .has_seed = true, .ignore_eos = true};
    for (int turn = 0; turn < 6; turn++) {
        uint32_t earlier = talk.prompt;
        bool again = turn == 3; /* the user asks for another reply to the same message */
        if (turn && !again)
            MUST(weir_conversation_add(
                conversation, &(weir_message){sizeof(weir_message), WEIR_ROLE_ASSISTANT, {"Yes.", 4}}));
        if (!again)
            MUST(weir_conversation_add(
                conversation,
                &(weir_message){sizeof(weir_message), WEIR_ROLE_USER, {"Is the river high today?", 24}}));
        int32_t *tokens;
        size_t count;
        MUST(weir_tokenize_chat(model, conversation, &tokens, &count));
        memcpy(talk.tokens, tokens, count * sizeof *tokens);
        weir_free(tokens);
        talk.prompt = count;
        talk.finish = WEIR_FINISH_NONE;
        MUST(weir_session_chat(talk.session, conversation, &options));
        pull_to_end(&talk);
        CHECK(talk.cached + strlen("_assistant\n") >= earlier);
        check_against_fresh(&talk, fresh);
    }
    weir_session_close(talk.session);
    weir_conversation_close(conversation);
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
    REQUIRE(argc == 2);
    weir_model_options options = {sizeof options, .numerics = WEIR_NUMERICS_REPRODUCIBLE,
                                  .max_context = CONTEXT, .max_sessions = SESSIONS + 1, .prefill_chunk = 40};
    weir_model *model;
    weir_session *fresh;
    MUST(weir_model_open(argv[1], &options, &model));
    MUST(weir_session_open(model, &fresh));
    check_mixed_traffic(model, fresh);
    check_chat_reuse(model, fresh);
    weir_session_close(fresh);
    weir_model_close(model);
    check_struct_versions(argv[1]);
    return check_result();
}
