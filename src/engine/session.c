/* A session's life: its prompt, the tokens that the scheduler gives it, and the events that it gives out. */
#include "base/size.h"
#include "base/system.h"
#include "engine/engine.h"

static void session_free(weir_session *s) {
    sequence_close(&s->sequence);
    generation_close(s->generation);
    mem_free(s);
}

static weir_session *session_new(weir_model *m, Error *error) {
    uint32_t index = 0, most = m->plan.config.max_sequences;
    while (index < most && m->sessions[index]) index++;
    weir_session *s = NULL;
    if (!m->device)
        error_set(error, ERROR_INVALID_ARGUMENT, "the model was opened for its tokenizer only");
    else if (index == most)
        error_set(error, ERROR_BUSY, "all %u of the model's sessions are open", most);
    else if (!(s = mem_alloc(1, sizeof *s)))
        (void)fail_memory(error);
    if (!s) return NULL;
    s->model = m;
    s->index = index;
    uint32_t slot = m->plan.recurrent ? 2 * index : index;
    if (sequence_open(&s->sequence, m->device, &m->pages, m->info.max_context, slot, m->plan.recurrent,
                      error))
        return m->sessions[index] = s;
    session_free(s);
    return NULL;
}

weir_status weir_session_open(weir_model *model, weir_session **session) {
    Error error;
    pthread_mutex_lock(&model->lock);
    *session = session_new(model, &error);
    pthread_mutex_unlock(&model->lock);
    return api_result(*session != NULL, &error);
}

void weir_session_close(weir_session *session) {
    if (!session) return;
    weir_model *model = session->model;
    pthread_mutex_lock(&model->lock);
    model->sessions[session->index] = NULL;
    session_free(session);
    pthread_mutex_unlock(&model->lock);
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

bool session_start(weir_session *s, const Prompt *prompt, const weir_conversation *conversation,
                   const weir_generate_options *options, Error *error) {
    weir_model *m = s->model;
    const int32_t *tokens = prompt->tokens.ids;
    size_t count = prompt->tokens.count;
    if (count == 0) return fail(error, ERROR_INVALID_ARGUMENT, "the prompt is empty");
    if (!check_tokens(m, tokens, count, count + 1, error)) return false;
    Generation *generation = generation_open(&m->voice, conversation, prompt, options, error);
    if (!generation) return false;

    pthread_mutex_lock(&m->lock);
    generation_close(s->generation);
    s->generation = generation;
    bool ok = sequence_set(&s->sequence, tokens, count, error);
    s->phase = ok ? PHASE_PREFILL : PHASE_IDLE;
    if (ok) {
        atomic_store(&s->cancelled, false);
        s->unread = 0;
        s->snapshot_at = m->plan.recurrent ? MIN(prompt->history_tokens, count - 1) : 0;
        s->progress = (weir_event){.prompt_tokens = count, .cached_tokens = s->sequence.computed};
    }
    pthread_mutex_unlock(&m->lock);
    return ok;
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
    Prompt prompt = {{(int32_t *)tokens, count}};
    return api_result(session_start(session, &prompt, NULL, options, &error), &error);
}

void session_fail(weir_session *s, const Error *error) {
    s->error = *error;
    s->phase = PHASE_FAILED;
}

void session_finish(weir_session *s, weir_finish finish) {
    Error error;
    s->phase = PHASE_DONE;
    if (!generation_end(s->generation, finish, &error)) session_fail(s, &error);
}

void session_take_token(weir_session *s, int32_t token) {
    Sequence *sequence = &s->sequence;
    if (s->forced) token = (int32_t)random_below(s->forced, s->model->voice.live_tokens);
    sequence->tokens[sequence->count++] = token;
    s->progress.generated_tokens++;
    s->unread++;
    s->phase = PHASE_DECODE;

    Error error;
    if (!generation_accept(s->generation, token, &error))
        session_fail(s, &error);
    else if (generation_finish(s->generation))
        s->phase = PHASE_DONE;
    else if (sequence->count == sequence->capacity)
        session_finish(s, WEIR_FINISH_CONTEXT);
}

static bool is_generating(const weir_session *s) {
    return s->phase == PHASE_PREFILL || s->phase == PHASE_DECODE;
}

static void show_next(weir_session *s) {
    weir_event *event = &s->shown;
    *event = s->progress;
    generation_next_event(s->generation, event);
    event->prefilled_tokens = MIN(s->sequence.computed, event->prompt_tokens);
    event->tokens = s->sequence.tokens + event->prompt_tokens;
}

weir_status weir_session_next(weir_session *s, const weir_event **event) {
    Error error;
    pthread_mutex_lock(&s->model->lock);
    if (is_generating(s) && !s->unread && !generation_has_event(s->generation) && !atomic_load(&s->cancelled))
        scheduler_step(s->model, s);
    if (is_generating(s) && atomic_load(&s->cancelled)) session_finish(s, WEIR_FINISH_CANCELLED);
    s->unread = 0;

    bool ok =
        s->phase != PHASE_IDLE || fail(&error, ERROR_INVALID_ARGUMENT, "the session has no reply under way");
    if (s->phase == PHASE_FAILED) {
        error = s->error;
        s->phase = PHASE_IDLE;
        ok = false;
    }
    if (ok) show_next(s);
    pthread_mutex_unlock(&s->model->lock);
    *event = ok ? &s->shown : NULL;
    return api_result(ok, &error);
}

void weir_session_cancel(weir_session *session) {
    atomic_store(&session->cancelled, true);
}

void weir_session_reset(weir_session *session) {
    pthread_mutex_lock(&session->model->lock);
    session->phase = PHASE_IDLE;
    sequence_clear(&session->sequence);
    pthread_mutex_unlock(&session->model->lock);
}

weir_status weir_session_feed(weir_session *session, const int32_t *tokens, size_t count, float *logits) {
    Error error;
    weir_model *model = session->model;
    Sequence *sequence = &session->sequence;
    pthread_mutex_lock(&model->lock);
    bool ok = check_tokens(model, tokens, count, sequence->count + count, &error);
    if (ok && count) {
        session->phase = PHASE_IDLE;
        atomic_store(&session->cancelled, false);
        uint32_t before = sequence->count;
        memmove(sequence->tokens + before, tokens, count * sizeof *tokens);
        sequence->count += count;
        ok = scheduler_score(model, session, before, logits, &error);
    }
    pthread_mutex_unlock(&model->lock);
    return api_result(ok, &error);
}
