/* Finds the rotations that an export spells out as nodes: signs by Mul, and a Hadamard matrix by MatMul
 * between Reshapes. Each call claims the constants that it understands, and leaves `block` zero where nothing
 * is rotated. The signs live in `arena`. */
#pragma once

#include "checkpoint/onnx/graph.h"

typedef struct Tracer {
    const Graph *graph;
    Arena *arena;
    const Constant *checked; /* the last matrix found to be Hadamard's, as one usually serves all */
    float entry;             /* the size of its entries */
} Tracer;

/* Goes back from a projection's input, and moves `value` to what was rotated. */
bool hadamard_before(Tracer *tracer, const Value **value, uint64_t width, Rotation *rotation, Error *error);
/* Goes on from a row of the embedding, for the inverse. */
bool hadamard_after(Tracer *tracer, const Value *value, uint64_t width, Rotation *rotation, Error *error);

/* The constant behind a value, past any Cast or Identity. */
Constant *constant_of(const Value *value);
