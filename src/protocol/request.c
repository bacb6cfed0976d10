#include "protocol/request.h"

#include <math.h>

#include "protocol/protocol.h"
#include "protocol/reading.h"

Preferences preferences_none(void) {
    return (Preferences){{sizeof(weir_conversation_options)},
                         {sizeof(weir_generate_options)},
                         {sizeof(weir_sampling), NAN, TOP_K_UNSET, NAN, NAN, NAN, NAN, NAN}};
}

static float either(float chosen, float usual) {
    return isnan(chosen) ? usual : chosen;
}

weir_sampling preferences_sampling(const Preferences *preferences, const weir_model *model) {
    const weir_sampling *chosen = &preferences->sampling;
    weir_sampling s = {sizeof s};
    weir_model_get_sampling(model, &s);
    s.temperature = either(chosen->temperature, s.temperature);
    s.top_k = chosen->top_k == TOP_K_UNSET ? s.top_k : chosen->top_k;
    s.top_p = either(chosen->top_p, s.top_p);
    s.min_p = either(chosen->min_p, s.min_p);
    s.repeat_penalty = either(chosen->repeat_penalty, s.repeat_penalty);
    s.presence_penalty = either(chosen->presence_penalty, s.presence_penalty);
    s.frequency_penalty = either(chosen->frequency_penalty, s.frequency_penalty);
    return s;
}

void *request_alloc(Request *r, size_t count, size_t size) {
    void *memory = arena_alloc(&r->arena, count, size);
    if (!memory) failure_memory(&r->failure);
    return memory;
}

Str request_keep(Request *r, Buffer *text) {
    Str kept = {text->failed ? NULL : arena_copy(&r->arena, text->data, text->size), text->size};
    buffer_free(text);
    if (kept.data) return kept;
    failure_memory(&r->failure);
    return STR("");
}

weir_text request_keep_json(Request *r, const Json *value) {
    if (!value) return (weir_text){0};
    Buffer text = {0};
    json_write(&text, value);
    return text_of_str(request_keep(r, &text));
}

weir_conversation *request_conversation(Request *r) {
    if (!r->failure.status && !r->conversation && weir_conversation_open(&r->conversation) != WEIR_OK)
        failure_from_library(&r->failure, NULL);
    return r->failure.status ? NULL : r->conversation;
}

void read_model(Request *r, const Field *body, const char *key) {
    Field model = field_member(body, key);
    r->model = field_text(body, key);
    if (r->model.size > REQUEST_MAX_NAME || (r->model.size && strlen(r->model.data) < r->model.size))
        field_refuse(&model, "must be a name of at most %d bytes, without NUL", REQUEST_MAX_NAME);
}

bool request_read(Request *r, const Protocol *protocol, Str body, const Preferences *defaults) {
    *r = (Request){.how = *defaults, .samples = 1, .keep_seconds = INFINITY, .prompt_field = "messages"};
    Error error;
    if (!(r->body = json_parse(&r->arena, body, &error)))
        return error.code == ERROR_OUT_OF_MEMORY
                   ? failure_memory(&r->failure)
                   : failure_set(&r->failure, STATUS_BAD_REQUEST, NULL, "the body is %s", error.message);
    Field root = {r->body, &r->failure};
    read_model(r, &root, "model");
    protocol->read(r, &root);
    turn_end(r);
    if (!r->failure.status && r->conversation &&
        weir_conversation_configure(r->conversation, &r->how.chat) != WEIR_OK)
        failure_from_library(&r->failure, "chat_template_kwargs");
    return !r->failure.status;
}

void request_free(Request *r) {
    weir_conversation_close(r->conversation);
    buffer_free(&r->turn.text);
    buffer_free(&r->turn.reasoning);
    buffer_free(&r->turn.calls);
    buffer_free(&r->turn.media);
    mem_free(r->tools);
    arena_free(&r->arena);
}
