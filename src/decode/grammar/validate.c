/* Questions about values: which members of an enum the other keywords leave, and whether the branches of a
 * oneOf overlap. Recursion follows a JSON value, whose depth is bounded, or a counter. */
#include "base/size.h"
#include "base/utf8.h"
#include "decode/grammar/schema.h"

enum { DEEPEST_DISCRIMINATOR = 3 };

bool values_equal(Compiler *c, const Json *a, const Json *b) {
    if (type_of(a) != type_of(b) || !builder_spend(c->builder, a->type >= JSON_ARRAY)) return false;
    if (a->type >= JSON_STRING && a->count != b->count) return false;
    switch (a->type) {
    case JSON_NULL: return true;
    case JSON_BOOL: return a->boolean == b->boolean;
    case JSON_STRING: return str_equal(json_str(a), json_str(b));
    case JSON_ARRAY:
        for (size_t i = 0; i < a->count; i++)
            if (!values_equal(c, &a->items[i], &b->items[i])) return false;
        return true;
    case JSON_OBJECT:
        for (size_t i = 0; i < a->count; i++) {
            const Json *other = member_named(c, b, a->members[i].key);
            if (!other || !values_equal(c, &a->members[i].value, other)) return false;
        }
        return true;
    default: return number_compare(a, b) == 0;
    }
}

static bool is_among(Compiler *c, const Json *value, const Json *values, size_t count) {
    /* Checking an enum's own members takes no search. */
    if ((uintptr_t)value - (uintptr_t)values < count * sizeof *values) return true;
    builder_spend(c->builder, count / 2);
    for (size_t i = 0; i < count; i++)
        if (values_equal(c, value, &values[i])) return true;
    return false;
}

static bool is_within(Interval interval, size_t count) {
    return count >= interval.min && count <= interval.max;
}

/* Whether some number is at or above `low` and at or below `high`. */
static bool leaves_room(Bound low, Bound high) {
    if (!low.value || !high.value) return true;
    return number_compare(low.value, high.value) < (low.exclusive || high.exclusive ? 0 : 1);
}

static bool admits_number(Numbers numbers, const Json *value) {
    return leaves_room(numbers.low, (Bound){value}) && leaves_room((Bound){value}, numbers.high) &&
           (!numbers.multiple_of || number_is_multiple(value, numbers.multiple_of));
}

static bool admits_string(Compiler *c, const Facts *facts, Str text) {
    size_t length = 0;
    for (size_t at = 0; at < text.size; length++) utf8_next(text, &at);
    Conditions conditions = {0};
    leaf_add_conditions(c, facts, SPELLING_JSON, &conditions);
    if (conditions.rules.failed) (void)builder_fail_memory(c->builder);
    bool admits = builder_spend(c->builder, length / 4) && is_within(facts->length, length);
    for (size_t i = 0; admits && i < conditions.rules.count; i += 2)
        admits = rule_matches(c->builder, conditions.rules.at[i], text);
    words_free(&conditions.rules);
    return admits;
}

static bool admits_array(Compiler *c, const Facts *facts, const Json *array) {
    for (size_t i = 0; i < array->count; i++) {
        if (facts->unique_items && is_among(c, &array->items[i], array->items, i)) return false;
        if (!conjunction_admits(c, leaf_item(c, facts->leaf, i), &array->items[i])) return false;
    }
    return is_within(facts->items, array->count);
}

static bool admits_object(Compiler *c, const Facts *facts, const Json *object) {
    const Json *part;
    for (size_t i = 0; (part = leaf_part(c, facts->leaf, i)); i++) {
        const Json *required = keyword(part, "required");
        for (size_t j = 0; j < json_length(required) && builder_ok(c->builder); j++)
            if (!member_named(c, object, json_str(&required->items[j]))) return false;
    }
    Conjunction names = leaf_subschema(c, facts->leaf, "propertyNames");
    for (size_t i = 0; i < object->count; i++) {
        const JsonMember *member = &object->members[i];
        Json name = json_string_value(member->key);
        if (!conjunction_admits(c, names, &name) ||
            !conjunction_admits(c, leaf_property(c, facts->leaf, member->key), &member->value))
            return false;
    }
    return is_within(facts->properties, object->count);
}

bool leaf_admits(Compiler *c, const Facts *facts, const Json *value) {
    if (!(type_of(value) & facts->types) || !builder_spend(c->builder, 4)) return false;
    const Json *part;
    for (size_t i = 0; (part = leaf_part(c, facts->leaf, i)); i++) {
        const Json *values = keyword(part, "enum"), *constant = member_named(c, part, STR("const"));
        if (values && !is_among(c, value, values->items, values->count)) return false;
        if (constant && !is_among(c, value, constant, 1)) return false;
    }
    switch (value->type) {
    case JSON_INT:
    case JSON_FLOAT: return admits_number(facts->numbers, value);
    case JSON_STRING: return admits_string(c, facts, json_str(value));
    case JSON_ARRAY: return admits_array(c, facts, value);
    case JSON_OBJECT: return admits_object(c, facts, value);
    default: return true;
    }
}

bool conjunction_admits(Compiler *c, Conjunction conjunction, const Json *value) {
    Leaves leaves = leaves_of(c, conjunction);
    for (size_t i = 0; i < leaves.count; i++) {
        Facts facts = facts_of(c, leaves.at[i]);
        if (leaf_admits(c, &facts, value)) return true;
    }
    return false;
}

/* Each function below says whether it can prove that nothing generated for `made` is valid for `other`. */

static bool excludes(Compiler *c, Conjunction made, Conjunction other, int depth);

static bool are_apart(Interval a, Interval b) {
    return a.max < b.min || b.max < a.min;
}

static bool may_write(Compiler *c, Conjunction leaf, Str name) {
    const Json *part;
    for (size_t i = 0; (part = leaf_part(c, leaf, i)); i++)
        if (member_named(c, keyword(part, "properties"), name) || keyword(part, "patternProperties"))
            return true;
    return leaf_requires(c, leaf, name) || leaf_is_open(c, leaf);
}

/* Looks for a discriminator among the properties that `requirer`, one of the two, requires. */
static bool discriminates(Compiler *c, Conjunction made, Conjunction other, Conjunction requirer, int depth) {
    const Json *part;
    for (size_t i = 0; (part = leaf_part(c, requirer, i)); i++) {
        const Json *required = keyword(part, "required");
        for (size_t j = 0; j < json_length(required) && builder_ok(c->builder); j++) {
            Str name = json_str(&required->items[j]);
            if (!may_write(c, made, name) ||
                excludes(c, leaf_property(c, made, name), leaf_property(c, other, name), depth - 1))
                return true;
        }
    }
    return false;
}

static bool excludes_objects(Compiler *c, const Facts *made, const Facts *other, int depth) {
    if (are_apart(made->properties, other->properties)) return true;
    return depth && (discriminates(c, made->leaf, other->leaf, other->leaf, depth) ||
                     discriminates(c, made->leaf, other->leaf, made->leaf, depth));
}

static bool excludes_arrays(Compiler *c, const Facts *made, const Facts *other, int depth) {
    if (are_apart(made->items, other->items)) return true;
    return depth && (made->items.min || other->items.min) &&
           excludes(c, leaf_item(c, made->leaf, 0), leaf_item(c, other->leaf, 0), depth - 1);
}

static bool excludes_strings(Compiler *c, const Facts *made, const Facts *other) {
    if (are_apart(made->length, other->length)) return true;
    Conditions both = {0};
    leaf_add_conditions(c, made, SPELLING_JSON, &both);
    leaf_add_conditions(c, other, SPELLING_JSON, &both);
    both.min = MAX(made->length.min, other->length.min);
    both.max = MIN(made->length.max, other->length.max);
    return rule_meeting(c->builder, &both, SPELLING_JSON) == RULE_NOTHING;
}

static bool admits_none(Compiler *c, const Facts *listed, const Facts *other) {
    for (size_t i = 0; i < listed->value_count; i++)
        if (leaf_admits(c, other, &listed->values[i]) && leaf_admits(c, listed, &listed->values[i]))
            return false;
    return true;
}

static bool leaf_excludes(Compiler *c, const Facts *made, const Facts *other, int depth) {
    if (made->enumerated) return admits_none(c, made, other);
    uint32_t shared = made->written & other->types;
    if (other->enumerated) return !shared || admits_none(c, other, made);
    if (shared & (TYPE_NULL | TYPE_BOOLEAN)) return false;
    if (shared & TYPE_NUMBER && leaves_room(made->numbers.low, other->numbers.high) &&
        leaves_room(other->numbers.low, made->numbers.high))
        return false;
    return (!(shared & TYPE_STRING) || excludes_strings(c, made, other)) &&
           (!(shared & TYPE_ARRAY) || excludes_arrays(c, made, other, depth)) &&
           (!(shared & TYPE_OBJECT) || excludes_objects(c, made, other, depth));
}

static bool excludes(Compiler *c, Conjunction made, Conjunction other, int depth) {
    Leaves ours = leaves_of(c, made), theirs = leaves_of(c, other);
    for (size_t i = 0; i < ours.count; i++) {
        Facts our = facts_of(c, ours.at[i]);
        for (size_t j = 0; j < theirs.count; j++) {
            Facts their = facts_of(c, theirs.at[j]);
            if (!builder_ok(c->builder) || !leaf_excludes(c, &our, &their, depth)) return false;
        }
    }
    return true;
}

/* A long oneOf is usually an enum with a title for each value. */
static bool are_different_constants(Compiler *c, const Json *a, const Json *b) {
    const Json *first = member_named(c, a, STR("const")), *second = member_named(c, b, STR("const"));
    return first && second && !json_get(a, "nullable") && !json_get(b, "nullable") &&
           !values_equal(c, first, second);
}

void check_one_of(Compiler *c, const Json *branches, Conjunction around) {
    for (size_t i = 0; i < branches->count && builder_ok(c->builder); i++) {
        Conjunction made = conjoin(c, around, &branches->items[i]);
        for (size_t j = 0; j < branches->count && builder_ok(c->builder); j++) {
            if (i == j || are_different_constants(c, &branches->items[i], &branches->items[j])) continue;
            Conjunction other = conjoin(c, CONJUNCTION_TRUE, &branches->items[j]);
            /* Shallow proofs are far cheaper, and the usual kind. */
            if (excludes(c, made, other, 1) || excludes(c, made, other, DEEPEST_DISCRIMINATOR)) continue;
            compiler_refuse(
                c, ERROR_UNSUPPORTED,
                "\"oneOf\" cannot be enforced, as its branches %zu and %zu may overlap; use \"anyOf\"", i, j);
        }
    }
}
