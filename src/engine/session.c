/* A session's life: its prompt, the tokens that the scheduler gives it, and the events that it gives out. */
#include "base/size.h"
#include "engine/engine.h"

static void session_free(weir_session *s) {
    sequence_close(&s->sequence);
    mem_free(s);
}

static weir_session *session_new(weir_model *m, Error *error) {
    weir_session *s = NULL;
    if (!m->device)
        error_set(error, ERROR_INVALID_ARGUMENT, "the model was opened for its tokenizer only");
    else if (m->session_count == m->plan.config.max_sequences)
        error_set(error, ERROR_BUSY, "all %u of the model's sessions are open", m->session_count);
    else if (!(s = mem_alloc(1, sizeof *s)))
        (void)fail_memory(error);
    if (!s) return NULL;
    s->model = m;
    uint32_t slot = 0;
    while (m->slot_taken[slot]) slot++;
    if (!sequence_open(&s->sequence, &m->cache, m->info.max_context, slot, error)) {
        session_free(s);
        return NULL;
    }
    m->slot_taken[slot] = true;
    return m->sessions[m->session_count++] = s;
}

weir_status weir_session_open(weir_model *model, weir_session **session) {
    Error error;
    model_lock(model);
    *session = session_new(model, &error);
    model_unlock(model);
    return api_result(*session != NULL, &error);
}

void session_release(weir_session *s) {
    if (s->sequence.attached && s->generation && !s->forced)
        sequence_snapshot(&s->sequence, s->priming ? SNAPSHOT_FORK : SNAPSHOT_TIP);
    sequence_detach(&s->sequence);
}

/* Drops its reply and its tokens, and moves it to the back of the model's list. */
static void clear(weir_session *s) {
    weir_model *m = s->model;
    session_release(s);
    generation_close(s->generation);
    s->generation = NULL;
    s->phase = PHASE_IDLE;
    s->sequence.count = 0;
    uint32_t at = 0;
    while (m->sessions[at] != s) at++;
    for (; at + 1 < m->session_count; at++) m->sessions[at] = m->sessions[at + 1];
    m->sessions[at] = s;
}

void weir_session_close(weir_session *session) {
    if (!session) return;
    weir_model *model = session->model;
    model_lock(model);
    clear(session);
    model->session_count--;
    model->slot_taken[session->sequence.slot] = false;
    session_free(session);
    model_unlock(model);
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

static bool check_prompt(const weir_model *m, const Prompt *prompt, Error *error) {
    size_t count = prompt->tokens.count;
    if (count == 0) return fail(error, ERROR_INVALID_ARGUMENT, "the prompt is empty");
    return check_tokens(m, prompt->tokens.ids, count, count + 1, error);
}

static bool start(weir_session *s, const Prompt *prompt, const weir_conversation *conversation,
                  const weir_generate_options *options, bool priming, Error *error) {
    weir_model *m = s->model;
    const int32_t *tokens = prompt->tokens.ids;
    size_t count = prompt->tokens.count;
    if (!check_prompt(m, prompt, error)) return false;
    Generation *generation = generation_open(&m->voice, conversation, prompt, options, error);
    if (!generation) return false;

    Landmarks landmarks = landmarks_of(&m->voice, prompt);
    if (priming) landmarks.history = 0;

    model_lock(m);
    clear(s);
    memmove(s->sequence.tokens, tokens, count * sizeof *tokens);
    s->sequence.count = count;
    s->generation = generation;
    s->phase = PHASE_RUNNING;
    atomic_store(&s->cancelled, false);
    s->priming = priming;
    s->admitted = false;
    s->landmarks = landmarks;
    s->served_at = s->unread = 0;
    s->progress = (weir_event){.prompt_tokens = count};
    model_unlock(m);
    return true;
}

bool session_start(weir_session *s, const Prompt *prompt, const weir_conversation *conversation,
                   const weir_generate_options *options, Error *error) {
    return start(s, prompt, conversation, options, false, error);
}

weir_status weir_check_reply(const weir_model *model, const weir_conversation *conversation,
                             const weir_generate_options *options, size_t *prompt_tokens) {
    Error error;
    Prompt prompt = {0};
    bool ok = !conversation || (voice_prompt(&model->voice, conversation, &prompt, &error) &&
                                check_prompt(model, &prompt, &error));
    Generation *generation =
        ok ? generation_open(&model->voice, conversation, &prompt, options, &error) : NULL;
    *prompt_tokens = prompt.tokens.count;
    generation_close(generation);
    token_list_free(&prompt.tokens);
    return api_result(generation != NULL, &error);
}

weir_status weir_session_prime(weir_session *session, const weir_conversation *conversation) {
    Error error;
    Prompt prompt;
    bool ok = voice_prefix(&session->model->voice, conversation, &prompt, &error) &&
              start(session, &prompt, NULL, NULL, true, &error);
    token_list_free(&prompt.tokens);
    return api_result(ok, &error);
}

weir_status weir_session_chat(weir_session *session, const weir_conversation *conversation,
                              const weir_generate_options *options) {
    Error error;
    Prompt prompt;
    bool ok = voice_prompt(&session->model->voice, conversation, &prompt, &error) &&
              session_start(session, &prompt, conversation, options, &error);
    token_list_free(&prompt.tokens);
    return api_result(ok, &error);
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
    if (!generation_end(s->generation, finish, &error)) session_fail(s, &error);
}

void session_take_token(weir_session *s, int32_t token) {
    Sequence *sequence = &s->sequence;
    if (s->forced) token = (int32_t)random_below(s->forced, s->model->voice.live_tokens);
    sequence->tokens[sequence->count++] = token;
    s->progress.generated_tokens++;
    s->unread++;
    s->model->generated_tokens++;

    Error error;
    if (!generation_accept(s->generation, token, &error)) {
        session_fail(s, &error);
    } else if (generation_finish(s->generation)) {
        s->phase = PHASE_DONE;
        session_release(s);
    } else if (sequence->count == sequence->capacity) {
        session_finish(s, WEIR_FINISH_CONTEXT);
    }
}

static void show_next(weir_session *s) {
    weir_event *event = &s->shown;
    *event = s->progress;
    generation_next_event(s->generation, event);
    event->tokens = s->sequence.tokens + event->prompt_tokens;
}

weir_status weir_session_next(weir_session *s, const weir_event **event) {
    Error error;
    model_lock(s->model);
    if (session_wants_rows(s) && !s->unread && !generation_has_event(s->generation)) scheduler_step(s->model);
    if (s->phase == PHASE_RUNNING && atomic_load(&s->cancelled)) session_finish(s, WEIR_FINISH_CANCELLED);
    s->unread = 0;

    bool ok =
        s->phase != PHASE_IDLE || fail(&error, ERROR_INVALID_ARGUMENT, "the session has no reply under way");
    if (s->phase == PHASE_FAILED) {
        error = s->error;
        s->phase = PHASE_IDLE;
        ok = false;
    }
    if (ok) show_next(s);
    model_unlock(s->model);
    *event = ok ? &s->shown : NULL;
    return api_result(ok, &error);
}

void weir_session_cancel(weir_session *session) {
    atomic_store(&session->cancelled, true);
}

void weir_session_reset(weir_session *session) {
    model_lock(session->model);
    clear(session);
    model_unlock(session->model);
}

weir_status weir_session_feed(weir_session *session, const int32_t *tokens, size_t count, float *logits) {
    Error error;
    weir_model *model = session->model;
    Sequence *sequence = &session->sequence;
    model_lock(model);
    uint32_t before = session->generation ? 0 : sequence->count;
    bool ok = check_tokens(model, tokens, count, before + count, &error);
    if (ok && count) {
        if (before == 0) clear(session);
        atomic_store(&session->cancelled, false);
        memmove(sequence->tokens + before, tokens, count * sizeof *tokens);
        sequence->count += count;
        ok = scheduler_score(model, session, before, logits, &error);
        if (!ok) clear(session);
    }
    model_unlock(model);
    return api_result(ok, &error);
}
