/* What the parser must know of a tool: its name, and the types that each parameter's schema admits. */
#pragma once

#include "text/conversation.h"

typedef enum Admits {
    ADMITS_NULL = 1,
    ADMITS_BOOLEAN = 2,
    ADMITS_NUMBER = 4,
    ADMITS_ARRAY = 8,
    ADMITS_OBJECT = 16,
    ADMITS_SOME_STRINGS = 32, /* only those of a list or a pattern */
    ADMITS_STRING = 64,
    ADMITS_UNSTATED = ADMITS_STRING - 1 /* whatever the text reads as */
} Admits;

/* A set of Admits, found through type lists, enums, anyOf, oneOf, allOf and $ref into `root`. */
unsigned schema_types(const Json *schema, const Json *root);

/* Calls `visit` for the schema and for each that it is made of by anyOf, oneOf, allOf and $ref, as far as a
 * fixed amount of work goes. `certain` is false inside an alternative. */
typedef void SchemaVisitor(void *context, const Json *schema, bool certain);
void schema_walk(const Json *schema, const Json *root, SchemaVisitor *visit, void *context);

typedef struct Parameter {
    Str name;
    unsigned types;
    struct Parameter *next;
} Parameter;

typedef struct Signature {
    Str name;
    Parameter *parameters;
    unsigned other_types; /* of those that are not listed */
} Signature;

/* NULL if memory runs out. The result keeps no pointer into the tools. */
Signature *signatures_make(Arena *arena, const Tool *tools, size_t count);
/* Takes NULL for a tool that is not declared. */
unsigned signature_types(const Signature *signature, Str parameter);
