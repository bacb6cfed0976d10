/* Tags. Each rule starts after the tag's name and stops before its last %}. */
#include "text/jinja/parser.h"

static Node *parse_statements(Parser *parser);

/* Closes the opening tag, and stops at the name of the first tag that starts no statement. */
static Node *parse_body(Parser *parser) {
    parser_accept(parser, ":");
    parser_expect(parser, "%}");
    parser_descend(parser);
    Node *block = parse_statements(parser);
    parser_ascend(parser);
    return block;
}

static Node *parse_body_until(Parser *parser, const char *end) {
    Node *block = parse_body(parser);
    parser_expect(parser, end);
    return block;
}

/* The same for a body that `break` and `continue` cannot leave. */
static Node *parse_detached_body(Parser *parser, const char *end) {
    bool in_loop = parser->in_loop;
    parser->in_loop = false;
    Node *block = parse_body_until(parser, end);
    parser->in_loop = in_loop;
    return block;
}

static Node *scope_node(Parser *parser, Node *bindings, Node *body) {
    Node *scope = node_add(parser, node_around(parser, NODE_SCOPE, bindings), body);
    return node_add(parser, scope, node_new(parser, NODE_TUPLE));
}

static void check_target(Parser *parser, const Node *target) {
    if (target->kind == NODE_TUPLE)
        for (size_t i = 0; i < target->count; i++) check_target(parser, target->children[i]);
    else if (target->kind != NODE_NAME)
        parser_fail(parser, target->line, "only names can be assigned to");
}

static Node *parse_target(Parser *parser) {
    Node *target = parse_primary(parser);
    check_target(parser, target);
    return target;
}

static Node *parse_set_target(Parser *parser) {
    Node *target = parse_target(parser);
    if (target->kind != NODE_NAME || !parser_accept(parser, ".")) return target;
    Node *attribute = node_around(parser, NODE_ATTRIBUTE, target);
    attribute->value = parser_expect_name(parser);
    return attribute;
}

/* Parses the filters of a block and then its body, whose text goes through them. */
static Node *parse_capture(Parser *parser, bool filter_first, const char *end) {
    Node *capture = node_new(parser, NODE_CAPTURE);
    Node *value = filter_first ? parse_filter(parser, capture) : capture;
    while (parser_accept(parser, "|")) value = parse_filter(parser, value);
    node_add(parser, capture, scope_node(parser, NULL, parse_body_until(parser, end)));
    if (value != capture) value->height += capture->height; /* the filters came before their subject grew */
    return value;
}

static Node *parse_set(Parser *parser) {
    Node *target = parse_tuple(parser, parse_set_target);
    Node *value = parser_accept(parser, "=") ? parse_tuple(parser, parse_expression)
                                             : parse_capture(parser, false, "endset");
    return node_add(parser, node_around(parser, NODE_SET, value), target);
}

static Node *parse_filter_block(Parser *parser) {
    return node_around(parser, NODE_PRINT, parse_capture(parser, true, "endfilter"));
}

static Node *parse_if(Parser *parser) {
    Node *node = node_new(parser, NODE_IF);
    do {
        node_add(parser, node, parse_tuple(parser, parse_unconditional));
        node_add(parser, node, parse_body(parser));
    } while (parser_accept(parser, "elif"));
    if (parser_accept(parser, "else")) {
        node_add(parser, node, NULL);
        node_add(parser, node, parse_body(parser));
    }
    parser_expect(parser, "endif");
    return node;
}

static Node *parse_for(Parser *parser) {
    Node *target = parse_tuple(parser, parse_target);
    parser_expect(parser, "in");
    Node *node = node_around(parser, NODE_FOR, parse_tuple(parser, parse_unconditional));
    Node *filter = parser_accept(parser, "if") ? scope_node(parser, target, parse_expression(parser)) : NULL;
    if (parser_accept(parser, "recursive")) node->flags = LOOP_RECURSIVE;
    bool in_loop = parser->in_loop;
    parser->in_loop = true;
    node_add(parser, node, scope_node(parser, target, parse_body(parser)));
    node_add(parser, node, filter);
    parser->in_loop = in_loop && !node->flags;
    node_add(parser, node,
             parser_accept(parser, "else") ? scope_node(parser, NULL, parse_body(parser)) : NULL);
    parser->in_loop = in_loop;
    parser_expect(parser, "endfor");
    return node;
}

static Node *parse_jump(Parser *parser, NodeKind kind) {
    if (!parser->in_loop)
        parser_fail(parser, parser->token.line, "break and continue need a loop around them");
    return node_new(parser, kind);
}

static Node *parse_break(Parser *parser) {
    return parse_jump(parser, NODE_BREAK);
}

static Node *parse_continue(Parser *parser) {
    return parse_jump(parser, NODE_CONTINUE);
}

static Node *parse_with(Parser *parser) {
    Node *targets = node_new(parser, NODE_TUPLE), *values = node_new(parser, NODE_TUPLE);
    while (!token_is(&parser->token, "%}")) {
        if (targets->count > 0) parser_expect(parser, ",");
        node_add(parser, targets, parse_tuple(parser, parse_target));
        parser_expect(parser, "=");
        node_add(parser, values, parse_expression(parser));
    }
    Node *scope = scope_node(parser, targets, parse_body_until(parser, "endwith"));
    return node_add(parser, node_around(parser, NODE_WITH, values), scope);
}

/* transformers uses this tag to find the assistant's text for training. Here it is only a scope. */
static Node *parse_generation(Parser *parser) {
    Node *scope = scope_node(parser, NULL, parse_detached_body(parser, "endgeneration"));
    return node_add(parser, node_around(parser, NODE_WITH, NULL), scope);
}

static Node *parse_parameters(Parser *parser) {
    Node *parameters = node_new(parser, NODE_TUPLE);
    parser_expect(parser, "(");
    for (bool optional = false; parser_next_item(parser, parameters->count == 0, ")");) {
        Node *parameter = node_new(parser, NODE_KEYWORD);
        parameter->value = parser_expect_name(parser);
        if (optional && !token_is(&parser->token, "=")) parser_fail_expected(parser, "a default");
        optional = parser_accept(parser, "=");
        node_add(parser, parameters, node_add(parser, parameter, optional ? parse_expression(parser) : NULL));
    }
    return parameters;
}

static Node *parse_macro_body(Parser *parser, Value name, Node *parameters, const char *end) {
    uint32_t outer_uses = parser->uses;
    parser->uses = 0;
    Node *macro =
        node_around(parser, NODE_MACRO, scope_node(parser, parameters, parse_detached_body(parser, end)));
    macro->value = name;
    macro->flags = parser->uses;
    for (size_t i = 0; i < parameters->count; i++)
        macro->flags &= ~special_name_flag(text_of(parameters->children[i]->value));
    parser->uses |= outer_uses;
    return macro;
}

static Node *parse_macro(Parser *parser) {
    Node *name = node_new(parser, NODE_NAME);
    name->value = parser_expect_name(parser);
    Node *macro = parse_macro_body(parser, name->value, parse_parameters(parser), "endmacro");
    return node_add(parser, node_around(parser, NODE_SET, macro), name);
}

/* The body becomes a macro, which the call passes as `caller`. */
static Node *parse_call_block(Parser *parser) {
    Node *parameters =
        token_is(&parser->token, "(") ? parse_parameters(parser) : node_new(parser, NODE_TUPLE);
    Node *call = parse_expression(parser);
    if (call->kind != NODE_CALL) parser_fail(parser, call->line, "a call block needs a call");
    Node *caller =
        node_around(parser, NODE_KEYWORD, parse_macro_body(parser, LITERAL("caller"), parameters, "endcall"));
    caller->value = LITERAL("caller");
    return node_around(parser, NODE_PRINT, node_add(parser, call, caller));
}

static ParseRule *accept_tag(Parser *parser) {
    static const struct {
        const char *name;
        ParseRule *rule;
    } tags[] = {{"if", parse_if},
                {"for", parse_for},
                {"set", parse_set},
                {"macro", parse_macro},
                {"call", parse_call_block},
                {"filter", parse_filter_block},
                {"with", parse_with},
                {"break", parse_break},
                {"continue", parse_continue},
                {"generation", parse_generation}};
    for (size_t i = 0; i < COUNT_OF(tags); i++)
        if (parser_accept(parser, tags[i].name)) return tags[i].rule;
    return NULL;
}

static Node *parse_statements(Parser *parser) {
    Node *block = node_new(parser, NODE_BLOCK);
    while (parser->token.kind != TOKEN_END) {
        if (parser->token.kind == TOKEN_TEXT) {
            Node *text = node_new(parser, NODE_CONSTANT);
            text->value = value_string(lexer_advance(parser).text);
            node_add(parser, block, node_around(parser, NODE_PRINT, text));
        } else if (parser_accept(parser, "{{")) {
            node_add(parser, block, node_around(parser, NODE_PRINT, parse_tuple(parser, parse_expression)));
            parser_expect(parser, "}}");
        } else {
            parser_expect(parser, "{%");
            if (parser->token.kind != TOKEN_NAME) parser_fail_expected(parser, "the name of a tag");
            ParseRule *rule = accept_tag(parser);
            if (!rule) break;
            node_add(parser, block, rule(parser));
            parser_expect(parser, "%}");
        }
    }
    return block;
}

Node *parse_template(Parser *parser) {
    Node *body = parse_statements(parser);
    if (parser->token.kind != TOKEN_END)
        parser_fail(parser, parser->token.line, "unknown or misplaced tag '%.*s'",
                    STR_ARG(parser->token.text));
    return scope_node(parser, NULL, body);
}
