/* Drives weir.h from lines of JSON. The first line names the model. Each other is a conversation, in the
 * shape that transformers takes, with the members of weir_conversation_options and weir_generate_options
 * beside it. The answer holds its prompt, and unless the model is a tokenizer only, a reply's events. */
#include "base/report.h"
#include "support/check.h"
#include "weir.h"

static Arena arena;

/* A string as it is, and any other value as JSON. */
static weir_text text_of(const Json *object, const char *key) {
    const Json *value = json_get(object, key);
    if (!value || value->type == JSON_STRING) return (weir_text){json_str(value).data, json_str(value).size};
    Buffer text = {0};
    json_write(&text, value);
    weir_text copy = {arena_copy(&arena, text.data, text.size), text.size};
    buffer_free(&text);
    return copy;
}

static bool flag(const Json *object, const char *key) {
    return json_bool(json_get(object, key), false);
}

static int64_t number(const Json *object, const char *key) {
    return json_int(json_get(object, key), 0);
}

/* The value's place among `names`, which are separated by spaces, counting from `first`. */
static int choice(const Json *object, const char *key, const char *names, int first) {
    Str name = json_str(json_get(object, key));
    if (!name.data) return (int)number(object, key);
    const char *found = strstr(names, name.data);
    REQUIRE(found);
    for (; names < found; names++) first += *names == ' ';
    return first;
}

static bool add_message(weir_conversation *conversation, const Json *m) {
    weir_message message = {sizeof message,
                            choice(m, "role", "system user assistant tool", 0),
                            text_of(m, "content"),
                            text_of(m, "reasoning_content"),
                            text_of(m, "tool_call_id"),
                            text_of(m, "name")};
    bool ok = !weir_conversation_add(conversation, &message);
    const Json *calls = json_get(m, "tool_calls");
    for (size_t i = 0; ok && i < json_length(calls); i++) {
        const Json *function = json_get(json_at(calls, i), "function");
        weir_call call = {sizeof call, text_of(json_at(calls, i), "id"), text_of(function, "name"),
                          text_of(function, "arguments")};
        ok = !weir_conversation_add_call(conversation, &call);
    }
    return ok;
}

static bool fill(weir_conversation *conversation, const Json *request) {
    const Json *messages = json_get(request, "messages"), *tools = json_get(request, "tools");
    weir_conversation_options options = {sizeof options,
                                         choice(request, "thinking", "on off", 1),
                                         choice(request, "effort", "low medium high", 1),
                                         flag(request, "preserve_thinking"),
                                         flag(request, "continue_last"),
                                         text_of(request, "template_arguments")};
    bool ok = !weir_conversation_configure(conversation, &options);
    for (size_t i = 0; ok && i < json_length(messages); i++)
        ok = add_message(conversation, json_at(messages, i));
    for (size_t i = 0; ok && i < json_length(tools); i++) {
        const Json *f = json_get(json_at(tools, i), "function");
        weir_tool tool = {sizeof tool, text_of(f, "name"), text_of(f, "description"),
                          text_of(f, "parameters"), flag(f, "strict")};
        ok = !weir_conversation_add_tool(conversation, &tool);
    }
    return ok;
}

static void report_ids(Buffer *out, const char *key, const int32_t *ids, size_t count) {
    report_open(out, key, '[');
    for (size_t i = 0; i < count; i++) report_count(out, NULL, (uint64_t)ids[i]);
    report_close(out, ']');
}

static bool report_prompt(Buffer *out, const weir_model *model, const weir_conversation *conversation) {
    int32_t *ids;
    size_t count;
    if (weir_tokenize_chat(model, conversation, &ids, &count)) return false;
    Buffer text = {0};
    for (size_t i = 0; i < count; i++)
        buffer_append(&text, weir_token_text(model, ids[i]).data, weir_token_text(model, ids[i]).size);
    report_text(out, "prompt", buffer_str(&text));
    report_ids(out, "prompt_ids", ids, count);
    buffer_free(&text);
    weir_free(ids);
    return true;
}

static weir_generate_options options_of(const Json *r, weir_sampling *sampling) {
    const Json *stop_list = json_get(r, "stop"), *bias_list = json_get(r, "bias");
    weir_text *stops = ARENA_NEW(&arena, weir_text, json_length(stop_list));
    weir_scored_token *bias = ARENA_NEW(&arena, weir_scored_token, json_length(bias_list));
    REQUIRE(stops && bias);
    for (size_t i = 0; i < json_length(stop_list); i++)
        stops[i] = (weir_text){json_str(json_at(stop_list, i)).data, json_str(json_at(stop_list, i)).size};
    for (size_t i = 0; i < json_length(bias_list); i++)
        bias[i] = (weir_scored_token){(int32_t)json_int(json_at(json_at(bias_list, i), 0), 0),
                                      (float)json_number(json_at(json_at(bias_list, i), 1), NAN)};
    *sampling = (weir_sampling){
        sizeof *sampling,    (float)json_number(json_get(r, "temperature"), 0),
        number(r, "top_k"),  .top_p = 1,
        .repeat_penalty = 1, .frequency_penalty = (float)json_number(json_get(r, "frequency_penalty"), 0)};
    return (weir_generate_options){
        .size = sizeof(weir_generate_options),
        .sampling = sampling,
        .max_tokens = json_int(json_get(r, "max_tokens"), 2000),
        .has_seed = true,
        .ignore_eos = flag(r, "ignore_eos"),
        .seed = number(r, "seed"),
        .stop = stops,
        .stop_count = json_length(stop_list),
        .bias = bias,
        .bias_count = json_length(bias_list),
        .logprobs = json_get(r, "top_logprobs") != NULL,
        .top_logprobs = number(r, "top_logprobs"),
        .output = choice(r, "output", "json schema regex", 1),
        .constraint = text_of(r, "constraint"),
        .thinking_budget = number(r, "thinking_budget"),
        .loop_guard = choice(r, "loop_guard", "stop conclude", 1),
        .tool_choice = choice(r, "tool_choice", "none required", 1),
        .tool_name = text_of(r, "tool_name"),
        .single_call = flag(r, "single_call"),
        .tolerant_calls = flag(r, "tolerant_calls"),
    };
}

static void report_last(Buffer *out, const weir_event *event, uint32_t logprob_width) {
    static const char *const finishes[] = {"none",    "end",       "stop",  "max_tokens",
                                           "context", "cancelled", "calls", "loop"};
    report_text(out, "finish", str_from(finishes[event->finish]));
    report_ids(out, "tokens", event->tokens, event->generated_tokens);
    report_count(out, "prompt_tokens", event->prompt_tokens);
    report_count(out, "cached_tokens", event->cached_tokens);
    report_count(out, "reasoning_tokens", event->reasoning_tokens);
    report_count(out, "drafted_tokens", event->drafted_tokens);
    report_count(out, "accepted_tokens", event->accepted_tokens);
    report_count(out, "call_count", event->calls);
    report_count(out, "stop_index", event->stop_index);
    report_open(out, "logprobs", '[');
    for (size_t i = 0; event->logprobs && i < (size_t)event->generated_tokens * logprob_width; i++) {
        report_number(out, NULL, event->logprobs[i].token);
        report_number(out, NULL, event->logprobs[i].score);
    }
    report_close(out, ']');
}

static bool report_reply(Buffer *out, weir_session *session, const weir_conversation *c,
                         const Json *request) {
    static const char *const kinds[] = {NULL, "reasoning", "text", NULL, "call", "arguments"};
    weir_sampling sampling;
    weir_generate_options options = options_of(request, &sampling);
    if (flag(request, "prime") ? weir_session_prime(session, c) : weir_session_chat(session, c, &options))
        return false;
    const weir_event *event;
    weir_status status;
    report_open(out, "events", '[');
    while (!(status = weir_session_next(session, &event)) && event->kind != WEIR_EVENT_DONE) {
        if (!kinds[event->kind]) continue;
        REQUIRE(event->text.size && !event->text.data[event->text.size]);
        report_open(out, NULL, '[');
        report_text(out, NULL, str_from(kinds[event->kind]));
        report_text(out, NULL, (Str){event->text.data, event->text.size});
        report_close(out, ']');
    }
    report_close(out, ']');
    if (!status) report_last(out, event, 1 + options.top_logprobs);
    return !status;
}

static void answer(Buffer *out, weir_model *model, weir_session *session, const Json *request) {
    weir_conversation *conversation;
    REQUIRE(!weir_conversation_open(&conversation));
    if (!fill(conversation, request) || !report_prompt(out, model, conversation) ||
        (session && !report_reply(out, session, conversation, request))) {
        report_open(out, "error", '{');
        report_text(out, "code", str_from(weir_last_error()->code));
        report_text(out, "message", str_from(weir_last_error()->message));
        report_close(out, '}');
    }
    weir_conversation_close(conversation);
}

static void open_model(Buffer *out, const Json *request, weir_model **model, weir_session **session) {
    weir_model_options options = {sizeof options, .threads = 1, .chat_template = text_of(request, "template"),
                                  .tokenizer_only = flag(request, "tokenizer_only"),

                                  .draft_tokens = number(request, "draft_tokens")};
    REQUIRE_OK(!weir_model_open(text_of(request, "model").data, &options, model) &&
                   (options.tokenizer_only || !weir_session_open(*model, session)),
               *weir_last_error());
    const weir_model_info *info = weir_model_get_info(*model);
    report_flag(out, "has_reasoning", info->has_reasoning);
    report_flag(out, "has_tools", info->has_tools);
    report_number(out, "reasoning_open_token", info->reasoning_open_token);
    report_number(out, "reasoning_close_token", info->reasoning_close_token);
}

int main(void) {
    weir_model *model = NULL;
    weir_session *session = NULL;
    char *line = NULL;
    size_t room = 0;
    for (ssize_t size; (size = getline(&line, &room, stdin)) > 0;) {
        Error error;
        Buffer out = {0};
        const Json *request = json_parse(&arena, (Str){line, (size_t)size}, &error);
        REQUIRE_OK(request, error);
        report_open(&out, NULL, '{');
        if (model)
            answer(&out, model, session, request);
        else
            open_model(&out, request, &model, &session);
        report_close(&out, '}');
        puts(out.data);
        buffer_free(&out);
        arena_free(&arena);
    }
    weir_session_close(session);
    weir_model_close(model);
    free(line);
    return check_result();
}
