#include "text/reply/format.h"

#include "base/size.h"

// clang-format off
#define T(text) {text, sizeof(text) - 1}

static const ReasoningFormat reasoning_formats[] = {
    {T("<think>"), T("</think>"), T("\n"), T("\n\n")},
    {T("[THINK]"), T("[/THINK]")},
    {T("<seed:think>"), T("</seed:think>")},
};

#define XML_CALL T("<function="), T(">\n"), T("</function>\n"), T("<parameter=")
#define JSON_CALL(member) T("{\"name\": \""), T("\", \"" member "\": "), T("}"), .arguments_member = member

const CallFormat call_formats[] = {
    /* Qwen 2.5 and 3, Hermes, Granite 4, SmolLM3 */
    {T("<tool_call>\n"), T("\n</tool_call>"), JSON_CALL("arguments"), .separator = T("\n")},
    /* Qwen3-Coder, Qwen3.5, Nemotron 3 */
    {T("<tool_call>\n"), T("</tool_call>"), XML_CALL, T(">\n"), T("\n</parameter>\n"), .separator = T("\n")},
    /* Seed-OSS */
    {T("<seed:tool_call>\n"), T("</seed:tool_call>"), XML_CALL, T(">"), T("</parameter>\n"),
     .separator = T("\n")},
    /* GLM 4.7, then 4.6 */
    {T("<tool_call>"), T("</tool_call>"),
     .before_key = T("<arg_key>"), T("</arg_key><arg_value>"), T("</arg_value>")},
    {T("<tool_call>"), T("</tool_call>"), .after_name = T("\n"),
     .before_key = T("<arg_key>"), T("</arg_key>\n<arg_value>"), T("</arg_value>\n"), .separator = T("\n")},
    /* MiniMax M2 */
    {T("<minimax:tool_call>\n"), T("</minimax:tool_call>"), T("<invoke name=\""), T("\">\n"), T("</invoke>\n"),
     T("<parameter name=\""), T("\">"), T("</parameter>\n"), .shared_block = true},
    /* DeepSeek V3.1 */
    {T("<｜tool▁calls▁begin｜>"), T("<｜tool▁calls▁end｜>"), T("<｜tool▁call▁begin｜>"), T("<｜tool▁sep｜>"),
     T("<｜tool▁call▁end｜>"), .shared_block = true},
    /* Devstral, Ministral 3 */
    {T("[TOOL_CALLS]"), .after_name = T("[ARGS]")},
    /* Mistral Nemo */
    {T("[TOOL_CALLS]["), T("]"), JSON_CALL("arguments"), .separator = T(", "), .shared_block = true},
    /* Nemotron Nano 2 */
    {T("<TOOLCALL>["), T("]</TOOLCALL>"), JSON_CALL("arguments"), .separator = T(", "), .shared_block = true},
    /* Llama 3 */
    {T(""), T(""), JSON_CALL("parameters"), .separator = T("; "), .shared_block = true},
};
// clang-format on

const size_t call_format_count = COUNT_OF(call_formats);

static bool contains(Str text, Str part) {
    return str_find(text, part, 0) != STR_NOT_FOUND;
}

const ReasoningFormat *reasoning_format_of(Str template_source) {
    for (size_t i = 0; i < COUNT_OF(reasoning_formats); i++)
        if (contains(template_source, reasoning_formats[i].open) ||
            contains(template_source, reasoning_formats[i].close))
            return &reasoning_formats[i];
    return NULL;
}

Str call_format_opener(const CallFormat *f) {
    return str_trim(f->open.size ? f->open : f->before_name);
}

bool call_format_has(const CallFormat *f, Str text) {
    const Str parts[] = {f->open, f->close,      f->before_name, f->after_name,
                         f->end,  f->before_key, f->after_key,   f->after_value};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (contains(parts[i], text)) return true;
    return false;
}

void json_write_spaced(Buffer *out, const Json *value) {
    bool object = json_is(value, JSON_OBJECT);
    if (!object && !json_is(value, JSON_ARRAY)) {
        json_write(out, value);
        return;
    }
    buffer_add_byte(out, object ? '{' : '[');
    for (size_t i = 0; i < value->count; i++) {
        if (i) buffer_add(out, STR(", "));
        if (object) {
            json_write_string(out, value->members[i].key);
            buffer_add(out, STR(": "));
        }
        json_write_spaced(out, object ? &value->members[i].value : &value->items[i]);
    }
    buffer_add_byte(out, object ? '}' : ']');
}

void call_write_start(Buffer *out, const CallFormat *f, Str name, const Json *arguments) {
    const Str head[] = {f->open, f->before_name, name, f->after_name};
    for (size_t i = 0; i < COUNT_OF(head); i++) buffer_add(out, head[i]);
    if (!f->before_key.size) json_write_spaced(out, arguments);
    for (size_t i = 0; f->before_key.size && i < arguments->count; i++) {
        const JsonMember *member = &arguments->members[i];
        buffer_add(out, f->before_key);
        buffer_add(out, member->key);
        buffer_add(out, f->after_key);
        if (member->value.type == JSON_STRING)
            buffer_add(out, json_str(&member->value));
        else
            json_write_spaced(out, &member->value);
        buffer_add(out, f->after_value);
    }
}

void call_write_end(Buffer *out, const CallFormat *f) {
    buffer_add(out, f->end);
    buffer_add(out, f->close);
}
