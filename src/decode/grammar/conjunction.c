/* Follows references and unions, to find the leaves of a schema. */
#include "base/size.h"
#include "decode/grammar/schema.h"

enum { MAX_UNION_DEPTH = 64, MAX_SCHEMA_MEMBERS = 256 };

/* A part is a schema's number times PART_KINDS, plus one of these. */
typedef enum PartKind { PART_OWN, PART_ANY_OF, PART_ONE_OF, PART_NULLABLE, PART_KINDS } PartKind;

enum { CHECKED = 1, CONSTRAINING = 2 };

static const JsonMember null_type = {{"type", 4}, {JSON_STRING, 4, .text = "null"}};
static const Json null_schema = {JSON_OBJECT, 1, .members = (JsonMember *)&null_type};

static uint32_t schema_number(Compiler *c, const Json *schema) {
    uint32_t words[2] = {0};
    memcpy(words, (const void *)&schema, sizeof schema);
    return intern(&c->schemas, words, 2);
}

const Json *schema_numbered(const Compiler *c, uint32_t number) {
    const Json *schema;
    memcpy((void *)&schema, c->schemas.entries[number].words, sizeof schema);
    return schema;
}

static bool check_memory(Compiler *c) {
    if (c->schemas.failed || c->conjunctions.failed || c->leaf_lists.failed || c->queue.failed ||
        c->one_ofs.failed)
        (void)builder_fail_memory(c->builder);
    return builder_ok(c->builder);
}

bool compiler_open(Compiler *c, GrammarBuilder *builder, SchemaOptions options) {
    *c = (Compiler){builder, options};
    schema_number(c, &null_schema);
    intern(&c->conjunctions, (const uint32_t[]){UINT32_MAX}, 1);
    intern(&c->conjunctions, NULL, 0);
    intern(&c->leaf_lists, NULL, 0);
    return check_memory(c);
}

void compiler_close(Compiler *c) {
    check_memory(c);
    interner_free(&c->schemas);
    interner_free(&c->conjunctions);
    interner_free(&c->leaf_lists);
    words_free(&c->queue);
    words_free(&c->one_ofs);
}

const Json *leaf_part(Compiler *c, Conjunction leaf, size_t index) {
    const Interned *parts = &c->conjunctions.entries[leaf];
    if (leaf == CONJUNCTION_FALSE || index >= parts->count || !builder_spend(c->builder, 4)) return NULL;
    return schema_numbered(c, parts->words[index] / PART_KINDS);
}

static int hex_value(char c) {
    return c >= '0' && c <= '9'                     ? c - '0'
           : (c | 0x20) >= 'a' && (c | 0x20) <= 'f' ? (c | 0x20) - 'a' + 10
                                                    : -1;
}

/* Undoes a URI's and a JSON pointer's escapes. */
static void unescape_step(Str step, Buffer *out) {
    for (size_t i = 0; i < step.size; i++) {
        const char *at = step.data + i;
        if (at[0] == '%' && i + 2 < step.size && hex_value(at[1]) >= 0 && hex_value(at[2]) >= 0)
            buffer_add_byte(out, (char)(hex_value(at[1]) * 16 + hex_value(at[2]))), i += 2;
        else if (at[0] == '~' && i + 1 < step.size && (at[1] == '0' || at[1] == '1'))
            buffer_add_byte(out, at[1] == '0' ? '~' : '/'), i++;
        else
            buffer_add_byte(out, at[0]);
    }
}

static const Json *follow_step(Compiler *c, const Json *from, Str step) {
    Buffer name = {0};
    unescape_step(step, &name);
    double index = -1;
    bool is_item =
        json_is(from, JSON_ARRAY) && parse_double(step, &index) && index >= 0 && index < from->count;
    const Json *to = is_item ? &from->items[(size_t)index] : member_named(c, from, buffer_str(&name));
    if (name.failed) (void)builder_fail_memory(c->builder);
    buffer_free(&name);
    return to;
}

/* A definition that carries the name as its $anchor or its $id. */
static const Json *find_definition(Compiler *c, Str reference) {
    static const char *const homes[] = {"$defs", "definitions"};
    for (size_t home = 0; home < COUNT_OF(homes); home++) {
        const Json *all = member_named(c, c->options.root, str_from(homes[home]));
        for (size_t i = 0; json_is(all, JSON_OBJECT) && i < all->count && builder_ok(c->builder); i++) {
            const Json *schema = &all->members[i].value;
            Str anchor = json_str(member_named(c, schema, STR("$anchor")));
            if (str_equal(json_str(member_named(c, schema, STR("$id"))), reference) ||
                (reference.data[0] == '#' && str_equal(anchor, str_slice(reference, 1, reference.size))))
                return schema;
        }
    }
    return NULL;
}

static const Json *resolve(Compiler *c, Str reference) {
    const Json *target = c->options.root;
    Str id = json_str(member_named(c, target, STR("$id"))), path = reference;
    if (str_starts(path, id)) path = str_slice(path, id.size, path.size);
    if (!path.data || !path.size || str_is(path, "#")) return target;
    if (!str_starts(path, STR("#/"))) target = find_definition(c, reference), path = STR("");
    builder_spend(c->builder, path.size);
    for (size_t at = 2; target && at <= path.size;) {
        size_t end = MIN(str_find(path, STR("/"), at), path.size);
        target = follow_step(c, target, str_slice(path, at, end));
        at = end + 1;
    }
    if (!target && reference.data[0] == '#')
        compiler_refuse(c, ERROR_INVALID_ARGUMENT, "\"$ref\" points to nothing: %.*s", STR_ARG(reference));
    else if (!target)
        compiler_refuse(c, ERROR_UNSUPPORTED, "\"$ref\" points outside the schema: %.*s", STR_ARG(reference));
    return target;
}

/* The parts found so far, and the schemas still to be read. */
typedef struct Gathering {
    Words parts, pending;
    bool impossible;
} Gathering;

static void gather(Compiler *c, Gathering *g, const Json *schema) {
    if (!schema || !builder_spend(c->builder, 4)) return;
    if (schema->type == JSON_BOOL) {
        g->impossible |= !schema->boolean;
    } else if (schema->type != JSON_OBJECT) {
        compiler_refuse(c, ERROR_INVALID_ARGUMENT, "a schema must be an object or a boolean");
    } else if (schema->count > MAX_SCHEMA_MEMBERS) {
        compiler_refuse(c, ERROR_UNSUPPORTED, "a schema has more than %d keywords", MAX_SCHEMA_MEMBERS);
    } else {
        uint32_t number = schema_number(c, schema);
        if (c->schemas.entries[number].mark == c->epoch) return;
        c->schemas.entries[number].mark = c->epoch;
        words_add(json_bool(keyword(schema, "nullable"), false) ? &g->parts : &g->pending,
                  number * PART_KINDS + PART_NULLABLE);
    }
}

/* Only the negations of true and false are enforced; zod writes the first for "never". */
static void gather_negation(Compiler *c, Gathering *g, const Json *negated) {
    if (negated->type == JSON_BOOL ? negated->boolean : negated->count == 0)
        g->impossible = true;
    else if (negated->type != JSON_BOOL)
        compiler_refuse(c, ERROR_UNSUPPORTED, "\"not\" cannot be enforced");
}

/* Reads all of a schema's keywords but "nullable". */
static void gather_keywords(Compiler *c, Gathering *g, uint32_t number) {
    const Json *schema = schema_numbered(c, number);
    builder_spend(c->builder, 4 * (uint64_t)schema->count);
    if (!c->schemas.entries[number].value)
        c->schemas.entries[number].value = CHECKED | (check_keywords(c, schema) ? CONSTRAINING : 0);
    if (c->schemas.entries[number].value & CONSTRAINING) words_add(&g->parts, number * PART_KINDS + PART_OWN);
    if (keyword(schema, "anyOf")) words_add(&g->parts, number * PART_KINDS + PART_ANY_OF);
    if (keyword(schema, "oneOf")) words_add(&g->parts, number * PART_KINDS + PART_ONE_OF);
    const Json *reference = keyword(schema, "$ref"), *all = keyword(schema, "allOf");
    if (reference) gather(c, g, resolve(c, json_str(reference)));
    for (size_t i = 0; i < json_length(all); i++) gather(c, g, &all->items[i]);
    if (keyword(schema, "not")) gather_negation(c, g, keyword(schema, "not"));
}

static Conjunction gathered(Compiler *c, Gathering *g, Conjunction base) {
    for (size_t i = 0; i < g->pending.count && builder_ok(c->builder); i++)
        gather_keywords(c, g, g->pending.at[i] / PART_KINDS);
    words_append(&g->parts, c->conjunctions.entries[base].words, c->conjunctions.entries[base].count);
    words_make_set(&g->parts);
    g->parts.failed |= g->pending.failed;
    bool possible =
        !g->impossible && base != CONJUNCTION_FALSE && builder_spend(c->builder, 32 + 8 * g->parts.count);
    Conjunction all = possible ? intern_words(&c->conjunctions, &g->parts) : CONJUNCTION_FALSE;
    words_free(&g->parts);
    words_free(&g->pending);
    return check_memory(c) ? all : CONJUNCTION_FALSE;
}

Conjunction conjoin(Compiler *c, Conjunction base, const Json *schema) {
    if (!schema) return base;
    Gathering g = {0};
    c->epoch++;
    gather(c, &g, schema);
    return gathered(c, &g, base);
}

static Conjunction conjoin_not_null(Compiler *c, Conjunction base, uint32_t number) {
    Gathering g = {0};
    c->schemas.entries[number].mark = ++c->epoch;
    gather_keywords(c, &g, number);
    return gathered(c, &g, base);
}

static Leaves find_leaves(Compiler *c, Conjunction conjunction, int depth);

static void add_leaves(Compiler *c, Conjunction conjunction, int depth, Words *out) {
    Leaves leaves = find_leaves(c, conjunction, depth);
    if (builder_spend(c->builder, 1 + leaves.count)) words_append(out, leaves.at, leaves.count);
}

/* Tries each branch of the union that is the conjunction's part number `at`. */
static void branch(Compiler *c, Conjunction conjunction, size_t at, int depth, Words *out) {
    Interned parts = c->conjunctions.entries[conjunction];
    uint32_t number = parts.words[at] / PART_KINDS, kind = parts.words[at] % PART_KINDS;
    Words others = {0};
    words_append(&others, parts.words, at);
    words_append(&others, parts.words + at + 1, parts.count - at - 1);
    Conjunction rest = intern_words(&c->conjunctions, &others);
    words_free(&others);
    if (kind == PART_NULLABLE) {
        add_leaves(c, conjoin(c, rest, &null_schema), depth + 1, out);
        add_leaves(c, conjoin_not_null(c, rest, number), depth + 1, out);
        return;
    }
    if (kind == PART_ONE_OF && !c->options.lenient) words_add_pair(&c->one_ofs, number, rest);
    const Json *branches = keyword(schema_numbered(c, number), kind == PART_ONE_OF ? "oneOf" : "anyOf");
    for (size_t i = 0; i < json_length(branches) && builder_ok(c->builder); i++)
        add_leaves(c, conjoin(c, rest, &branches->items[i]), depth + 1, out);
}

static Leaves find_leaves(Compiler *c, Conjunction conjunction, int depth) {
    if (depth > MAX_UNION_DEPTH)
        (void)builder_fail(c->builder, ERROR_UNSUPPORTED,
                           "\"anyOf\" and \"oneOf\" nest more than %d deep, or in a circle", MAX_UNION_DEPTH);
    if (conjunction == CONJUNCTION_FALSE || !builder_ok(c->builder)) return (Leaves){0};
    Interned parts = c->conjunctions.entries[conjunction];
    uint32_t list = parts.value - 1;
    if (!parts.value) {
        size_t at = 0;
        while (at < parts.count && parts.words[at] % PART_KINDS == PART_OWN) at++;
        Words leaves = {0};
        if (at == parts.count) words_add(&leaves, conjunction);
        if (at < parts.count) branch(c, conjunction, at, depth, &leaves);
        words_make_set(&leaves);
        list = intern_words(&c->leaf_lists, &leaves);
        words_free(&leaves);
        if (check_memory(c)) c->conjunctions.entries[conjunction].value = list + 1;
    }
    return (Leaves){c->leaf_lists.entries[list].words, c->leaf_lists.entries[list].count};
}

Leaves leaves_of(Compiler *c, Conjunction conjunction) {
    return find_leaves(c, conjunction, 0);
}
