/* What the readers of an export's matrices and of its vectors share. */
#pragma once

#include "checkpoint/onnx/hadamard.h"
#include "checkpoint/onnx/paths.h"

typedef struct Reader {
    Checkpoint *checkpoint;
    const Json *text;       /* the text model's settings */
    const Dialect *dialect; /* for a built graph, or NULL */
    const Anchors *anchors; /* for a traced one */
    bool in_tower, is_built;
    const Constant *plain_embedding; /* if it is not rotated */
    Graph graph;
    Tracer tracer;
    Error *error;
} Reader;

static inline bool refuse(const Reader *r, Str where, const char *what) {
    return graph_refuse(&r->graph, where, what, r->error);
}

static inline Named name_of(const Reader *r, Str initialiser) {
    return r->in_tower ? onnx_tower_name(initialiser) : onnx_name(r->dialect, initialiser);
}

/* ---- reader.c */

/* Among those that have been added, or NULL. */
const Tensor *onnx_find(const Reader *r, const char *name);
/* False unless it is floats. */
bool onnx_float_tensor(const Constant *constant, Tensor *tensor);
/* Adds a tensor, or each piece of a fused one. `output` is the value that it gives, whose features `axis`
 * counts. */
bool onnx_add(Reader *r, Tensor tensor, int axis, Named named, const Value *output, Rotation rotation);

/* ---- matrices.c */

/* The weights of a product or a table. Floats are `transposed` if they are stored by input. */
bool onnx_matrix(Reader *r, const Node *node, const Value *weights, bool transposed, Tensor *tensor);
/* Each passes over a node whose weights are not its kind. */
bool onnx_read_matrix(Reader *r, const Node *node);
bool onnx_read_experts(Reader *r, const Node *node);

/* ---- vectors.c */

enum { LONGEST_SHAPE = 8 };

/* Adds a constant's floats, with `addend`, which may be NULL. A name may come again with the same values. */
bool onnx_add_array(Reader *r, const Value *value, Named named, const Constant *addend);
/* Refuses a constant that has no name, unless it is of a kind that needs none. */
bool onnx_pass_over(Reader *r, const Value *value, bool may_be_mask);

/* Any constant that is no matrix and no part of a rotation. */
bool onnx_read_vector(Reader *r, const Value *value);
bool onnx_read_factor(Reader *r, const Node *node);
bool onnx_add_ones(Reader *r, const char *name, uint64_t count);

/* ---- traced.c */

bool onnx_read_traced(Reader *r, const Node *node);
