#include "decode/grammar/schema.h"

enum { MAX_INDENT = 32 };

static Rule one_of_bytes(GrammarBuilder *b, const char *bytes) {
    uint32_t set[8] = {0};
    for (; *bytes; bytes++) set[*bytes / 32] |= 1u << *bytes % 32;
    return rule_bytes(b, set);
}

/* Enough for compact and for indented JSON, and too little for a model to get lost in. */
static Rule gap(GrammarBuilder *b) {
    Rule indent = grammar_repeat(b, one_of_bytes(b, " \t"), 0, MAX_INDENT);
    return GRAMMAR_CHOICE(b, RULE_EMPTY, one_of_bytes(b, " "),
                          GRAMMAR_SEQUENCE(b, one_of_bytes(b, "\n"), indent));
}

Rule json_comma(GrammarBuilder *builder) {
    return GRAMMAR_SEQUENCE(builder, one_of_bytes(builder, ","), gap(builder));
}

Rule json_quoted(GrammarBuilder *builder, Rule text) {
    Rule quote = one_of_bytes(builder, "\"");
    return GRAMMAR_SEQUENCE(builder, quote, text, quote);
}

Rule json_pair(GrammarBuilder *builder, Rule key, Rule value) {
    Rule space = rule_optional(builder, one_of_bytes(builder, " "));
    return GRAMMAR_SEQUENCE(builder, key, one_of_bytes(builder, ":"), space, value);
}

Rule json_enclosed(GrammarBuilder *builder, const char brackets[2], Rule content, bool may_be_empty) {
    Rule inside = GRAMMAR_SEQUENCE(builder, content, gap(builder));
    return GRAMMAR_SEQUENCE(builder, grammar_literal(builder, (Str){brackets, 1}), gap(builder),
                            may_be_empty ? rule_optional(builder, inside) : inside,
                            grammar_literal(builder, (Str){brackets + 1, 1}));
}

static Rule scalar(GrammarBuilder *builder, const Json *value) {
    if (!type_of(value)) return RULE_NOTHING;
    Buffer text = {0};
    json_write(&text, value);
    Rule rule = text.failed ? builder_fail_memory(builder) : grammar_literal(builder, buffer_str(&text));
    buffer_free(&text);
    return rule;
}

Rule json_constant(GrammarBuilder *builder, const Json *value) {
    if (value->type != JSON_ARRAY && value->type != JSON_OBJECT) return scalar(builder, value);
    bool is_array = value->type == JSON_ARRAY;
    Words pieces = {0};
    for (size_t i = 0; i < value->count && builder_spend(builder, 1); i++) {
        if (i) words_add(&pieces, json_comma(builder));
        Rule piece = json_constant(builder, is_array ? &value->items[i] : &value->members[i].value);
        Json key = json_string_value(is_array ? STR("") : value->members[i].key);
        words_add(&pieces, is_array ? piece : json_pair(builder, scalar(builder, &key), piece));
    }
    Rule content = rule_sequence_of(builder, &pieces);
    return json_enclosed(builder, is_array ? "[]" : "{}", value->count ? content : RULE_NOTHING,
                         !value->count);
}

static Rule list_of(GrammarBuilder *b, const char brackets[2], Rule item) {
    Rule more = grammar_repeat(b, GRAMMAR_SEQUENCE(b, json_comma(b), item), 0, GRAMMAR_UNBOUNDED);
    return json_enclosed(b, brackets, GRAMMAR_SEQUENCE(b, item, more), true);
}

/* `any` is the call that stands for a nested value. */
static Rule any_of_types(GrammarBuilder *b, uint32_t types, Rule any) {
    Rule string = json_quoted(b, rule_any_text(b, 0, GRAMMAR_UNBOUNDED, SPELLING_JSON));
    Words ways = {0};
    if (types & TYPE_NULL) words_add(&ways, grammar_literal(b, STR("null")));
    if (types & TYPE_BOOLEAN)
        words_add_pair(&ways, grammar_literal(b, STR("true")), grammar_literal(b, STR("false")));
    if (types & TYPE_NUMBER)
        words_add(&ways, rule_numbers(b, (Numbers){.integers = !(types & TYPE_FRACTION)}));
    if (types & TYPE_STRING) words_add(&ways, string);
    if (types & TYPE_ARRAY) words_add(&ways, list_of(b, "[]", any));
    if (types & TYPE_OBJECT) words_add(&ways, list_of(b, "{}", json_pair(b, string, any)));
    return rule_choice_of(b, &ways);
}

Rule json_any(GrammarBuilder *builder, uint32_t types) {
    if (!builder_ok(builder)) return RULE_NOTHING;
    /* This is what a lenient schema falls back on, so it must work when the allowance is spent. */
    uint64_t work = builder->work;
    builder->work = 0;
    if (builder->any_json == RULE_NOTHING) {
        builder->any_json = rule_call(builder);
        rule_set_link(builder, builder->any_json, any_of_types(builder, TYPE_ANY, builder->any_json));
        rules_settle(builder, builder->any_json);
    }
    Rule rule = types == TYPE_ANY ? builder->any_json : any_of_types(builder, types, builder->any_json);
    builder->work = work;
    return rule;
}

Rule grammar_json_object(GrammarBuilder *builder) {
    return json_any(builder, TYPE_OBJECT);
}
