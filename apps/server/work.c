/* What jobs do: generate, count tokens, embed, and download. */
#include <stdio.h>

#include "base/size.h"
#include "base/system.h"
#include "server/job.h"

/* Tokens for one of the request's prompts. */
typedef struct Tokens {
    int32_t *ids;
    size_t count;
} Tokens;

typedef struct Task {
    Job *job;
    const Request *request;
    Failure *failure;
    weir_model *model;
    const weir_conversation *conversation; /* NULL to continue `prompts` */
    Tokens prompts[REQUEST_MAX_CHOICES];
    size_t prompt_tokens;
    weir_sampling sampling;
    weir_generate_options how;
} Task;

/* Blames the member that the library's failure most likely came from. */
static bool refuse(const Task *task) {
    const Request *r = task->request;
    weir_status status = weir_last_error()->status;
    const char *field = r->prompt_field;
    if ((status == WEIR_UNSUPPORTED || status == WEIR_INVALID_ARGUMENT) && !failure_names(field))
        field = r->output_field[0] ? r->output_field : r->tool_count ? "tools" : field;
    return failure_from_library(task->failure, field);
}

static bool refuse_field(const Task *task, const char *field, const char *problem) {
    const Field body = {NULL, task->failure}, member = field_member(&body, field);
    field_refuse(&member, "%s", problem);
    return false;
}

static bool check_length(const Task *task, size_t count) {
    size_t window = weir_model_get_info(task->model)->max_context;
    if (count == 0) return refuse_field(task, task->request->prompt_field, "is empty");
    if (count < window) return true;
    /* Agents match these words and read the figures. A prompt that just fills the window is too long too. */
    failure_set(task->failure, STATUS_BAD_REQUEST, CODE_OVERFLOW,
                "prompt is too long: %zu tokens > %zu maximum", count, MIN(window, count - 1));
    snprintf(task->failure->field, sizeof task->failure->field, "%s", task->request->prompt_field);
    return false;
}

static bool check_token(const Task *task, int32_t token, const char *field) {
    return (uint32_t)token < weir_model_get_info(task->model)->vocabulary ||
           refuse_field(task, field, "has a token id outside the model's vocabulary");
}

/* A text starts with the model's first token, if it has one. Token ids are taken as they are. */
static bool prepare_prompt(const Task *task, const Prompt *prompt, Tokens *tokens) {
    int32_t *own = NULL, first = prompt->tokens ? -1 : weir_model_get_info(task->model)->first_token;
    size_t count = prompt->count;
    if (!prompt->tokens && weir_tokenize(task->model, text_of_str(prompt->text), &own, &count) != WEIR_OK)
        return failure_from_library(task->failure, "prompt");
    const int32_t *ids = prompt->tokens ? prompt->tokens : own;
    bool ok = (tokens->ids = mem_alloc(count + 1, sizeof *ids)) || failure_memory(task->failure);
    if (tokens->ids && first >= 0 && (count == 0 || ids[0] != first)) tokens->ids[tokens->count++] = first;
    for (size_t i = 0; tokens->ids && ok && i < count; i++)
        ok = check_token(task, tokens->ids[tokens->count++] = ids[i], "prompt");
    weir_free(own);
    return ok && check_length(task, tokens->count);
}

/* Finds what is wrong with the request before it waits for its turn, and before a stream begins. */
static bool prepare(Task *task) {
    const Request *r = task->request;
    task->sampling = preferences_sampling(&r->how, task->model);
    task->how = r->how.reply;
    task->how.sampling = &task->sampling;
    for (size_t i = 0; i < task->how.bias_count; i++)
        if (!check_token(task, task->how.bias[i].token, "logit_bias")) return false;
    if (!r->prompts || weir_model_get_info(task->model)->has_chat_template)
        task->conversation = r->conversation;
    weir_status status = weir_check_reply(task->model, task->conversation, &task->how, &task->prompt_tokens);
    if (status == WEIR_CONTEXT_EXCEEDED && !check_length(task, task->prompt_tokens)) return false;
    if (status != WEIR_OK) return refuse(task);
    if (task->conversation) return true;
    for (size_t i = 0; i < r->prompt_count; i++) {
        if (!prepare_prompt(task, &r->prompts[i], &task->prompts[i])) return false;
        task->prompt_tokens += task->prompts[i].count;
    }
    return true;
}

static bool generate_choice(Task *task, weir_session *session, uint32_t choice) {
    Job *job = task->job;
    const Tokens *prompt = &task->prompts[choice / task->request->samples];
    weir_generate_options how = task->how;
    how.seed += choice % task->request->samples;
    if ((task->conversation ? weir_session_chat(session, task->conversation, &how)
                            : weir_session_complete(session, prompt->ids, prompt->count, &how)) != WEIR_OK)
        return refuse(task);
    /* Starting a reply clears the session's own flag, so the job's decides. */
    for (const weir_event *event; !job_is_cancelled(job);) {
        if (weir_session_next(session, &event) != WEIR_OK) return failure_from_library(task->failure, NULL);
        if (event->finish == WEIR_FINISH_CANCELLED) break;
        bool ok = reply_add(job_lock(job), event);
        job_unlock(job);
        if (!ok) return failure_memory(task->failure);
        if (event->kind == WEIR_EVENT_DONE) return true;
    }
    return false;
}

static void log_reply(const Task *task, bool ok) {
    const Usage *u = &task->job->reply.usage;
    const char *outcome = ok ? "" : task->failure->status ? ", failed" : ", cancelled";
    double rate = u->generated > 1 && u->decode_seconds > 0 ? (u->generated - 1) / u->decode_seconds : 0;
    char drafts[64] = "";
    if (u->drafted)
        snprintf(drafts, sizeof drafts, " (%u of %u drafted were right)", u->accepted, u->drafted);
    log_line(&task->job->pool->config->log, LOG_INFO,
             "%s: read %u tokens (%u cached) in %.2f s, wrote %u at %.1f a second%s%s",
             task->job->ticket.entry->card.name, u->prompt, u->cached, u->prefill_seconds, u->generated, rate,
             drafts, outcome);
}

static bool generate_choices(Task *task) {
    Job *job = task->job;
    weir_session *session;
    job_accept(job, task->model, task->prompt_tokens);
    if (!pool_await_turn(job->pool, &job->ticket, task->failure)) return false;
    if (weir_session_open(task->model, &session) != WEIR_OK) return failure_from_library(task->failure, NULL);
    job_attach(job, session);
    bool ok = true;
    for (uint32_t i = 0; ok && i < job->reply.choice_count; i++) ok = generate_choice(task, session, i);
    job_attach(job, NULL);
    log_reply(task, ok);
    job_finish(job, ok, task->failure); /* first, because closing waits for the others' step */
    weir_session_close(session);
    return ok;
}

/* Unloading a model does not load it first. */
static bool unload(Job *job) {
    pool_retire(job->pool, &job->ticket, 0);
    pool_leave(job->pool, &job->ticket);
    pool_tend(job->pool);
    return true;
}

bool work_generate(Job *job, Failure *failure) {
    Task task = {job, &job->request, failure};
    if (!job->ticket.generates && job->request.keep_seconds == 0) return unload(job);
    if (!(task.model = job_await_model(job, failure))) return false;
    bool ok = !job->ticket.generates || (prepare(&task) && generate_choices(&task));
    for (size_t i = 0; i < job->request.prompt_count; i++) mem_free(task.prompts[i].ids);
    return ok;
}

bool work_count(Job *job, Failure *failure) {
    const weir_model *model = job_await_model(job, failure);
    int32_t *tokens;
    size_t count;
    if (!model) return false;
    if (weir_tokenize_chat(model, job->request.conversation, &tokens, &count) != WEIR_OK)
        return failure_from_library(failure, job->request.prompt_field);
    weir_free(tokens);
    job_accept(job, model, count);
    return true;
}

static bool is_still_wanted(void *job, const char *what, uint64_t done, uint64_t total) {
    (void)what, (void)done, (void)total;
    return !job_is_cancelled(job);
}

bool work_embed(Job *job, Failure *failure) {
    const Embedding *e = &job->request.embedding;
    if (!e->count && job->request.keep_seconds == 0) return unload(job);
    weir_model *model = job_await_model(job, failure);
    if (!model) return false;
    job_accept(job, model, 0);
    if (e->count && !pool_await_turn(job->pool, &job->ticket, failure)) return false;

    uint32_t whole = weir_model_get_info(model)->embedding_width;
    uint32_t width = e->dimensions ? MIN(e->dimensions, whole) : whole;
    float *vectors = mem_alloc(e->count * width + 1, sizeof *vectors);
    if (!vectors) return failure_memory(failure);
    weir_embed_options how = {sizeof how, e->dimensions, e->truncate, is_still_wanted, job};
    uint64_t tokens;
    bool ok = weir_embed(model, e->texts, e->count, &how, vectors, &tokens) == WEIR_OK;
    if (!ok && !job_is_cancelled(job))
        failure_from_library(failure, !whole                  ? "model"
                                      : e->dimensions > whole ? "dimensions"
                                                              : job->request.prompt_field);
    Reply *reply = job_lock(job);
    reply->vectors = vectors;
    reply->vector_width = width;
    reply->usage.prompt = (uint32_t)tokens;
    job_unlock(job);
    job_finish(job, ok, failure);
    mem_free(vectors);
    return ok;
}

typedef struct Download {
    Job *job;
    double shown_at;
} Download;

static bool show_progress(void *user, const char *what, uint64_t done, uint64_t total) {
    Download *download = user;
    Job *job = download->job;
    double now = system_seconds();
    if (job->request.stream && total && (done >= total || now - download->shown_at >= 0.1)) {
        download->shown_at = now;
        ollama_write_progress(job_lock(job), what, done, total);
        job_unlock(job);
    }
    return !job_is_cancelled(job);
}

bool work_pull(Job *job, Failure *failure) {
    Str name = job->request.model;
    if (catalog_is_local(job->pool, name))
        return true; /* clients pull a model to make sure that it is there */
    if (str_ends(name, STR(":latest"))) name.size -= strlen(":latest");
    char wanted[REQUEST_MAX_NAME + 1], *path;
    snprintf(wanted, sizeof wanted, "%.*s", (int)name.size, name.data);

    Download download = {job};
    weir_store_options store = *job->pool->config->loading.store;
    store.progress = show_progress;
    store.log = NULL;
    store.user = &download;
    if (weir_store_pull(&store, wanted, NULL, &path) != WEIR_OK)
        return !job_is_cancelled(job) && failure_from_library(failure, "model");
    catalog_add(job->pool, path);
    weir_free(path);
    return true;
}
