/* The kernels as the host sees them: plain arguments, and a function that queues each op.
 *
 * Pointers are to GPU memory, and those to a value name its row 0. A launch reports nothing: the first
 * failure stays in Gpu.failure. */
#pragma once

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

#include "base/size.h"
#include "program/program.h"
#include "program/step.h"
#include "tier/slots.h"

enum {
    TILE_ROWS = 16,        /* weight rows that are packed, and multiplied, together */
    UNIT_WIDTH = 256,      /* inputs in one unit of a tile */
    MAX_SEGMENTS = 6,      /* products of one input that share a launch */
    QUERY_TILE_ROWS = 64,  /* prefill rows that attend together */
    MAX_FUSED_SCORES = 512 /* a thread has one */
};

/* The slots of the kernel table. Those before FIRST_PLAIN_KERNEL stand for one in each weight format. */
typedef enum Kernel {
    KERNEL_EMBED,
    KERNEL_MATVEC,
    KERNEL_EXPERTS,
    KERNEL_GEMM_NARROW,
    KERNEL_GEMM_WIDE,
    KERNEL_NORM,
    KERNEL_ADD,
    KERNEL_GATE,
    KERNEL_ROPE,
    KERNEL_SELECT,
    KERNEL_ROUTE,
    KERNEL_TOP,
    KERNEL_CONV,
    KERNEL_DELTA_DECODE,
    KERNEL_DELTA_PREFILL,
    KERNEL_DELTA_GENERAL,
    KERNEL_ATTENTION_DECODE,
    KERNEL_ATTENTION_PREFILL,
    KERNEL_ATTENTION_GENERAL,
    KERNEL_COUNT,
    FIRST_PLAIN_KERNEL = KERNEL_NORM
} Kernel;

typedef struct Gpu {
    cudaStream_t stream;
    uint32_t processors;
    uint32_t shared_bytes; /* the most that one block may take */
    bool dependent_launch; /* a kernel may start while the one before it still runs */
    bool warpgroups;       /* prefill products use Hopper's wgmma */
    uint32_t held_bytes;   /* of shared memory, if the latest launch holds that much on every processor */
    bool next_is_patient;  /* the next instruction reads nothing but weights until it has waited */
    cudaError_t failure;
    bool used[KERNEL_COUNT][FORMAT_COUNT]; /* a plain kernel has entry 0 */
} Gpu;

/* Fills in what this build and the current card can do together. Fails if the build has no code for it. */
cudaError_t gpu_describe(Gpu *gpu);

typedef struct Rows {
    uint32_t first, count;
} Rows;

/* A step's rows: those below `decode` take the decode kernels. */
typedef struct RowSplit {
    uint32_t decode, total;
} RowSplit;

/* ---- The step ---- */

typedef struct BatchRow {
    int32_t token;
    Position position;
    uint32_t index; /* in its sequence's cache */
    uint32_t sequence;
    uint32_t first_page; /* where its sequence's page ids start in Batch.pages */
} BatchRow;

typedef struct BatchSequence {
    Rows rows;
    uint32_t index, slot;
    uint32_t first_tile; /* in Batch.query_tiles, if it is prefilled */
    uint32_t history;    /* which of the slot's two convolution histories is current */
} BatchSequence;

typedef struct Batch {
    const BatchRow *rows;
    const BatchSequence *sequences;
    const uint32_t *selected, *pages;
    const Rows *query_tiles; /* the prefill rows, cut so that no tile spans two sequences */
    RowSplit split, selected_split, sequence_split;
    uint32_t query_tile_count;
} Batch;

/* ---- Weights ---- */

/* A matrix as tiles of TILE_ROWS rows. A tile is `planes` runs of `units` units, and formats.cuh has the
 * layout of a unit. Only F32 has a second plane: what remains of each weight once it is rounded to a half. */
typedef struct Packed {
    uint64_t offset; /* from the start of the dense weights, or of an expert's record */
    Format format;
    uint32_t inputs, outputs;
    uint32_t tiles, planes, units, unit_bytes;
} Packed;

bool format_has_kernels(Format format);

/* These have every variant of the products. Each format slows the others in a decode kernel, and lengthens
 * the build. */
static inline bool format_is_common(Format format) {
    return format <= FORMAT_Q6_K;
}
Packed packed_shape(const Matrix *matrix);

static inline uint64_t packed_bytes(const Packed *packed) {
    return (uint64_t)packed->tiles * packed->planes * packed->units * packed->unit_bytes;
}

/* Packs `rows` rows, which start a tile, from the file's layout. Sets `overflow` if one is too large for a
 * half. */
void launch_pack(Gpu *gpu, const Packed *shape, const void *file_rows, uint32_t rows, uint8_t *tiles,
                 uint32_t *overflow);

/* ---- Ops on single rows ---- */

typedef struct Embed {
    const uint8_t *table; /* in the file's layout */
    Format format;
    uint32_t width, tokens;
    float *out;
} Embed;

/* An op that reads a value or two and writes one of the same width. */
typedef struct Rowwise {
    const float *in[2];
    float *out;
    uint32_t width, gate_width;
    NormOp norm;
    RopeOp rope;
    GateOp gate;
} Rowwise;

/* OP_ROUTE or OP_TOP. */
typedef struct Choice {
    const float *scores;
    Pick *out;
    uint32_t width, picks;
    bool rescale;
    void *scratch; /* of OP_TOP */
} Choice;

void launch_embed(Gpu *gpu, const Embed *embed, const Batch *batch); /* skips rows that have no token */
void launch_norm(Gpu *gpu, const Rowwise *op, uint32_t rows);
void launch_add(Gpu *gpu, const Rowwise *op, uint32_t rows);
void launch_gate(Gpu *gpu, const Rowwise *op, uint32_t rows);
void launch_rope(Gpu *gpu, const Rowwise *op, const Batch *batch);
void launch_select(Gpu *gpu, const Rowwise *op, const Batch *batch);
void launch_route(Gpu *gpu, const Choice *route, uint32_t rows);
uint64_t top_scratch_bytes(uint32_t width, uint32_t rows);
void launch_top(Gpu *gpu, const Choice *top, uint32_t rows);

/* ---- Products ---- */

/* A product's input: norm(x) * activation(gate), where either step may be absent. */
typedef struct Source {
    const float *x, *gate;
    uint32_t width;
    NormOp norm;
    Activation activation;
    uint8_t *operand; /* scratch for its rows as halves; product.cuh has the layout */
    uint32_t units, stride;
    uint32_t remainders; /* where those start in a row of the operand, or 0 for none */
} Source;

/* A plain source. `fine` says that float weights will meet it. */
Source source_shape(uint32_t width, bool fine);

bool source_takes_norm(uint32_t group, uint32_t width);

/* What becomes of a product y: out = (y + bias) * activation(gate) + add[0] + add[1], each term optional. */
typedef struct Sink {
    float *out;
    const float *bias, *gate, *add[2];
    uint32_t width, gate_width;
    Activation activation;
} Sink;

/* With a `gate` matrix (it has outputs), that product is the sink's gate. */
typedef struct Segment {
    Packed matrix, gate;
    Sink sink;
} Segment;

typedef struct Product {
    Source source;
    const uint8_t *weights;
    Segment segments[MAX_SEGMENTS];
    uint32_t segment_count;
} Product;

void launch_product_decode(Gpu *gpu, const Product *product, Rows rows);
void launch_product_prefill(Gpu *gpu, const Product *product, Rows rows);

/* Entry row * picks + pick is one row's use of one expert. An entry whose expert is at NO_SLOT in `table`
 * keeps its row of `outputs`, so launches with disjoint tables add up to one launch with their union. */
typedef struct Experts {
    Source source;
    Source hidden;  /* [entry][inner width] */
    float *outputs; /* [entry][width], before weighting */
    Sink sink;
    Choice route;
    bool routes_itself; /* the decode kernels do the route too, rather than read route.out */
    bool settled;       /* the scores and the source were complete before the launch ahead of them began */
    Packed gate, up, down;
    const uint8_t *pool;
    const uint64_t *table;
    void *groups; /* scratch for sorting the entries */
} Experts;

uint64_t expert_groups_bytes(uint32_t experts, uint64_t entries);
void launch_experts_decode(Gpu *gpu, const Experts *experts, Rows rows);
void launch_experts_prefill(Gpu *gpu, const Experts *experts, Rows rows);

/* ---- Ops with state ---- */

/* Queries or keys: rope(norm(x)) by head, where either step may be absent. */
typedef struct Heads {
    const float *x;
    NormOp norm;
    RopeOp rope;
} Heads;

typedef struct Attention {
    Heads q, k;
    const float *v;
    float *out;
    uint32_t heads, kv_heads, key_width, value_width;
    float scale;
    uint16_t *keys, *values; /* halves, [kv head][PAGE_TOKENS][width], of page 0 */
    uint64_t page_stride;    /* in halves */
    uint16_t *queries;       /* scratch: halves, [row][head][key_width] */
    uint32_t splits;         /* the most parts that a decode row's context is cut into */
    float *parts;            /* scratch for them */
} Attention;

bool attention_is_fast(const State *state);
uint32_t attention_splits(const Gpu *gpu, const Attention *attention, uint32_t max_context);
uint64_t attention_parts_bytes(const Attention *attention, uint32_t max_rows);
void launch_attention(Gpu *gpu, const Attention *attention, const Batch *batch);

/* One op's part of every slot. */
typedef struct Recurrent {
    float *floats;
    uint64_t slot_stride;
} Recurrent;

/* A slot has two histories of [taps - 1][width]. A step reads one and writes the other, so its threads need
 * no order among them. With no taps, `x` passes through. */
typedef struct Conv {
    const float *x;
    const float *weight; /* [taps][width] */
    float *out;
    uint32_t width, taps;
    Recurrent state;
} Conv;

typedef struct Delta {
    Conv conv; /* has taps only if the op is fast */
    const float *a, *b;
    float *out;
    DeltaOp op;
    Recurrent state;          /* [v head][value_width][key_width] */
    float *prepared, *chunks; /* scratch for prefill */
} Delta;

void launch_conv(Gpu *gpu, const Conv *conv, const Batch *batch);
bool delta_is_fast(const DeltaOp *op);
uint64_t delta_prepared_bytes(const DeltaOp *op, uint32_t rows);
uint64_t delta_chunks_bytes(const DeltaOp *op, uint32_t rows, uint32_t sequences);
void launch_delta(Gpu *gpu, const Delta *delta, const Batch *batch);

#ifdef __cplusplus
}
#endif
