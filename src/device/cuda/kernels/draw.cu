/* What stands between two decode steps: draws each sequence's token, and puts the next step in place. */
#include "device/cuda/kernels/common.cuh"

enum { DRAW_THREADS = 256 };

/* draw_from_candidates, with a thread for each. Only the first thread's result is the token. */
DEVICE int32_t draw_together(const Draw &draw, const uint32_t *uses, Pick own, uint32_t count) {
    __shared__ Pick picks[MAX_PICKS], ranked[MAX_PICKS], last;
    const Sampling *s = &draw.sampling;
    uint32_t i = threadIdx.x, rank = 0;
    bool real = i < count && (uint32_t)own.id < draw.vocabulary;
    if (i == count - 1) last = own;
    if (!__syncthreads_and(isfinite(own.weight))) return DRAW_UNDECIDED;
    if (real && draw.uses) own.weight = draw_penalise(s, uses[own.id], own.weight);
    if (i < count) picks[i] = real ? own : Pick{INT32_MAX, -INFINITY};
    if ((uint32_t)__syncthreads_count(real) < s->top_k) return DRAW_UNDECIDED;
    for (uint32_t other = 0; real && other < count; other++) rank += pick_is_better(picks[other], own);
    if (real) ranked[rank] = own;
    __syncthreads();
    if (pick_is_better(last, ranked[s->top_k - 1])) return DRAW_UNDECIDED;
    if (i < s->top_k) picks[i] = {ranked[i].id, draw_weight(s, ranked[i].weight, ranked[0].weight)};
    __syncthreads();
    Random random = draw.random;
    return i == 0 ? draw_among(s, picks, s->top_k, random_unit(&random)) : 0;
}

/* A block takes a sequence. Everything is read from the host's memory at once, since each read is slow. */
static __global__ void __launch_bounds__(DRAW_THREADS) draw_tokens(ARGUMENT Follow op) {
    size_t sequence = blockIdx.x, i = threadIdx.x;
    const BatchRow *rows = (const BatchRow *)op.sent;
    const BatchSequence *sequences = (const BatchSequence *)(rows + gridDim.x);
    Draw draw = op.draws[sequence];
    BatchRow row = rows[sequence];
    BatchSequence continued = sequences[sequence];
    Pick own = i < op.count ? op.candidates[sequence * op.count + i] : Pick{};
    size_t rest = (const uint32_t *)(sequences + gridDim.x) - op.sent;
    for (size_t at = rest + sequence * DRAW_THREADS + i; at < op.words; at += gridDim.x * DRAW_THREADS)
        op.batch[at] = op.sent[at];
    if (i < op.count) op.earlier_picks[sequence * op.count + i] = own;

    int32_t token = draw.sampling.top_k ? draw_together(draw, op.uses + sequence * op.width, own, op.count)
                                        : op.spread_tokens[sequence];
    if (token >= 0 && draw.forced >= 0) token = draw.forced;
    for (size_t at = sequence * op.width + i; token < 0 && at < (sequence + 1) * op.width; at += DRAW_THREADS)
        op.earlier_logits[at] = op.logits[at];
    if (i > 0) return;
    op.tokens[sequence] = token;
    row.word = row.token = max(token, 0);
    continued.tentative = token < 0;
    ((BatchRow *)op.batch)[sequence] = row;
    ((BatchSequence *)((BatchRow *)op.batch + gridDim.x))[sequence] = continued;
}

/* It overlaps neither neighbour: a step's kernels read their batch before they wait. */
void launch_follow(Gpu *gpu, const Follow *op, uint32_t sequences) {
    bool overlaps = gpu->dependent_launch;
    gpu->dependent_launch = false;
    launch_spreads(gpu, op, sequences);
    launch<draw_tokens>(gpu, sequences, DRAW_THREADS, 0, *op);
    gpu->dependent_launch = overlaps;
}
