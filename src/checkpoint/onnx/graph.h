/* An ONNX file's nodes and constants, linked to each other. No tensor's data is read. */
#pragma once

#include "checkpoint/checkpoint.h"

/* TensorProto.DataType. */
enum {
    ONNX_F32 = 1,
    ONNX_U8 = 2,
    ONNX_I32 = 6,
    ONNX_I64 = 7,
    ONNX_BOOL = 9,
    ONNX_F16 = 10,
    ONNX_BF16 = 16,
    ONNX_U4 = 21,
    ONNX_I4 = 22
};
enum { NODE_INPUTS = 14, NODE_OUTPUTS = 4, NODE_ATTRIBUTES = 16 }; /* Any further ones are dropped. */

#define NORMS "SimplifiedLayerNormalization|SkipSimplifiedLayerNormalization"

typedef struct Constant {
    uint64_t type, rank, dims[TENSOR_MAX_RANK]; /* the contiguous dimension is last */
    uint64_t count;                             /* of its elements */
    const File *file;                           /* NULL unless it is stored as plain bytes */
    uint64_t offset;
    bool is_weight; /* its name is one of the model's */
    bool claimed;   /* something accounts for what it does */
    bool rotates;   /* that is a rotation */
} Constant;

typedef struct Node Node;

typedef struct Value {
    Str name;
    const Node *maker;  /* or NULL */
    Constant *constant; /* or NULL */
    const Node *user;   /* the last node that reads more than its shape */
    uint32_t uses;      /* how many do */
} Value;

struct Node {
    Str name, op;
    Str module; /* the path that torch.export has noted for it, or empty */
    Str input_names[NODE_INPUTS], output_names[NODE_OUTPUTS];
    const Value *in[NODE_INPUTS], *out; /* never NULL: an absent one is nameless */
    struct {
        Str name;
        uint64_t value;
    } attributes[NODE_ATTRIBUTES];
};

typedef struct Graph {
    const File *file;
    Node *nodes;
    Value *values;
    size_t node_count, node_capacity, value_count, value_capacity;
    bool has_branches; /* whose nodes are not read, and may use any value */
    Arena arena;
} Graph;

/* The checkpoint owns the files. The graph needs freeing even after a failure. */
bool graph_read(Checkpoint *checkpoint, const char *path, Graph *graph, Error *error);
void graph_free(Graph *graph);

/* Whether it is one of `words`: "Mul|Add". The second is false for NULL. */
bool word_is(Str word, const char *words);
bool node_is(const Node *node, const char *ops);
uint64_t node_integer(const Node *node, const char *attribute, uint64_t fallback);

/* False unless it is floats, stored as plain bytes. */
bool constant_format(const Constant *constant, Format *format);
/* For one that has a format. */
bool constant_floats(const Constant *constant, uint64_t first, size_t count, float *out, Error *error);

/* The failure of a graph that does something unknown at the node or value called `where`. */
bool graph_refuse(const Graph *graph, Str where, const char *what, Error *error);
