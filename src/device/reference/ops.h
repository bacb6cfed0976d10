/* The contracts of program.h as plain code, one row at a time, with sums in double precision. */
#pragma once

#include "program/program.h"
#include "program/step.h"

double reference_dot(const float *a, const float *b, size_t count);

void reference_norm(const NormOp *op, const float *x, uint32_t width, float *out);
void reference_scale(const ScaleOp *op, const float *x, uint32_t width, float *out);
void reference_hadamard(const HadamardOp *op, const float *x, uint32_t width, float *out);

void reference_gate(Activation activation, const float *x, const float *gate, uint32_t gate_width,
                    uint32_t width, float *out);
void reference_mix(const MixOp *op, const float *x, const float *weights, uint32_t run, float *out);
void reference_sinkhorn(const SinkhornOp *op, const float *x, float *out);
void reference_likeness(const float *a, const float *b, uint32_t width, uint32_t runs, float *out);
void reference_pool(const PoolOp *op, float *state, uint32_t index, const float *x, const float *gates,
                    uint32_t width, float *out);
void reference_rope(const RopeOp *op, Position position, const float *x, uint32_t width, float *out);
void reference_conv(const ConvOp *op, float *history, const float *x, uint32_t width, float *out);
void reference_delta(const DeltaOp *op, float *state, const float *qkv, const float *a, const float *b,
                     float *out);
void reference_mamba(const MambaOp *op, float *state, const float *xbc, const float *a, float *out);
void reference_join(uint32_t parts, const float *a, uint32_t a_width, const float *b, uint32_t b_width,
                    float *out);
void reference_top(const float *x, uint32_t width, Pick *picks, uint32_t count);
void reference_route(const RouteOp *op, const float *x, uint32_t width, const int32_t *named, Pick *picks,
                     uint32_t count);

/* One sequence's view of a paged state. An entry is a token's keys, then its values. */
typedef struct PagedCache {
    const State *shape;
    float *entries;
    const uint32_t *pages;
} PagedCache;

/* The row at `index` sees from `start` to `last`, and `scores` has room for one more than that. */
void reference_attention(const AttentionOp *op, PagedCache cache, uint32_t index, uint32_t start,
                         uint32_t last, const float *q, double *scores, float *out);
void reference_store(PagedCache cache, uint32_t index, const float *k, const float *v);
/* `x` is that row of a sequence of `rows`. */
void reference_blend(const BlendOp *op, const float *x, uint32_t row, uint32_t rows, uint32_t width,
                     const float *changes, uint32_t groups, float *out);

/* Those of a whole sequence. */
typedef struct KeysAndValues {
    const float *keys, *values;
    uint32_t rows, key_floats, value_floats; /* the last two for each row */
} KeysAndValues;

/* `scores` has room for all.rows values. */
void reference_bidirectional(const BidirectionalOp *op, KeysAndValues all, const float *q, double *scores,
                             float *out);
/* The same, where `all.keys` is OP_RELATIVE's second input and `all.values` its third. */
void reference_relative(const RelativeOp *op, KeysAndValues all, uint32_t row, const float *q, double *scores,
                        float *out);
