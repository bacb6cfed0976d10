/* The rule for the objects of a leaf: its named properties, then the extra ones that may come between. */
#include "base/size.h"
#include "decode/grammar/regex.h"
#include "decode/grammar/schema.h"

typedef struct Object {
    Compiler *compiler;
    Conjunction leaf, names;
    Interner seen; /* the literal of each name */
    Str *listed;   /* the names, in the same order */
    size_t listed_capacity;
    Words members; /* as for rule_members_of */
    uint32_t required;
} Object;

static void add_name(Object *o, const Json *name) {
    Compiler *c = o->compiler;
    if (name->type != JSON_STRING || !builder_ok(c->builder)) return;
    Rule key = json_key(c->builder, json_str(name));
    size_t known = o->seen.count;
    intern(&o->seen, &key, 1);
    if (o->seen.failed || !mem_grow(&o->listed, &o->listed_capacity, known + 1, sizeof *o->listed))
        (void)builder_fail_memory(c->builder);
    if (o->seen.count == known || !builder_ok(c->builder)) return;
    Str text = o->listed[known] = json_str(name);
    Rule value =
        conjunction_admits(c, o->names, name) ? value_rule(c, leaf_property(c, o->leaf, text)) : RULE_NOTHING;
    bool required = leaf_requires(c, o->leaf, text);
    words_add_pair(&o->members, json_pair(c->builder, key, value), required);
    o->required += required;
}

static void add_names(Object *o) {
    Compiler *c = o->compiler;
    const Json *part;
    for (size_t i = 0; (part = leaf_part(c, o->leaf, i)); i++) {
        const Json *properties = keyword(part, "properties");
        for (size_t j = 0; properties && j < properties->count; j++) {
            Json name = json_string_value(properties->members[j].key);
            add_name(o, &name);
        }
    }
    for (size_t i = 0; (part = leaf_part(c, o->leaf, i)); i++) {
        const Json *required = keyword(part, "required");
        for (size_t j = 0; j < json_length(required); j++) add_name(o, &required->items[j]);
    }
    /* Names out of an enum are listed too, so that each comes at most once. */
    Leaves kinds = leaf_is_open(c, o->leaf) ? leaves_of(c, o->names) : (Leaves){0};
    for (size_t i = 0; i < kinds.count; i++) {
        Facts facts = facts_of(c, kinds.at[i]);
        for (size_t j = 0; j < facts.value_count; j++) add_name(o, &facts.values[j]);
    }
}

/* Has the name match the one entry of patternProperties that is `chosen`, if any, and no other. Returns what
 * its value must then meet. */
static Conjunction choose_pattern(Object *o, const JsonMember *chosen, Spelling spelling, Conditions *name) {
    Compiler *c = o->compiler;
    Conjunction value = CONJUNCTION_TRUE;
    const Json *part;
    for (size_t i = 0; (part = leaf_part(c, o->leaf, i)); i++) {
        const Json *patterns = keyword(part, "patternProperties"),
                   *schema = keyword(part, "additionalProperties");
        for (size_t j = 0; patterns && j < patterns->count; j++) {
            const JsonMember *pattern = &patterns->members[j];
            bool matches = chosen && str_equal(pattern->key, chosen->key);
            conditions_add(name, rule_regex(c->builder, pattern->key, false, spelling), matches);
            if (matches) schema = &pattern->value;
        }
        value = conjoin(c, value, schema);
    }
    return value;
}

static Rule any_listed_name(const Object *o, Spelling spelling) {
    GrammarBuilder *b = o->compiler->builder;
    Words names = {0};
    for (size_t i = 0; i < o->seen.count && builder_ok(b); i++)
        words_add(&names, rule_text(b, o->listed[i], spelling));
    return rule_choice_of(b, &names);
}

static void add_extras(Object *o, const JsonMember *pattern, Words *extras) {
    Compiler *c = o->compiler;
    Leaves kinds = leaves_of(c, o->names);
    Quotings quotings = json_quotings(c->builder, true);
    for (size_t i = 0; i < kinds.count; i++) {
        Facts facts = facts_of(c, kinds.at[i]);
        if (facts.enumerated || !(facts.types & TYPE_STRING)) continue;
        for (const Quoting *q = quotings.at; q < quotings.at + quotings.count; q++) {
            Conditions name = {0};
            leaf_add_conditions(c, &facts, q->spelling, &name);
            Rule value = value_rule(c, choose_pattern(o, pattern, q->spelling, &name));
            if (o->seen.count) conditions_add(&name, any_listed_name(o, q->spelling), false);
            words_add(extras, json_pair(c->builder, json_quoted(c->builder, *q, &name), value));
        }
    }
}

static Rule extra_member(Object *o) {
    Compiler *c = o->compiler;
    Words extras = {0};
    if (leaf_is_open(c, o->leaf)) add_extras(o, NULL, &extras);
    const Json *part;
    for (size_t i = 0; (part = leaf_part(c, o->leaf, i)); i++) {
        const Json *patterns = keyword(part, "patternProperties");
        for (size_t j = 0; patterns && j < patterns->count; j++)
            add_extras(o, &patterns->members[j], &extras);
    }
    return rule_choice_of(c->builder, &extras);
}

Rule object_rule(Compiler *c, const Facts *facts) {
    GrammarBuilder *b = c->builder;
    Object o = {c, facts->leaf, leaf_subschema(c, facts->leaf, "propertyNames")};
    add_names(&o);
    Interval count = facts->properties;
    Members shape = {json_comma(b), extra_member(&o), MAX(count.min, 1), count.max, !c->options.any_order};
    /* Nothing stops an extra name from coming twice, and a reader counts it once. */
    if (shape.extra != RULE_NOTHING && count.min > o.required + 1)
        compiler_refuse(c, ERROR_UNSUPPORTED,
                        "\"minProperties\" cannot be enforced on names that the schema leaves free");
    interner_free(&o.seen);
    mem_free(o.listed);
    return json_enclosed(b, "{}", rule_members_of(b, &shape, &o.members), !o.required && !count.min);
}
