#include "text/jinja/parser.h"

/* From the loosest to the tightest. Filters and signs bind more tightly still. */
typedef enum Level {
    LEVEL_OR,
    LEVEL_AND,
    LEVEL_NOT,
    LEVEL_COMPARISON,
    LEVEL_SUM,
    LEVEL_CONCATENATION,
    LEVEL_PRODUCT,
    LEVEL_POWER,
    LEVEL_COUNT
} Level;

static const struct {
    const char *word;
    Level level;
} infixes[] = {[OPERATOR_OR] = {"or", LEVEL_OR},
               [OPERATOR_AND] = {"and", LEVEL_AND},
               [OPERATOR_EQUAL] = {"==", LEVEL_COMPARISON},
               [OPERATOR_NOT_EQUAL] = {"!=", LEVEL_COMPARISON},
               [OPERATOR_LESS] = {"<", LEVEL_COMPARISON},
               [OPERATOR_LESS_EQUAL] = {"<=", LEVEL_COMPARISON},
               [OPERATOR_GREATER] = {">", LEVEL_COMPARISON},
               [OPERATOR_GREATER_EQUAL] = {">=", LEVEL_COMPARISON},
               [OPERATOR_IN] = {"in", LEVEL_COMPARISON},
               [OPERATOR_NOT_IN] = {"not", LEVEL_COMPARISON},
               [OPERATOR_ADD] = {"+", LEVEL_SUM},
               [OPERATOR_SUBTRACT] = {"-", LEVEL_SUM},
               [OPERATOR_CONCATENATE] = {"~", LEVEL_CONCATENATION},
               [OPERATOR_MULTIPLY] = {"*", LEVEL_PRODUCT},
               [OPERATOR_DIVIDE] = {"/", LEVEL_PRODUCT},
               [OPERATOR_FLOOR_DIVIDE] = {"//", LEVEL_PRODUCT},
               [OPERATOR_MODULO] = {"%", LEVEL_PRODUCT},
               [OPERATOR_POWER] = {"**", LEVEL_POWER}};

static Node *constant(Parser *parser, Value value) {
    Node *node = node_new(parser, NODE_CONSTANT);
    node->value = value;
    return node;
}

uint32_t special_name_flag(Str name) {
    if (str_is(name, "caller")) return USES_CALLER;
    return str_is(name, "varargs") ? USES_VARARGS : str_is(name, "kwargs") ? USES_KWARGS : 0;
}

static Node *parse_name(Parser *parser) {
    if (parser_accept(parser, "true") || parser_accept(parser, "True"))
        return constant(parser, value_bool(true));
    if (parser_accept(parser, "false") || parser_accept(parser, "False"))
        return constant(parser, value_bool(false));
    if (parser_accept(parser, "none") || parser_accept(parser, "None")) return constant(parser, NONE);
    Node *name = node_new(parser, NODE_NAME);
    name->value = parser_expect_name(parser);
    parser->uses |= special_name_flag(text_of(name->value));
    return name;
}

/* Strings that follow each other are joined. */
static Node *parse_strings(Parser *parser) {
    Node *first = constant(parser, lexer_advance(parser).value);
    if (parser->token.kind != TOKEN_STRING) return first;
    Node *chain = node_around(parser, NODE_CHAIN, first);
    while (parser->token.kind == TOKEN_STRING) {
        Node *operand = node_around(parser, NODE_OPERAND, constant(parser, lexer_advance(parser).value));
        operand->op = OPERATOR_CONCATENATE;
        node_add(parser, chain, operand);
    }
    return chain;
}

static Node *parse_collection(Parser *parser, NodeKind kind, const char *closer) {
    Node *node = node_new(parser, kind);
    while (parser_next_item(parser, node->count == 0, closer)) {
        node_add(parser, node, parse_expression(parser));
        if (kind != NODE_DICT) continue;
        parser_expect(parser, ":");
        node_add(parser, node, parse_expression(parser));
    }
    return node;
}

Node *parse_primary(Parser *parser) {
    if (parser->token.kind == TOKEN_NAME) return parse_name(parser);
    if (parser->token.kind == TOKEN_STRING) return parse_strings(parser);
    if (parser->token.kind == TOKEN_NUMBER) return constant(parser, lexer_advance(parser).value);
    if (parser_accept(parser, "[")) return parse_collection(parser, NODE_LIST, "]");
    if (parser_accept(parser, "{")) return parse_collection(parser, NODE_DICT, "}");
    if (!parser_accept(parser, "(")) parser_fail_expected(parser, "an expression");
    Node *inner =
        token_is(&parser->token, ")") ? node_new(parser, NODE_TUPLE) : parse_tuple(parser, parse_expression);
    parser_expect(parser, ")");
    return inner;
}

static Node *parse_argument(Parser *parser) {
    if (parser_accept(parser, "*")) return node_around(parser, NODE_SPREAD, parse_expression(parser));
    if (parser_accept(parser, "**"))
        return node_around(parser, NODE_SPREAD_KEYWORDS, parse_expression(parser));
    if (parser->token.kind != TOKEN_NAME || !token_is(&parser->following, "="))
        return parse_expression(parser);
    Node *keyword = node_new(parser, NODE_KEYWORD);
    keyword->value = parser_expect_name(parser);
    parser_expect(parser, "=");
    return node_add(parser, keyword, parse_expression(parser));
}

/* Adds the arguments after an opening parenthesis to `call`. */
static Node *parse_arguments(Parser *parser, Node *call) {
    bool positional_ended = false;
    while (parser_next_item(parser, call->count == 1, ")")) {
        Node *argument = parse_argument(parser);
        bool positional = argument->kind < NODE_KEYWORD || argument->kind > NODE_SPREAD_KEYWORDS;
        if (positional && positional_ended)
            parser_fail(parser, argument->line, "a positional argument comes too late");
        positional_ended = !positional;
        node_add(parser, call, argument);
    }
    return call;
}

static Node *parse_bound(Parser *parser) {
    return token_is(&parser->token, ":") || token_is(&parser->token, "]") ? NULL : parse_expression(parser);
}

static Node *parse_subscript(Parser *parser, Node *owner) {
    Node *node = node_around(parser, NODE_ITEM, owner);
    node_add(parser, node, token_is(&parser->token, ":") ? NULL : parse_expression(parser));
    if (parser_accept(parser, ":")) {
        node->kind = NODE_SLICE;
        node_add(parser, node, parse_bound(parser));
        node_add(parser, node, parser_accept(parser, ":") ? parse_bound(parser) : NULL);
    }
    parser_expect(parser, "]");
    return node;
}

static Node *parse_member(Parser *parser, Node *owner) {
    if (parser->token.kind == TOKEN_NUMBER && parser->token.value.kind == KIND_INT)
        return node_add(parser, node_around(parser, NODE_ITEM, owner), parse_primary(parser));
    Node *attribute = node_around(parser, NODE_ATTRIBUTE, owner);
    attribute->value = parser_expect_name(parser);
    return attribute;
}

static Node *parse_postfixes(Parser *parser, Node *node) {
    for (;;) {
        if (parser_accept(parser, "."))
            node = parse_member(parser, node);
        else if (parser_accept(parser, "["))
            node = parse_subscript(parser, node);
        else if (parser_accept(parser, "("))
            node = parse_arguments(parser, node_around(parser, NODE_CALL, node));
        else
            return node;
    }
}

Node *parse_filter(Parser *parser, Node *subject) {
    Node *filter = node_add(parser, node_new(parser, NODE_FILTER), subject);
    filter->value = parser_expect_name(parser);
    return parser_accept(parser, "(") ? parse_arguments(parser, filter) : filter;
}

/* A test takes one argument without parentheses: `n is divisibleby 3`. */
static bool starts_test_argument(const Token *token) {
    if (token->kind == TOKEN_NAME)
        return !token_is(token, "else") && !token_is(token, "or") && !token_is(token, "and");
    return token->kind == TOKEN_STRING || token->kind == TOKEN_NUMBER || token_is(token, "[") ||
           token_is(token, "{");
}

static Node *parse_test(Parser *parser, Node *subject) {
    bool negated = parser_accept(parser, "not");
    Node *test = node_add(parser, node_new(parser, NODE_TEST), subject);
    test->value = parser_expect_name(parser);
    if (parser_accept(parser, "("))
        parse_arguments(parser, test);
    else if (starts_test_argument(&parser->token))
        node_add(parser, test, parse_postfixes(parser, parse_primary(parser)));
    return negated ? node_around(parser, NODE_NOT, test) : test;
}

static Node *parse_signed(Parser *parser) {
    bool minus = parser_accept(parser, "-");
    if (!minus && !parser_accept(parser, "+")) return parse_postfixes(parser, parse_primary(parser));
    parser_descend(parser);
    Node *sign = node_around(parser, NODE_SIGN, parse_signed(parser));
    parser_ascend(parser);
    sign->op = minus ? OPERATOR_SUBTRACT : OPERATOR_ADD;
    return sign;
}

static Node *parse_filtered(Parser *parser) {
    for (Node *node = parse_signed(parser);;) {
        if (parser_accept(parser, "|"))
            node = parse_filter(parser, node);
        else if (parser_accept(parser, "is"))
            node = parse_test(parser, node);
        else if (parser_accept(parser, "("))
            node = parse_arguments(parser, node_around(parser, NODE_CALL, node));
        else
            return node;
    }
}

static bool accept_infix(Parser *parser, Level level, Operator *op) {
    for (size_t i = 0; i < COUNT_OF(infixes); i++) {
        if (infixes[i].level != level || !parser_accept(parser, infixes[i].word)) continue;
        *op = (Operator)i;
        if (*op == OPERATOR_NOT_IN) parser_expect(parser, "in");
        return true;
    }
    return false;
}

static Node *parse_level(Parser *parser, Level level) {
    if (level == LEVEL_COUNT) return parse_filtered(parser);
    if (level == LEVEL_NOT && parser_accept(parser, "not")) {
        parser_descend(parser);
        Node *negation = node_around(parser, NODE_NOT, parse_level(parser, level));
        parser_ascend(parser);
        return negation;
    }
    Node *first = parse_level(parser, level + 1), *chain = NULL;
    for (Operator op; accept_infix(parser, level, &op);) {
        if (!chain) chain = node_around(parser, NODE_CHAIN, first);
        Node *operand = node_around(parser, NODE_OPERAND, parse_level(parser, level + 1));
        operand->op = op;
        node_add(parser, chain, operand);
    }
    return chain ? chain : first;
}

Node *parse_unconditional(Parser *parser) {
    return parse_level(parser, LEVEL_OR);
}

Node *parse_expression(Parser *parser) {
    parser_descend(parser);
    Node *node = parse_unconditional(parser);
    while (parser_accept(parser, "if")) {
        node = node_add(parser, node_around(parser, NODE_CONDITIONAL, parse_unconditional(parser)), node);
        node_add(parser, node, parser_accept(parser, "else") ? parse_expression(parser) : NULL);
    }
    parser_ascend(parser);
    return node;
}

Node *parse_tuple(Parser *parser, ParseRule *item) {
    Node *first = item(parser);
    if (!token_is(&parser->token, ",")) return first;
    Node *tuple = node_around(parser, NODE_TUPLE, first);
    const Token *next = &parser->token;
    while (parser_accept(parser, ",") && !token_is(next, ")") && !token_is(next, "}}") &&
           !token_is(next, "%}"))
        node_add(parser, tuple, item(parser));
    return tuple;
}
