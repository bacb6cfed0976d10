/* How to reply: sampling, thinking and the form of the answer. */
#include <stdlib.h>

#include "base/size.h"
#include "protocol/reading.h"

static void read_float(const Field *object, const char *key, double low, double high, float *value) {
    *value = (float)field_number(object, key, low, high, *value);
}

static void read_bias(Request *r, const Field *object) {
    Field map = field_object(object, "logit_bias");
    weir_scored_token *bias = map.value ? request_alloc(r, map.value->count, sizeof *bias) : NULL;
    for (size_t i = 0; bias && i < map.value->count; i++) {
        const JsonMember *member = &map.value->members[i];
        Str id = member->key;
        double score = json_number(&member->value, 1000);
        if (id.size == 0 || id.size > 9 || strspn(id.data, "0123456789") < id.size || score < -100 ||
            score > 100) {
            field_refuse(&map, "must map token ids to numbers from -100 to 100");
            return;
        }
        bias[r->how.reply.bias_count++] =
            (weir_scored_token){(int32_t)strtol(id.data, NULL, 10), (float)score};
    }
    r->how.reply.bias = bias;
}

void read_stops(Request *r, const Field *object, const char *key) {
    Field stops = field_member(object, key);
    if (!stops.value) return;
    bool listed = stops.value->type == JSON_ARRAY;
    size_t count = listed ? stops.value->count : 1;
    if (count > REQUEST_MAX_STOPS) field_refuse(&stops, "may hold at most %d strings", REQUEST_MAX_STOPS);
    weir_text *kept = request_alloc(r, REQUEST_MAX_STOPS, sizeof *kept);
    r->how.reply.stop = kept;
    r->how.reply.stop_count = 0;
    for (size_t i = 0; i < count && !r->failure.status; i++) {
        Str stop = json_str(listed ? json_at(stops.value, i) : stops.value);
        if (!stop.data) field_refuse(&stops, "must be a string or a list of strings");
        if (stop.size > REQUEST_MAX_NAME)
            field_refuse(&stops, "has a string over %d bytes", REQUEST_MAX_NAME);
        if (stop.size) kept[r->how.reply.stop_count++] = text_of_str(stop);
    }
}

void read_sampling(Request *r, const Field *object) {
    weir_sampling *s = &r->how.sampling;
    read_float(object, "temperature", 0, 100, &s->temperature);
    read_float(object, "top_p", 0, 1, &s->top_p);
    read_float(object, "min_p", 0, 1, &s->min_p);
    read_float(object, "repetition_penalty", 0.01, 100, &s->repeat_penalty);
    read_float(object, "repeat_penalty", 0.01, 100, &s->repeat_penalty);
    read_float(object, "presence_penalty", -100, 100, &s->presence_penalty);
    read_float(object, "frequency_penalty", -100, 100, &s->frequency_penalty);
    /* Other servers spell "off" and "no seed" as -1. */
    int64_t top_k = field_integer(object, "top_k", -1, INT32_MAX, s->top_k),
            seed = field_integer(object, "seed", INT64_MIN, INT64_MAX, -1);
    s->top_k = MAX(top_k, 0);
    if (seed != -1) {
        r->how.reply.has_seed = true;
        r->how.reply.seed = (uint64_t)seed;
    }
    r->how.reply.ignore_eos = field_flag(object, "ignore_eos", false);
    read_stops(r, object, "stop");
    read_bias(r, object);
}

void read_max_tokens(Request *r, const Field *object, const char *key) {
    int64_t most = field_integer(object, key, 1, INT64_MAX, r->how.reply.max_tokens);
    r->how.reply.max_tokens = MIN(most, INT32_MAX);
}

void read_logprobs(Request *r, const Field *body) {
    weir_generate_options *reply = &r->how.reply;
    reply->top_logprobs = field_integer(body, "top_logprobs", 0, WEIR_MAX_TOP_LOGPROBS, 0);
    reply->logprobs = field_flag(body, "logprobs", false) || reply->top_logprobs;
}

static bool mentions(Str text, const char *word) {
    return str_find(text, str_from(word), 0) != STR_NOT_FOUND;
}

weir_thinking read_effort(Request *r, const Field *object, const char *key) {
    Str level = field_text(object, key);
    if (!level.size || str_is(level, "default")) return WEIR_THINKING_DEFAULT;
    if (str_is(level, "none") || str_is(level, "off") || str_is(level, "disabled")) return WEIR_THINKING_OFF;
    /* New levels keep appearing at both ends: "minimal", "xhigh", "max". */
    bool low = mentions(level, "low") || mentions(level, "min"),
         high = mentions(level, "high") || mentions(level, "max") || mentions(level, "ultra");
    r->how.chat.effort = high ? WEIR_EFFORT_HIGH : low ? WEIR_EFFORT_LOW : WEIR_EFFORT_MEDIUM;
    return WEIR_THINKING_ON;
}

void request_thinking(Request *r, weir_thinking thinking) {
    if (thinking != WEIR_THINKING_DEFAULT) r->how.chat.thinking = thinking;
}

void read_thinking(Request *r, const Field *thinking) {
    if (!thinking->value) return;
    Field type = field_member(thinking, "type");
    Str mode = json_str(type.value);
    if (!str_is(mode, "enabled") && !str_is(mode, "adaptive") && !str_is(mode, "disabled"))
        field_refuse(&type, "must be enabled, adaptive or disabled");
    request_thinking(r, str_is(mode, "disabled") ? WEIR_THINKING_OFF : WEIR_THINKING_ON);
    int64_t budget = field_integer(thinking, "budget_tokens", 0, INT64_MAX, -1);
    if (budget >= 0) r->how.reply.thinking_budget = budget ? (uint64_t)budget : WEIR_NONE;
}

void read_template_arguments(Request *r, const Field *body) {
    Field arguments = field_object(body, "chat_template_kwargs");
    if (json_get(arguments.value, "enable_thinking"))
        request_thinking(r, field_flag(&arguments, "enable_thinking", true) ? WEIR_THINKING_ON
                                                                            : WEIR_THINKING_OFF);
    r->how.chat.preserve_thinking =
        field_flag(&arguments, "preserve_thinking", r->how.chat.preserve_thinking);
    r->how.chat.template_arguments = request_keep_json(r, arguments.value);
}

void request_output(Request *r, const Field *field, weir_output output, weir_text constraint) {
    if (constraint.size > REQUEST_MAX_SCHEMA)
        field_refuse(field, "is over the limit of %d MiB", REQUEST_MAX_SCHEMA >> 20);
    r->how.reply.output = output;
    r->how.reply.constraint = constraint;
    field_path(field, r->output_field, sizeof r->output_field);
}

void read_output_format(Request *r, const Field *format) {
    if (!format->value) return;
    Field type = field_member(format, "type"), wrapper = field_object(format, "json_schema"),
          schema = field_member(wrapper.value ? &wrapper : format, "schema");
    Str name = json_str(type.value);
    if (str_is(name, "json_schema") || (str_is(name, "json_object") && schema.value)) {
        if (!json_is(schema.value, JSON_OBJECT) && !json_is(schema.value, JSON_BOOL))
            field_refuse(&schema, "must be a JSON Schema");
        request_output(r, format, WEIR_OUTPUT_SCHEMA, request_keep_json(r, schema.value));
    } else if (str_is(name, "json_object")) {
        request_output(r, format, WEIR_OUTPUT_JSON, (weir_text){0});
    } else if (str_is(name, "regex")) {
        request_output(r, format, WEIR_OUTPUT_REGEX, text_of_str(field_required_text(format, "regex")));
    } else if (!str_is(name, "text")) {
        field_refuse(&type, "must be text, json_object, json_schema or regex");
    }
}
