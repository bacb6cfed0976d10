#include "checkpoint/onnx/hadamard.h"

#include <math.h>

enum { LARGEST_BLOCK = 4096 };

/* Both directions meet the matrix first and the signs second. */
typedef struct Chain {
    Tracer *tracer;
    uint64_t width;
    Rotation *rotation;
    double factor; /* of all constants so far, beside their signs */
    Str last;
} Chain;

static Constant *constant_of(const Value *value) {
    while (node_is(value->maker, "Cast|Identity")) value = value->maker->in[0];
    return value->constant;
}

/* Which input of a Mul or MatMul is a constant, or -1 for any other node. */
static int constant_side(const Node *node) {
    if (node_is(node, "Mul|MatMul") && constant_of(node->in[1])) return 1;
    return node_is(node, "Mul") && constant_of(node->in[0]) ? 0 : -1;
}

static bool refuse(const Chain *chain, Error *error) {
    return graph_refuse(chain->tracer->graph, chain->last, "is not part of a signed Hadamard rotation",
                        error);
}

static bool take_matrix(Chain *chain, const Constant *matrix, Error *error) {
    Tracer *tracer = chain->tracer;
    uint64_t block = matrix->dims[0];
    if (chain->rotation->block || matrix->rank != 2 || matrix->dims[1] != block || block > LARGEST_BLOCK ||
        (block & (block - 1)) || chain->width % block)
        return refuse(chain, error);
    for (uint32_t row = 0; tracer->checked != matrix && row < block; row++) {
        float entries[LARGEST_BLOCK];
        entries[0] = 0;
        if (!constant_floats(matrix, row * block, block, entries, error)) return false;
        if (row == 0) tracer->entry = entries[0];
        for (uint32_t i = 0; i < block; i++)
            if (entries[i] != (__builtin_parity(row & i) ? -tracer->entry : tracer->entry))
                return refuse(chain, error);
    }
    tracer->checked = matrix;
    chain->factor *= tracer->entry;
    chain->rotation->block = (uint32_t)block;
    return true;
}

/* Signs for a block serve each block in turn. */
static bool take_signs(Chain *chain, const Constant *vector, Error *error) {
    Rotation *rotation = chain->rotation;
    if (!rotation->block || rotation->signs ||
        (vector->count != chain->width && vector->count != rotation->block) ||
        (vector->dims[vector->rank - 1] != vector->count &&
         vector->dims[vector->rank - 1] != rotation->block))
        return refuse(chain, error);
    float *signs = ARENA_NEW(chain->tracer->arena, float, chain->width);
    if (!signs) return fail_memory(error);
    if (!constant_floats(vector, 0, vector->count, signs, error)) return false;
    float size = fabsf(signs[0]);
    for (size_t i = 0; i < chain->width; i++) {
        signs[i] = i < vector->count ? signs[i] / size : signs[i - vector->count];
        if (fabsf(signs[i]) != 1) return refuse(chain, error);
    }
    chain->factor *= size;
    rotation->signs = signs;
    return true;
}

static bool take(Chain *chain, const Node *node, Error *error) {
    int side = constant_side(node);
    if (side < 0) return true;
    Constant *constant = constant_of(node->in[side]);
    Format format;
    chain->last = node->name;
    if (!constant_format(constant, &format)) return refuse(chain, error);
    constant->claimed = constant->rotates = chain->tracer->taken[node - chain->tracer->graph->nodes] = true;
    if (node_is(node, "MatMul")) return take_matrix(chain, constant, error);
    if (constant->count > 1) return take_signs(chain, constant, error);
    float scalar = 0;
    if (!constant_floats(constant, 0, 1, &scalar, error)) return false;
    chain->factor *= scalar;
    return true;
}

/* A rotation keeps lengths, as nearly as 16-bit constants can. */
static bool finish(const Chain *chain, Error *error) {
    uint32_t block = chain->rotation->block;
    return fabs(chain->factor * sqrt(block ? block : 1) - 1) < 1e-3 || refuse(chain, error);
}

static bool is_link(const Node *node) {
    return node_is(node, "Cast|Identity|Reshape") || constant_side(node) >= 0;
}

bool hadamard_before(Tracer *tracer, const Value **value, uint64_t width, Rotation *rotation, Error *error) {
    Chain chain = {tracer, width, rotation, 1};
    for (const Node *node; is_link(node = (*value)->maker); *value = node->in[constant_side(node) == 0])
        if (!take(&chain, node, error)) return false;
    return finish(&chain, error);
}

bool hadamard_after(Tracer *tracer, const Value *value, uint64_t width, Rotation *rotation, Error *error) {
    Chain chain = {tracer, width, rotation, 1};
    for (; value->uses == 1 && is_link(value->user); value = value->user->out)
        if (!take(&chain, value->user, error)) return false;
    if (value->uses && !node_is(value->user, NORMS "|Add"))
        return graph_refuse(tracer->graph, value->user->name, "changes the embedding", error);
    return finish(&chain, error);
}

bool hadamard_check_rest(const Tracer *tracer, Error *error) {
    for (size_t i = 0; i < tracer->graph->node_count; i++) {
        const Node *node = &tracer->graph->nodes[i];
        for (size_t j = 0; j < NODE_INPUTS && !tracer->taken[i] && !node_is(node, "Cast|Identity"); j++) {
            const Constant *constant = constant_of(node->in[j]);
            if (constant && constant->rotates && constant->count > 1)
                return graph_refuse(tracer->graph, node->name, "rotates what is no projection's input",
                                    error);
        }
    }
    return true;
}
