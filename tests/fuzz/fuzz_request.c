/* A byte that picks a protocol, and a request's body. It is refused as the client's fault, or it is answered.
 */
#include "fuzz/fuzz.h"
#include "protocol/protocol.h"

static void answer(const Protocol *protocol, const Request *request) {
    const weir_event events[] = {{WEIR_EVENT_REASONING, {"a", 1}},
                                 {WEIR_EVENT_TEXT, {"b", 1}},
                                 {WEIR_EVENT_CALL, {"f", 1}},
                                 {WEIR_EVENT_ARGUMENTS, {"{\"input\": \"c\"}", 14}},
                                 {WEIR_EVENT_DONE, {"", 0}, WEIR_FINISH_CALLS}};
    Reply reply;
    bool ok = reply_open(&reply, protocol, request, STR("m"));
    for (size_t i = 0; ok && i < COUNT_OF(events); i++) ok = reply_add(&reply, &events[i]);
    REQUIRE((ok && reply_end(&reply)) || fault_has_struck());
    reply_close(&reply);
}

void fuzz(Str input) {
    static const Protocol *const protocols[] = {
        &protocol_chat_completions, &protocol_responses,   &protocol_messages,   &protocol_ollama_chat,
        &protocol_ollama_generate,  &protocol_completions, &protocol_embeddings, &protocol_ollama_embed};
    static weir_model *model;
    if (!model)
        REQUIRE(!weir_model_open(model_folder(),
                                 &(weir_model_options){sizeof(weir_model_options), .threads = 1}, &model));
    const Protocol *protocol = protocols[take_byte(&input) % COUNT_OF(protocols)];
    Preferences none = preferences_none();
    Request request;
    if (!request_read(&request, protocol, input, &none)) {
        REQUIRE(request.failure.status / 100 == 4 || fault_has_struck());
    } else if (request.conversation && request.samples == 1 && !request.how.reply.logprobs &&
               !weir_check_reply(model, request.conversation, &request.how.reply, &(size_t){0})) {
        answer(protocol, &request);
    }
    request_free(&request);
}
