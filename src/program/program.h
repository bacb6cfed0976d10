/* A model as a list of ops over a symbolic number of rows. A family builds it once; a device compiles it.
 *
 * A value is a dense [rows, width] array that one op writes and later ops read. Each op's contract stands
 * on its parameters below, and device/reference is that contract as code. The builder has checked every
 * width, so a device need not. Vectors (norm weights, biases, taps) are floats owned by the program. */
#pragma once

#include "base/size.h"
#include "checkpoint/matrix.h"

/* Index into Program.values. Zero is no value. */
typedef uint32_t ValueId;

/* One chosen expert or token. */
typedef struct Pick {
    int32_t id;
    float weight;
} Pick;

typedef enum ValueType { VALUE_FLOATS, VALUE_PICKS } ValueType;

typedef struct Value {
    ValueType type;
    uint32_t width;    /* floats or picks a row */
    bool selected;     /* it has the step's selected rows only, rather than all of them */
    bool tapped;       /* the caller may read it after the step, so a device must keep it */
    bool channels;     /* it is a dense network's hidden layer */
    uint32_t producer; /* op index */
    uint32_t readers;  /* op inputs that name it */
} Value;

/* out = the table's row for the row's token, or the embedding that the step gives in its place. */
typedef struct EmbedOp {
    Matrix table;
    bool tokens_only; /* a row that is given as an embedding takes the table's first row instead */
    uint32_t shift;   /* added to the number of the table's row */
    uint32_t
        part; /* if set, there is no table: a token gives zeros, and an embedding its run of this number */
} EmbedOp;

/* out = the table's row numbered by one axis of the row's position. A position outside it fails the step. */
typedef struct LookupOp {
    Matrix table;
    uint32_t axis;
} LookupOp;

enum { LONGEST_NGRAM = 8, MOST_NGRAM_ROWS = 64 };

/* Word 0 is the row's own and word s the one s places before it, or `boundary` if the sequence's start or a
 * nearer boundary lies between. The hash of n words is the XOR of word s * multipliers[s] for s < n. out =
 * for each n from 2 to `longest`, `heads` rows of the table: the jth is row offsets[j] + hash % sizes[j].
 *
 * With a `map`, words are hashed as it gives them, and the boundaries are the embeddings, whose out is zeros.
 */
typedef struct NgramOp {
    Matrix table;
    uint32_t longest, heads;
    int32_t boundary;
    const int64_t *multipliers;     /* [longest] */
    const int64_t *offsets, *sizes; /* [(longest - 1) * heads], all within the table */
    const int32_t *map;             /* [words], or NULL */
    uint32_t words;
} NgramOp;

/* For each run of `group` values of in[0]: out = x / sqrt(mean(x^2) + epsilon) * weight + bias. */
typedef struct NormOp {
    uint32_t group; /* the whole width, or one head's */
    float epsilon;
    const float *weight, *bias; /* [group], or NULL */
    bool centred;               /* the run's mean is first taken from x, as in LayerNorm */
} NormOp;

/* out = in[0] * factor * weight + bias. */
typedef struct ScaleOp {
    float factor;
    const float *weight, *bias; /* [width], or NULL */
} ScaleOp;

/* out = in[0], kept within the bounds. */
typedef struct ClampOp {
    float low, high;
} ClampOp;

/* With y[i] = in[0][order[i]] * signs[i], each run of `block` values of y is multiplied by the matrix whose
 * entries are (-1)^popcount(row & column) / sqrt(block). */
typedef struct HadamardOp {
    uint32_t block;        /* a power of two */
    const float *signs;    /* [width], or NULL */
    const uint32_t *order; /* [width], or NULL */
} HadamardOp;

/* out = matrix in[0] + bias. */
typedef struct ProjectOp {
    Matrix matrix;
    const float *bias; /* [outputs], or NULL */
    uint32_t
        parts; /* if set, in[0] and the outputs are cut into this many, and each part sees only its own */
} ProjectOp;

/* out = the run of in[0] that starts at `first`. */
typedef struct SliceOp {
    uint32_t first;
} SliceOp;

/* Cuts each input into `parts`. out = the first part of in[0], the first of in[1], the second of in[0], ...
 */
typedef struct JoinOp {
    uint32_t parts;
} JoinOp;

/* in[0] is `from` runs, and out `to` runs as wide. Run j of out = factor times the sum over i of run i of
 * in[0] times in[1][i][j], or times 1 without in[1]. */
typedef struct MixOp {
    uint32_t from, to;
    float factor;
} MixOp;

/* in[0] is a square matrix, each of whose rows becomes its softmax plus epsilon. Then the columns are divided
 * by their sums plus epsilon, and rounds - 1 more times the rows and then the columns. */
typedef struct SinkhornOp {
    uint32_t size, rounds;
    float epsilon;
} SinkhornOp;

typedef enum Activation {
    ACTIVATION_SILU,
    ACTIVATION_SIGMOID,
    ACTIVATION_GELU,         /* x (1 + erf(x / sqrt 2)) / 2 */
    ACTIVATION_GELU_TANH,    /* x (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2 */
    ACTIVATION_GELU_SIGMOID, /* x sigmoid(1.702 x) */
    ACTIVATION_RELU_SQUARED,
    ACTIVATION_TANH,
    ACTIVATION_NONE,
    ACTIVATION_COUNT
} Activation;

/* out = in[0] * activation(in[1]). in[1] is as wide as in[0], or has one value for each of its equal runs. */
typedef struct GateOp {
    Activation activation;
} GateOp;

/* In each head of in[0], turns pair i < pairs by the float product position[axis[i]] * frequency[i]:
 * (a, b) becomes magnitude * (a cos - b sin, a sin + b cos). Values from 2 * pairs on pass through.
 * The position is the row's own, or else the three values of in[1]. Layers that rotate alike share the two
 * arrays, so a device can tell by the pointers. */
typedef struct RopeOp {
    uint32_t head_width, pairs;
    bool adjacent; /* pair i is (2 i, 2 i + 1) rather than (i, i + pairs) */
    float magnitude;
    const float *frequency; /* [pairs] */
    const uint8_t *axis;    /* [pairs], each below 3 */
    uint32_t first;         /* the values of a head before this pass through too, and pairs count from here */
} RopeOp;

/* Stores each row's keys in[1] and values in[2] at its cache index. Then each head h of the queries in[0]
 * takes softmax(scale q . k) v over its sequence's indices up to its own, from KV head
 * h / (heads / kv_heads). The rest of the shape is the state's. Without in[1] and in[2] it stores nothing,
 * and reads the state of an earlier op. A drafter's op stores into an earlier op's state. */
typedef struct AttentionOp {
    uint32_t state;
    uint32_t heads;
    float scale;
    uint32_t window;    /* if set, a row sees only this many indices, its own included */
    const float *sinks; /* [heads], or NULL: one more score in each softmax, which has no value */
    /* With a period, the scale is multiplied by 1 + growth ln(1 + floor(index / period)). */
    uint32_t period;
    float growth;
    bool sees_ahead; /* a row also sees its sequence's later rows in the step, as far off as the window allows
                      */
    bool skips_first; /* no other row sees index 0 */
    bool sees_blocks; /* a row also sees all the later rows of a StepSequence that is a block */
} AttentionOp;

/* A sequence is cut into blocks of `ratio` rows. In each channel, out = the mean of in[0] over the row's
 * block so far, weighted by the softmax of in[1] plus the bias, or evenly without in[1]. If it `overlaps`,
 * the inputs are twice as wide as out, and the mean is over their second halves in this block and their first
 * in the last. */
typedef struct PoolOp {
    uint32_t state, ratio;
    bool overlaps;
    const float *bias; /* [ratio][in[0]'s width], or NULL */
} PoolOp;

/* Each row that ends one of a listed state's blocks stores in[0] as that block's entry. Nothing reads out. */
typedef struct KeepOp {
    uint32_t state;
} KeepOp;

/* Scores each entry of a listed state whose block ends at the row or before: the sum, over the heads h of
 * in[0], of max(q . entry, 0) times in[1][h], or times 1 without in[1]. out = picks of the best, the earlier
 * first among equals, in the entries' order. Any places left over have the id -1. No pick has a weight.
 *
 * With a `run`, entries form runs that long, and the choice has two levels. The first has no in[2], and picks
 * runs: each scores as its best entry, and the newest is always picked. The second scores only the entries of
 * the runs that in[2] picks. */
typedef struct IndexOp {
    uint32_t state, run;
} IndexOp;

#define NO_STATE UINT32_MAX

/* Attention over entries of listed states, one of which may be NO_STATE. In `near`, a row sees the last
 * `window` tokens, its own included. In `far` it sees each entry whose block has ended; or, with the picks
 * in[1], the run of `span` entries that each names, and the entries after the last whole run. Head h of in[0]
 * takes KV head h / (heads / kv_heads). An entry starts with their keys, and has their values from
 * `values_at` on. */
typedef struct SparseOp {
    uint32_t heads, kv_heads, value_width, values_at;
    float scale;
    uint32_t far, span;
    uint32_t near, window;
    const float *sinks; /* as in AttentionOp */
} SparseOp;

/* Each head h of the queries in[0] takes softmax(scale q . k) v over all the rows that its sequence has in
 * the step, from KV head h / (heads / kv_heads) of the keys in[1] and values in[2]. Nothing is remembered, so
 * a row's bits depend on those rows alone. */
typedef struct BidirectionalOp {
    uint32_t heads, kv_heads;
    float scale;
    bool whole_step; /* it sees the other sequences' rows too */
} BidirectionalOp;

/* Attention among the rows that a sequence has in the step. in[1] is every key, then every value. The
 * sequence's row d of in[2] is r for a key that lies d rows before the query and then, unless there is a
 * window, r for one that lies d rows after. A score is scale ((q + biases[0]) . k + (q + biases[1]) . r). */
typedef struct RelativeOp {
    uint32_t heads;
    float scale;
    float cap;              /* if set, a score becomes cap tanh(score / cap) */
    uint32_t window;        /* if set, a row sees only this many, of which it is the last */
    const float *biases[2]; /* [width], or NULL */
} RelativeOp;

/* A causal convolution of each channel of in[0] along its sequence, plus the bias, then the activation. The
 * state is the taps - 1 inputs before the step. */
typedef struct ConvOp {
    uint32_t state;
    uint32_t taps;
    const float *weight; /* [width][taps]; the last tap meets the current row */
    const float *bias;   /* [width], or NULL */
    Activation activation;
} ConvOp;

/* A convolution along the rows that a sequence has in the step, whose taps may vary by row. in[1], if there
 * is one, is [taps][groups], a group being an equal run of channels. out = the sum over t of
 * (weight[t] + in[1][t]) times the in[0] of t - ahead rows before, where there is such a row. */
typedef struct BlendOp {
    uint32_t taps;
    const float *weight; /* [taps][width] */
    uint32_t ahead;
} BlendOp;

/* The gated delta rule. in[0] is every q, every k, then every v; in[1] and in[2] are a and b, one per V head.
 * q and k are divided by sqrt(sum of squares + epsilon), and q also by sqrt(key_width). Then, row by row,
 * with a [value_width][key_width] state S for each V head:
 *     S *= exp(rate * softplus(a + bias));  S += sigmoid(b) (v - S k) k^T;  out = S q */
typedef struct DeltaOp {
    uint32_t state;
    uint32_t k_heads, v_heads, key_width, value_width;
    bool tiled; /* V head j pairs with K head j % k_heads rather than j / (v_heads / k_heads) */
    float epsilon;
    const float *rate, *bias; /* [v_heads] */
    bool by_channel; /* a and the bias have a value for each column of each S, which decays by itself */
    float floor;     /* if set, S *= exp(floor * sigmoid(-rate * (a + bias))) instead */
} DeltaOp;

/* Mamba-2's scan. in[0] is every x, every B, then every C; in[1] is one value a for each head. Head h takes
 * the B and C of group h / (heads / groups). Row by row, with a [head_width][state_width] state S for each
 * head: step = softplus(a + bias);  S = exp(rate * step) S + step x B^T;  out = S C + skip x */
typedef struct MambaOp {
    uint32_t state;
    uint32_t heads, groups, head_width, state_width;
    const float *rate, *bias, *skip; /* [heads] */
} MambaOp;

/* An expert's share is the softmax over all of in[0], or the sigmoid of its own value. out = the picks that
 * rank highest, best first and the lower id first among equals. A pick's weight is its share, rescaled so
 * that they sum to 1 if `rescale`, and then times its scale. Ids are distinct and in range even when in[0]
 * holds NaN. */
typedef struct RouteOp {
    bool rescale, sigmoid;
    const float *bias;   /* [experts], or NULL: added to the shares for ranking only */
    const float *scales; /* [experts], or NULL */
    /* If set, experts form equal runs. Picks come from the `kept_groups` whose best two have the highest sum.
     */
    uint32_t groups, kept_groups;
    bool root_softplus; /* a share is sqrt(softplus(value)) instead */
    const int32_t
        *by_token; /* [words][picks], or NULL: the row's word names its picks, which need not differ */
    uint32_t words;
    const float *embedding_bias; /* [experts], or NULL: in place of `bias` on a row that is an embedding */
} RouteOp;

/* If `up` is set, a gate is capped at `gate`, and an up value is clamped to `up` either way and then raised
 * by `lift`. */
typedef struct GateLimits {
    float gate, up, lift;
} GateLimits;

/* out = the sum, in the order of the picks in[1], of weight * down(activation(gate in[0]) * up in[0]), or of
 * weight * down(activation(up in[0])) if the bank has no gates. */
typedef struct ExpertsOp {
    uint32_t bank;
    Activation activation;
    GateLimits limits;
} ExpertsOp;

/* out = the step's selected rows of in[0]. Ops that need a position or a sequence cannot read those. */
typedef struct SelectOp {
    uint32_t followers; /* how many of the rows after each are joined to it. The step must have them */
} SelectOp;

/* out = in[0], summed over the processes that share the program. Each calls `add_up` on its own. */
typedef struct SumOp {
    void (*add_up)(void *user, float *values, size_t count);
    void *user;
} SumOp;

typedef enum OpKind {
    OP_EMBED,
    OP_INPUT, /* out = the step's `embeddings`, which has one for each row. Tokens are not read */
    OP_LOOKUP,
    OP_NGRAMS,
    OP_POSITION, /* out = the three axes of the row's position */
    OP_CANVAS,   /* out = zeros, or in a canvas 1 and then the row's hint, if it has one */
    OP_NORM,
    OP_SCALE,
    OP_CLAMP,
    OP_HADAMARD,
    OP_PROJECT,
    OP_SLICE,
    OP_JOIN,
    OP_ADD, /* out = in[0] + in[1] */
    OP_MIX,
    OP_SINKHORN,
    OP_LIKENESS, /* out[i] = sigmoid(sign(d) sqrt |d|), for d = the dot product of the inputs' runs i /
                    sqrt(run) */
    OP_GATE,
    OP_ACTIVATE, /* out = activation(in[0]) */
    OP_ROPE,
    OP_ATTENTION,
    OP_POOL,
    OP_KEEP,
    OP_INDEX,
    OP_SPARSE,
    OP_BIDIRECTIONAL,
    OP_RELATIVE,
    OP_CONV,
    OP_BLEND,
    OP_DELTA,
    OP_MAMBA,
    OP_ROUTE,
    OP_EXPERTS,
    OP_SUM,
    OP_SELECT,
    OP_TOP, /* as OP_ROUTE, but each weight is the value itself: the sampler's candidates */
    OP_KIND_COUNT
} OpKind;

enum {
    OP_MAX_INPUTS = 3,
    MOST_STREAMS = 8 /* in a mix */,
    MAX_PICKS = 64,
    MAX_RANKED = 1024 /* experts, with a bias or groups */
};

typedef struct Op {
    OpKind kind;
    uint32_t layer; /* never decreases along the program */
    ValueId in[OP_MAX_INPUTS], out;
    union {
        EmbedOp embed;
        LookupOp lookup;
        NgramOp ngrams;
        MixOp mix;
        SinkhornOp sinkhorn;
        PoolOp pool;
        KeepOp keep;
        IndexOp index;
        SparseOp sparse;
        NormOp norm;
        ScaleOp scale;
        ClampOp clamp;
        HadamardOp hadamard;
        ProjectOp project;
        SliceOp slice;
        JoinOp join;
        GateOp gate;
        Activation activation;
        RopeOp rope;
        AttentionOp attention;
        BidirectionalOp bidirectional;
        RelativeOp relative;
        ConvOp conv;
        BlendOp blend;
        DeltaOp delta;
        MambaOp mamba;
        RouteOp route;
        ExpertsOp experts;
        SumOp sum;
        SelectOp select;
    };
} Op;

/* One layer's routed experts. Each array has `count` matrices of one shape and format. */
typedef struct ExpertBank {
    uint32_t count;
    const Matrix *gate, *up, *down;               /* `gate` may be NULL */
    const float *gate_bias, *up_bias, *down_bias; /* [count][outputs], or NULL */
} ExpertBank;

enum { MOST_EXPERT_PARTS = 3 };

/* Lists the matrices that an expert has, in the order above. Returns how many. */
uint32_t expert_parts(const ExpertBank *bank, uint32_t expert, const Matrix *parts[MOST_EXPERT_PARTS]);
/* The sum of their sizes. */
uint64_t expert_size(const ExpertBank *bank, uint64_t (*size)(const Matrix *matrix));

typedef enum StateKind {
    STATE_PAGED,     /* an entry per token, in pages; it rewinds by forgetting */
    STATE_RECURRENT, /* `floats` per sequence, in a slot; it rewinds only to a copy */
    STATE_KINDS
} StateKind;

/* How finely a fast device keeps keys or values. Where one of the two is compact, so is the other. The
 * reference device never rounds them. */
typedef enum KvFormat {
    KV_PLAIN, /* 16 bits */
    KV_INT8,
    KV_FP8,
    KV_FP4,
    KV_LLOYD4, /* these two are coarse, and go only with each other: see tail.h */
    KV_VQ2
} KvFormat;

/* What one op remembers between steps. The layout in memory is the device's own. */
typedef struct State {
    StateKind kind;
    uint32_t kv_heads, key_width, value_width;
    uint32_t floats;
    KvFormat key_format, value_format;
    uint32_t window; /* if set, a device need only keep so many entries: see window.h */
    /* If set, it is listed: it has one entry of `key_width` for each block of so many tokens. See listed.h.
     */
    uint32_t ratio;
} State;

typedef struct Program {
    Op *ops;
    Value *values;
    State *states;
    ExpertBank *banks;
    uint32_t op_count, value_count, state_count, bank_count;
    uint32_t
        layers; /* of the model. Ops of this layer, if there are any, are a drafter's, and read no others */
    Arena arena;
} Program;

void program_free(Program *program);
const char *op_name(OpKind kind);

double activation_of(Activation activation, double x);
float attention_scale(const AttentionOp *op, uint32_t index);

/* The first cache index that the row at `index` sees. */
static inline uint32_t attention_start(const AttentionOp *op, uint32_t index) {
    return op->window && index >= op->window ? index - op->window + 1 : op->skips_first && index;
}

/* The last, where the step takes its sequence up to `end`. */
static inline uint32_t attention_last(const AttentionOp *op, uint32_t index, uint32_t end, bool block) {
    if (block && op->sees_blocks) return end - 1;
    return !op->sees_ahead                          ? index
           : op->window && index + op->window < end ? index + op->window - 1
                                                    : end - 1;
}

SHARED_INLINE uint32_t relative_start(const RelativeOp *op, uint32_t row) {
    return op->window && row >= op->window ? row - op->window + 1 : 0;
}

static inline bool op_drafts(const Program *program, const Op *op) {
    return op->layer == program->layers;
}

/* Whether an attention is the first to name its state. */
static inline bool op_starts_cache(const Program *program, const Op *op) {
    return op->in[1] && !op_drafts(program, op);
}

static inline bool op_is_recurrent(OpKind kind) {
    return kind == OP_CONV || kind == OP_DELTA || kind == OP_MAMBA || kind == OP_POOL;
}

uint32_t recurrent_state_of(const Op *op);

/* For a drafter's projection: one in the model's last layer whose first rows are the same weights, or NULL. A
 * device need not hold them twice. */
const Op *projection_twin(const Program *program, const Op *op);

static inline uint32_t value_width(const Program *program, ValueId value) {
    return program->values[value].width;
}

static inline size_t value_row_bytes(const Program *program, ValueId value) {
    const Value *v = &program->values[value];
    return v->width * (v->type == VALUE_PICKS ? sizeof(Pick) : sizeof(float));
}

static inline const Op *value_producer(const Program *program, ValueId value) {
    return &program->ops[program->values[value].producer];
}

/* Whether a fused kernel may skip storing `value`: one op reads it, and the caller does not. */
static inline bool value_is_private(const Program *program, ValueId value) {
    return program->values[value].readers == 1 && !program->values[value].tapped;
}

/* Sizes in the checkpoint's own formats. */
typedef struct ProgramSizes {
    uint64_t dense_bytes;      /* matrices that every token reads */
    uint64_t table_bytes;      /* row tables that are not also among those */
    uint64_t ngram_bytes;      /* the part of those that holds n-grams */
    uint64_t expert_bytes;     /* all routed experts */
    uint64_t routed_bytes;     /* the part of them that one token reads */
    uint64_t draft_bytes;      /* matrices that only a drafter reads */
    uint64_t recurrent_floats; /* per slot */
} ProgramSizes;

ProgramSizes program_sizes(const Program *program);

bool program_has_op(const Program *program, OpKind kind);

static inline bool route_reads_words(const RouteOp *op) {
    return op->by_token || op->embedding_bias;
}

/* Whether its steps must give each sequence's `words`. */
bool program_reads_words(const Program *program);

/* The op that finds the model's own highest logits, or NULL. */
const Op *program_top(const Program *program);
