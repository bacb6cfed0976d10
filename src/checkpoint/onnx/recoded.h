/* The weights of MatMulNBits and GatherBlockQuantized, as a file that reads as blocks of one of Weir's
 * formats. The format is the smallest that holds every code less its zero point. Only a scale of more than 16
 * bits is rounded. */
#pragma once

#include "checkpoint/onnx/graph.h"

/* Sets the tensor's file, format and shape. `codes` is the constant behind the node's weights. */
bool recoded_open(const Graph *graph, const Node *node, Constant *codes, Arena *arena, Tensor *tensor,
                  Error *error);
