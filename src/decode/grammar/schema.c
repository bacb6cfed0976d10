#include "decode/grammar/schema.h"

#include "base/size.h"

Rule value_rule(Compiler *c, Conjunction conjunction) {
    Leaves leaves = leaves_of(c, conjunction);
    Words calls = {0};
    for (size_t i = 0; i < leaves.count && builder_spend(c->builder, 1); i++) {
        Conjunction leaf = leaves.at[i];
        uint32_t *call = &c->conjunctions.entries[leaf].mark;
        if (leaf == CONJUNCTION_TRUE) *call = json_any(c->builder, TYPE_ANY);
        if (*call == RULE_NOTHING) {
            *call = rule_call(c->builder);
            words_add(&c->queue, leaf);
        }
        words_add(&calls, *call);
    }
    return rule_choice_of(c->builder, &calls);
}

static Rule text_rule(Compiler *c, const Facts *facts, Quoting quoting) {
    Conditions conditions = {0};
    leaf_add_conditions(c, facts, quoting.spelling, &conditions);
    bool was_ok = builder_ok(c->builder);
    Rule text = json_quoted(c->builder, quoting, &conditions);
    if (was_ok && !builder_ok(c->builder))
        error_add_context(&c->builder->error, "a string's \"pattern\", \"format\" and length together");
    return text;
}

static Rule string_rule(Compiler *c, const Facts *facts) {
    Quotings quotings = json_quotings(c->builder, false);
    Words ways = {0};
    for (size_t i = 0; i < quotings.count; i++) words_add(&ways, text_rule(c, facts, quotings.at[i]));
    return rule_choice_of(c->builder, &ways);
}

/* Adds the values of the leaf's enum that are valid and not yet in `taken`, the addresses of those added. */
static void add_distinct(Compiler *c, const Facts *facts, Buffer *taken, Words *members) {
    for (size_t i = 0; i < facts->value_count; i++) {
        const Json *value = &facts->values[i], *const *earlier = (const Json *const *)(void *)taken->data;
        size_t count = taken->size / sizeof value;
        bool is_new = builder_spend(c->builder, count) && leaf_admits(c, facts, value);
        for (size_t j = 0; is_new && j < count; j++) is_new = !values_equal(c, value, earlier[j]);
        if (!is_new) continue;
        buffer_append(taken, (const void *)&value, sizeof value);
        words_add_pair(members, json_constant(c->builder, value), false);
    }
}

/* Items are kept distinct only if they come out of a list. Returns false if they do not. */
static bool distinct_items(Compiler *c, const Facts *facts, Rule *content) {
    Leaves leaves = leaves_of(c, leaf_item(c, facts->leaf, 0));
    Words members = {0};
    Buffer taken = {0};
    bool listed = !leaf_prefix_length(c, facts->leaf);
    for (size_t i = 0; listed && i < leaves.count; i++) {
        Facts item = facts_of(c, leaves.at[i]);
        listed = item.enumerated;
        add_distinct(c, &item, &taken, &members);
    }
    members.failed |= taken.failed;
    buffer_free(&taken);
    Members shape = {json_comma(c->builder), RULE_NOTHING, MAX(facts->items.min, 1), facts->items.max};
    *content = rule_members_of(c->builder, &shape, &members);
    return listed;
}

/* One or more items. It starts from those that are all alike, and puts the prefix's before them one by one.
 */
static Rule items_rule(Compiler *c, const Facts *facts) {
    GrammarBuilder *b = c->builder;
    uint32_t min = facts->items.min, max = facts->items.max;
    if (min > max || max == 0) return RULE_NOTHING;
    size_t prefix = leaf_prefix_length(c, facts->leaf);
    uint32_t done = MIN(MAX(prefix, 1), max);
    Rule alike = GRAMMAR_SEQUENCE(b, json_comma(b), value_rule(c, leaf_item(c, facts->leaf, prefix)));
    Rule rest = grammar_repeat(b, alike, min - MIN(min, done), max == GRAMMAR_UNBOUNDED ? max : max - done);
    while (--done && builder_ok(b)) {
        rest = GRAMMAR_SEQUENCE(b, json_comma(b), value_rule(c, leaf_item(c, facts->leaf, done)), rest);
        if (done >= min) rest = rule_optional(b, rest);
    }
    return GRAMMAR_SEQUENCE(b, value_rule(c, leaf_item(c, facts->leaf, 0)), rest);
}

static Rule array_rule(Compiler *c, const Facts *facts) {
    Rule content = RULE_NOTHING;
    bool needs_distinct = facts->unique_items && facts->items.max > 1;
    if (!needs_distinct || !distinct_items(c, facts, &content)) {
        if (needs_distinct)
            compiler_refuse(c, ERROR_UNSUPPORTED,
                            "\"uniqueItems\" cannot be enforced unless the items are an enum");
        content = items_rule(c, facts);
    }
    return json_enclosed(c->builder, "[]", content, facts->items.min == 0);
}

static Rule number_rule(Compiler *c, const Facts *facts) {
    return rule_numbers(c->builder, facts->numbers);
}

static Rule enum_rule(Compiler *c, const Facts *facts, Str delimiter) {
    Words bare = {0};
    Buffer values = {0};
    for (size_t i = 0; i < facts->value_count && builder_ok(c->builder); i++) {
        const Json *value = &facts->values[i];
        if (!leaf_admits(c, facts, value)) continue;
        if (value->type != JSON_STRING || !delimiter.size)
            buffer_append(&values, (const void *)&value, sizeof value);
        else if (str_find(json_str(value), delimiter, 0) == STR_NOT_FOUND)
            words_add(&bare, grammar_literal(c->builder, json_str(value)));
    }
    words_add(&bare, json_one_of(c->builder, &values));
    return rule_forked_choice_of(c->builder, &bare);
}

/* In place of a rule that failed or matches nothing, a lenient compiler takes any value of these types. */
static Rule or_loosened(Compiler *c, Rule rule, uint32_t types, Str delimiter) {
    GrammarBuilder *b = c->builder;
    if (!c->options.lenient || (builder_ok(b) && rule != RULE_NOTHING)) return rule;
    builder_forgive(b);
    return delimiter.size && types & TYPE_STRING ? grammar_text_without(b, delimiter) : json_any(b, types);
}

/* A leaf's values. With a delimiter, its strings are bare. */
static Rule leaf_rule(Compiler *c, Conjunction leaf, Str delimiter) {
    static const struct {
        uint32_t types;
        Rule (*rule)(Compiler *, const Facts *);
    } makers[] = {{TYPE_NUMBER, number_rule},
                  {TYPE_STRING, string_rule},
                  {TYPE_ARRAY, array_rule},
                  {TYPE_OBJECT, object_rule}};
    Facts facts = facts_of(c, leaf);
    if (facts.enumerated) {
        Rule rule = enum_rule(c, &facts, delimiter);
        return builder_ok(c->builder) ? rule : or_loosened(c, rule, facts.written, delimiter);
    }
    Words ways = {0};
    for (size_t i = 0; i < COUNT_OF(makers); i++) {
        uint32_t types = facts.written & makers[i].types;
        if (!types) continue;
        Rule rule = types == TYPE_STRING && delimiter.size
                        ? text_rule(c, &facts, (Quoting){RULE_EMPTY, SPELLING_UTF8, delimiter})
                        : makers[i].rule(c, &facts);
        words_add(&ways, or_loosened(c, rule, types, delimiter));
    }
    if (facts.written & (TYPE_NULL | TYPE_BOOLEAN))
        words_add(&ways, json_any(c->builder, facts.written & (TYPE_NULL | TYPE_BOOLEAN)));
    /* Templates print a bare value as Python does, and their models have learnt that. */
    if (delimiter.size && facts.written & TYPE_NULL)
        words_add(&ways, grammar_literal(c->builder, STR("None")));
    if (delimiter.size && facts.written & TYPE_BOOLEAN)
        words_add_pair(&ways, grammar_literal(c->builder, STR("True")),
                       grammar_literal(c->builder, STR("False")));
    return rule_choice_of(c->builder, &ways);
}

/* A leaf may come again further in, with quotes, so the bare form does not use its call. */
static Rule outermost_rule(Compiler *c, Conjunction conjunction) {
    if (!c->options.bare_until.size) return value_rule(c, conjunction);
    Leaves leaves = leaves_of(c, conjunction);
    Words ways = {0};
    for (size_t i = 0; i < leaves.count && builder_ok(c->builder) && builder_spend(c->builder, 1); i++)
        words_add(&ways, leaf_rule(c, leaves.at[i], c->options.bare_until));
    return rule_choice_of(c->builder, &ways);
}

static Rule compile(Compiler *c, const Json *schema) {
    GrammarBuilder *b = c->builder;
    Rule first = b->grammar.rules.count, root = outermost_rule(c, conjoin(c, CONJUNCTION_TRUE, schema));
    for (size_t defined = 0, checked = 0; builder_spend(b, 1);) {
        if (defined < c->queue.count) {
            Conjunction leaf = c->queue.at[defined++];
            Rule rule = leaf_rule(c, leaf, STR(""));
            rule_set_link(b, c->conjunctions.entries[leaf].mark, rule);
        } else if (checked < c->one_ofs.count) {
            const Json *branches = keyword(schema_numbered(c, c->one_ofs.at[checked]), "oneOf");
            check_one_of(c, branches, c->one_ofs.at[checked + 1]);
            checked += 2;
        } else {
            break;
        }
    }
    rules_settle(b, first);
    if (rule_is(&b->grammar, root, FLAG_LIVE)) return root;
    return builder_fail(b, ERROR_INVALID_ARGUMENT, "no value satisfies the schema");
}

Rule grammar_schema(GrammarBuilder *builder, const Json *schema, SchemaOptions options) {
    if (!builder_ok(builder)) return RULE_NOTHING;
    if (!options.root) options.root = schema;
    builder->dialect = options.dialect;
    Compiler c;
    Rule rule = compiler_open(&c, builder, options) ? compile(&c, schema) : RULE_NOTHING;
    compiler_close(&c);
    /* A tool's arguments stay an object, whatever else is given up. */
    bool is_object = str_is(json_str(json_get(schema, "type")), "object");
    rule = or_loosened(&c, rule, is_object ? TYPE_OBJECT : TYPE_ANY, options.bare_until);
    builder->dialect = (Dialect){0};
    return rule;
}
