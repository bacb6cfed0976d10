/* A session's life: its prompt, the tokens that the scheduler gives it, and the events that it gives out. */
#include "base/size.h"
#include "engine/engine.h"

void weir_session_close(weir_session *session) {
    if (!session) return;
    weir_session_reset(session);
    roster_free_slot(session->model, session->sequence.slot);
    sequence_close(&session->sequence);
    mem_free(session->hidden);
    mem_free(session);
}

static bool check_generates(const weir_model *m, Error *error) {
    if (!m->model.pooling) return true;
    error_set(error, ERROR_UNSUPPORTED, "this is an embedding model, which writes no text");
    return fail_remedy(error, "Use weir embed or /v1/embeddings, or choose a chat model.");
}

static weir_session *session_new(weir_model *m, Error *error) {
    uint32_t slot;
    if (!m->device) {
        error_set(error, ERROR_INVALID_ARGUMENT, "the model was opened for its tokenizer only");
        return NULL;
    }
    if (!check_generates(m, error)) return NULL;
    weir_session *s = mem_alloc(1, sizeof *s);
    if (s ? !roster_take_slot(m, &slot, error) : !fail_memory(error)) {
        mem_free(s);
        return NULL;
    }
    s->model = m;
    if (sequence_open(&s->sequence, &m->cache, m->info.max_context, slot, error) &&
        (!drafter_is_chained(m->model.drafter.kind) ||
         (s->hidden = mem_alloc((size_t)m->model.width * m->model.streams, sizeof *s->hidden)) ||
         fail_memory(error)))
        return s;
    weir_session_close(s);
    return NULL;
}

weir_status weir_session_open(weir_model *model, weir_session **session) {
    Error error;
    *session = session_new(model, &error);
    return api_result(*session != NULL, &error);
}

void session_release(weir_session *s) {
    if (s->sequence.attached && s->generation && !s->forced)
        sequence_snapshot(&s->sequence, s->priming ? SNAPSHOT_FORK : SNAPSHOT_TIP);
    sequence_detach(&s->sequence);
}

void weir_session_reset(weir_session *s) {
    if (s->enrolled) {
        model_lock(s->model);
        if (s->phase == PHASE_RUNNING) scheduler_land(s->model);
        session_release(s);
        roster_withdraw(s);
        model_unlock(s->model);
    }
    generation_close(s->generation);
    s->generation = NULL;
    ngrams_close(&s->ngrams);
    canvas_close(&s->denoising.canvas);
    scene_free(&s->scene);
    s->phase = PHASE_IDLE;
    s->sequence.count = 0;
}

/* `need` is the context that the call takes in all. */
static bool check_tokens(const weir_model *m, const int32_t *tokens, size_t count, size_t need,
                         Error *error) {
    if (need > m->info.max_context) {
        error_set(error, ERROR_CONTEXT_EXCEEDED,
                  "the prompt is too long: %zu tokens%s, and the context holds %u",
                  need > count + 1 ? need : count, need == count + 1 ? " before any reply" : "",
                  m->info.max_context);
        if (need <= m->info.trained_context)
            error_set_remedy(error, "Shorten it, or raise --max-context: this model takes up to %u.",
                             m->info.trained_context);
        return false;
    }
    for (size_t i = 0; i < count; i++)
        if ((uint32_t)tokens[i] >= m->info.vocabulary)
            return fail(error, ERROR_INVALID_ARGUMENT,
                        "token %d, at position %zu, is outside the vocabulary of %u", tokens[i], i,
                        m->info.vocabulary);
    return true;
}

static bool check_prompt(const weir_model *m, const Prompt *prompt, const Scene *scene, Error *error) {
    size_t count = prompt->tokens.count;
    if (count == 0) return fail(error, ERROR_INVALID_ARGUMENT, "the prompt is empty");
    return check_tokens(m, prompt->tokens.ids, count, count + 1, error) && pictures_check(m, scene, error);
}

/* On success it takes the scene, and leaves an empty one. */
static bool start(weir_session *s, const Prompt *prompt, Scene *scene, const weir_conversation *conversation,
                  const weir_generate_options *options, bool priming, Error *error) {
    weir_model *m = s->model;
    const int32_t *tokens = prompt->tokens.ids;
    size_t count = prompt->tokens.count;
    if (!check_prompt(m, prompt, scene, error)) return false;
    Generation *generation = generation_open(&m->voice, conversation, prompt, options, error);
    if (!generation) return false;

    Landmarks landmarks = landmarks_of(&m->voice, prompt, scene);
    if (priming) landmarks.history = 0;

    weir_session_reset(s);
    if (!ngrams_open(&s->ngrams, s->sequence.capacity, m->drafting.least_match, error) ||
        !diffusion_start(m, generation, &s->denoising, error)) {
        generation_close(generation);
        return false;
    }
    memmove(s->sequence.tokens, tokens, count * sizeof *tokens);
    s->sequence.count = count;
    scene_write_keys(scene, 0, count, s->sequence.tokens);
    s->scene = *scene;
    *scene = (Scene){0};
    s->generation = generation;
    s->phase = PHASE_RUNNING;
    atomic_store(&s->cancelled, false);
    s->priming = priming;
    s->admitted = false;
    s->landmarks = landmarks;
    s->served_at = s->unread = s->hidden_at = 0;
    s->progress = (weir_event){.prompt_tokens = count};
    roster_enrol(s);
    return true;
}

bool session_start(weir_session *s, const Prompt *prompt, const weir_conversation *conversation,
                   const weir_generate_options *options, Error *error) {
    return start(s, prompt, &(Scene){0}, conversation, options, false, error);
}

weir_status weir_check_reply(const weir_model *model, const weir_conversation *conversation,
                             const weir_generate_options *options, size_t *prompt_tokens) {
    Error error;
    Prompt prompt = {0};
    Scene scene = {0};
    bool ok = check_generates(model, &error) &&
              (!conversation || (model_prompt(model, conversation, true, &prompt, &scene, &error) &&
                                 check_prompt(model, &prompt, &scene, &error)));
    Generation *generation =
        ok ? generation_open(&model->voice, conversation, &prompt, options, &error) : NULL;
    *prompt_tokens = prompt.tokens.count;
    generation_close(generation);
    scene_free(&scene);
    token_list_free(&prompt.tokens);
    return api_result(generation != NULL, &error);
}

static weir_status start_chat(weir_session *s, const weir_conversation *conversation,
                              const weir_generate_options *options, bool priming) {
    Error error;
    Prompt prompt;
    Scene scene;
    bool ok = model_prompt(s->model, conversation, !priming, &prompt, &scene, &error) &&
              start(s, &prompt, &scene, priming ? NULL : conversation, options, priming, &error);
    scene_free(&scene);
    token_list_free(&prompt.tokens);
    return api_result(ok, &error);
}

weir_status weir_session_prime(weir_session *session, const weir_conversation *conversation) {
    return start_chat(session, conversation, NULL, true);
}

weir_status weir_session_chat(weir_session *session, const weir_conversation *conversation,
                              const weir_generate_options *options) {
    return start_chat(session, conversation, options, false);
}

weir_status weir_session_complete(weir_session *session, const int32_t *tokens, size_t count,
                                  const weir_generate_options *options) {
    Error error;
    /* With no header to go by, a long prompt is snapshotted as late as a repeat of it can use. */
    Prompt prompt = {{(int32_t *)tokens, count}, .history_tokens = count > PAGE_TOKENS ? count - 1 : 0};
    return api_result(session_start(session, &prompt, NULL, options, &error), &error);
}

void session_fail(weir_session *s, const Error *error) {
    s->error = *error;
    s->phase = PHASE_FAILED;
    sequence_detach(&s->sequence);
}

void session_finish(weir_session *s, weir_finish finish) {
    Error error;
    s->phase = PHASE_DONE;
    session_release(s);
    if (!generation_finish(s->generation) && !generation_end(s->generation, finish, &error))
        session_fail(s, &error);
}

int32_t session_forced_token(const weir_session *s, Random *random) {
    return (int32_t)random_below(random, s->model->voice.live_tokens);
}

bool session_take_token(weir_session *s, int32_t token, Error *error) {
    Sequence *sequence = &s->sequence;
    if (s->forced) token = session_forced_token(s, &s->forcing);
    sequence->tokens[sequence->count++] = token;
    s->progress.generated_tokens++;
    s->unread++;
    s->model->generated_tokens++;
    return generation_accept(s->generation, token, error) &&
           (sequence->count < sequence->capacity || generation_finish(s->generation) ||
            generation_end(s->generation, WEIR_FINISH_CONTEXT, error));
}

static void show_next(weir_session *s) {
    weir_event *event = &s->shown;
    *event = s->progress;
    generation_next_event(s->generation, event);
    event->tokens = s->sequence.tokens + event->prompt_tokens;
}

static bool pull(weir_session *s, Error *error) {
    if (session_wants_rows(s) && !s->unread && !generation_has_event(s->generation)) scheduler_step(s->model);
    if (s->phase == PHASE_RUNNING && atomic_load(&s->cancelled)) {
        scheduler_land(s->model);
        if (s->phase == PHASE_RUNNING) session_finish(s, WEIR_FINISH_CANCELLED);
    }
    s->unread = 0;
    if (s->phase == PHASE_IDLE)
        return fail(error, ERROR_INVALID_ARGUMENT, "the session has no reply under way");
    if (s->phase == PHASE_FAILED) {
        *error = s->error;
        s->phase = PHASE_IDLE;
        return false;
    }
    show_next(s);
    return true;
}

weir_status weir_session_next(weir_session *s, const weir_event **event) {
    Error error;
    bool shared = s->enrolled;
    if (shared) model_lock(s->model);
    bool ok = pull(s, &error);
    if (shared && s->phase != PHASE_RUNNING && !s->sequence.attached) roster_withdraw(s);
    if (shared) model_unlock(s->model);
    *event = ok ? &s->shown : NULL;
    return api_result(ok, &error);
}

void weir_session_cancel(weir_session *session) {
    atomic_store(&session->cancelled, true);
}

weir_status weir_session_expect(weir_session *session, const weir_conversation *conversation) {
    Error error;
    Prompt prompt;
    weir_session_reset(session);
    bool ok = model_prompt(session->model, conversation, true, &prompt, &session->scene, &error) &&
              check_tokens(session->model, NULL, 0, session->scene.count, &error) &&
              pictures_check(session->model, &session->scene, &error);
    if (!ok) scene_free(&session->scene);
    token_list_free(&prompt.tokens);
    return api_result(ok, &error);
}

static bool check_expected(const weir_session *s, uint32_t before, const int32_t *tokens, size_t count,
                           Error *error) {
    for (size_t i = 0; !s->generation && i < count && before + i < s->scene.count; i++)
        if (tokens[i] != s->scene.cells[before + i].token)
            return fail(error, ERROR_INVALID_ARGUMENT, "token %zu is not that of the expected conversation",
                        before + i);
    return true;
}

/* Writes the logits of every token, or with `last_only` the hidden state of the last. */
static weir_status feed(weir_session *session, const int32_t *tokens, size_t count, bool last_only,
                        float *out) {
    const Model *model = &session->model->model;
    Error error;
    Sequence *sequence = &session->sequence;
    uint32_t before = session->generation ? 0 : sequence->count;
    if (!check_tokens(session->model, tokens, count, before + count, &error) ||
        !check_expected(session, before, tokens, count, &error))
        return api_result(false, &error);
    if (count == 0) return WEIR_OK;
    if (session->generation) weir_session_reset(session);
    if (!session->enrolled) roster_enrol(session);
    atomic_store(&session->cancelled, false);

    model_lock(session->model);
    memmove(sequence->tokens + before, tokens, count * sizeof *tokens);
    sequence->count += count;
    scene_write_keys(&session->scene, before, sequence->count, sequence->tokens);
    bool ok = scheduler_score(session->model, session, last_only ? sequence->count - 1 : before,
                              last_only ? model->hidden : model->logits, out, &error);
    model_unlock(session->model);
    if (!ok) weir_session_reset(session);
    return api_result(ok, &error);
}

weir_status weir_session_feed(weir_session *session, const int32_t *tokens, size_t count, float *logits) {
    return feed(session, tokens, count, false, logits);
}

weir_status weir_session_feed_hidden(weir_session *session, const int32_t *tokens, size_t count,
                                     float *hidden) {
    Error error;
    if (count == 0) return api_result(fail(&error, ERROR_INVALID_ARGUMENT, "there are no tokens"), &error);
    return feed(session, tokens, count, true, hidden);
}
