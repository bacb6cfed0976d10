/* Which keywords exist, what their values look like, and what the plain ones say. */
#include <math.h>

#include "base/size.h"
#include "decode/grammar/schema.h"

enum { SCHEMA = TYPE_OBJECT | TYPE_BOOLEAN };

typedef enum Role { CONSTRAINS, COUNTS, COMBINES, UNSUPPORTED } Role;

typedef struct Keyword {
    const char *name;
    uint32_t takes; /* the types that its value may have */
    uint32_t about; /* the type of value that it speaks of */
    Role role;
} Keyword;

/* Sorted by name. A member that is not here is an annotation, or means nothing alone, like "if". */
static const Keyword keywords[] = {
    {"$dynamicRef", TYPE_STRING, 0, UNSUPPORTED},
    {"$recursiveRef", TYPE_STRING, 0, UNSUPPORTED},
    {"$ref", TYPE_STRING, 0, COMBINES},
    {"additionalItems", SCHEMA, TYPE_ARRAY},
    {"additionalProperties", SCHEMA, TYPE_OBJECT},
    {"allOf", TYPE_ARRAY, 0, COMBINES},
    {"anyOf", TYPE_ARRAY, 0, COMBINES},
    {"const", TYPE_ANY},
    {"contains", SCHEMA, 0, UNSUPPORTED},
    {"dependencies", TYPE_OBJECT, 0, UNSUPPORTED},
    {"dependentRequired", TYPE_OBJECT, 0, UNSUPPORTED},
    {"dependentSchemas", TYPE_OBJECT, 0, UNSUPPORTED},
    {"else", SCHEMA, 0, UNSUPPORTED},
    {"enum", TYPE_ARRAY},
    {"exclusiveMaximum", TYPE_NUMBER | TYPE_BOOLEAN, TYPE_NUMBER},
    {"exclusiveMinimum", TYPE_NUMBER | TYPE_BOOLEAN, TYPE_NUMBER},
    {"format", TYPE_STRING},
    {"items", SCHEMA | TYPE_ARRAY, TYPE_ARRAY},
    {"maxItems", TYPE_INTEGER, TYPE_ARRAY, COUNTS},
    {"maxLength", TYPE_INTEGER, TYPE_STRING, COUNTS},
    {"maxProperties", TYPE_INTEGER, TYPE_OBJECT, COUNTS},
    {"maximum", TYPE_NUMBER, TYPE_NUMBER},
    {"minItems", TYPE_INTEGER, TYPE_ARRAY, COUNTS},
    {"minLength", TYPE_INTEGER, TYPE_STRING, COUNTS},
    {"minProperties", TYPE_INTEGER, TYPE_OBJECT, COUNTS},
    {"minimum", TYPE_NUMBER, TYPE_NUMBER},
    {"multipleOf", TYPE_NUMBER, TYPE_NUMBER},
    {"not", SCHEMA, 0, COMBINES},
    {"nullable", TYPE_BOOLEAN, 0, COMBINES},
    {"oneOf", TYPE_ARRAY, 0, COMBINES},
    {"pattern", TYPE_STRING, TYPE_STRING},
    {"patternProperties", TYPE_OBJECT, TYPE_OBJECT},
    {"prefixItems", TYPE_ARRAY, TYPE_ARRAY},
    {"properties", TYPE_OBJECT, TYPE_OBJECT},
    {"propertyNames", SCHEMA, TYPE_OBJECT},
    {"required", TYPE_ARRAY, TYPE_OBJECT},
    {"then", SCHEMA, 0, UNSUPPORTED},
    {"type", TYPE_STRING | TYPE_ARRAY},
    {"unevaluatedItems", SCHEMA, 0, UNSUPPORTED},
    {"unevaluatedProperties", SCHEMA, 0, UNSUPPORTED},
    {"uniqueItems", TYPE_BOOLEAN, TYPE_ARRAY},
};

static const Keyword *find_keyword(Str name) {
    for (size_t low = 0, high = COUNT_OF(keywords); low < high;) {
        size_t middle = (low + high) / 2;
        int order = str_compare(name, str_from(keywords[middle].name));
        if (order == 0) return &keywords[middle];
        if (order < 0) high = middle;
        if (order > 0) low = middle + 1;
    }
    return NULL;
}

uint32_t type_of(const Json *value) {
    switch (value->type) {
    case JSON_NULL: return TYPE_NULL;
    case JSON_BOOL: return TYPE_BOOLEAN;
    case JSON_STRING: return TYPE_STRING;
    case JSON_ARRAY: return TYPE_ARRAY;
    case JSON_OBJECT: return TYPE_OBJECT;
    default:
        return !isfinite(json_number(value, 0)) ? 0 : number_is_integer(value) ? TYPE_INTEGER : TYPE_FRACTION;
    }
}

/* The types that a value of "type" names, or 0 if one of them is unknown. */
static uint32_t types_named(const Json *value) {
    static const char *const names[] = {"null", "boolean", "integer", "number", "string", "array", "object"};
    uint32_t all = 0;
    bool is_list = value->type == JSON_ARRAY;
    for (size_t i = 0; i < (is_list ? value->count : 1); i++) {
        size_t bit = 0;
        while (bit < COUNT_OF(names) && !str_is(json_str(is_list ? &value->items[i] : value), names[bit]))
            bit++;
        if (bit == COUNT_OF(names)) return 0;
        all |= 1u << bit == TYPE_FRACTION ? TYPE_NUMBER : 1u << bit;
    }
    return all;
}

static bool is_well_formed(const Keyword *known, const Json *value) {
    if (!(type_of(value) & known->takes)) return false;
    if (known->role == COUNTS) return json_number(value, 0) >= 0;
    return strcmp(known->name, "multipleOf") != 0 || json_number(value, 0) > 0;
}

const Json *member_named(Compiler *c, const Json *object, Str name) {
    if (!json_is(object, JSON_OBJECT)) return NULL;
    builder_spend(c->builder, 1 + object->count / 2);
    for (size_t i = object->count; i-- > 0;)
        if (str_equal(object->members[i].key, name)) return &object->members[i].value;
    return NULL;
}

const Json *keyword(const Json *schema, const char *name) {
    const Json *value = json_get(schema, name);
    return value && is_well_formed(find_keyword(str_from(name)), value) ? value : NULL;
}

static void check_lists(Compiler *c, const Json *schema) {
    const Json *type = keyword(schema, "type"), *required = keyword(schema, "required");
    if (type && !types_named(type))
        compiler_refuse(c, ERROR_INVALID_ARGUMENT, "\"type\" names an unknown type");
    for (size_t i = 0; i < json_length(required); i++)
        if (required->items[i].type != JSON_STRING)
            compiler_refuse(c, ERROR_INVALID_ARGUMENT, "\"required\" must list strings");
}

bool check_keywords(Compiler *c, const Json *schema) {
    bool constrains = false;
    for (size_t i = 0; i < schema->count; i++) {
        const Keyword *known = find_keyword(schema->members[i].key);
        const Json *value = &schema->members[i].value;
        /* Generators write null for a keyword that is not set. */
        if (!known || (value->type == JSON_NULL && known->takes != TYPE_ANY)) continue;
        if (!is_well_formed(known, value))
            compiler_refuse(c, ERROR_INVALID_ARGUMENT, "\"%s\" has a value of the wrong kind", known->name);
        else if (known->role == UNSUPPORTED)
            compiler_refuse(c, ERROR_UNSUPPORTED, "\"%s\" cannot be enforced", known->name);
        else
            constrains |= known->role != COMBINES;
    }
    check_lists(c, schema);
    return constrains;
}

/* No reply comes near 2^30 of anything, so a larger maximum is none, and a larger minimum is out of reach. */
static void narrow(Interval *interval, const Json *schema, const char *min_name, const char *max_name) {
    double min = json_number(keyword(schema, min_name), 0),
           max = json_number(keyword(schema, max_name), INFINITY);
    interval->min = MAX(interval->min, (uint32_t)MIN(min, 0x1p30));
    if (max < 0x1p30) interval->max = MIN(interval->max, (uint32_t)max);
}

/* `side` is 1 for a lower bound and -1 for an upper one. */
static void tighten(Bound *bound, Bound other, int side) {
    if (!other.value || other.value->type == JSON_BOOL) return;
    int order = bound->value ? side * number_compare(other.value, bound->value) : 1;
    if (order > 0 || (order == 0 && other.exclusive)) *bound = other;
}

/* In draft 4, the exclusive keyword is a flag on the other one. */
static void add_bound(Bound *bound, const Json *inclusive, const Json *exclusive, int side) {
    tighten(bound, (Bound){inclusive, json_bool(exclusive, false)}, side);
    tighten(bound, (Bound){exclusive, true}, side);
}

static void add_numbers(Compiler *c, Numbers *numbers, const Json *schema) {
    add_bound(&numbers->low, keyword(schema, "minimum"), keyword(schema, "exclusiveMinimum"), 1);
    add_bound(&numbers->high, keyword(schema, "maximum"), keyword(schema, "exclusiveMaximum"), -1);
    const Json *unit = keyword(schema, "multipleOf");
    if (unit && (!numbers->multiple_of || number_is_multiple(unit, numbers->multiple_of)))
        numbers->multiple_of = unit;
    else if (unit && !number_is_multiple(numbers->multiple_of, unit))
        compiler_refuse(c, ERROR_UNSUPPORTED, "two unrelated values of \"multipleOf\" cannot be enforced");
}

static void add_values(Facts *facts, const Json *values, size_t count) {
    if (facts->enumerated && facts->value_count <= count) return;
    facts->enumerated = true;
    facts->values = values;
    facts->value_count = count;
}

Facts facts_of(Compiler *c, Conjunction leaf) {
    Interval any = {0, GRAMMAR_UNBOUNDED};
    Facts facts = {leaf, TYPE_ANY, 0, any, any, any};
    const Json *schema;
    for (size_t i = 0;
         (schema = leaf_part(c, leaf, i)) && builder_spend(c->builder, 8 * (uint64_t)schema->count); i++) {
        const Json *type = keyword(schema, "type"), *values = keyword(schema, "enum");
        const Json *constant = member_named(c, schema, STR("const"));
        if (type && types_named(type)) facts.types &= types_named(type);
        for (size_t at = 0; at < schema->count; at++) {
            const Keyword *known = find_keyword(schema->members[at].key);
            if (known && schema->members[at].value.type != JSON_NULL) facts.written |= known->about;
        }
        narrow(&facts.length, schema, "minLength", "maxLength");
        narrow(&facts.items, schema, "minItems", "maxItems");
        narrow(&facts.properties, schema, "minProperties", "maxProperties");
        add_numbers(c, &facts.numbers, schema);
        facts.unique_items |= json_bool(keyword(schema, "uniqueItems"), false);
        if (values) add_values(&facts, values->items, values->count);
        if (constant) add_values(&facts, constant, 1);
    }
    if (facts.types != TYPE_ANY || !facts.written) facts.written = facts.types;
    facts.numbers.integers = !(facts.types & TYPE_FRACTION);
    return facts;
}
