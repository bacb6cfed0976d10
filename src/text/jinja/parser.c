/* What the rules of the grammar share, and the entry point. */
#include "text/jinja/parser.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/utf8.h"

enum {
    MAX_SOURCE = 1 << 20,
    MAX_NESTING = 100, /* of brackets and blocks; Python's own limits stop Jinja2 before this */
    MAX_HEIGHT = 400   /* of the tree, which chains of filters and attributes raise without nesting */
};

void parser_fail(Parser *parser, uint32_t line, const char *format, ...) {
    char cause[sizeof parser->error->message];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    error_set(parser->error, ERROR_TEMPLATE, "template line %u: %s", line, cause);
    longjmp(parser->failure, 1);
}

void parser_fail_expected(Parser *parser, const char *what) {
    Token found = parser->token;
    if (found.kind == TOKEN_END) parser_fail(parser, found.line, "the template ends where it needs %s", what);
    parser_fail(parser, found.line, "expected %s, but found %.*s", what, STR_ARG(found.text));
}

void *parser_alloc(Parser *parser, size_t count, size_t size) {
    void *block = arena_alloc(parser->arena, count, size);
    if (block) return block;
    (void)fail_memory(parser->error);
    longjmp(parser->failure, 1);
}

void parser_descend(Parser *parser) {
    if (++parser->depth > MAX_NESTING)
        parser_fail(parser, parser->token.line, "the template is nested too deeply");
}

bool token_is(const Token *token, const char *word) {
    return (token->kind == TOKEN_NAME || token->kind == TOKEN_SYMBOL) && str_is(token->text, word);
}

bool parser_accept(Parser *parser, const char *word) {
    if (!token_is(&parser->token, word)) return false;
    lexer_advance(parser);
    return true;
}

void parser_expect(Parser *parser, const char *word) {
    if (!parser_accept(parser, word)) parser_fail_expected(parser, word);
}

Value parser_expect_name(Parser *parser) {
    if (parser->token.kind != TOKEN_NAME) parser_fail_expected(parser, "a name");
    return value_string(lexer_advance(parser).text);
}

bool parser_next_item(Parser *parser, bool first, const char *closer) {
    if (!first && !parser_accept(parser, ",")) {
        parser_expect(parser, closer);
        return false;
    }
    return !parser_accept(parser, closer);
}

Node *node_new(Parser *parser, NodeKind kind) {
    Node *node = parser_alloc(parser, 1, sizeof *node);
    node->kind = kind;
    node->line = parser->token.line;
    parser->nodes++;
    return node;
}

Node *node_add(Parser *parser, Node *parent, Node *child) {
    if (parent->count == parent->capacity) {
        parent->capacity = MAX(2, 2 * parent->capacity);
        Node **children = parser_alloc(parser, parent->capacity, sizeof *children);
        for (size_t i = 0; i < parent->count; i++) children[i] = parent->children[i];
        parent->children = children;
    }
    parent->children[parent->count++] = child;
    if (child) parent->height = MAX(parent->height, child->height + 1);
    if (parent->height > MAX_HEIGHT) parser_fail(parser, parent->line, "the template is nested too deeply");
    return parent;
}

Node *node_around(Parser *parser, NodeKind kind, Node *child) {
    Node *node = node_new(parser, kind);
    if (child) node->line = child->line;
    return node_add(parser, node, child);
}

static bool build_tree(Parser *parser, Str source, Template *parsed) {
    if (setjmp(parser->failure)) return false;
    lexer_start(parser, source);
    Node *root = parse_template(parser);
    resolve_names(parser, root);
    parsed->root = root;
    return true;
}

static bool build_template(Template *parsed, Str source, Error *error) {
    if (source.size > MAX_SOURCE)
        return fail(error, ERROR_TEMPLATE, "the template is over %d bytes", MAX_SOURCE);
    size_t valid = utf8_valid_size(source);
    if (valid < source.size)
        return fail(error, ERROR_TEMPLATE, "the template is not UTF-8 at byte %zu", valid);
    parsed->locale = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
    if (!parsed->locale) parsed->locale = newlocale(LC_CTYPE_MASK, "C", (locale_t)0);
    if (!parsed->locale) return fail_memory(error);
    Parser parser = {.error = error, .arena = &parsed->arena};
    locale_t outer_locale = uselocale(parsed->locale);
    bool built = build_tree(&parser, source, parsed);
    uselocale(outer_locale);
    return built;
}

Template *jinja_parse(Str source, Error *error) {
    Template *parsed = mem_alloc(1, sizeof *parsed);
    if (parsed ? build_template(parsed, source, error) : fail_memory(error)) return parsed;
    jinja_free(parsed);
    return NULL;
}

void jinja_free(Template *parsed) {
    if (!parsed) return;
    if (parsed->locale) freelocale(parsed->locale);
    arena_free(&parsed->arena);
    mem_free(parsed);
}
