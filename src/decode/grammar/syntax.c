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

Quotings json_quotings(GrammarBuilder *b, bool of_keys) {
    Dialect dialect = b->dialect;
    if (dialect.quote.size && of_keys) return (Quotings){{{RULE_EMPTY, SPELLING_UTF8, .bare = true}}, 1};
    if (dialect.quote.size) return (Quotings){{{dialect.quote_rule, SPELLING_UTF8, dialect.quote}}, 1};
    return (Quotings){{{one_of_bytes(b, "\""), SPELLING_JSON}, {one_of_bytes(b, "'"), SPELLING_PYTHON}},
                      1 + dialect.python};
}

static Rule bare_key(GrammarBuilder *b) {
    return grammar_regex(b, STR("[^\\s\\x00:\"<{}]+"));
}

Rule json_quoted(GrammarBuilder *b, Quoting quoting, Conditions *conditions) {
    if (quoting.forbidden.size) conditions_forbid(b, conditions, quoting.forbidden);
    if (quoting.bare) conditions_add(conditions, bare_key(b), true);
    return GRAMMAR_SEQUENCE(b, quoting.quote, rule_meeting(b, conditions, quoting.spelling), quoting.quote);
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

/* Whether the dialect's own quotes can hold the text as it is. */
static bool needs_no_escape(Dialect dialect, Str text) {
    if (dialect.quote.size) return str_find(text, dialect.quote, 0) == STR_NOT_FOUND;
    for (size_t i = 0; dialect.python && i < text.size; i++)
        if (text.data[i] == '\'' || text.data[i] == '\\') return false;
    return dialect.python;
}

static Rule container(GrammarBuilder *builder, const Json *value);

/* What the dialect's own quotes hold is listed apart, so that it too forks. */
static Rule one_of(GrammarBuilder *b, const Json *const *values, size_t count) {
    Words ways = {0}, texts = {0};
    Dialect dialect = b->dialect;
    for (size_t i = 0; i < count && builder_ok(b); i++) {
        const Json *value = values[i];
        bool is_string = value->type == JSON_STRING;
        if (value->type == JSON_ARRAY || value->type == JSON_OBJECT)
            words_add(&ways, container(b, value));
        else if (is_string && needs_no_escape(dialect, json_str(value)))
            words_add(&texts, grammar_literal(b, json_str(value)));
        if (value->type < JSON_ARRAY && !(is_string && dialect.quote.size))
            words_add(&ways, scalar(b, value));
        if ((dialect.python || dialect.quote.size) && value->type == JSON_NULL)
            words_add(&ways, grammar_literal(b, STR("None")));
        if (dialect.python && value->type == JSON_BOOL)
            words_add(&ways, grammar_literal(b, value->boolean ? STR("True") : STR("False")));
    }
    if (texts.count || texts.failed) {
        Rule quote = dialect.python ? one_of_bytes(b, "'") : dialect.quote_rule;
        words_add(&ways, GRAMMAR_SEQUENCE(b, quote, rule_forked_choice_of(b, &texts), quote));
    }
    return rule_forked_choice_of(b, &ways);
}

Rule json_constant(GrammarBuilder *builder, const Json *value) {
    return one_of(builder, &value, 1);
}

Rule json_one_of(GrammarBuilder *builder, Buffer *values) {
    Rule rule = values->failed ? builder_fail_memory(builder)
                               : one_of(builder, (const Json *const *)(void *)values->data,
                                        values->size / sizeof(Json *));
    buffer_free(values);
    return rule;
}

Rule json_key(GrammarBuilder *builder, Str name) {
    Json key = json_string_value(name);
    bool bare = builder->dialect.quote.size && rule_matches(builder, bare_key(builder), name);
    return bare ? grammar_literal(builder, name) : json_constant(builder, &key);
}

static Rule container(GrammarBuilder *builder, const Json *value) {
    bool is_array = value->type == JSON_ARRAY;
    Words pieces = {0};
    for (size_t i = 0; i < value->count && builder_spend(builder, 1); i++) {
        if (i) words_add(&pieces, json_comma(builder));
        Rule piece = json_constant(builder, is_array ? &value->items[i] : &value->members[i].value);
        words_add(&pieces,
                  is_array ? piece : json_pair(builder, json_key(builder, value->members[i].key), piece));
    }
    Rule content = rule_sequence_of(builder, &pieces);
    return json_enclosed(builder, is_array ? "[]" : "{}", value->count ? content : RULE_NOTHING,
                         !value->count);
}

static Rule list_of(GrammarBuilder *b, const char brackets[2], Rule item) {
    Rule more = grammar_repeat(b, GRAMMAR_SEQUENCE(b, json_comma(b), item), 0, GRAMMAR_UNBOUNDED);
    return json_enclosed(b, brackets, GRAMMAR_SEQUENCE(b, item, more), true);
}

static Rule any_string(GrammarBuilder *b, bool is_key) {
    Quotings quotings = json_quotings(b, is_key);
    Words ways = {0};
    for (size_t i = 0; i < quotings.count; i++)
        words_add(&ways, json_quoted(b, quotings.at[i], &(Conditions){.max = GRAMMAR_UNBOUNDED}));
    return rule_choice_of(b, &ways);
}

/* `any` is the call that stands for a nested value. */
static Rule any_of_types(GrammarBuilder *b, uint32_t types, Rule any) {
    Words ways = {0};
    if (types & TYPE_NULL) words_add(&ways, json_constant(b, &(Json){JSON_NULL}));
    if (types & TYPE_BOOLEAN)
        words_add_pair(&ways, json_constant(b, &(Json){JSON_BOOL, .boolean = true}),
                       json_constant(b, &(Json){JSON_BOOL}));
    if (types & TYPE_NUMBER)
        words_add(&ways, rule_numbers(b, (Numbers){.integers = !(types & TYPE_FRACTION)}));
    if (types & TYPE_STRING) words_add(&ways, any_string(b, false));
    if (types & TYPE_ARRAY) words_add(&ways, list_of(b, "[]", any));
    if (types & TYPE_OBJECT) words_add(&ways, list_of(b, "{}", json_pair(b, any_string(b, true), any)));
    return rule_choice_of(b, &ways);
}

Rule json_any(GrammarBuilder *builder, uint32_t types) {
    if (!builder_ok(builder)) return RULE_NOTHING;
    /* This is what a lenient schema falls back on, so it must work when the allowance is spent. */
    uint64_t work = builder->work;
    builder->work = 0;
    Rule *any = &builder->any_json[builder->dialect.quote.size ? 2 : builder->dialect.python];
    if (*any == RULE_NOTHING) {
        *any = rule_call(builder);
        rule_set_link(builder, *any, any_of_types(builder, TYPE_ANY, *any));
        rules_settle(builder, *any);
    }
    Rule rule = types == TYPE_ANY ? *any : any_of_types(builder, types, *any);
    builder->work = work;
    return rule;
}

Rule grammar_json_object(GrammarBuilder *builder) {
    return json_any(builder, TYPE_OBJECT);
}
