#include "text/reply/signature.h"

#include "base/size.h"

/* References may form cycles, and may double the work at each level. */
enum { MAX_VISITS = 256 };

typedef struct Walk {
    const Json *root;
    SchemaVisitor *visit;
    void *context;
    unsigned visits_left;
} Walk;

/* Whether a step of a JSON pointer names `key`. */
static bool step_names(Str step, Str key) {
    size_t at = 0;
    for (size_t i = 0; i < key.size; i++) {
        char c = key.data[i];
        Str spelling = c == '~' ? STR("~0") : c == '/' ? STR("~1") : str_slice(key, i, i + 1);
        if (!str_starts(str_slice(step, at, step.size), spelling)) return false;
        at += spelling.size;
    }
    return at == step.size;
}

static const Json *follow_step(const Json *from, Str step) {
    double index;
    if (from->type == JSON_ARRAY)
        return parse_double(step, &index) && index >= 0 && index < from->count ? &from->items[(size_t)index]
                                                                               : NULL;
    for (size_t i = 0; from->type == JSON_OBJECT && i < from->count; i++)
        if (step_names(step, from->members[i].key)) return &from->members[i].value;
    return NULL;
}

static const Json *follow_reference(const Json *root, Str reference) {
    if (!str_is(reference, "#") && !str_starts(reference, STR("#/"))) return NULL;
    for (size_t at = 1, end; root && at < reference.size; at = end) {
        end = str_find(reference, STR("/"), at + 1);
        end = MIN(end, reference.size);
        root = follow_step(root, str_slice(reference, at + 1, end));
    }
    return root;
}

static void walk(Walk *w, const Json *schema, bool certain) {
    static const char *const lists[] = {"allOf", "anyOf", "oneOf"};
    if (!json_is(schema, JSON_OBJECT) || w->visits_left == 0) return;
    w->visits_left--;
    w->visit(w->context, schema, certain);
    walk(w, follow_reference(w->root, json_str(json_get(schema, "$ref"))), certain);
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        const Json *list = json_get(schema, lists[i]);
        for (size_t j = 0; j < json_length(list) && w->visits_left; j++)
            walk(w, json_at(list, j), certain && i == 0);
    }
}

void schema_walk(const Json *schema, const Json *root, SchemaVisitor *visit, void *context) {
    walk(&(Walk){root, visit, context, MAX_VISITS}, schema, true);
}

static unsigned type_named(const Json *name) {
    static const struct {
        const char *name;
        Admits type;
    } names[] = {{"null", ADMITS_NULL},      {"boolean", ADMITS_BOOLEAN}, {"number", ADMITS_NUMBER},
                 {"integer", ADMITS_NUMBER}, {"array", ADMITS_ARRAY},     {"object", ADMITS_OBJECT},
                 {"string", ADMITS_STRING}};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (str_is(json_str(name), names[i].name)) return names[i].type;
    return 0;
}

static unsigned type_of(const Json *value) {
    static const Admits types[] = {ADMITS_NULL,         ADMITS_BOOLEAN, ADMITS_NUMBER, ADMITS_NUMBER,
                                   ADMITS_SOME_STRINGS, ADMITS_ARRAY,   ADMITS_OBJECT};
    return value ? types[value->type] : 0;
}

static void add_types(void *context, const Json *schema, bool certain) {
    (void)certain;
    const Json *type = json_get(schema, "type"), *choices = json_get(schema, "enum");
    unsigned types = type_of(json_get(schema, "const"));
    for (size_t i = 0; i < json_length(choices); i++) types |= type_of(json_at(choices, i));
    if (!types) {
        types = type_named(type);
        for (size_t i = 0; i < json_length(type); i++) types |= type_named(json_at(type, i));
    }
    if (types & ADMITS_STRING &&
        (json_get(schema, "pattern") || json_int(json_get(schema, "minLength"), 0) > 1))
        types ^= ADMITS_STRING | ADMITS_SOME_STRINGS;
    if (types && json_bool(json_get(schema, "nullable"), false)) types |= ADMITS_NULL;
    *(unsigned *)context |= types;
}

unsigned schema_types(const Json *schema, const Json *root) {
    unsigned types = 0;
    schema_walk(schema, root, add_types, &types);
    return types ? types : ADMITS_UNSTATED;
}

typedef struct Lister {
    Arena *arena;
    const Json *root;
    Signature *signature;
    size_t room; /* for more parameters */
    bool failed;
} Lister;

static void add_parameters(void *context, const Json *schema, bool certain) {
    (void)certain;
    Lister *l = context;
    const Json *properties = json_get(schema, "properties");
    for (size_t i = 0; json_is(properties, JSON_OBJECT) && i < properties->count && l->room; i++, l->room--) {
        const JsonMember *member = &properties->members[i];
        Parameter *parameter = ARENA_NEW(l->arena, Parameter, 1);
        Str name = {arena_copy(l->arena, member->key.data, member->key.size), member->key.size};
        l->failed |= !parameter || !name.data;
        if (!parameter || !name.data) return;
        *parameter = (Parameter){name, schema_types(&member->value, l->root), l->signature->parameters};
        l->signature->parameters = parameter;
    }
}

Signature *signatures_make(Arena *arena, const Tool *tools, size_t count) {
    enum { MAX_PARAMETERS = 1 << 16 };
    Signature *signatures = ARENA_NEW(arena, Signature, count);
    Lister lister = {arena, .room = MAX_PARAMETERS};
    for (size_t i = 0; signatures && i < count; i++) {
        const Json *schema = lister.root = tools[i].parameters;
        Str name = {arena_copy(arena, tools[i].name.data, tools[i].name.size), tools[i].name.size};
        signatures[i] =
            (Signature){name, NULL, schema_types(json_get(schema, "additionalProperties"), schema)};
        lister.signature = &signatures[i];
        schema_walk(schema, schema, add_parameters, &lister);
        if (!name.data || lister.failed) return NULL;
    }
    return signatures;
}

unsigned signature_types(const Signature *signature, Str parameter) {
    if (!signature) return ADMITS_UNSTATED;
    unsigned types = 0;
    for (const Parameter *p = signature->parameters; p; p = p->next)
        if (str_equal(p->name, parameter)) types |= p->types;
    return types ? types : signature->other_types;
}
