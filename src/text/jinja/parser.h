/* From source to syntax tree. Everything lives in the template's arena, so an error just jumps back to
 * jinja_parse. */
#pragma once

#include "text/jinja/syntax.h"

typedef enum TokenKind {
    TOKEN_END,
    TOKEN_TEXT,
    TOKEN_NAME,
    TOKEN_STRING,
    TOKEN_NUMBER,
    TOKEN_SYMBOL /* an operator, or one of {{ }} {% %} */
} TokenKind;

typedef struct Token {
    TokenKind kind;
    uint32_t line;
    Str text;    /* as written, but a tag's delimiter has no - or + */
    Value value; /* of a literal */
} Token;

typedef struct Lexer {
    Str source;
    size_t at, counted; /* `line` is the line of offset `counted` */
    uint32_t line;
    Str closer;   /* of the tag that `at` is in, or empty outside tags */
    int brackets; /* open inside that tag */
} Lexer;

typedef struct Parser {
    jmp_buf failure;
    Error *error;
    Arena *arena;
    Lexer lexer;
    Token token, following;
    uint32_t depth;
    bool in_loop;
    uint32_t uses; /* the USES_ flags of the names seen in this macro */
    size_t nodes;
} Parser;

/* lexer.c */
void lexer_start(Parser *parser, Str source);
/* Returns the current token and moves on. */
Token lexer_advance(Parser *parser);

/* parser.c */
_Noreturn void parser_fail(Parser *parser, uint32_t line, const char *format, ...) PRINTF_LIKE(3, 4);
_Noreturn void parser_fail_expected(Parser *parser, const char *what);
void *parser_alloc(Parser *parser, size_t count, size_t size);
void parser_descend(Parser *parser);
static inline void parser_ascend(Parser *parser) {
    parser->depth--;
}
/* `word` is a name or a symbol. */
bool token_is(const Token *token, const char *word);
bool parser_accept(Parser *parser, const char *word);
void parser_expect(Parser *parser, const char *word);
Value parser_expect_name(Parser *parser);
/* Steps through `a, b, c` up to and over `closer`. Returns true before each item. */
bool parser_next_item(Parser *parser, bool first, const char *closer);

Node *node_new(Parser *parser, NodeKind kind);
/* Returns `parent`. */
Node *node_add(Parser *parser, Node *parent, Node *child);
Node *node_around(Parser *parser, NodeKind kind, Node *child);

/* parse_expression.c */
typedef Node *ParseRule(Parser *parser);
Node *parse_expression(Parser *parser);
/* Stops before an `if`. */
Node *parse_unconditional(Parser *parser);
Node *parse_primary(Parser *parser);
/* One item, or a tuple of them if there is a comma. */
Node *parse_tuple(Parser *parser, ParseRule *item);
Node *parse_filter(Parser *parser, Node *subject);
uint32_t special_name_flag(Str name);

/* parse_statement.c */
Node *parse_template(Parser *parser);

/* resolve.c: finds the filters and tests, and the names that each scope hides. */
void resolve_names(Parser *parser, Node *root);
