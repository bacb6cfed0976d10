/* The work of /v1/systemone. */
#include "server/job.h"

typedef struct Decider {
    Job *job;
    Failure *failure;
    weir_session *session;
    int32_t letters[MOST_ANSWERS];
    uint32_t samples, prompt_tokens;
} Decider;

/* Each as it is cut after the words that lead up to it. */
static bool find_letters(const weir_model *model, Decider *d) {
    for (int i = 0; i < MOST_ANSWERS; i++) {
        char text[] = DECISION_LEAD "A";
        int32_t *tokens;
        size_t count;
        text[sizeof text - 2] = (char)('A' + i);
        if (weir_tokenize(model, (weir_text){text, sizeof text - 1}, &tokens, &count) != WEIR_OK)
            return failure_from_library(d->failure, "model");
        d->letters[i] = tokens[count - 1];
        weir_free(tokens);
        if (weir_token_text(model, d->letters[i]).size != 1)
            return failure_set(d->failure, STATUS_BAD_REQUEST, NULL,
                               "this model has no token for the label %c", 'A' + i);
    }
    return true;
}

static bool weigh(Decider *d, Question *q, uint32_t sample) {
    const Request *r = &d->job->request;
    weir_generate_options how = {sizeof how, .has_seed = true, .seed = r->how.reply.seed + sample,
                                 .labels = d->letters, q->answers};
    if (weir_session_chat(d->session, r->conversation, &how) != WEIR_OK)
        return failure_from_library(d->failure, failure_names("images") ? "images" : r->prompt_field);
    for (const weir_event *event; !job_is_cancelled(d->job);) {
        if (weir_session_next(d->session, &event) != WEIR_OK) return failure_from_library(d->failure, NULL);
        if (event->kind != WEIR_EVENT_DONE) continue;
        for (uint32_t i = 0; event->label_probabilities && i < q->answers; i++)
            q->probabilities[i] += (double)event->label_probabilities[i] / d->samples;
        if (sample == 0) d->prompt_tokens += event->prompt_tokens;
        return event->label_probabilities;
    }
    return false;
}

static bool answer_all(Decider *d) {
    Request *r = &d->job->request;
    for (Question *q = r->questions; q < r->questions + r->question_count; q++) {
        if (q > r->questions && !decisions_ask(r, q)) return *d->failure = r->failure, false;
        for (uint32_t sample = 0; sample < d->samples; sample++)
            if (!weigh(d, q, sample)) return false;
    }
    return true;
}

bool work_decide(Job *job, Failure *failure) {
    Decider d = {job, failure};
    weir_model *model = job_await_model(job, failure);
    if (!model || !find_letters(model, &d)) return false;
    d.samples = weir_model_get_info(model)->diffuses ? job->request.noise_samples : 1;
    job_accept(job, model, 0);
    if (!pool_await_turn(job->pool, &job->ticket, failure)) return false;
    if (weir_session_open(model, &d.session) != WEIR_OK) return failure_from_library(failure, "model");
    job_attach(job, d.session);
    bool ok = answer_all(&d);
    job_attach(job, NULL);
    job_lock(job)->usage.prompt = d.prompt_tokens;
    job_unlock(job);
    job_finish(job, ok, failure);
    weir_session_close(d.session);
    return ok;
}
