#include "checkpoint/onnx/hadamard.h"

#include <math.h>

#include "base/size.h"

enum { LARGEST_BLOCK = 4096 };
static const double OF_HALVES = 1e-3, OF_BFLOAT = 4e-3;

/* Both directions meet the matrix first and the signs second. */
typedef struct Chain {
    Tracer *tracer;
    uint64_t width;
    Rotation *rotation;
    double factor; /* of all constants so far, beside their signs */
    Str last;
    const Node *products[2]; /* by the side that the matrix is on */
} Chain;

static Constant *constant_of(const Value *value) {
    while (node_is(value->maker, "Cast|Identity")) value = value->maker->in[0];
    return value->constant;
}

/* Which input of a Mul or MatMul is a constant that is no weight, or -1 for any other node. */
static int constant_side(const Node *node) {
    for (int side = 1; side >= 0 && node_is(node, "Mul|MatMul"); side--) {
        const Constant *constant = constant_of(node->in[side]);
        if (constant) return constant->is_weight ? -1 : side;
    }
    return -1;
}

static bool refuse(const Chain *chain, Error *error) {
    return graph_refuse(chain->tracer->graph, chain->last, "is not part of a signed Hadamard rotation",
                        error);
}

/* With nothing between them, a product from each side makes one by the Kronecker product of the matrices,
 * which for two of Sylvester's is another. */
static bool may_follow(const Chain *chain, const Node *node, int side) {
    const Node *other = chain->products[!side];
    return !chain->products[side] && !chain->rotation->signs &&
           (!other || node->in[!side] == other->out || other->in[side] == node->out);
}

static bool take_matrix(Chain *chain, const Node *node, int side, Error *error) {
    const Constant *matrix = constant_of(node->in[side]);
    Tracer *tracer = chain->tracer;
    uint64_t block = matrix->dims[0], whole = block * MAX(chain->rotation->block, 1);
    if (!may_follow(chain, node, side) || matrix->rank != 2 || matrix->dims[1] != block ||
        whole > LARGEST_BLOCK || (block & (block - 1)) || chain->width % whole)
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
    chain->rotation->block = (uint32_t)whole;
    chain->products[side] = node;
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
    if (node_is(node, "MatMul")) return take_matrix(chain, node, side, error);
    if (constant->count > 1) return take_signs(chain, constant, error);
    float scalar = 0;
    if (!constant_floats(constant, 0, 1, &scalar, error)) return false;
    chain->factor *= scalar;
    return true;
}

/* A rotation keeps lengths, as nearly as its constants can. */
static bool finish(const Chain *chain, double rounding, Error *error) {
    uint32_t block = chain->rotation->block;
    bool whole = chain->products[1] || !chain->products[0];
    return (whole && fabs(chain->factor * sqrt(block ? block : 1) - 1) < rounding) || refuse(chain, error);
}

static bool is_link(const Node *node) {
    return node_is(node, "Cast|Identity|Reshape") || constant_side(node) >= 0;
}

bool hadamard_before(Tracer *tracer, const Value **value, uint64_t width, Rotation *rotation, Error *error) {
    Chain chain = {tracer, width, rotation, 1};
    for (const Node *node; is_link(node = (*value)->maker); *value = node->in[constant_side(node) == 0])
        if (!take(&chain, node, error)) return false;
    return finish(&chain, OF_HALVES, error);
}

bool hadamard_after(Tracer *tracer, const Value *value, uint64_t width, double factor, Rotation *rotation,
                    Error *error) {
    Chain chain = {tracer, width, rotation, 1 / factor, value->name};
    for (; value->uses == 1 && is_link(value->user); value = value->user->out)
        if (!take(&chain, value->user, error)) return false;
    if (value->uses && !node_is(value->user, NORMS "|Add|MatMul|MatMulNBits"))
        return graph_refuse(tracer->graph, value->user->name, "changes the embedding", error);
    return finish(&chain, factor == 1 ? OF_HALVES : OF_BFLOAT, error);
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
