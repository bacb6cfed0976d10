#include "text/reply/format.h"

#include "base/size.h"

// clang-format off
#define T(text) {text, sizeof(text) - 1}
#define OR MARKUP_OR
#define ALSO MARKUP_ALSO
#define ID MARKUP_ID
#define NAME MARKUP_NAME

#define THINK T("<think>"), T("</think>"), T("\n"), T("\n\n")
#define COHERE(answer) T("<|START_THINKING|>"), T("<|END_THINKING|>"), \
    .answer_open = T("<|START_" answer "|>"), T("<|END_" answer "|>")
/* The rest of any Harmony header. */
#define OTHER_HEADER(start) ALSO start "<|message|>" ALSO start "<|constrain|>" ID "<|message|>"

/* The first that fits a template is its own. */
const ReasoningFormat reasoning_formats[] = {
    /* Harmony: gpt-oss */
    {T("<|channel|>analysis<|message|>"), T("<|end|>"),
     .answer_open = T("<|channel|>final<|message|>" OR "<|channel|>final <|constrain|>json<|message|>" OR
                      "<|channel|>commentary<|message|>"
                      OTHER_HEADER("<|channel|>" ID) OTHER_HEADER("to=" ID "<|channel|>" ID)),
     T("<|end|>"), T("<|start|>assistant"), T("<|channel|>analysis")},
    /* Muse */
    {T(" to=self<|message|>"), T("<|eom|>"),
     .answer_open = T(" to=user<|message|>" OR "<|message|>" ALSO "to=" ID "<|message|>"),
     T("<|eom|>"), T("<|start|>assistant"), T(" to=self")},
    /* Solar Open */
    {T("<|think|>"), T("<|end|>"), .answer_open = T("<|content|>"), T("<|end|>"), T("<|begin|>assistant"),
     T("<|begin|>assistant")},
    /* Gemma 4 */
    {T("<|channel>thought"), T("<channel|>"), T("\n")},
    /* Cohere's mixtures of experts, then Command R7B and A */
    {COHERE("TEXT")},
    {COHERE("RESPONSE")},
    /* ERNIE 4.5 and Granite 3.3, then Hunyuan */
    {THINK, T("<response>"), T("</response>")},
    {THINK, T("<answer>"), T("</answer>")},
    /* Hunyuan 3 */
    {T("<think:opensource>"), T("</think:opensource>"), .mention = T("<think{}>")},
    /* MiniMax M3 */
    {T("<mm:think>"), T("</mm:think>")},
    /* Qwen, DeepSeek, GLM, Nemotron, LFM2.5 and most others */
    {THINK},
    /* Magistral, Ministral 3 */
    {T("[THINK]"), T("[/THINK]")},
    /* Seed-OSS */
    {T("<seed:think>"), T("</seed:think>")},
    /* Apriel */
    {T("Here are my reasoning steps:"), T("[BEGIN FINAL RESPONSE]"), T("\n"), T("\n")},
};

#define XML_CALL T("<function="), T(">\n"), T("</function>\n"), T("<parameter=")
#define JSON_CALL(member) T("{\"name\": \""), T("\", \"" member "\": "), T("}"), .arguments_member = member
#define JSON_LIST(open, close) T(open "["), T("]" close), JSON_CALL("arguments"), .separator = T(", "), \
    .shared_block = true
#define FENCED_CALL(before, after) T(before), T("\n```json\n"), T("\n```" after), .separator = T("\n"), \
    .shared_block = true
#define DEEPSEEK_BLOCK T("<｜tool▁calls▁begin｜>"), T("<｜tool▁calls▁end｜>")
#define DSML(tag, block) T("<" tag block ">\n"), T("</" tag block ">"), T("<" tag "invoke name=\""), T("\">\n"), \
    T("</" tag "invoke>\n" OR "\n</" tag "invoke>\n"), T("<" tag "parameter name=\""), T("\" string=\"false\">"), \
    T("</" tag "parameter>\n"), T("\" string=\"true\">"), .shared_block = true
#define HY(tag) "<" tag ":opensource>"

const CallFormat call_formats[] = {
    /* Qwen 2.5 and 3, Hermes, Granite 4, SmolLM3, ERNIE 4.5, Ling 2.0 */
    {T("<tool_call>\n"), T("\n</tool_call>"), JSON_CALL("arguments"), .separator = T("\n" OR ""),
     .mention = T("<tool_call>")},
    /* Qwen3-Coder, Qwen3.5, Nemotron 3 */
    {T("<tool_call>\n"), T("</tool_call>"), XML_CALL, T(">\n"), T("\n</parameter>\n"), .separator = T("\n" OR "")},
    /* Seed-OSS */
    {T("<seed:tool_call>\n"), T("</seed:tool_call>"), XML_CALL, T(">"), T("</parameter>\n"),
     .separator = T("\n")},
    /* GLM 4.7, then 4.6 */
    {T("<tool_call>"), T("</tool_call>"),
     .before_key = T("<arg_key>"), T("</arg_key><arg_value>"), T("</arg_value>")},
    {T("<tool_call>"), T("</tool_call>"), .after_name = T("\n"),
     .before_key = T("<arg_key>"), T("</arg_key>\n<arg_value>"), T("</arg_value>\n"), .separator = T("\n")},
    /* Hunyuan 3, then the earlier ones */
    {T(HY("tool_calls") "\n"), T(HY("/tool_calls")), T(HY("tool_call")), T(HY("tool_sep") "\n"),
     T(HY("/tool_call") "\n"), T(HY("arg_key")), T(HY("/arg_key") "\n" HY("arg_value")), T(HY("/arg_value") "\n"),
     .shared_block = true},
    {T("<tool_calls>"), T("</tool_calls>"), FENCED_CALL("<tool_call>", "</tool_call>")},
    /* MiniMax M2, then M1 */
    {T("<minimax:tool_call>\n"), T("</minimax:tool_call>"), T("<invoke name=\""), T("\">\n"), T("</invoke>\n"),
     T("<parameter name=\""), T("\">"), T("</parameter>\n"), .shared_block = true},
    {T("<tool_calls>\n"), T("\n</tool_calls>"), JSON_CALL("arguments"), .separator = T("\n"), .shared_block = true},
    /* DeepSeek V4.1, V4, V3.2, V3.1 and R1 */
    {DSML("｜DSML｜ ", "calls")},
    {DSML("｜DSML｜", "tool_calls")},
    {DSML("｜DSML｜", "function_calls")},
    {DEEPSEEK_BLOCK, T("<｜tool▁call▁begin｜>"), T("<｜tool▁sep｜>"), T("<｜tool▁call▁end｜>"), .shared_block = true},
    {DEEPSEEK_BLOCK, FENCED_CALL("<｜tool▁call▁begin｜>function<｜tool▁sep｜>", "<｜tool▁call▁end｜>")},
    /* Gemma 4 */
    {T("<|tool_call>"), T("<tool_call|>"), T("call:"), .notation = NOTATION_QUOTED, T("<|\"|>")},
    /* LFM2 and 2.5 */
    {T("<|tool_call_start|>["), T("]<|tool_call_end|>"), .notation = NOTATION_PYTHON, .separator = T(", "),
     .shared_block = true, T("List of tools: ")},
    /* Harmony. The template puts the recipient before the channel, and the model as a rule after it */
    {.before_name = T(" to=functions." OR "<|channel|>commentary to=functions." OR "<|channel|>analysis to=functions."),
     T("<|channel|>commentary json<|message|>" OR "<|channel|>commentary <|constrain|>json<|message|>" OR
       " <|constrain|>json<|message|>" OR " json<|message|>" OR " code<|message|>" OR "<|message|>"
       ALSO "<|constrain|>" ID "<|message|>" OTHER_HEADER("<|channel|>" ID)),
     .separator = T("<|end|><|start|>assistant")},
    /* Muse */
    {T(""), T("</atem:function_calls>"),
     T(" to=" NAME "<|message|><atem:function_calls>\n<atem:invoke name=\"" ALSO "<atem:invoke name=\""),
     T("\">\n"), T("</atem:invoke>\n"), T("<atem:parameter name=\""), T("\">"), T("</atem:parameter>\n"),
     .separator = T("<|eom|><|start|>assistant" ALSO "")},
    /* Cohere */
    {T("<|START_ACTION|>[\n    "), T("\n]<|END_ACTION|>"), T("{\"tool_call_id\": \"" ID "\", \"tool_name\": \""),
     T("\", \"parameters\": "), T("}"), .arguments_member = "parameters", T(",\n    "), .shared_block = true},
    /* Kimi K2 */
    {T("<|tool_calls_section_begin|>"), T("<|tool_calls_section_end|>"), T("<|tool_call_begin|>functions."),
     T(":" ID "<|tool_call_argument_begin|>"), T("<|tool_call_end|>"), .shared_block = true},
    /* Solar Open */
    {T("<|tool_calls|>"), T(""), T("<|tool_call:begin|>" ID "<|tool_call:name|>"), T("<|tool_call:args|>"),
     T("<|tool_call:end|>"), .shared_block = true},
    /* Devstral and Ministral 3, Mistral Small 3.2, then Mistral Nemo */
    {T("[TOOL_CALLS]"), .after_name = T("[ARGS]")},
    {T("[TOOL_CALLS]"), .after_name = T("[CALL_ID]" ID "[ARGS]" OR "[ARGS]")},
    {T("[TOOL_CALLS]["), T("]"), T("{\"name\": \""), T("\", \"arguments\": "), T("}" OR ", \"id\": \"" ID "\"}"),
     .arguments_member = "arguments", T(", "), .shared_block = true},
    /* Nemotron Nano 2 and Nemotron-H, Granite 3, Apriel */
    {JSON_LIST("<TOOLCALL>", "</TOOLCALL>"), T("<TOOLCALL>")},
    {JSON_LIST("<|tool_call|>", ""), T("<|tool_call|>")},
    {JSON_LIST("<tool_calls>", "</tool_calls>")},
    /* Apertus */
    {T("<|tools_prefix|>["), T("]<|tools_suffix|>"), T("{\""), T("\": "), T("}"), .separator = T(", "),
     .shared_block = true},
    /* GigaChat 3.1 */
    {T("<|function_call|>"), T(""), JSON_CALL("arguments")},
    /* Functionary 3.1 */
    {T("<function="), T("</function>"), .after_name = T(">")},
    /* Llama 3 */
    {T(""), T(""), JSON_CALL("parameters"), .separator = T("; "), .shared_block = true},
};
// clang-format on

const size_t reasoning_format_count = COUNT_OF(reasoning_formats), call_format_count = COUNT_OF(call_formats);

static bool contains(Str text, Str part) {
    return str_find(text, part, 0) != STR_NOT_FOUND;
}

static bool is_mentioned(const ReasoningFormat *f, Str source) {
    if (f->mention.size) return contains(source, f->mention);
    return (contains(source, f->open) || contains(source, f->close)) &&
           (!f->answer_open.size || contains(source, f->answer_open));
}

const ReasoningFormat *reasoning_format_of(Str template_source) {
    for (size_t i = 0; i < reasoning_format_count; i++)
        if (is_mentioned(&reasoning_formats[i], template_source)) return &reasoning_formats[i];
    return NULL;
}

Str call_format_opener(const CallFormat *f) {
    return str_trim(f->open.size ? f->open : f->before_name);
}

bool call_format_has(const CallFormat *f, Str text) {
    const Str parts[] = {f->open,       f->close,     f->before_name, f->after_name, f->end,
                         f->before_key, f->after_key, f->after_value, f->quote,      f->separator};
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (contains(parts[i], text)) return true;
    return false;
}

/* With a quote, in NOTATION_QUOTED. */
static void write_value(Buffer *out, const Json *value, Str quote) {
    bool object = json_is(value, JSON_OBJECT);
    if (quote.size && json_is(value, JSON_STRING)) {
        buffer_add(out, quote);
        buffer_add(out, json_str(value));
        buffer_add(out, quote);
        return;
    }
    if (!object && !json_is(value, JSON_ARRAY)) {
        json_write(out, value);
        return;
    }
    buffer_add_byte(out, object ? '{' : '[');
    for (size_t i = 0; i < value->count; i++) {
        if (i) buffer_add(out, quote.size ? STR(",") : STR(", "));
        if (object) {
            (quote.size ? buffer_add : json_write_string)(out, value->members[i].key);
            buffer_add(out, quote.size ? STR(":") : STR(": "));
        }
        write_value(out, object ? &value->members[i].value : &value->items[i], quote);
    }
    buffer_add_byte(out, object ? '}' : ']');
}

void json_write_spaced(Buffer *out, const Json *value) {
    write_value(out, value, STR(""));
}

static void write_keywords(Buffer *out, const Json *arguments) {
    buffer_add_byte(out, '(');
    for (size_t i = 0; i < arguments->count; i++) {
        const Json *value = &arguments->members[i].value;
        if (i) buffer_add(out, STR(", "));
        buffer_add(out, arguments->members[i].key);
        buffer_add_byte(out, '=');
        if (value->type == JSON_NULL || value->type == JSON_BOOL)
            buffer_add(out, value->type == JSON_NULL ? STR("None")
                            : value->boolean         ? STR("True")
                                                     : STR("False"));
        else
            json_write_spaced(out, value);
    }
    buffer_add_byte(out, ')');
}

static void write_pairs(Buffer *out, const CallFormat *f, const Json *arguments) {
    for (size_t i = 0; i < arguments->count; i++) {
        const JsonMember *member = &arguments->members[i];
        bool is_string = member->value.type == JSON_STRING;
        buffer_add(out, f->before_key);
        buffer_add(out, member->key);
        buffer_add(out, is_string && f->after_string_key.size ? f->after_string_key : f->after_key);
        if (is_string)
            buffer_add(out, json_str(&member->value));
        else
            json_write_spaced(out, &member->value);
        buffer_add(out, f->after_value);
    }
}

void call_write_start(Buffer *out, const CallFormat *f, Str id, Str name, const Json *arguments) {
    const Str head[] = {f->open, f->before_name, STR(NAME), f->after_name};
    for (size_t i = 0; i < COUNT_OF(head); i++) markup_write(out, head[i], id, name);
    if (f->before_key.size)
        write_pairs(out, f, arguments);
    else if (f->notation == NOTATION_PYTHON)
        write_keywords(out, arguments);
    else
        write_value(out, arguments, f->quote);
}

void call_write_end(Buffer *out, const CallFormat *f) {
    markup_write(out, f->end, STR(""), STR(""));
    buffer_add(out, f->close);
}
