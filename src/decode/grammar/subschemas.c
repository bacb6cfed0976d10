#include "base/size.h"
#include "decode/grammar/formats.h"
#include "decode/grammar/regex.h"
#include "decode/grammar/schema.h"

Conjunction leaf_subschema(Compiler *c, Conjunction leaf, const char *name) {
    Conjunction all = CONJUNCTION_TRUE;
    const Json *part;
    for (size_t i = 0; (part = leaf_part(c, leaf, i)); i++) all = conjoin(c, all, keyword(part, name));
    return all;
}

/* Before draft 2020-12, a tuple was a list under "items", followed by "additionalItems". */
static const Json *prefix_of(const Json *schema, const Json **rest) {
    const Json *items = keyword(schema, "items");
    *rest = json_is(items, JSON_ARRAY) ? keyword(schema, "additionalItems") : items;
    return json_is(items, JSON_ARRAY) ? items : keyword(schema, "prefixItems");
}

Conjunction leaf_item(Compiler *c, Conjunction leaf, size_t index) {
    Conjunction all = CONJUNCTION_TRUE;
    const Json *part, *rest;
    for (size_t i = 0; (part = leaf_part(c, leaf, i)); i++) {
        const Json *own = json_at(prefix_of(part, &rest), index);
        all = conjoin(c, all, own ? own : rest);
    }
    return all;
}

size_t leaf_prefix_length(Compiler *c, Conjunction leaf) {
    size_t longest = 0;
    const Json *part, *rest;
    for (size_t i = 0; (part = leaf_part(c, leaf, i)); i++) {
        size_t length = json_length(prefix_of(part, &rest));
        longest = MAX(longest, length);
    }
    return longest;
}

Conjunction leaf_property(Compiler *c, Conjunction leaf, Str name) {
    Conjunction all = CONJUNCTION_TRUE;
    const Json *part;
    for (size_t i = 0; (part = leaf_part(c, leaf, i)); i++) {
        const Json *own = member_named(c, keyword(part, "properties"), name);
        const Json *patterns = keyword(part, "patternProperties");
        all = conjoin(c, all, own);
        bool covered = own;
        for (size_t j = 0; patterns && j < patterns->count && builder_ok(c->builder); j++) {
            const JsonMember *pattern = &patterns->members[j];
            if (!rule_matches(c->builder, rule_regex(c->builder, pattern->key, false, SPELLING_JSON), name))
                continue;
            all = conjoin(c, all, &pattern->value);
            covered = true;
        }
        if (!covered) all = conjoin(c, all, keyword(part, "additionalProperties"));
    }
    return all;
}

bool leaf_requires(Compiler *c, Conjunction leaf, Str name) {
    const Json *part;
    for (size_t i = 0; (part = leaf_part(c, leaf, i)); i++) {
        const Json *required = keyword(part, "required");
        builder_spend(c->builder, json_length(required) / 2);
        for (size_t j = 0; j < json_length(required); j++)
            if (required->items[j].type == JSON_STRING && str_equal(json_str(&required->items[j]), name))
                return true;
    }
    return false;
}

/* A schema that lists its properties gets no others unless it asks for them: they would be valid, but nobody
 * who wrote it wants them. */
bool leaf_is_open(Compiler *c, Conjunction leaf) {
    bool lists = false, asks = false;
    const Json *part;
    for (size_t i = 0; (part = leaf_part(c, leaf, i)); i++) {
        const Json *names = keyword(part, "properties"), *patterns = keyword(part, "patternProperties");
        const Json *others = keyword(part, "additionalProperties");
        if (!json_bool(others, true)) return false;
        lists |= (names && names->count) || (patterns && patterns->count);
        asks |= others != NULL;
    }
    return asks || !lists;
}

void leaf_add_conditions(Compiler *c, const Facts *facts, Spelling spelling, Conditions *conditions) {
    conditions->min = facts->length.min;
    conditions->max = facts->length.max;
    const Json *part;
    for (size_t i = 0; (part = leaf_part(c, facts->leaf, i)); i++) {
        const Json *pattern = keyword(part, "pattern");
        const char *format = format_pattern(json_str(keyword(part, "format")));
        if (pattern)
            conditions_add(conditions, rule_regex(c->builder, json_str(pattern), false, spelling), true);
        if (format)
            conditions_add(conditions, rule_regex(c->builder, str_from(format), true, spelling), true);
    }
}
