#include "decode/reply_grammar.h"

#include "base/size.h"

/* Whose arguments keep to their schemas. The grammar is built with the first of these that fits the limits.
 */
typedef enum Reach { REACH_ALL, REACH_STRICT, REACH_NONE } Reach;

typedef struct Writer {
    const Demands *demands;
    const Tokenizer *tokenizer;
    GrammarBuilder *b;
    Reach reach;
    Arena arena;
    bool failed; /* for want of memory */
} Writer;

static Rule optional(Writer *w, Rule rule) {
    return grammar_repeat(w->b, rule, 0, 1);
}

static Rule any_number(Writer *w, Rule rule) {
    return grammar_repeat(w->b, rule, 0, GRAMMAR_UNBOUNDED);
}

static Rule little_space(Writer *w) {
    return grammar_regex(w->b, STR("[ \\n]{0,2}"));
}

/* Text in which the model's control tokens may stand for themselves. */
static Rule tagged_text(Writer *w, Str text) {
    TokenList tokens = {0};
    Error ignored;
    w->failed |= text.size && !tokenizer_encode(w->tokenizer, text, NULL, 0, &tokens, &ignored);
    Rule rule = RULE_EMPTY;
    for (size_t i = 0; i < tokens.count; i++) {
        Str piece = tokenizer_piece(w->tokenizer, tokens.ids[i]);
        size_t at = str_find(text, piece, 0);
        if (!tokenizer_is_control(w->tokenizer, tokens.ids[i]) || at == STR_NOT_FOUND) continue;
        rule = GRAMMAR_SEQUENCE(w->b, rule, grammar_literal(w->b, str_slice(text, 0, at)),
                                grammar_tag(w->b, piece, tokens.ids[i]));
        text = str_slice(text, at + piece.size, text.size);
    }
    token_list_free(&tokens);
    return GRAMMAR_SEQUENCE(w->b, rule, grammar_literal(w->b, text));
}

static Rule filled(Writer *w, Str spelling, Str name) {
    size_t size = markup_text_size(spelling);
    Rule text = tagged_text(w, str_slice(spelling, 0, size));
    if (size == spelling.size) return text;
    Rule hole = spelling.data[size] == *MARKUP_NAME ? grammar_literal(w->b, name)
                                                    : grammar_regex(w->b, STR("[-0-9A-Z_a-z]{1,48}"));
    return GRAMMAR_SEQUENCE(w->b, text, hole, filled(w, str_slice(spelling, size + 1, spelling.size), name));
}

static Rule markup_naming(Writer *w, Str marker, Str name) {
    Rule rule = RULE_NOTHING;
    Str spelling;
    for (size_t at = 0; markup_next_spelling(markup_usual(marker), &at, &spelling);)
        rule = GRAMMAR_CHOICE(w->b, rule, filled(w, spelling, name));
    return rule;
}

static Rule markup(Writer *w, Str marker) {
    return markup_naming(w, marker, STR(""));
}

static SchemaOptions argument_options(Writer *w, const Json *root) {
    const CallFormat *f = w->demands->calls;
    return (SchemaOptions){root,
                           .lenient = true,
                           .any_order = true,
                           str_trim(f->after_value),
                           {f->notation == NOTATION_PYTHON, f->quote, markup(w, f->quote)}};
}

/* ---- Arguments one by one: keys with bare values, or Python's keywords ---- */

typedef struct Property {
    Str name;
    const Json *schema;
    bool required;
} Property;

enum { MAX_PROPERTIES = 1024 };

typedef struct Properties {
    Property list[MAX_PROPERTIES];
    size_t count;
} Properties;

static Property *property_named(Properties *all, Str name) {
    for (size_t i = 0; i < all->count; i++)
        if (str_equal(all->list[i].name, name)) return &all->list[i];
    if (all->count == MAX_PROPERTIES) return NULL;
    all->list[all->count] = (Property){name};
    return &all->list[all->count++];
}

static void collect_properties(void *context, const Json *schema, bool certain) {
    const Json *properties = json_get(schema, "properties"), *required = json_get(schema, "required");
    for (size_t i = 0; json_is(properties, JSON_OBJECT) && i < properties->count; i++) {
        Property *property = property_named(context, properties->members[i].key);
        if (property && !property->schema) property->schema = &properties->members[i].value;
    }
    for (size_t i = 0; certain && i < json_length(required); i++) {
        Property *property = property_named(context, json_str(json_at(required, i)));
        if (property) property->required = true;
    }
}

static bool is_python(const Writer *w) {
    return w->demands->calls->notation == NOTATION_PYTHON;
}

static Rule after_key(Writer *w, unsigned types) {
    enum { STRINGS = ADMITS_STRING | ADMITS_SOME_STRINGS };
    const CallFormat *f = w->demands->calls;
    if (!f->after_string_key.size) return markup(w, f->after_key);
    return GRAMMAR_CHOICE(w->b, types & STRINGS ? markup(w, f->after_string_key) : RULE_NOTHING,
                          types & ~STRINGS ? markup(w, f->after_key) : RULE_NOTHING);
}

static Rule pair(Writer *w, Rule key, const Json *schema, const Json *root) {
    const CallFormat *f = w->demands->calls;
    SchemaOptions options = argument_options(w, root);
    Rule value = schema || is_python(w) ? grammar_schema(w->b, schema, options)
                                        : grammar_text_without(w->b, options.bare_until);
    if (is_python(w)) return GRAMMAR_SEQUENCE(w->b, key, grammar_literal(w->b, STR("=")), value);
    return GRAMMAR_SEQUENCE(w->b, markup(w, f->before_key), key, after_key(w, schema_types(schema, root)),
                            value, markup(w, f->after_value));
}

static Rule between_pairs(Writer *w) {
    return is_python(w) ? grammar_regex(w->b, STR(", ?")) : RULE_EMPTY;
}

static Rule any_pairs(Writer *w, const Json *schema, const Json *root) {
    Str key = is_python(w) ? STR("[-\\w]{1,64}") : STR("[^<>\"\\s\\x00][^<>\"\\n\\x00]{0,63}");
    Rule one = pair(w, grammar_regex(w->b, key), schema, root);
    return optional(
        w, GRAMMAR_SEQUENCE(w->b, one, any_number(w, GRAMMAR_SEQUENCE(w->b, between_pairs(w), one))));
}

static Rule pairs(Writer *w, const Json *schema) {
    Properties *all = mem_alloc(1, sizeof *all);
    if (all) schema_walk(schema, schema, collect_properties, all);
    GrammarMember *members = all ? ARENA_NEW(&w->arena, GrammarMember, all->count) : NULL;
    w->failed |= !members;
    size_t count = 0;
    for (size_t i = 0; members && i < all->count; i++) {
        const Property *p = &all->list[i];
        if (p->name.size && json_bool(p->schema, true))
            members[count++] =
                (GrammarMember){pair(w, grammar_literal(w->b, p->name), p->schema, schema), p->required};
    }
    mem_free(all);
    const Json *others = json_get(schema, "additionalProperties");
    if (count) return grammar_any_order(w->b, members, count, between_pairs(w));
    return json_bool(others, others || !json_get(schema, "properties")) ? any_pairs(w, others, schema)
                                                                        : RULE_EMPTY;
}

/* ---- Calls ---- */

/* Arguments are an object, whether or not the schema says so. */
static Rule object(Writer *w, const Json *schema) {
    JsonMember *members = ARENA_NEW(&w->arena, JsonMember, schema->count + 1);
    w->failed |= !members;
    if (!members) return RULE_NOTHING;
    Json typed = {JSON_OBJECT, .members = members};
    for (size_t i = 0; i < schema->count; i++)
        if (!str_is(schema->members[i].key, "type")) members[typed.count++] = schema->members[i];
    members[typed.count++] = (JsonMember){STR("type"), {JSON_STRING, sizeof "object" - 1, .text = "object"}};
    return grammar_schema(w->b, &typed, argument_options(w, schema));
}

static Rule arguments(Writer *w, const Tool *tool) {
    bool enforced = w->reach == REACH_ALL || (w->reach == REACH_STRICT && tool->strict);
    if (!w->demands->calls->before_key.size && !is_python(w))
        return !tool->parameters ? grammar_literal(w->b, STR("{}"))
                                 : object(w, enforced ? tool->parameters : &(Json){JSON_OBJECT});
    Rule all = !tool->parameters ? RULE_EMPTY
               : enforced        ? pairs(w, tool->parameters)
                                 : any_pairs(w, NULL, NULL);
    if (!is_python(w)) return all;
    return GRAMMAR_SEQUENCE(w->b, grammar_literal(w->b, STR("(")), all, grammar_literal(w->b, STR(")")));
}

static Rule call(Writer *w) {
    const Demands *d = w->demands;
    const CallFormat *f = d->calls;
    Rule *tools = ARENA_NEW(&w->arena, Rule, d->tool_count), after_name = markup(w, f->after_name);
    bool heads_differ = str_find(f->before_name, STR(MARKUP_NAME), 0) != STR_NOT_FOUND;
    size_t count = 0;
    w->failed |= !tools;
    for (const Tool *tool = d->tools; tools && tool < d->tools + d->tool_count; tool++)
        if (!d->tool_name.size || str_equal(tool->name, d->tool_name))
            tools[count++] = GRAMMAR_SEQUENCE(
                w->b, heads_differ ? markup_naming(w, f->before_name, tool->name) : RULE_EMPTY,
                grammar_literal(w->b, tool->name), after_name, arguments(w, tool));
    return GRAMMAR_SEQUENCE(w->b, heads_differ ? RULE_EMPTY : markup(w, f->before_name),
                            grammar_choice(w->b, tools, count), markup(w, f->end));
}

/* One or more, but only one of a tool that was asked for by name. */
static Rule several(Writer *w, Rule rule) {
    Rule another = GRAMMAR_SEQUENCE(w->b, markup(w, w->demands->calls->separator), rule);
    return w->demands->tool_name.size ? rule : GRAMMAR_SEQUENCE(w->b, rule, any_number(w, another));
}

static Rule block(Writer *w) {
    const CallFormat *f = w->demands->calls;
    return GRAMMAR_SEQUENCE(w->b, markup(w, f->open), f->shared_block ? several(w, call(w)) : call(w),
                            markup(w, f->close));
}

/* A model that ends its last call with a newline must not be driven into another. */
static Rule only_calls(Writer *w) {
    const Demands *d = w->demands;
    return GRAMMAR_SEQUENCE(w->b, little_space(w), d->calls->shared_block ? block(w) : several(w, block(w)),
                            d->tool_name.size ? RULE_EMPTY : optional(w, grammar_literal(w->b, STR("\n"))));
}

/* ---- The reply ---- */

static bool may_call(const Demands *d) {
    return d->tool_count && d->calls && d->choice != TOOLS_NONE;
}

/* A pattern may start or end with white space, so there the framing is fixed. */
static Rule gap(Writer *w, Str usual) {
    return w->demands->output == OUTPUT_REGEX ? grammar_literal(w->b, usual) : little_space(w);
}

static bool has_answer_tags(const Demands *d) {
    return d->reasoning && d->reasoning->answer_open.size;
}

static Rule answer_open(Writer *w) {
    const Demands *d = w->demands;
    if (!has_answer_tags(d) || d->start == START_ANSWER) return RULE_EMPTY;
    Rule open = markup(w, d->reasoning->answer_open);
    return has_messages(d->reasoning) ? open : optional(w, GRAMMAR_SEQUENCE(w->b, open, gap(w, STR(""))));
}

/* The last message has none. */
static Rule answer_close(Writer *w) {
    const ReasoningFormat *f = w->demands->reasoning;
    if (!has_answer_tags(w->demands) || has_messages(f)) return RULE_EMPTY;
    return optional(w, GRAMMAR_SEQUENCE(w->b, gap(w, STR("")), markup(w, f->answer_close), gap(w, STR(""))));
}

static Rule text_and_calls(Writer *w) {
    const Demands *d = w->demands;
    if (!d->calls->open.size) { /* an answer is a call if it starts as an object */
        Rule text = grammar_regex(w->b, STR("\\s*([^{\\s][\\s\\S]*)?"));
        return may_call(d) ? GRAMMAR_CHOICE(w->b, text, only_calls(w)) : text;
    }
    Rule text = grammar_text_without(w->b, call_format_opener(d->calls));
    if (!may_call(d)) return text;
    return GRAMMAR_SEQUENCE(w->b, text,
                            any_number(w, GRAMMAR_SEQUENCE(w->b, answer_close(w), block(w), text)));
}

/* Messages of text, and then perhaps calls. */
static Rule messages(Writer *w) {
    const Demands *d = w->demands;
    const ReasoningFormat *f = d->reasoning;
    Rule text = grammar_text_without(w->b, f->answer_close);
    Rule next = GRAMMAR_SEQUENCE(w->b, markup(w, f->answer_close), markup(w, f->next_message));
    Rule texts =
        GRAMMAR_SEQUENCE(w->b, answer_open(w), text,
                         any_number(w, GRAMMAR_SEQUENCE(w->b, next, markup(w, f->answer_open), text)));
    if (!may_call(d)) return GRAMMAR_SEQUENCE(w->b, texts, optional(w, markup(w, f->answer_close)));
    Rule calls = only_calls(w);
    Rule rest =
        GRAMMAR_CHOICE(w->b, RULE_EMPTY, markup(w, f->answer_close), GRAMMAR_SEQUENCE(w->b, next, calls));
    return GRAMMAR_CHOICE(w->b, GRAMMAR_SEQUENCE(w->b, texts, rest),
                          d->start == START_ANSWER ? RULE_NOTHING : calls);
}

static Rule framed(Writer *w, Rule rule) {
    return GRAMMAR_SEQUENCE(w->b, answer_open(w), rule, answer_close(w));
}

/* In place of the answer. */
static Rule calling_answer(Writer *w) {
    const Demands *d = w->demands;
    if (!has_messages(d->reasoning)) return framed(w, only_calls(w));
    if (d->start != START_ANSWER) return only_calls(w);
    return GRAMMAR_SEQUENCE(w->b, markup(w, d->reasoning->answer_close),
                            markup(w, d->reasoning->next_message), only_calls(w));
}

static Rule answer(Writer *w, const Json *schema) {
    const Demands *d = w->demands;
    if (d->choice == TOOLS_REQUIRED) return calling_answer(w);
    if (d->output == OUTPUT_TEXT)
        return has_messages(d->reasoning) ? messages(w) : framed(w, text_and_calls(w));
    Rule output = d->output == OUTPUT_JSON     ? grammar_json_object(w->b)
                  : d->output == OUTPUT_SCHEMA ? grammar_schema(w->b, schema, (SchemaOptions){0})
                                               : grammar_regex(w->b, d->constraint);
    return GRAMMAR_CHOICE(w->b, framed(w, output), may_call(d) ? calling_answer(w) : RULE_NOTHING);
}

static Rule after_reasoning(Writer *w, Rule rule) {
    const Demands *d = w->demands;
    const ReasoningFormat *f = d->reasoning;
    if (!f || d->start == START_ANSWER || d->start == START_NO_REASONING) return rule;
    Rule rest = GRAMMAR_SEQUENCE(w->b, grammar_text_without(w->b, f->close), markup(w, f->close),
                                 has_messages(f) ? markup(w, f->next_message) : gap(w, f->after_close), rule);
    if (d->start != START_OPEN) return rest;
    Rule space = has_messages(f) ? RULE_EMPTY : gap(w, STR(""));
    return GRAMMAR_CHOICE(w->b, rule, GRAMMAR_SEQUENCE(w->b, space, markup(w, f->open), rest));
}

bool demands_constrain(const Demands *d) {
    bool strict = false;
    for (size_t i = 0; i < d->tool_count; i++) strict |= d->tools[i].strict;
    return d->output != OUTPUT_TEXT || (d->tool_count && d->calls && (strict || d->choice != TOOLS_AUTO));
}

static Grammar *build(const Demands *d, const Tokenizer *tokenizer, const Json *schema, Reach reach,
                      Error *error) {
    Writer w = {d, tokenizer, grammar_begin(), reach};
    Grammar *grammar = grammar_finish(w.b, after_reasoning(&w, answer(&w, schema)), error);
    arena_free(&w.arena);
    if (!w.failed) return grammar;
    grammar_free(grammar);
    return (void)fail_memory(error), NULL;
}

Grammar *reply_grammar(const Demands *d, const Tokenizer *tokenizer, Error *error) {
    Arena arena = {0};
    const Json *schema = d->output == OUTPUT_SCHEMA ? json_parse(&arena, d->constraint, error) : NULL;
    Grammar *grammar = NULL;
    if (d->output == OUTPUT_SCHEMA && !schema) {
        error_add_context(error, "the schema");
    } else {
        Reach reach = d->choice == TOOLS_REQUIRED ? REACH_ALL : REACH_STRICT;
        do grammar = build(d, tokenizer, schema, reach, error);
        while (!grammar && error->code != ERROR_OUT_OF_MEMORY && may_call(d) && reach++ < REACH_NONE);
    }
    arena_free(&arena);
    return grammar;
}
