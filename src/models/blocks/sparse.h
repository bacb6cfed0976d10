/* The blocks of the models that attend sparsely, or have several residual streams. */
#pragma once

#include "models/blocks/blocks.h"

/* Residual streams side by side. Each half of a layer reads a blend of them, and adds a share to each. */
typedef struct Streams {
    uint32_t count;
    uint32_t rank;       /* if set, blends are gated through this width, and take the place of norms */
    SinkhornOp sinkhorn; /* otherwise the streams also pass into each other, by a matrix that this balances */
    bool delayed;        /* a half reads the blend that the half before it asked for: */
    ValueId blend;
} Streams;

typedef enum Half { HALF_MIXER, HALF_NETWORK } Half;

typedef struct Branch {
    ValueId input; /* normalised */
    ValueId streams, shares;
} Branch;

Streams streams_read(const Trunk *trunk, Model *model, bool gated);
ValueId streams_start(const Trunk *trunk, const Streams *streams, ValueId embedding);
Branch streams_branch(const Trunk *trunk, Streams *streams, ValueId x, Half half);
ValueId streams_join(const Trunk *trunk, const Streams *streams, Branch branch, ValueId output);
/* An RMS norm of each, with weights for all. */
ValueId streams_norm(const Trunk *trunk, const Streams *streams, ValueId x, const char *gguf, const char *hf);
/* The three ways to make one of them at the end. Only the first is normalised, and only the second selects.
 */
ValueId streams_gated_blend(const Trunk *trunk, const Streams *streams, ValueId x, const char *gguf);
ValueId streams_weighted_sum(const Trunk *trunk, const Streams *streams, ValueId x);
ValueId streams_mean(Builder *builder, uint32_t count, ValueId x);

/* Rows of a vast table, found by hashing the latest tokens, and added to the streams that they resemble. */
typedef struct NgramTable {
    NgramOp op; /* without its table or constants */
    uint32_t row_width, taps;
    const int32_t *used; /* [layer]: 1 or 0 */
} NgramTable;

NgramTable ngrams_read(const Trunk *trunk);
/* From the model's own files or its volume. A GGUF that lacks this layer's `weight` has one table for all. */
Matrix ngram_table(Loader *loader, Weight weight, uint32_t width);
ValueId ngrams_block(const Trunk *trunk, const NgramTable *ngrams, const Streams *streams, ValueId x);

/* DeepSeek's kind, which hashes tokens by their class and adds no convolution. */
typedef struct Engram {
    NgramOp op; /* with all the layers' constants, and no table */
    uint32_t row_width, count;
    const int64_t *layers; /* [count] */
} Engram;

Engram engram_read(const Trunk *trunk);
/* Returns the streams, which in most layers are left as they are. */
ValueId engram_block(const Trunk *trunk, const Engram *engram, const Streams *streams, ValueId x);

/* Chooses the blocks of `ratio` tokens that a row attends to. */
typedef struct Indexer {
    uint32_t heads, width, ratio, picks;
    RopeOp rope;
    const int32_t *own;     /* [layer]: 0 if it takes the latest choice */
    Choice choice;          /* that one */
    ValueId block_position; /* once it is made */
} Indexer;

/* `rope` is the attention's, and turns as many pairs here. */
Indexer indexer_read(const Trunk *trunk, uint32_t ratio, RopeOp rope);
/* On a row that ends a block, the position of the block's first row. */
ValueId block_position(Builder *builder, uint32_t ratio);
/* Qwen's: a block's key is the mean of its tokens'. */
Choice mean_indexer_block(const Trunk *trunk, Indexer *ix, ValueId x);

typedef struct IndexQuery {
    ValueId heads, weights;
} IndexQuery;

/* DeepSeek's, which weighs its heads. `source` is what latent attention makes its queries from. */
IndexQuery indexer_query(const Trunk *trunk, const Indexer *ix, ValueId x, ValueId source);
ValueId indexer_picks(const Trunk *trunk, const Indexer *ix, ValueId x, ValueId source, uint32_t state);
const int32_t *own_indexers_read(const Trunk *trunk, bool shared_if_unstated);
ValueId sparse_latent_block(const Trunk *trunk, const LatentAttention *a, Indexer *ix, ValueId x);

/* DeepSeek V4's: one vector is a token's key and value for all heads. A row sees a window of those, and
 * further back one for each block. */
typedef struct NarrowAttention {
    uint32_t heads, head_width, window, q_rank, groups, group_rank;
    RopeOp ropes[2], back[2]; /* without compression and with; `back` turns the other way */
    bool normed_queries;
    Indexer indexer;
} NarrowAttention;

/* One layer of it in the making. */
typedef struct NarrowLayer {
    bool compresses;
    ValueId source, picks;
    SparseOp op;
} NarrowLayer;

NarrowAttention narrow_attention_read(const Trunk *trunk, bool normed_queries);
/* Between these two, the caller gives it its far state and picks. */
NarrowLayer narrow_attention_begin(const Trunk *trunk, const NarrowAttention *a, bool compresses, ValueId x);
ValueId narrow_attention_end(const Trunk *trunk, const NarrowAttention *a, const NarrowLayer *layer);
/* A drafter's. The first caches `x`, and returns the state that the second goes on from. */
uint32_t narrow_attention_remember(const Trunk *trunk, const NarrowAttention *a, ValueId x);
ValueId narrow_attention_resume(const Trunk *trunk, const NarrowAttention *a, uint32_t state, ValueId x);

/* In V4, each layer compresses for itself. */
typedef struct Compression {
    uint32_t ratio;
    bool indexed; /* its blocks also overlap */
    ValueId position;
} Compression;

typedef struct OwnCompression {
    Compression kinds[2];
    const int32_t *layers; /* [layer]: 0 for none, or one more than its kind */
} OwnCompression;

OwnCompression own_compression_read(const Trunk *trunk);
ValueId own_compression_block(const Trunk *trunk, const NarrowAttention *a, OwnCompression *c, ValueId x);

/* In V4.1, a few layers compress or pick, and those after them share the result. */
typedef struct SharedCompression {
    const int32_t *ratios; /* [layer] */
    /* One layer also picks runs of entries, and later ones look no further. */
    int64_t filter_layer;
    uint32_t run, run_picks;
    /* The latest of each. */
    uint32_t ratio, entries, keys;
    ValueId picks, runs;
} SharedCompression;

SharedCompression shared_compression_read(const Trunk *trunk);
ValueId shared_compression_block(const Trunk *trunk, const NarrowAttention *a, SharedCompression *c,
                                 ValueId x);
