/* Grammars over bytes, composed from literals, regular expressions and JSON schemas. They know no vocabulary;
 * matcher.h applies one to tokens. docs/structured-output.md lists the keywords, the syntax and the limits.
 */
#pragma once

#include "base/json.h"

/* A set of texts. It belongs to the builder that made it, and may be used there any number of times. */
typedef uint32_t Rule;

enum { RULE_NOTHING, RULE_EMPTY }; /* no text at all, and the empty text */
#define GRAMMAR_UNBOUNDED UINT32_MAX

/* A builder keeps its first failure for grammar_finish to report, so callers check once. The functions below
 * take the NULL of a failed grammar_begin too. None keeps a pointer to its arguments. */
typedef struct GrammarBuilder GrammarBuilder;
/* Never changes, so any number of matchers and threads may share one. */
typedef struct Grammar Grammar;

GrammarBuilder *grammar_begin(void);
/* Frees the builder, whatever happens. ERROR_INVALID_ARGUMENT is a malformed schema or pattern, or one that
 * nothing satisfies; ERROR_UNSUPPORTED names what cannot be enforced, or the limit that was passed. */
Grammar *grammar_finish(GrammarBuilder *builder, Rule root, Error *error);
void grammar_free(Grammar *grammar);

Rule grammar_literal(GrammarBuilder *builder, Str text);
/* A tag such as <tool_call>: its text in any tokenisation, or the one token `token`, which may be a control
 * token. A negative `token` leaves only the text, and an empty `text` only the token. */
Rule grammar_tag(GrammarBuilder *builder, Str text, int32_t token);
/* Any UTF-8 text, even none, that does not contain `delimiter`. An empty delimiter rules nothing out. */
Rule grammar_text_without(GrammarBuilder *builder, Str delimiter);
/* The texts that `pattern` matches from end to end. */
Rule grammar_regex(GrammarBuilder *builder, Str pattern);

Rule grammar_sequence(GrammarBuilder *builder, const Rule *rules, size_t count);
Rule grammar_choice(GrammarBuilder *builder, const Rule *rules, size_t count);
Rule grammar_repeat(GrammarBuilder *builder, Rule rule, uint32_t min, uint32_t max);

#define GRAMMAR_RULES(...) (const Rule[]){__VA_ARGS__}, sizeof((const Rule[]){__VA_ARGS__}) / sizeof(Rule)
#define GRAMMAR_SEQUENCE(builder, ...) grammar_sequence(builder, GRAMMAR_RULES(__VA_ARGS__))
#define GRAMMAR_CHOICE(builder, ...) grammar_choice(builder, GRAMMAR_RULES(__VA_ARGS__))

typedef struct GrammarMember {
    Rule rule;
    bool required;
} GrammarMember;

/* Each member at most once and the required ones exactly once, in any order, with `separator` between two.
 * More than 64 members keep the order given. No member may match the empty text. */
Rule grammar_any_order(GrammarBuilder *builder, const GrammarMember *members, size_t count, Rule separator);

/* How values are written, if not as in JSON. */
typedef struct Dialect {
    bool python; /* also as Python does: between single quotes, and True, False and None */
    /* With this, keys are bare, null may be None, and a string lies between two of it with no escapes. */
    Str quote;
    Rule quote_rule;
} Dialect;

typedef struct SchemaOptions {
    const Json *root; /* the document that $ref points into; NULL is the schema itself */
    bool lenient;   /* loosen what is malformed, unsatisfiable, too large or unsupported, and never refuse */
    bool any_order; /* properties may come in any order, not only in the schema's */
    /* If set, the value itself, when it is a string, has no quotes or escapes and does not contain this. */
    Str bare_until;
    Dialect dialect;
} SchemaOptions;

/* A JSON value that satisfies `schema`, with no white space round it. A NULL schema takes any value. */
Rule grammar_schema(GrammarBuilder *builder, const Json *schema, SchemaOptions options);
Rule grammar_json_object(GrammarBuilder *builder);
