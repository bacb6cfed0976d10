#include <math.h>

#include "base/size.h"
#include "protocol/ollama.h"
#include "protocol/reading.h"

/* The seconds in a duration such as "90", "-1m" or "1h30m", or NAN. */
static double parse_duration(Str text) {
    static const struct {
        const char *name;
        double seconds;
    } units[] = {{"", 1}, {"h", 3600}, {"m", 60}, {"s", 1}, {"ms", 1e-3}, {"us", 1e-6}, {"ns", 1e-9}};
    bool negative = str_starts(text, STR("-"));
    double total = text.size > negative && text.size < 64 ? 0 : NAN;
    for (size_t at = negative; at < text.size && !isnan(total);) {
        size_t unit = at + strspn(text.data + at, "0123456789."),
               end = unit + strspn(text.data + unit, "hmnsu");
        double amount, scale = NAN;
        for (size_t i = 0; i < COUNT_OF(units); i++)
            if (str_is(str_slice(text, unit, end), units[i].name)) scale = units[i].seconds;
        total += parse_double(str_slice(text, at, unit), &amount) ? amount * scale : NAN;
        at = end;
    }
    return negative ? -total : total;
}

void ollama_read_keep_alive(Request *r, const Field *body) {
    enum { YEAR = 365 * 24 * 3600 };
    Field field = field_member(body, "keep_alive");
    double seconds = json_is(field.value, JSON_STRING) ? parse_duration(json_str(field.value))
                                                       : json_number(field.value, field.value ? NAN : -1);
    if (isnan(seconds)) field_refuse(&field, "must be seconds, or a duration such as \"10m\"");
    r->keep_seconds = seconds >= 0 && seconds < YEAR ? seconds : INFINITY;
}

/* Zero is the default, and a negative number is no limit. */
static void read_num_predict(Request *r, const Field *object) {
    int64_t most = field_integer(object, "num_predict", INT64_MIN, INT64_MAX, 0);
    if (most) r->how.reply.max_tokens = most < 0 ? 0 : MIN(most, INT32_MAX);
}

/* Those that place the model or size its context are the server's to choose, and are passed over. */
static void read_options(Request *r, const Field *body) {
    static const char *const absent_filters[] = {"typical_p", "tfs_z"};
    Field options = field_object(body, "options"), window = field_member(&options, "repeat_last_n");
    read_num_predict(r, body);
    read_num_predict(r, &options);
    read_sampling(r, &options);
    field_unsupported(&options, "mirostat", "use top_p or min_p");
    for (size_t i = 0; i < COUNT_OF(absent_filters); i++)
        if (field_number(&options, absent_filters[i], 0, 100, 1) < 1)
            field_unsupported(&options, absent_filters[i], "use top_p or min_p");
    int64_t last = field_integer(&options, window.key, -1, INT32_MAX, -1);
    if (last == 0) r->how.sampling.repeat_penalty = 1;
    if (last > 0 && field_number(&options, "repeat_penalty", 0, 100, 1) != 1)
        field_refuse(&window, "must be 0 or -1: the penalty covers the whole context");
}

static void read_format(Request *r, const Field *body) {
    Field format = field_member(body, "format");
    Str word = json_str(format.value);
    if (json_is(format.value, JSON_OBJECT))
        request_output(r, &format, WEIR_OUTPUT_SCHEMA, request_keep_json(r, format.value));
    else if (str_is(word, "json"))
        request_output(r, &format, WEIR_OUTPUT_JSON, (weir_text){0});
    else if (format.value && (!word.data || word.size))
        field_refuse(&format, "must be \"json\" or a JSON Schema");
}

static void read_settings(Request *r, const Field *body) {
    const Json *think = json_get(body->value, "think");
    r->stream = field_flag(body, "stream", true);
    ollama_read_keep_alive(r, body);
    read_options(r, body);
    read_format(r, body);
    read_logprobs(r, body);
    if (json_is(think, JSON_STRING))
        request_thinking(r, read_effort(r, body, "think"));
    else if (think)
        request_thinking(r, field_flag(body, "think", true) ? WEIR_THINKING_ON : WEIR_THINKING_OFF);
    read_template_arguments(r, body);
    field_unsupported(body, "truncate", "this server never cuts a prompt");
    field_unsupported(body, "shift", "this server never drops context");
}

void ollama_read_chat(Request *r, const Field *body) {
    Field messages = field_member(body, "messages");
    read_settings(r, body);
    if (!field_count(&messages)) {
        r->stream = false;
        return;
    }
    read_chat_messages(r, body);
    r->how.chat.continue_last = turn_is_unfinished(r);
    read_tools(r, body);
}

void ollama_read_generate(Request *r, const Field *body) {
    Field system = field_member(body, "system"), prompt = field_member(body, r->prompt_field = "prompt");
    Field images = field_member(body, "images");
    Str text = field_text(body, prompt.key);
    read_settings(r, body);
    field_unsupported(body, "suffix", "put the model's own infill tokens in a raw prompt");
    field_unsupported(body, "template", "start the server with --chat-template, or send a raw prompt");
    field_unsupported(body, "context", "send the history to /api/chat");
    if (field_flag(body, "raw", false))
        field_unsupported(body, "images", "a raw prompt has no place for them");
    if (field_count(&images)) {
        read_lone_message(r, WEIR_ROLE_SYSTEM, &system);
        turn_begin(r, WEIR_ROLE_USER);
        turn_add_images(r, body);
        turn_add_content(r, &prompt);
        return;
    }
    if (!text.size || !(r->prompts = request_alloc(r, 1, sizeof *r->prompts))) {
        r->stream = false;
        return;
    }
    r->prompts[r->prompt_count++].text = text;
    if (field_flag(body, "raw", false)) return;
    read_lone_message(r, WEIR_ROLE_SYSTEM, &system);
    read_lone_message(r, WEIR_ROLE_USER, &prompt);
}

void ollama_read_show(Request *r, const Field *body) {
    Field model = field_member(body, "model");
    if (!r->model.size) read_model(r, body, "name"); /* as older clients call it */
    if (!r->model.size) field_refuse(&model, "is required");
}

void ollama_read_pull(Request *r, const Field *body) {
    ollama_read_show(r, body);
    r->stream = field_flag(body, "stream", true);
}
