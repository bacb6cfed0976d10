/* The inner loop of the fast attention kernels: a running softmax over keys and values in shared memory. */
#pragma once

#include <float.h>

#include "device/cuda/kernels/cache.cuh"

enum {
    ATTENTION_WARPS = 4,
    ATTENTION_THREADS = ATTENTION_WARPS * WARP,
    MMA_QUERIES = 16,
    WIDEST_FAST_HEAD = 576
};
static const float LOG2_E = 1.44269504f;

/* A block's shared memory: TOKENS keys, as many values, then the queries, all as halves. Heads are padded
 * with zeros to WIDTH, and by 16 more bytes, so that eight lines can be read at once. */
template <int LINE_WIDTH, int LINE_COUNT> struct Lines {
    enum {
        WIDTH = LINE_WIDTH,
        TOKENS = LINE_COUNT,
        PITCH = 2 * WIDTH + 16,
        VALUES = TOKENS * PITCH,
        QUERIES = 2 * VALUES
    };

    /* Lines from `valid` on become zeros: unwritten cache entries may hold NaN. */
    DEVICE void copy(uint32_t offset, const uint16_t *from, size_t stride, uint32_t lines, uint32_t valid,
                     uint32_t width) {
        enum { PIECES = WIDTH / 8, LINE_STEP = ATTENTION_THREADS / PIECES };
        uint32_t piece = threadIdx.x % PIECES, line = threadIdx.x / PIECES;
        uint32_t to = shared_address(dynamic_shared()) + offset;
        const uint16_t *own = from + line * stride + piece * 8;
        if (piece * 8 >= width) valid = 0;
        if (ATTENTION_THREADS % PIECES && line == LINE_STEP) line = lines;
#pragma unroll 4
        for (; line < lines; line += LINE_STEP, own += LINE_STEP * stride)
            copy_async_or_zero(to + line * PITCH + piece * 16, line < valid ? own : from, line < valid);
        commit_copies();
    }
};

/* What a block attends to: indices `start` to `end` of one KV head. */
struct Context {
    Place place; /* of its first row */
    uint32_t kv_head, start, end;
};

/* Brings one head's part of the page that holds `index` as far as L2. */
DEVICE void prefetch_page(const Cache &cache, const Context &context, uint32_t index) {
    const uint8_t *head =
        entry_at(cache, context.place.pages, index - index % PAGE_TOKENS, context.kv_head).codes;
#pragma unroll 1
    for (uint32_t at = threadIdx.x * 64; at < cache.head_bytes; at += ATTENTION_THREADS * 64)
        prefetch(head + at);
}

/* A feed's `pass`, where `ask` starts copies. */
template <typename Feed> DEVICE void pass_copies(Feed &feed, bool value, uint32_t start, uint32_t end) {
    if (value) {
        __syncthreads();
        feed.ask(true, start);
        await_copies<1>();
        __syncthreads();
    } else {
        await_copies<0>();
        __syncthreads();
        if (start < end) feed.ask(false, start);
    }
}

/* Keys and values come to shared memory in turn, each while the block works on the other. `pass` finishes the
 * lines last asked for, for the whole block, and asks for those of the other kind from index `start` on. */
template <typename L, bool COMPACT> struct Feed {
    const Attention &op;
    const Context &context;

    METHOD void ask(bool value, uint32_t start) {
        const Cache &cache = value ? op.values : op.keys;
        Entry entry = entry_at(cache, context.place.pages, start, context.kv_head);
        L::copy(value ? L::VALUES : 0, (const uint16_t *)entry.codes, cache.width, L::TOKENS,
                context.end - start, cache.width);
    }

    METHOD void pass(bool value, uint32_t start) { pass_copies(*this, value, start, context.end); }
};

/* Compact lines wait in registers, and are expanded on their way to shared memory. */
template <typename L> struct Feed<L, true> {
    enum { PIECES = L::WIDTH / PIECE_WIDTH, TOTAL = L::TOKENS * PIECES };
    enum { OWN = (TOTAL + ATTENTION_THREADS - 1) / ATTENTION_THREADS };
    const Attention &op;
    const Context &context;
    KvFormat format;
    Codes codes[OWN];

    /* Eight neighbours take four pieces from each of two lines, and so store to all the banks. */
    template <typename Use> METHOD void each_piece(Use use) {
#pragma unroll
        for (uint32_t i = 0, at = threadIdx.x; i < OWN; i++, at += ATTENTION_THREADS)
            if (TOTAL % ATTENTION_THREADS == 0 || at < TOTAL)
                use(codes[i], at / (2 * PIECES) * 2 + at / 4 % 2, at / 8 % (PIECES / 4) * 4 + at % 4);
    }

    METHOD void ask(bool value, uint32_t start) {
        Located at = locate(op, value, context.place, start, context.kv_head);
        uint32_t valid = context.end - start;
        if (start % PAGE_TOKENS == 0 && valid > PAGE_TOKENS)
            prefetch_page(value ? op.values : op.keys, context, start + PAGE_TOKENS);
        with_compact(format = at.cache.format, [&](auto known) {
            each_piece([&](Codes &own, uint32_t line, uint32_t piece) {
                bool exists = line < valid && piece * PIECE_WIDTH < at.cache.width;
                own = exists ? load_codes<known.value>(at.cache, at.entry, line, piece) : Codes{};
            });
        });
    }

    METHOD void pass(bool value, uint32_t start) {
        uint8_t *lines = dynamic_shared() + (value ? 0 : L::VALUES);
        with_compact(format, [&](auto known) {
            each_piece([&](const Codes &own, uint32_t line, uint32_t piece) {
                uint32_t pairs[PIECE_WIDTH / 2];
                expand_codes<known.value>(own, pairs);
                uint4 *to = (uint4 *)(lines + line * L::PITCH) + 2 * piece;
                to[0] = {pairs[0], pairs[1], pairs[2], pairs[3]};
                to[1] = {pairs[4], pairs[5], pairs[6], pairs[7]};
            });
        });
        await_copies<0>(); /* the queries */
        if (start < context.end) ask(value, start);
        __syncthreads();
    }
};

/* exp2f, less its care for results that are as good as zero. */
DEVICE float power_of_two(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

/* A warp's running softmax for MMA_QUERIES queries and COLUMNS of their values. A lane has two queries, and
 * each sees the indices from its `first` to its `last`. */
template <int COLUMNS> struct Softmax {
    uint32_t first[2], last[2];
    float top[2], total[2]; /* the largest score, in powers of two, and the sum of weights relative to it */
    float out[COLUMNS / 8][4];

    /* Before any key. A sink's weight is counted in one of the four lanes that share a query. */
    METHOD void start(int r, uint32_t from, uint32_t to, const float *sink) {
        first[r] = from, last[r] = to;
        top[r] = sink ? *sink * LOG2_E : -FLT_MAX, total[r] = sink && lane_id() % 4 == 0;
#pragma unroll
        for (int n = 0; n < COLUMNS / 8; n++) out[n][2 * r] = out[n][2 * r + 1] = 0;
    }

    /* Turns the scores of the keys from index `start` on into weights. Mostly a warp sees them all. */
    template <int STEPS> METHOD void weigh(float (&scores)[STEPS][4], uint32_t start, float scale) {
        bool sees_all = max(first[0], first[1]) <= start && start + 8 * STEPS - 1 <= min(last[0], last[1]);
        if (!__all_sync(ALL_LANES, sees_all)) {
#pragma unroll
            for (int i = 0; i < 4 * STEPS; i++) {
                uint32_t r = i / 2 % 2, index = start + i / 4 * 8 + lane_id() % 4 * 2 + i % 2;
                if (index - first[r] > last[r] - first[r]) scores[i / 4][i % 4] = -INFINITY;
            }
        }
#pragma unroll
        for (int r = 0; r < 2; r++) {
            float largest = -INFINITY, sum = 0;
#pragma unroll
            for (int i = 0; i < 2 * STEPS; i++) largest = fmaxf(largest, scores[i / 2][2 * r + i % 2]);
            largest = fmaxf(top[r], lanes_max(largest, 4) * scale);
#pragma unroll
            for (int i = 0; i < 2 * STEPS; i++) {
                float &score = scores[i / 2][2 * r + i % 2];
                sum += score = power_of_two(fmaf(score, scale, -largest));
            }
            float shrink = power_of_two(top[r] - largest);
            top[r] = largest, total[r] = fmaf(total[r], shrink, sum);
#pragma unroll
            for (int n = 0; n < COLUMNS / 8; n++) out[n][2 * r] *= shrink, out[n][2 * r + 1] *= shrink;
        }
    }

    /* Stores the lane's share of its query r at `head`. */
    METHOD void store(int r, float *head, uint32_t first_column, uint32_t width) const {
        float factor = 1 / total[r];
#pragma unroll
        for (int n = 0; n < COLUMNS / 8; n++) {
            uint32_t column = first_column + 8 * n + lane_id() % 4 * 2;
            if (column < width)
                *(float2 *)(head + column) = {out[n][2 * r] * factor, out[n][2 * r + 1] * factor};
        }
    }

    /* The same, as a part that merge_head takes. */
    METHOD void store_part(int r, float *part, uint32_t first_column, uint32_t width) const {
        store(r, part, first_column, width);
        if (first_column == 0 && lane_id() % 4 == 0) *(float2 *)(part + width) = {top[r], total[r]};
    }
};

/* The general kernels' softmax: a warp has one query, takes key after key, and sums the values in `out`. */
struct PlainSoftmax {
    float *out;
    uint32_t width;
    float top, total;

    METHOD PlainSoftmax(float *out, uint32_t width, const float *sink)
        : out(out), width(width), top(sink ? *sink : -INFINITY), total(sink != NULL) {
        for (uint32_t i = lane_id(); i < width; i += WARP) out[i] = 0;
    }

    template <typename Value> METHOD void add(float score, Value value) {
        float larger = fmaxf(top, score), shrink = expf(top - larger), weight = expf(score - larger);
        top = larger, total = fmaf(total, shrink, weight);
        for (uint32_t i = lane_id(); i < width; i += WARP) out[i] = fmaf(weight, value(i), out[i] * shrink);
    }

    METHOD void finish(void) {
        for (uint32_t i = lane_id(); i < width; i += WARP) out[i] /= total;
    }
};

/* Adds the products of a warp's queries with STEPS times eight keys. Both are the lane's shared addresses. */
template <typename L, int STEPS> DEVICE void score(uint32_t queries, uint32_t keys, float scores[][4]) {
#pragma unroll 4
    for (int k = 0; k < L::WIDTH; k += 16) {
        uint4 a = load_matrices(queries + 2 * k);
#pragma unroll
        for (int n = 0; n < STEPS; n += 2) {
            uint4 b = load_matrices(keys + n * 8 * L::PITCH + 2 * k);
            mma(scores[n], a, b.x, b.y);
            mma(scores[n + 1], a, b.z, b.w);
        }
    }
}

/* The block walks what `feed` has from `start` to `end`. The warp's queries start at line `first_query`, and
 * their copy must have been committed. Warps that all have the same queries share out the keys, and pool
 * their scores. */
template <typename L, bool SAME_QUERIES, typename Feed, int COLUMNS>
DEVICE void attend(Feed &feed, uint32_t start, uint32_t end, float scale, uint32_t first_query,
                   uint32_t first_column, Softmax<COLUMNS> &s) {
    enum { STEPS = L::TOKENS / 8 };
    uint32_t base = shared_address(dynamic_shared()), lane = lane_id();
    uint32_t queries = base + L::QUERIES + (first_query + lane % 16) * L::PITCH + lane / 16 * 16;
    uint32_t keys = base + (lane / 16 * 8 + lane % 8) * L::PITCH + lane / 8 % 2 * 16;
    uint32_t values = base + L::VALUES + lane % 16 * L::PITCH + 2 * first_column + lane / 16 * 16;
    start -= start % L::TOKENS;
    feed.ask(false, start);
    for (; start < end; start += L::TOKENS) {
        feed.pass(true, start);
        float scores[STEPS][4] = {};
        if constexpr (SAME_QUERIES) {
            __shared__ float4 pooled[STEPS][WARP];
            uint32_t own = 2 * warp_id();
            if (own < STEPS) {
                score<L, 2>(queries, keys + own * 8 * L::PITCH, scores);
                for (int n = 0; n < 2; n++)
                    pooled[own + n][lane] = {scores[n][0], scores[n][1], scores[n][2], scores[n][3]};
            }
            feed.pass(false, start + L::TOKENS);
#pragma unroll
            for (int n = 0; n < STEPS; n++) {
                float4 four = pooled[n][lane];
                scores[n][0] = four.x, scores[n][1] = four.y, scores[n][2] = four.z, scores[n][3] = four.w;
            }
        } else {
            score<L, STEPS>(queries, keys, scores);
            feed.pass(false, start + L::TOKENS);
        }

        s.weigh(scores, start, scale * LOG2_E);
#pragma unroll
        for (int k = 0; k < L::TOKENS / 16; k++) {
            const float *low = scores[2 * k], *high = scores[2 * k + 1];
            uint4 a = {pack_halves(low[0], low[1]), pack_halves(low[2], low[3]),
                       pack_halves(high[0], high[1]), pack_halves(high[2], high[3])};
#pragma unroll
            for (int n = 0; n < COLUMNS / 8; n += 2) {
                uint4 b = load_matrices_transposed(values + k * 16 * L::PITCH + n * 16);
                mma(s.out[n], a, b.x, b.y);
                mma(s.out[n + 1], a, b.z, b.w);
            }
        }
    }
    for (int r = 0; r < 2; r++) s.total[r] = lanes_sum(s.total[r], 4);
}
