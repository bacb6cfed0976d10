/* The table of routes, which dispatch, the OpenAPI description and the metrics all come from. */
#include "base/size.h"
#include "server/service.h"

static void answer_health(Query *query) {
    if (atomic_load(&query->service->ready))
        wire(&query->out, "{'status':'ok'}");
    else
        failure_set(&query->failure, STATUS_UNAVAILABLE, "not_ready",
                    "the server is loading or shutting down");
}

static void answer_version(Query *query) {
    ollama_write_version(&query->out);
}

static void list_models(Query *query, void (*write)(Buffer *out, const Card *cards, size_t count)) {
    Buffer cards = {0};
    catalog_cards(&query->service->pool, &cards);
    write(&query->out, (const Card *)cards.data, cards.size / sizeof(Card));
    query->out.failed |= cards.failed;
    buffer_free(&cards);
}

static void answer_models(Query *query) {
    list_models(query, query->anthropic ? anthropic_write_models : openai_write_models);
}

static void answer_tags(Query *query) {
    list_models(query, ollama_write_tags);
}

static void answer_running(Query *query) {
    list_models(query, ollama_write_running);
}

static void show_model(Query *query, Str name, void (*write)(Buffer *out, const Card *card)) {
    Pool *pool = &query->service->pool;
    Entry *entry = catalog_find(pool, name, &query->failure);
    if (!entry || !pool_examine(pool, entry, &query->failure)) return;
    Card card = catalog_card(pool, entry);
    write(&query->out, &card);
}

static void answer_model(Query *query) {
    show_model(query, query->rest, query->anthropic ? anthropic_write_model : openai_write_model);
}

/* For the routes whose body only names a model. */
static void answer_named(Query *query, void (*answer)(Query *query, Str name)) {
    Request request;
    if (request_read(&request, &protocol_ollama_show, query->body, &query->service->config->defaults))
        answer(query, request.model);
    else
        query->failure = request.failure;
    request_free(&request);
}

static void show_details(Query *query, Str name) {
    show_model(query, name, ollama_write_show);
}

static void answer_show(Query *query) {
    answer_named(query, show_details);
}

static void answer_delete(Query *query) {
    answer_named(query, manage_delete);
}

static void answer_describe(Query *query) {
    answer_named(query, manage_describe);
}

static void answer_plan(Query *query) {
    answer_named(query, manage_plan);
}

#define SAMPLING "model:string stream:boolean temperature:number top_p:number top_k:integer min_p:number "
#define OPENAI                                                                                               \
    SAMPLING "max_tokens:integer n:integer seed:integer stop:string|array presence_penalty:number "          \
             "frequency_penalty:number repetition_penalty:number logit_bias:object ignore_eos:boolean "      \
             "response_format:object stream_options:object "
#define TOOLS "tools:array tool_choice:string|object chat_template_kwargs:object "
#define ANTHROPIC TOOLS "messages:array! system:string|array thinking:object output_config:object "
#define OLLAMA                                                                                               \
    "model:string stream:boolean options:object format:string|object think:boolean|string "                  \
    "keep_alive:string|number logprobs:boolean top_logprobs:integer chat_template_kwargs:object "

// clang-format off
const Route routes[] = {
    {"POST", "/v1/chat/completions", "OpenAI: reply to a conversation", NULL, work_generate,
     &protocol_chat_completions,
     OPENAI TOOLS "messages:array! max_completion_tokens:integer parallel_tool_calls:boolean logprobs:boolean "
     "top_logprobs:integer reasoning_effort:string continue_final_message:boolean"},
    {"POST", "/v1/completions", "OpenAI: continue a text or tokens", NULL, work_generate, &protocol_completions,
     OPENAI "prompt:string|array! logprobs:integer echo:boolean"},
    {"POST", "/v1/responses", "OpenAI: reply to a list of items", NULL, work_generate, &protocol_responses,
     SAMPLING TOOLS "input:string|array! instructions:string|array max_output_tokens:integer reasoning:object "
     "text:object parallel_tool_calls:boolean top_logprobs:integer include:array"},
    {"POST", "/v1/embeddings", "OpenAI: turn texts into vectors", NULL, work_embed, &protocol_embeddings,
     "model:string input:string|array! encoding_format:string dimensions:integer truncate:boolean"},
    {"POST", "/v1/systemone", "Answer yes/no, choice and score questions about a state", NULL, work_decide,
     &protocol_decisions, "model:string state:string|object|array! questions:object! images:array instructions:string "
     "samples:integer|string seed:integer"},
    {"GET", "/v1/models", "OpenAI and Anthropic: list the models", answer_models},
    {"GET", "/v1/models/{model}", "OpenAI and Anthropic: describe a model", answer_model},

    {"POST", "/v1/messages", "Anthropic: reply to a conversation", NULL, work_generate, &protocol_messages,
     SAMPLING ANTHROPIC "max_tokens:integer stop_sequences:string|array"},
    {"POST", "/v1/messages/count_tokens", "Anthropic: count a prompt's tokens", NULL, work_count,
     &protocol_count_tokens, ANTHROPIC "model:string"},

    {"POST", "/api/chat", "Ollama: reply to a conversation, or load or unload a model", NULL, work_generate,
     &protocol_ollama_chat, OLLAMA "messages:array tools:array"},
    {"POST", "/api/generate", "Ollama: reply to a prompt, or load or unload a model", NULL, work_generate,
     &protocol_ollama_generate, OLLAMA "prompt:string system:string|array raw:boolean"},
    {"POST", "/api/embed", "Ollama: turn texts into vectors", NULL, work_embed, &protocol_ollama_embed,
     "model:string input:string|array dimensions:integer truncate:boolean keep_alive:string|number"},
    {"POST", "/api/embeddings", "Ollama: the same for one text, in the older form", NULL, work_embed,
     &protocol_ollama_embeddings, "model:string prompt:string keep_alive:string|number"},
    {"GET", "/api/tags", "Ollama: list the models", answer_tags},
    {"POST", "/api/show", "Ollama: describe a model", answer_show, .members = "model:string!"},
    {"GET", "/api/ps", "Ollama: list the loaded models", answer_running},
    {"GET", "/api/version", "Ollama: the version of its API that is served", answer_version},
    {"POST", "/api/pull", "Ollama: download owner/repo[:QUANT] from Hugging Face", NULL, work_pull,
     &protocol_ollama_pull, "model:string! stream:boolean"},
    {"DELETE", "/api/delete", "Ollama: delete a downloaded model", answer_delete, .members = "model:string!"},

    {"POST", "/weir/describe", "What a served model or a repository holds, as weir describe says", answer_describe,
     .members = "model:string!"},
    {"POST", "/weir/plan", "How it would run on this server, as weir plan says", answer_plan,
     .members = "model:string!"},
    {"GET", "/weir/options", "The option table, and the values that the server was given", page_answer_options},

    {"GET", "/", "The chat page", page_answer, .type = "text/html", .open = true},
    {"GET", "/page/{file}", "One of the page's scripts, styles and icons", page_answer, .type = "*/*", .open = true},
    {"GET", "/health", "200 once the server is ready", answer_health, .open = true},
    {"GET", "/metrics", "Counters and gauges for Prometheus", metrics_answer,
     .type = "text/plain; version=0.0.4; charset=utf-8"},
    {"GET", "/openapi.json", "This description", openapi_answer, .open = true},
};
// clang-format on

const size_t route_count = COUNT_OF(routes);
_Static_assert(COUNT_OF(routes) <= MAX_ROUTES, "every route has its counters");

const Route *route_find(Str path, Str *rest) {
    if (path.size > 1 && str_ends(path, STR("/"))) path.size--;
    for (const Route *route = routes; route < routes + route_count; route++) {
        Str fixed = {route->path, strcspn(route->path, "{")};
        if (!(route->path[fixed.size] ? str_starts(path, fixed) : str_equal(path, fixed))) continue;
        *rest = str_slice(path, fixed.size, path.size);
        return route;
    }
    return NULL;
}

void route_refuse(Str path, Failure *failure) {
    static const char *const absent[][2] = {{"/v1/audio", "makes no audio, and reads it only in a chat"},
                                            {"/v1/images", "makes no images"},
                                            {"/v1/responses/", "stores no responses"}};
    const char *reason = "lists its routes at /openapi.json";
    for (size_t i = 0; i < COUNT_OF(absent); i++)
        if (str_starts(path, str_from(absent[i][0]))) reason = absent[i][1];
    failure_set(failure, STATUS_NOT_FOUND, NULL, "there is no route %.*s: this server %s", STR_ARG(path),
                reason);
}

WriteFailure *route_refusal(Str path, bool anthropic) {
    if (str_starts(path, STR("/api/"))) return ollama_refuse;
    return anthropic || str_starts(path, STR("/v1/messages")) ? anthropic_refuse : openai_refuse;
}

bool route_admit(const Route *route, Job *job, Failure *failure) {
    const Request *r = &job->request;
    if (route->work == work_pull) return true;
    Entry *entry = catalog_find(job->pool, r->model, failure);
    if (!entry) return false;
    if (!r->model.size) job->reply.model_name = str_from(entry->card.name);
    bool generates = r->embedding.count || r->question_count ||
                     (route->work == work_generate && (r->conversation || r->prompts));
    return pool_enter(job->pool, &job->ticket, entry, generates, failure);
}
