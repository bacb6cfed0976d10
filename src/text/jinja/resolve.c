/* Two things that Jinja2 settles when it compiles a template.
 *
 * An unknown filter or test is an error at once, unless an `if` of the same scope guards it.
 *
 * A name belongs to the outermost scope whose own statements mention it. If the first mention there is an
 * unconditional assignment, the name is undefined until then, even to a loop or macro that would otherwise
 * find a variable of the render. */
#include "text/jinja/builtins.h"
#include "text/jinja/parser.h"

typedef struct Symbol {
    Str name;
    const Node *owner; /* an open scope, or NULL */
    struct Symbol *next_owned;
} Symbol;

typedef struct Resolver {
    Parser *parser;
    Symbol *table; /* never more than half full */
    size_t slots;
    Node *scope;
    Symbol *owned; /* by that scope */
} Resolver;

/* Returns true if no open scope had the name. */
static bool claim(Resolver *resolver, Value name) {
    size_t slot = str_hash(text_of(name)) % resolver->slots;
    while (resolver->table[slot].name.data && !str_equal(resolver->table[slot].name, text_of(name)))
        slot = (slot + 1) % resolver->slots;
    Symbol *symbol = &resolver->table[slot];
    if (symbol->owner) return false;
    *symbol = (Symbol){text_of(name), resolver->scope, resolver->owned};
    resolver->owned = symbol;
    return true;
}

static void visit(Resolver *resolver, Node *node, bool guarded, bool assigned) {
    if (!node || node->kind == NODE_SCOPE) return;
    if (node->kind == NODE_NAME && claim(resolver, node->value) && assigned && !guarded)
        node_add(resolver->parser, resolver->scope->children[SCOPE_HIDDEN], node);
    if (node->kind == NODE_FILTER || node->kind == NODE_TEST) {
        Str name = text_of(node->value);
        node->builtin = node->kind == NODE_FILTER ? builtin_filter(name) : builtin_test(name);
        if (!node->builtin && !guarded)
            parser_fail(resolver->parser, node->line, "unknown filter or test '%.*s'", STR_ARG(name));
    }
    guarded |= node->kind == NODE_IF || node->kind == NODE_CONDITIONAL;
    for (size_t i = 0; i < node->count; i++)
        visit(resolver, node->children[i], guarded,
              node->kind == NODE_SET ? i == 1 : assigned && node->kind == NODE_TUPLE);
}

static void resolve_scopes(Resolver resolver, Node *node) {
    if (!node) return;
    resolver.owned = NULL;
    if (node->kind == NODE_SCOPE) {
        resolver.scope = node;
        Node *bindings = node->children[SCOPE_BINDINGS];
        for (size_t i = 0; bindings && i < bindings->count; i++)
            if (bindings->children[i]->kind == NODE_KEYWORD) claim(&resolver, bindings->children[i]->value);
        visit(&resolver, bindings, false, false);
        visit(&resolver, node->children[SCOPE_BODY], false, false);
    }
    for (size_t i = 0; i < node->count; i++) resolve_scopes(resolver, node->children[i]);
    for (Symbol *symbol = resolver.owned; symbol; symbol = symbol->next_owned) symbol->owner = NULL;
}

void resolve_names(Parser *parser, Node *root) {
    size_t slots = 2 * parser->nodes + 1;
    resolve_scopes((Resolver){parser, parser_alloc(parser, slots, sizeof(Symbol)), slots}, root);
}
