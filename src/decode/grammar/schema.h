/* The inside of the schema compiler.
 *
 * A value must meet a Conjunction: a set of parts, each a schema's own keywords or one of its unions.
 * Following $ref and allOf only adds parts. Trying each branch of each union turns a conjunction into leaves,
 * which have no unions left. Each leaf becomes one call, and a queue defines the calls, so recursion needs no
 * stack. */
#pragma once

#include "decode/grammar/automaton.h"
#include "decode/grammar/number.h"

typedef uint32_t Conjunction;

enum { CONJUNCTION_FALSE, CONJUNCTION_TRUE };

typedef struct Compiler {
    GrammarBuilder *builder;
    SchemaOptions options;
    Interner schemas;      /* the address of each schema met; `value` says that its keywords were checked */
    Interner conjunctions; /* sorted parts; `value` is the number of its leaves, and `mark` a leaf's call */
    Interner leaf_lists;
    uint32_t epoch;
    Words queue;   /* leaves whose calls are to be defined */
    Words one_ofs; /* pairs still to be checked: a oneOf's schema, and the conjunction round it */
} Compiler;

/* What cannot be honoured fails a strict compiler, and a lenient one ignores it. */
#define compiler_refuse(c, ...)                                                                              \
    ((c)->options.lenient ? (void)0 : (void)builder_fail((c)->builder, __VA_ARGS__))

/* keywords.c */

enum {
    TYPE_NULL = 1,
    TYPE_BOOLEAN = 2,
    TYPE_INTEGER = 4,
    TYPE_FRACTION = 8, /* the other numbers */
    TYPE_STRING = 16,
    TYPE_ARRAY = 32,
    TYPE_OBJECT = 64,
    TYPE_NUMBER = TYPE_INTEGER | TYPE_FRACTION,
    TYPE_ANY = 127
};

typedef struct Interval {
    uint32_t min, max;
} Interval;

/* What a leaf's parts say together, apart from patterns and subschemas. */
typedef struct Facts {
    Conjunction leaf;
    uint32_t types;   /* those that are valid */
    uint32_t written; /* those that are generated: without "type", only the ones that its keywords speak of */
    Interval length, items, properties;
    Numbers numbers;
    bool unique_items;
    bool enumerated; /* a valid value is one of `values`, although not each of them need be valid */
    const Json *values;
    size_t value_count;
} Facts;

uint32_t type_of(const Json *value);
/* The last member of that name, even if it is null. */
const Json *member_named(Compiler *c, const Json *object, Str name);
/* A keyword's value, unless it is absent or malformed. */
const Json *keyword(const Json *schema, const char *name);
/* Refuses what is malformed or unsupported. Returns whether any keyword constrains the value itself. */
bool check_keywords(Compiler *c, const Json *schema);
Facts facts_of(Compiler *c, Conjunction leaf);

/* conjunction.c */

bool compiler_open(Compiler *c, GrammarBuilder *builder, SchemaOptions options);
void compiler_close(Compiler *c);

/* Adds a schema, which may be NULL. */
Conjunction conjoin(Compiler *c, Conjunction base, const Json *schema);

typedef struct Leaves {
    const Conjunction *at;
    size_t count;
} Leaves;

Leaves leaves_of(Compiler *c, Conjunction conjunction);
const Json *schema_numbered(const Compiler *c, uint32_t number);
/* The leaf's schemas in turn, then NULL. */
const Json *leaf_part(Compiler *c, Conjunction leaf, size_t index);

/* subschemas.c: what a leaf asks of a value's pieces. */

/* What all its parts say under one keyword, such as propertyNames. */
Conjunction leaf_subschema(Compiler *c, Conjunction leaf, const char *name);
Conjunction leaf_item(Compiler *c, Conjunction leaf, size_t index);
/* The items from this one on all have the same schema. */
size_t leaf_prefix_length(Compiler *c, Conjunction leaf);
Conjunction leaf_property(Compiler *c, Conjunction leaf, Str name);
bool leaf_requires(Compiler *c, Conjunction leaf, Str name);
/* Whether names that it neither lists nor has a pattern for are generated. */
bool leaf_is_open(Compiler *c, Conjunction leaf);
/* Adds its lengths, patterns and formats. */
void leaf_add_conditions(Compiler *c, const Facts *facts, Spelling spelling, Conditions *conditions);

/* validate.c */

bool values_equal(Compiler *c, const Json *a, const Json *b);
bool leaf_admits(Compiler *c, const Facts *facts, const Json *value);
bool conjunction_admits(Compiler *c, Conjunction conjunction, const Json *value);
/* Refuses a oneOf unless what one branch generates can never be valid for another. */
void check_one_of(Compiler *c, const Json *branches, Conjunction around);

/* syntax.c: JSON's punctuation, in the builder's dialect. */

/* One way to write a string or a key. */
typedef struct Quoting {
    Rule quote;
    Spelling spelling;
    Str forbidden;
    bool bare; /* a key without quotes */
} Quoting;

typedef struct Quotings {
    Quoting at[2];
    size_t count;
} Quotings;

Quotings json_quotings(GrammarBuilder *builder, bool of_keys);
/* The texts that meet the conditions, which it frees, with their quotes. */
Rule json_quoted(GrammarBuilder *builder, Quoting quoting, Conditions *conditions);
/* One of these values. It frees the list, which holds their addresses. */
Rule json_one_of(GrammarBuilder *builder, Buffer *values);
Rule json_key(GrammarBuilder *builder, Str name);

Rule json_comma(GrammarBuilder *builder);
Rule json_pair(GrammarBuilder *builder, Rule key, Rule value);
/* `brackets` round `content`, which is never empty, or if `may_be_empty` round nothing. */
Rule json_enclosed(GrammarBuilder *builder, const char brackets[2], Rule content, bool may_be_empty);
Rule json_constant(GrammarBuilder *builder, const Json *value);
/* Any value of these types. */
Rule json_any(GrammarBuilder *builder, uint32_t types);

/* schema.c and object.c */

Rule value_rule(Compiler *c, Conjunction conjunction);
Rule object_rule(Compiler *c, const Facts *facts);

static inline Json json_string_value(Str text) {
    return (Json){JSON_STRING, (uint32_t)text.size, .text = text.data};
}
