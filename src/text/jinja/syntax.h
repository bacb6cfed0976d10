/* The syntax tree. Each kind lists its children; those with a ? may be NULL. */
#pragma once

#include <locale.h>

#include "text/jinja/value.h"

typedef enum NodeKind {
    NODE_CONSTANT,
    NODE_NAME,
    NODE_LIST,            /* item... */
    NODE_TUPLE,           /* item... */
    NODE_DICT,            /* (key, value)... */
    NODE_ATTRIBUTE,       /* owner */
    NODE_ITEM,            /* owner, key */
    NODE_SLICE,           /* owner, start?, stop?, step? */
    NODE_CALL,            /* callee, argument... */
    NODE_FILTER,          /* subject, argument... */
    NODE_TEST,            /* subject, argument... */
    NODE_KEYWORD,         /* value?: an argument by name, or a macro's parameter with its default */
    NODE_SPREAD,          /* value: *arguments */
    NODE_SPREAD_KEYWORDS, /* value: **arguments */
    NODE_NOT,             /* operand */
    NODE_SIGN,            /* operand */
    NODE_CHAIN,           /* first, NODE_OPERAND...: operators of one precedence, from left to right */
    NODE_OPERAND,         /* value */
    NODE_CONDITIONAL,     /* condition, then, otherwise? */
    NODE_CAPTURE,         /* scope: the text that it writes */
    NODE_MACRO,           /* scope */

    NODE_BLOCK, /* statement... */
    NODE_PRINT, /* value */
    NODE_SET,   /* value, target */
    NODE_IF,    /* (condition?, block)... */
    NODE_FOR,   /* sequence, scope, scope of the filter?, scope of else? */
    NODE_WITH,  /* values?, scope */
    NODE_BREAK,
    NODE_CONTINUE,
    NODE_SCOPE /* the names bound on entry?, body, the names hidden on entry */
} NodeKind;

enum { FOR_SEQUENCE, FOR_BODY, FOR_FILTER, FOR_ELSE };
enum { SCOPE_BINDINGS, SCOPE_BODY, SCOPE_HIDDEN };

/* A macro takes each of the first three only if its body mentions it. */
enum { USES_CALLER = 1, USES_VARARGS = 2, USES_KWARGS = 4, LOOP_RECURSIVE = 8 };

struct Node {
    NodeKind kind;
    uint32_t line, height;
    uint32_t flags;
    Operator op;
    Value value; /* a constant, or the name of a variable, attribute, keyword, filter, test or macro */
    const Builtin *builtin; /* of a filter or test; NULL if there is none by that name */
    Node **children;
    size_t count, capacity;
};

struct Template {
    Arena arena;
    const Node *root; /* a scope */
    locale_t locale;  /* Unicode characters, and C's numbers and dates whatever the process has chosen */
};
