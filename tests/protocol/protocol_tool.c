/* protocol_tool MODEL: for each line {"path", "body", "events"} of standard input, reads the body as that
 * route would, and prints {"refusal"}, or {"prompt", "how"} and the "answer" that the events make. */
#include <stdio.h>
#include <stdlib.h>

#include "base/size.h"
#include "protocol/protocol.h"

static const Protocol *protocol_at(Str path) {
    static const struct {
        const char *path;
        const Protocol *protocol;
    } known[] = {{"/v1/chat/completions", &protocol_chat_completions},
                 {"/v1/completions", &protocol_completions},
                 {"/v1/responses", &protocol_responses},
                 {"/v1/messages", &protocol_messages},
                 {"/api/chat", &protocol_ollama_chat},
                 {"/api/generate", &protocol_ollama_generate}};
    for (size_t i = 0; i < COUNT_OF(known); i++)
        if (str_is(path, known[i].path)) return known[i].protocol;
    abort();
}

static void write_prompt(Buffer *out, const weir_model *model, const weir_conversation *conversation) {
    int32_t *tokens = NULL;
    size_t count = 0;
    Buffer text = {0};
    if (conversation && weir_tokenize_chat(model, conversation, &tokens, &count) != WEIR_OK)
        buffer_printf(&text, "refused: %s", weir_last_error()->message);
    for (size_t i = 0; i < count; i++) buffer_add(&text, str_of_text(weir_token_text(model, tokens[i])));
    wire(out, "'prompt':%.*s", WIRE_STR(buffer_str(&text)));
    buffer_free(&text);
    weir_free(tokens);
}

static void write_how(Buffer *out, const Request *r) {
    const weir_generate_options *o = &r->how.reply;
    const weir_sampling *s = &r->how.sampling;
    wire(out,
         ",'how':{'stream':%d,'max_tokens':%u,'budget':%" PRIu64 ",'tool_choice':%u,'tool_name':%.*s,"
         "'single_call':%d,'output':%u,'constraint':%.*s,'stops':%zu,'has_seed':%d,'temperature':%g,"
         "'top_k':%u,'repeat_penalty':%g,'keep_seconds':%g}",
         r->stream, o->max_tokens, o->thinking_budget, o->tool_choice, WIRE_STR(o->tool_name), o->single_call,
         o->output, WIRE_STR(o->constraint), o->stop_count, o->has_seed, s->temperature, s->top_k,
         s->repeat_penalty, r->keep_seconds);
}

/* An event is [kind, text, finish], and anything else a heartbeat. */
static void write_answer(Buffer *out, const Protocol *protocol, const Request *request, const Json *events) {
    Reply reply;
    if (!reply_open(&reply, protocol, request, STR("m"))) abort();
    reply.usage.prompt = 100;
    for (uint32_t i = 0; i < json_length(events); i++) {
        const Json *given = json_at(events, i);
        weir_event event = {json_int(json_at(given, 0), 0),
                            text_of_str(json_str(json_at(given, 1))),
                            json_int(json_at(given, 2), 0),
                            .prompt_tokens = 100,
                            .cached_tokens = 64,
                            .generated_tokens = 7};
        if (json_length(given) && !reply_add(&reply, &event)) abort();
        if (!json_length(given) && request->stream) reply_beat(&reply);
    }
    if (!reply_end(&reply)) abort();
    wire(out, ",'answer':%.*s", WIRE_STR(buffer_str(&reply.out)));
    reply_close(&reply);
}

static void run(Buffer *out, const weir_model *model, const Json *order) {
    const Protocol *protocol = protocol_at(json_str(json_get(order, "path")));
    Preferences none = preferences_none();
    Request request;
    wire(out, "{");
    if (request_read(&request, protocol, json_str(json_get(order, "body")), &none)) {
        write_prompt(out, model, request.conversation);
        write_how(out, &request);
        if (json_get(order, "events")) write_answer(out, protocol, &request, json_get(order, "events"));
    } else {
        wire(out, "'status':%u,'field':%s,'refusal':%s", request.failure.status, request.failure.field,
             request.failure.message);
    }
    wire(out, "}");
    request_free(&request);
}

int main(int argc, char **argv) {
    weir_model *model;
    weir_model_options how = {sizeof how, .tokenizer_only = true};
    if (argc != 2 || weir_model_open(argv[1], &how, &model) != WEIR_OK) return EXIT_FAILURE;
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t size; (size = getline(&line, &capacity, stdin)) > 0;) {
        Arena arena = {0};
        Buffer out = {0};
        Error error;
        run(&out, model, json_parse(&arena, (Str){line, (size_t)size}, &error));
        puts(buffer_str(&out).data);
        buffer_free(&out);
        arena_free(&arena);
    }
    free(line);
    weir_model_close(model);
    return EXIT_SUCCESS;
}
