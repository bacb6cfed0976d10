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
#include "program/fusion.h"
#include "program/spread.h"
#include "program/window.h"
#include "tier/slots.h"

enum {
    TILE_ROWS = 16,   /* weight rows that are packed, and multiplied, together */
    UNIT_WIDTH = 256, /* inputs in one unit of a tile */

    MOST_GPUS = 64,        /* a bit of a word for each */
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
    KERNEL_ELEMENTWISE,
    KERNEL_HADAMARD,
    KERNEL_ROUTE,
    KERNEL_TOP,
    KERNEL_CONV,
    KERNEL_DELTA_DECODE,
    KERNEL_DELTA_PREFILL,
    KERNEL_DELTA_GENERAL,
    KERNEL_MAMBA,
    KERNEL_MAMBA_GENERAL,
    KERNEL_ATTENTION_DECODE,
    KERNEL_ATTENTION_PREFILL,
    KERNEL_ATTENTION_GENERAL,
    KERNEL_RELATIVE,
    KERNEL_MIX,
    KERNEL_SINKHORN,
    KERNEL_LIKENESS,
    KERNEL_POOL,
    KERNEL_INDEX,
    KERNEL_SPARSE,
    KERNEL_SPARSE_GENERAL,
    KERNEL_HELP,
    KERNEL_COUNT,
    FIRST_PLAIN_KERNEL = KERNEL_NORM
} Kernel;

typedef struct Gpu {
    cudaStream_t stream;
    uint32_t card, processors;
    uint32_t shared_bytes; /* the most that one block may take */
    bool dependent_launch; /* a kernel may start while the one before it still runs */
    bool warpgroups;       /* prefill products use Hopper's wgmma */
    uint32_t held_bytes;   /* of shared memory, if the latest launch holds that much on every processor */
    bool next_is_patient;  /* the next instruction reads nothing but weights until it has waited */
    const struct Product *next_product; /* whose weights are worth fetching early, or NULL */
    cudaError_t failure;
    bool used[KERNEL_COUNT][FORMAT_COUNT]; /* a plain kernel has entry 0 */
} Gpu;

/* Makes the card this thread's, and fills in what it and this build can do together. Fails if the build has
 * no code for it. */
cudaError_t gpu_describe(Gpu *gpu, uint32_t number);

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
    int32_t word;
} BatchRow;

typedef struct BatchSequence {
    Rows rows;
    uint32_t index, slot;
    uint32_t first_tile; /* in Batch.query_tiles, if it is prefilled */
    uint32_t history;    /* which of the slot's two convolution histories is current */
    bool tentative, block, canvas;
} BatchSequence;

typedef struct Batch {
    const BatchRow *rows;
    const BatchSequence *sequences;
    const uint32_t *selected, *pages;
    const Rows *query_tiles; /* the prefill rows, cut so that no tile spans two sequences */
    RowSplit split, selected_split, sequence_split;
    uint32_t query_tile_count, logged_rows;
} Batch;

/* Draws a token for each sequence of one step, and sets up the next. Only `logits`, `batch` and the last two
 * are on the GPU. */
typedef struct Follow {
    const Pick *candidates; /* [sequence][count] */
    const float *logits;    /* [sequence][width] */
    uint32_t count, width;
    Draw *draws;
    uint32_t *uses;       /* [sequence][width], for the draws that have any */
    const uint32_t *sent; /* the next batch: its rows, its sequences, then the rest */
    uint32_t *batch;
    size_t words;
    int32_t *tokens;
    Pick *earlier_picks;
    float *earlier_logits; /* written for undecided draws alone */
    uint8_t *scratch;      /* for draws without a top_k, as is: */
    int32_t *spread_tokens;
} Follow;

SHARED_INLINE uint32_t spread_groups(uint32_t width) {
    return (width + SPREAD_GROUP * SPREAD_RUN - 1) / (SPREAD_GROUP * SPREAD_RUN);
}

/* For one sequence. */
SHARED_INLINE size_t spread_scratch_bytes(uint32_t width) {
    return (size_t)spread_groups(width) * SPREAD_GROUP * (2 * sizeof(double) + SPREAD_RUN * sizeof(float));
}

void launch_spreads(Gpu *gpu, const Follow *op, uint32_t sequences);
void launch_follow(Gpu *gpu, const Follow *op, uint32_t sequences);

/* ---- Weights ---- */

/* A matrix as tiles of TILE_ROWS rows. A tile is `planes` runs of `units` units, and formats.cuh has the
 * layout of a unit. Only F32 has a second plane: what remains of each weight once it is rounded to a half. */
typedef struct Packed {
    uint64_t offset; /* from the start of the dense weights, or of an expert's record */
    Format format;
    uint32_t inputs, outputs;
    uint32_t tiles, planes, units, unit_bytes;
    float scale; /* of every weight */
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

/* What a row's place in a table comes from, besides an axis of its position. */
enum { BY_TOKEN = 3, BY_TOKEN_OR_FIRST };

/* OP_EMBED, OP_LOOKUP or, with no table, OP_INPUT. */
typedef struct Embed {
    const uint8_t *table; /* in the file's layout */
    Format format;
    uint32_t width, rows;
    float scale;
    uint32_t by;
    float *out;
    uint32_t shift, part;
} Embed;

/* An op that reads a value or two, and writes each output by itself. */
typedef struct Rowwise {
    OpKind kind;
    const float *in[2];
    uint32_t in_width[2];
    float *out;
    uint32_t width;
    union {
        ScaleOp scale;
        ClampOp clamp;
        SelectOp select;
        HadamardOp hadamard;
        SliceOp slice;
        SinkhornOp sinkhorn;
        BlendOp blend;
        JoinOp join;
        Activation activation; /* of OP_GATE too */
        RopeOp rope;
    };
} Rowwise;

/* What becomes of a result y: out = (y + bias) * activation(gate) + add[0] + add[1], each term optional. */
typedef struct Sink {
    float *out;
    const float *bias, *gate, *add[2];
    uint32_t width, gate_width;
    Activation activation;
} Sink;

typedef struct Norm {
    const float *x;
    NormOp op; /* always has weights */
    Sink sink;
    const float *scales; /* [width], or NULL: multiplies the results before the sink has them */
} Norm;

/* out = the mix of x * activation(gate) by activation(weights), plus `add`. All but x may be NULL. */
typedef struct Mix {
    const float *x, *gate, *weights, *add;
    float *out;
    uint32_t run;
    MixOp op;
    Activation gate_activation, weight_activation;
} Mix;

/* OP_ROUTE or OP_TOP. */
typedef struct Choice {
    const float *scores;
    Pick *out;
    uint32_t width, picks;
    RouteOp op;
    void *scratch; /* of OP_TOP */
} Choice;

/* Whether an expert's share needs no other's score, and whether its rank does not. */
SHARED_INLINE bool route_shares_apart(const RouteOp *op) {
    return op->sigmoid || op->root_softplus;
}

static inline bool route_ranks_apart(const RouteOp *op) {
    return !op->groups && (route_shares_apart(op) || !op->bias);
}

void launch_embed(Gpu *gpu, const Embed *embed, const Batch *batch); /* skips rows that have no token */
void launch_norm(Gpu *gpu, const Norm *norm, uint32_t rows);
void launch_rowwise(Gpu *gpu, const Rowwise *op, const Batch *batch, uint32_t rows);
void launch_mix(Gpu *gpu, const Mix *mix, uint32_t rows);
void launch_sinkhorn(Gpu *gpu, const Rowwise *op, uint32_t rows);
void launch_likeness(Gpu *gpu, const Rowwise *op, uint32_t rows);
void launch_route(Gpu *gpu, const Choice *route, uint32_t rows);
void launch_route_by_word(Gpu *gpu, const Choice *route, const Batch *batch);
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

/* With a `gate` matrix (it has outputs), that product is the sink's gate. */
typedef struct Segment {
    Packed matrix, gate;
    Sink sink;
} Segment;

/* With `parts`, the source and the sink have that many rows for each of the step's, and each meets its own
 * matrix of one segment's shape. */
typedef struct Product {
    Source source;
    const uint8_t *weights;
    Segment segments[MAX_SEGMENTS];
    uint32_t segment_count;
    uint32_t parts;
    uint64_t part_bytes;
} Product;

void launch_product_decode(Gpu *gpu, const Product *product, Rows rows);
void launch_product_prefill(Gpu *gpu, const Product *product, Rows rows);

/* What each expert does to one of its products: y * scale + bias. Either may be NULL. */
typedef struct ExpertTerms {
    const float *scales, *biases; /* [expert], [expert][outputs] */
} ExpertTerms;

/* Entry row * picks + pick is one row's use of one expert. An entry whose expert is at NO_SLOT in `table`
 * keeps its row of `outputs`, so launches with disjoint tables add up to one launch with their union. */
typedef struct Experts {
    Source source;
    Source hidden;  /* [entry][inner width] */
    float *outputs; /* [entry][width], before weighting */
    Sink sink;
    Choice route;
    bool routes_itself;    /* the decode kernels do the route too, rather than read route.out */
    bool settled;          /* the scores and the source were complete before the launch ahead of them began */
    Packed gate, up, down; /* `gate` may have no outputs */
    ExpertsOp op;
    ExpertTerms gate_terms, up_terms, down_terms;
    float *raw; /* scratch for prefill's two first products, if a Sink cannot finish them */
    const uint8_t *pool;
    const uint64_t *table;
    void *groups; /* scratch for sorting the entries */
} Experts;

uint64_t expert_groups_bytes(uint32_t experts, uint64_t entries);
/* Decode has two halves: the hidden rows, and then the outputs. */
void launch_experts_up(Gpu *gpu, const Experts *experts, Rows rows);
void launch_experts_down(Gpu *gpu, const Experts *experts, Rows rows);
void launch_experts_prefill(Gpu *gpu, const Experts *experts, Rows rows);

/* ---- Ops with state ---- */

/* Queries, keys or values: rope(norm(x)) by head, where either step may be absent. */
typedef struct Heads {
    const float *x;
    NormOp norm;
    RopeOp rope;
} Heads;

/* The keys or the values of one state. In a page each KV head has its entries, then their scales if the
 * format has any. cache.cuh has the codes. */
typedef struct Cache {
    uint8_t *first; /* in page 0 */
    uint64_t page_bytes;
    KvFormat format;
    uint32_t width;
    uint32_t span, spans; /* the values that share a scale, and the scales of an entry */
    uint32_t entry_bytes, head_bytes;
    /* Compact heads are rotated in runs of this many values, so that no channel stands out. That keeps dot
     * products and is its own inverse, so queries go through it too, and results come back through it. */
    uint32_t rotation;
} Cache;

Cache cache_shape(KvFormat format, uint32_t width);

/* OP_ATTENTION, or OP_BIDIRECTIONAL over pages of scratch. There sequence s starts on page s + (its first
 * row / PAGE_TOKENS). Without k.x nothing is stored. */
typedef struct Attention {
    Heads q, k, v;
    float *out;
    AttentionOp op;
    bool bidirectional, whole_step, meets_canvas;
    uint32_t kv_heads;
    Cache keys, values;
    Cache rings[2]; /* of coarse keys and values, in slot 0 */
    uint64_t slot_bytes;
    /* With these, `keys` and `values` are a window's ring in slot 0, and `spill` is the keys' scratch. */
    uint32_t ring_pages;
    uint8_t *spill;
    bool folds;        /* it is the last to read that */
    uint16_t *queries; /* scratch: halves, [row][head][key width] */
    uint32_t splits;   /* the most parts that a decode row's context is cut into */
    float *parts;      /* scratch for them */
} Attention;

bool attention_is_fast(const Attention *attention);
uint32_t attention_splits(const Gpu *gpu, const Attention *attention, uint32_t max_context);
uint64_t attention_parts_bytes(const Attention *attention, uint32_t max_rows);
void launch_attention(Gpu *gpu, const Attention *attention, const Batch *batch);

/* A listed state, or with no `ratio` the lack of one. An entry is halves, padded with zeros. */
typedef struct Listed {
    uint8_t *first;  /* in page 0, or with a ring in slot 0 */
    uint64_t stride; /* of the pages or slots */
    uint32_t width, entry_bytes, ratio;
    uint32_t ring;  /* its entries, if the state has a window */
    uint8_t *spill; /* then scratch for an entry of each row */
} Listed;

typedef struct Keep {
    const float *x;
    Listed list;
} Keep;

typedef struct Index {
    const float *queries, *weights;
    Pick *out;
    Listed list;
    uint32_t heads, picks;
    float *scores; /* scratch: [rows_at_once][most_entries] */
    uint32_t rows_at_once, most_entries;
    const Pick *runs; /* that a first level has picked, or NULL */
    uint32_t run, run_picks;
} Index;

typedef struct Sparse {
    const float *queries;
    const Pick *picks;
    float *out;
    SparseOp op;
    Listed far, near;
    uint32_t key_width;
    uint32_t pick_count, pick_ratio; /* of the index */
    bool folds;                      /* these three are as in Attention */
    uint32_t splits;
    float *parts;
} Sparse;

void launch_keep(Gpu *gpu, const Keep *keep, const Batch *batch);
uint32_t index_rows_at_once(uint32_t most_entries, uint32_t max_rows);
void launch_index(Gpu *gpu, const Index *index, const Batch *batch);
bool sparse_is_fast(const Sparse *sparse);
uint32_t sparse_splits(const Gpu *gpu, const Sparse *sparse, uint32_t max_context);
uint64_t sparse_parts_bytes(const Sparse *sparse, uint32_t max_rows);
void launch_sparse(Gpu *gpu, const Sparse *sparse, const Batch *batch);

typedef struct Relative {
    const float *queries, *keys_and_values, *distances;
    float *out;
    uint32_t width;
    RelativeOp op;
} Relative;

void launch_relative(Gpu *gpu, const Relative *relative, const Batch *batch);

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
    const float *bias; /* these two are for a convolution on its own; one in a Delta is plain SiLU */
    Activation activation;
} Conv;

typedef struct Delta {
    Conv conv; /* has taps only if the op is fast */
    const float *a, *b;
    float *out;
    DeltaOp op;
    Recurrent state;          /* [v head][value_width][key_width] */
    float *prepared, *chunks; /* scratch for prefill */
} Delta;

typedef struct Mamba {
    const float *x, *a;
    float *out;
    MambaOp op;
    Recurrent state; /* [head][head_width][state_width] */
} Mamba;

typedef struct Pooling {
    const float *x, *gates;
    float *out;
    uint32_t width; /* of x */
    PoolOp op;
    Recurrent state;
} Pooling;

/* A recurrent op's inputs, and room for DECODE_TILE rows of each. */
typedef struct RowLog {
    const float *in[OP_MAX_INPUTS];
    float *rows[OP_MAX_INPUTS];
    uint32_t widths[OP_MAX_INPUTS];
} RowLog;

void launch_log(Gpu *gpu, const RowLog *log, uint32_t rows);
void launch_conv(Gpu *gpu, const Conv *conv, const Batch *batch);
bool delta_is_fast(const DeltaOp *op);
uint64_t delta_prepared_bytes(const DeltaOp *op, uint32_t rows);
uint64_t delta_chunks_bytes(const DeltaOp *op, uint32_t rows, uint32_t sequences);
void launch_delta(Gpu *gpu, const Delta *delta, const Batch *batch);
void launch_pooling(Gpu *gpu, const Pooling *pooling, const Batch *batch);
bool mamba_is_fast(const MambaOp *op);
void launch_mamba(Gpu *gpu, const Mamba *mamba, const Batch *batch);

#ifdef __cplusplus
}
#endif
