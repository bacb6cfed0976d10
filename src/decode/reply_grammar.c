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
static Rule markup(Writer *w, Str text) {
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

/* ---- Arguments as keys and bare values ---- */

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

static Rule pair(Writer *w, Rule key, const Json *schema, const Json *root) {
    const CallFormat *f = w->demands->calls;
    Str tag = str_trim(f->after_value);
    Rule value = schema ? grammar_schema(w->b, schema, (SchemaOptions){root, true, true, .bare_until = tag})
                        : grammar_text_without(w->b, tag);
    return GRAMMAR_SEQUENCE(w->b, markup(w, f->before_key), key, markup(w, f->after_key), value,
                            markup(w, f->after_value));
}

static Rule any_pairs(Writer *w, const Json *schema, const Json *root) {
    return any_number(w, pair(w, grammar_regex(w->b, STR("[^<>\"\\s][^<>\"\\n]{0,63}")), schema, root));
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
    if (count) return grammar_any_order(w->b, members, count, RULE_EMPTY);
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
    return grammar_schema(w->b, &typed, (SchemaOptions){schema, .lenient = true, .any_order = true});
}

static Rule arguments(Writer *w, const Tool *tool) {
    bool bare = w->demands->calls->before_key.size;
    bool enforced = w->reach == REACH_ALL || (w->reach == REACH_STRICT && tool->strict);
    if (!tool->parameters) return bare ? RULE_EMPTY : grammar_literal(w->b, STR("{}"));
    if (!enforced) return bare ? any_pairs(w, NULL, NULL) : grammar_json_object(w->b);
    return bare ? pairs(w, tool->parameters) : object(w, tool->parameters);
}

static Rule call(Writer *w) {
    const Demands *d = w->demands;
    Rule *tools = ARENA_NEW(&w->arena, Rule, d->tool_count), after_name = markup(w, d->calls->after_name);
    size_t count = 0;
    w->failed |= !tools;
    for (size_t i = 0; tools && i < d->tool_count; i++)
        if (!d->tool_name.size || str_equal(d->tools[i].name, d->tool_name))
            tools[count++] = GRAMMAR_SEQUENCE(w->b, grammar_literal(w->b, d->tools[i].name), after_name,
                                              arguments(w, &d->tools[i]));
    return GRAMMAR_SEQUENCE(w->b, markup(w, d->calls->before_name), grammar_choice(w->b, tools, count),
                            markup(w, d->calls->end));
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

static Rule text_and_calls(Writer *w) {
    const Demands *d = w->demands;
    if (!d->calls->open.size) { /* an answer is a call if it starts as an object */
        Rule text = grammar_regex(w->b, STR("\\s*([^{\\s][\\s\\S]*)?"));
        return may_call(d) ? GRAMMAR_CHOICE(w->b, text, only_calls(w)) : text;
    }
    Rule text = grammar_text_without(w->b, call_format_opener(d->calls));
    return may_call(d) ? GRAMMAR_SEQUENCE(w->b, text, any_number(w, GRAMMAR_SEQUENCE(w->b, block(w), text)))
                       : text;
}

static Rule answer(Writer *w, const Json *schema) {
    const Demands *d = w->demands;
    if (d->choice == TOOLS_REQUIRED) return only_calls(w);
    if (d->output == OUTPUT_TEXT) return text_and_calls(w);
    Rule output = d->output == OUTPUT_JSON     ? grammar_json_object(w->b)
                  : d->output == OUTPUT_SCHEMA ? grammar_schema(w->b, schema, (SchemaOptions){0})
                                               : grammar_regex(w->b, d->constraint);
    return may_call(d) ? GRAMMAR_CHOICE(w->b, output, only_calls(w)) : output;
}

static Rule after_reasoning(Writer *w, Rule rule) {
    const Demands *d = w->demands;
    if (!d->reasoning || d->start == START_ANSWER) return rule;
    /* A pattern may start with white space, so there the framing is fixed. */
    Rule gap = d->output == OUTPUT_REGEX ? grammar_literal(w->b, d->reasoning->after_close) : little_space(w);
    Rule rest = GRAMMAR_SEQUENCE(w->b, grammar_text_without(w->b, d->reasoning->close),
                                 markup(w, d->reasoning->close), gap, rule);
    if (d->start != START_OPEN) return rest;
    return GRAMMAR_CHOICE(w->b, rule, GRAMMAR_SEQUENCE(w->b, markup(w, d->reasoning->open), rest));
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
