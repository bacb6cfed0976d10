/* Finds the rotations that an export spells out as nodes: signs by Mul, and a Hadamard matrix by MatMul
 * between Reshapes. A large matrix may be given as two factors, one from each side of a folded block. Each
 * call claims the constants that it understands, and leaves `block` zero where nothing is rotated. The signs
 * live in `arena`. */
#pragma once

#include "checkpoint/onnx/graph.h"

typedef struct Tracer {
    const Graph *graph;
    Arena *arena;
    bool *taken;             /* [node]: it is part of a rotation */
    const Constant *checked; /* the last matrix found to be Hadamard's, as one usually serves all */
    float entry;             /* the size of its entries */
} Tracer;

/* Goes back from a projection's input, and moves `value` to what was rotated. */
bool hadamard_before(Tracer *tracer, const Value **value, uint64_t width, Rotation *rotation, Error *error);
/* Goes on from a row of a table, for the inverse. The family multiplies the row by `factor`. */
bool hadamard_after(Tracer *tracer, const Value *value, uint64_t width, double factor, Rotation *rotation,
                    Error *error);

/* Once all are traced: fails if a rotation's constant is also used where no rotation was found. */
bool hadamard_check_rest(const Tracer *tracer, Error *error);
