/* The weights of MatMulNBits, GatherBlockQuantized and QMoE, as a file that reads as blocks of one of Weir's
 * formats. The format is the smallest that holds every code less its zero point. Only a scale of more than 16
 * bits is rounded. */
#pragma once

#include "checkpoint/onnx/graph.h"

typedef struct Packed {
    const Node *node;
    const Constant *codes;
    size_t scales, zeros; /* their places among the node's inputs */
    uint64_t bits, rows;
} Packed;

/* Sets the tensor's file, format and shape. */
bool recoded_open(const Graph *graph, const Packed *packed, Arena *arena, Tensor *tensor, Error *error);
