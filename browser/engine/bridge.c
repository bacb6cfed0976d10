/* The library behind one function of JSON, so that the worker need not know any struct's layout. A worker
 * holds one model. Bulk data goes by its address in the module's memory. */
#include <emscripten.h>

#include "base/json.h"
#include "base/report.h"
#include "base/size.h"
#include "weir.h"

static const uint64_t MOST_RAM = (uint64_t)3 << 30; /* of the 4 GiB that the module can address */

static weir_model *model;
static weir_session *session;
static weir_conversation *conversation;

static const char *text_at(const Json *call, const char *key) {
    return json_get(call, key) ? json_str(json_get(call, key)).data : NULL;
}

static weir_text words_at(const Json *call, const char *key) {
    Str text = json_str(json_get(call, key));
    return (weir_text){text.data, text.size};
}

static uint64_t count_at(const Json *call, const char *key) {
    return (uint64_t)json_int(json_get(call, key), 0);
}

static void *address_at(const Json *call, const char *key) {
    return (void *)(uintptr_t)count_at(call, key); // NOLINT(performance-no-int-to-ptr)
}

static weir_model_options options_of(const Json *call) {
    Str device = json_str(json_get(call, "device"));
    return (weir_model_options){sizeof(weir_model_options),
                                .device = str_is(device, "cpu")      ? WEIR_DEVICE_CPU
                                          : str_is(device, "webgpu") ? WEIR_DEVICE_WEBGPU
                                                                     : WEIR_DEVICE_AUTO,
                                .threads = count_at(call, "threads"),
                                .max_context = count_at(call, "maxCtx"),
                                .max_logit_rows = 1,
                                .ram = MIN(count_at(call, "budget"), MOST_RAM),
                                .vram = count_at(call, "budget"),
                                .expert_ram = count_at(call, "poolBytes"),
                                .io = WEIR_IO_BUFFERED,
                                .host_context = WEIR_NONE,
                                .mmproj = text_at(call, "mmproj"),
                                .vision = text_at(call, "mmproj")};
}

static weir_status look(const Json *call, Buffer *out) {
    weir_model_options options = options_of(call);
    char *json = NULL;
    weir_status status =
        (json_get(call, "plan") ? weir_plan : weir_describe)(text_at(call, "path"), &options, &json);
    if (json) report_text(out, "json", str_from(json));
    weir_free(json);
    return json ? WEIR_OK : status;
}

static weir_status open_model(const Json *call, Buffer *out) {
    weir_model_options options = options_of(call);
    weir_session_close(session);
    weir_model_close(model);
    session = NULL;
    weir_status status = weir_model_open(text_at(call, "path"), &options, &model);
    if (status || (status = weir_session_open(model, &session))) return status;
    const weir_model_info *info = weir_model_get_info(model);
    report_text(out, "architecture", str_from(info->architecture));
    report_text(out, "device", str_from(info->device));
    report_count(out, "vramBytes", info->vram_bytes);
    report_count(out, "vocabulary", info->vocabulary);
    report_count(out, "maxCtx", info->max_context);
    report_count(out, "threads", info->threads);
    report_count(out, "ramBytes", info->ram_bytes);
    report_count(out, "diskBytes", info->disk_weight_bytes);
    report_flag(out, "vision", info->has_vision);
    if (!info->has_reasoning) return WEIR_OK;
    report_open(out, "think", '{');
    report_number(out, "openId", info->reasoning_open_token);
    report_number(out, "closeId", info->reasoning_close_token);
    report_close(out, '}');
    return WEIR_OK;
}

static weir_status add_message(const Json *message) {
    const Json *images = json_get(message, "images");
    weir_status status = weir_conversation_add(
        conversation, &(weir_message){sizeof(weir_message), count_at(message, "role"),
                                      words_at(message, "text"), words_at(message, "reasoning")});
    for (size_t i = 0; !status && i < json_length(images); i++) {
        const Json *image = json_at(images, i);
        weir_media media = {sizeof media,
                            WEIR_MEDIA_RGB,
                            address_at(image, "address"),
                            count_at(image, "bytes"),
                            count_at(image, "width"),
                            count_at(image, "height"),
                            "an image",
                            words_at(image, "then")};
        status = weir_conversation_add_media(conversation, &media);
    }
    return status;
}

static weir_status read_conversation(const Json *call) {
    const Json *messages = json_get(call, "messages");
    weir_conversation_options options = {
        sizeof options, json_bool(json_get(call, "thinking"), false) ? WEIR_THINKING_ON : WEIR_THINKING_OFF};
    weir_conversation_close(conversation);
    weir_status status = weir_conversation_open(&conversation);
    for (size_t i = 0; !status && i < json_length(messages); i++) status = add_message(json_at(messages, i));
    return status ? status : weir_conversation_configure(conversation, &options);
}

static weir_status complete(weir_text prompt, const weir_generate_options *how) {
    int32_t *tokens, first = weir_model_get_info(model)->first_token;
    size_t count;
    weir_status status = weir_tokenize(model, prompt, &tokens, &count);
    if (status) return status;
    Buffer all = {0};
    if (first >= 0 && (!count || tokens[0] != first)) buffer_append(&all, &first, sizeof first);
    buffer_append(&all, tokens, count * sizeof *tokens);
    status = weir_session_complete(session, (const int32_t *)all.data,
                                   all.failed ? 0 : all.size / sizeof first, how);
    buffer_free(&all);
    weir_free(tokens);
    return status;
}

static weir_status start(const Json *call, Buffer *out) {
    (void)out;
    weir_sampling s = {sizeof s};
    weir_model_get_sampling(model, &s);
    s.temperature = (float)json_number(json_get(call, "temperature"), s.temperature);
    s.top_k = (uint32_t)json_int(json_get(call, "topK"), s.top_k);
    s.top_p = (float)json_number(json_get(call, "topP"), s.top_p);
    weir_generate_options how = {sizeof how, &s, count_at(call, "maxNewTokens"), json_get(call, "seed"),
                                 .seed = count_at(call, "seed")};
    if (json_get(call, "prompt")) {
        s = (weir_sampling){sizeof s, .top_p = 1, .repeat_penalty = 1};
        return complete(words_at(call, "prompt"), &how);
    }
    weir_status status = read_conversation(call);
    if (status) return status;
    return json_get(call, "prime") ? weir_session_prime(session, conversation)
                                   : weir_session_chat(session, conversation, &how);
}

static weir_status next(const Json *call, Buffer *out) {
    (void)call;
    const weir_event *event;
    weir_status status = weir_session_next(session, &event);
    if (status) return status;
    bool shows = event->kind == WEIR_EVENT_TEXT || event->kind == WEIR_EVENT_REASONING;
    report_text(out, "text", shows ? (Str){event->text.data, event->text.size} : STR(""));
    report_flag(out, "thinking", event->kind == WEIR_EVENT_REASONING);
    report_flag(out, "done", event->kind == WEIR_EVENT_DONE);
    report_count(out, "token", event->generated_tokens ? event->tokens[event->generated_tokens - 1] : 0);
    report_count(out, "tokens", event->generated_tokens);
    report_count(out, "cachedTokens", event->cached_tokens);
    report_number(out, "decodeSeconds", event->decode_seconds);
    return WEIR_OK;
}

/* The earlier tokens' hidden state is not wanted, but is the least that can be asked of them. */
static weir_status logits(const Json *call, Buffer *out) {
    (void)out;
    const int32_t *tokens = address_at(call, "tokens");
    size_t count = count_at(call, "count");
    weir_session_reset(session);
    weir_status status =
        count > 1 ? weir_session_feed_hidden(session, tokens, count - 1, address_at(call, "row")) : WEIR_OK;
    return status ? status : weir_session_feed(session, tokens + count - 1, 1, address_at(call, "row"));
}

static weir_status tokenize(const Json *call, Buffer *out) {
    int32_t *tokens;
    size_t count;
    weir_status status = weir_tokenize(model, words_at(call, "text"), &tokens, &count);
    report_open(out, "ids", '[');
    for (size_t i = 0; i < count; i++) report_count(out, NULL, (uint64_t)tokens[i]);
    report_close(out, ']');
    weir_free(tokens);
    return status;
}

static void report_failure(Buffer *out, const weir_error *error) {
    report_open(out, "error", '{');
    report_text(out, "code", str_from(error->code));
    report_text(out, "message", str_from(error->message));
    report_text(out, "remedy", str_from(error->remedy));
    if (error->need_bytes) report_count(out, "needBytes", error->need_bytes);
    report_close(out, '}');
}

/* The answer lasts until the next call. NULL means that memory ran out. */
EMSCRIPTEN_KEEPALIVE const char *bridge_call(const char *name, const char *arguments);

const char *bridge_call(const char *name, const char *arguments) {
    static const struct {
        const char *name;
        weir_status (*run)(const Json *call, Buffer *out);
    } calls[] = {{"look", look}, {"open", open_model}, {"start", start},
                 {"next", next}, {"logits", logits},   {"tokenize", tokenize}};
    static Buffer out;
    Arena arena = {0};
    Error error;
    const Json *call = json_parse(&arena, str_from(arguments), &error);
    buffer_free(&out);
    report_open(&out, NULL, '{');
    if (!call)
        report_failure(&out,
                       &(weir_error){.code = error_name(error.code), error.message, error_remedy(&error)});
    for (size_t i = 0; call && i < COUNT_OF(calls); i++)
        if (strcmp(name, calls[i].name) == 0 && calls[i].run(call, &out))
            report_failure(&out, weir_last_error());
    report_close(&out, '}');
    arena_free(&arena);
    return out.failed ? NULL : out.data;
}
