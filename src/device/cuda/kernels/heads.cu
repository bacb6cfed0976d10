/* The first kernel of every attention. */
#include "device/cuda/kernels/cache.cuh"
#include "device/cuda/kernels/rope.cuh"

static const float LARGEST_SCALE = 57344; /* finite in each format */

Cache cache_shape(KvFormat format, uint32_t width) {
    uint32_t padded = (uint32_t)round_up(width, PIECE_WIDTH);
    Cache cache = {NULL, 0, format, width,
                   format == KV_INT8  ? 4 * PIECE_WIDTH
                   : format == KV_FP4 ? PIECE_WIDTH
                                      : padded};
    cache.spans = format == KV_PLAIN ? 0 : parts_of(width, cache.span);
    cache.entry_bytes = format == KV_PLAIN ? 2 * width
                        : format == KV_VQ2 ? padded / 4
                        : format >= KV_FP4 ? padded / 2
                                           : padded;
    cache.head_bytes = PAGE_TOKENS * (cache.entry_bytes + cache.spans * scale_bytes(format));
    cache.rotation = format == KV_PLAIN ? 1 : width & -width;
    return cache;
}

DEVICE float inverse_of(float scale) {
    return scale > 0 ? 1 / scale : 0;
}

DEVICE uint32_t fp4_magnitude(float level) {
    float a = fabsf(level);
    return (a > 0.5f) + (a > 1.5f) + (a > 2.5f) + (a > 3.5f) + (a > 5) + (a > 7) + (a > 10);
}

DEVICE uint32_t code_of(KvFormat format, float level) {
    if (format == KV_INT8) return 128 + __float2int_rn(fmaxf(fminf(level, 127), -127));
    if (format == KV_FP4) return (level < 0) << 3 | fp4_magnitude(level);
    return (level < 0) << 7 | (__half_as_ushort(__float2half_rz(fminf(fabsf(level), 1.875f))) + 64) >> 7;
}

/* Of three scales for a piece, the one with the least squared error: the top levels are far apart. */
DEVICE uint32_t fp4_scale_bits(const float *x, float largest) {
    uint32_t first =
        __half_as_ushort(__float2half_rn(fminf(largest / 12, LARGEST_SCALE / 2))) >> FP4_SCALE_SHIFT;
    uint32_t best = first;
    float least = INFINITY;
    for (uint32_t step = 0; step < 3; step++) {
        uint32_t bits = first + step * step;
        float scale = __ushort_as_half(bits << FP4_SCALE_SHIFT), inverse = inverse_of(scale), error = 0;
        for (int i = 0; i < PIECE_WIDTH; i++) {
            float off = (float)(0xC8643210 >> 4 * fp4_magnitude(x[i] * inverse) & 15) * scale - fabsf(x[i]);
            error += off * off;
        }
        if (error < least) least = error, best = bits;
    }
    return best << FP4_SCALE_SHIFT;
}

/* A thread rounds one piece of `head`, which is padded with zeros. */
DEVICE void store_piece(const Cache &cache, Entry entry, const float *head, uint32_t piece) {
    KvFormat format = cache.format;
    const float *x = head + piece * PIECE_WIDTH;
    uint32_t span = piece * PIECE_WIDTH / cache.span, words[4] = {};
    float largest = 0;
#pragma unroll 8
    for (uint32_t i = span * cache.span; i < min((span + 1) * cache.span, cache.width); i++)
        largest = fmaxf(largest, fabsf(head[i]));
    uint32_t bits = format == KV_FP4 ? fp4_scale_bits(x, largest)
                                     : __half_as_ushort(__float2half_rn(fminf(
                                           largest / (format == KV_INT8 ? 127 : 1.875f), LARGEST_SCALE)));
    float inverse = inverse_of(__ushort_as_half(bits));
#pragma unroll
    for (int i = 0; i < PIECE_WIDTH; i++) {
        uint32_t code = code_of(format, x[i] * inverse);
        if (format == KV_FP4)
            words[i / 8] |= code << (i % 8 / 2 * 4 + i % 2 * 16);
        else
            words[i / 4] |= code << i % 4 * 8;
    }
    if (format == KV_FP4) {
        ((uint2 *)entry.codes)[piece] = {words[0], words[1]};
        entry.scales[span] = bits >> FP4_SCALE_SHIFT;
    } else {
        ((uint4 *)entry.codes)[piece] = {words[0], words[1], words[2], words[3]};
        if (piece * PIECE_WIDTH % cache.span == 0) ((uint16_t *)entry.scales)[span] = bits;
    }
}

enum { COARSE_GROUP = 8, PATTERNS = 512 };

DEVICE float magnitude_in(uint32_t point, int i) {
    return (float)byte_of(0x2B1908, point >> (8 * (i % 4) + 4 * (i / 4)) & 3);
}

/* A warp finds the nearest pattern. The count of negative levels is even, so where that of the values is odd,
 * the sign that matters least is wrong. */
DEVICE uint32_t pattern_word(const float x[COARSE_GROUP]) {
    uint32_t signs = 0, best = 0, turned = 0;
    for (int i = 0; i < COARSE_GROUP; i++) signs |= (x[i] < 0) << i;
    bool odd = __popc(signs) % 2;
    float least = INFINITY;
    for (uint32_t pattern = lane_id(); pattern < PATTERNS; pattern += WARP) {
        uint32_t point = __ldg(card::grid_iq2_xs + pattern), slightest = 0;
        float error = 0, smallest = INFINITY;
#pragma unroll
        for (int i = 0; i < COARSE_GROUP; i++) {
            float level = magnitude_in(point, i), term = level * fabsf(x[i]);
            error += fmaf(level, level, -2 * term);
            if (term < smallest) smallest = term, slightest = 1 << i;
        }
        if (odd) error += 4 * smallest;
        if (error < least) least = error, best = pattern, turned = odd ? slightest : 0;
    }
    bool wins = least == -lanes_max(-least);
    uint32_t found = __reduce_min_sync(ALL_LANES, wins ? best << 8 | turned : UINT32_MAX);
    return found >> 8 & (PATTERNS - 1) | ((signs ^ found) & 127) << 9;
}

DEVICE uint32_t lloyd_word(const float x[COARSE_GROUP]) {
    const float bounds[] = {12, 24.5f, 37.5f, 51, 66.5f, 85.5f, 111.5f};
    uint32_t word = 0;
#pragma unroll
    for (int i = 0; i < COARSE_GROUP; i++) {
        uint32_t code = x[i] < 0 ? 8 : 0;
        for (float bound : bounds) code += fabsf(x[i]) > bound;
        word |= code << (i / 2 * 4 + i % 2 * 16);
    }
    return word;
}

/* The block rounds `head`, a group to a warp. */
template <KvFormat FORMAT> DEVICE void store_coarse(const Cache &cache, Entry entry, const float *head) {
    __shared__ float sums[2][WARP];
    float squares = 0, dot = 0;
    for (uint32_t i = threadIdx.x; i < cache.width; i += blockDim.x)
        squares = fmaf(head[i], head[i], squares);
    squares = block_sum(squares, sums[0]);
    float factor = squares > 0 ? coarse_spread(FORMAT) * sqrtf((float)cache.width / squares) : 0;
    for (uint32_t group = warp_id(); group * COARSE_GROUP < cache.span; group += blockDim.x / WARP) {
        const float *own = head + group * COARSE_GROUP;
        float x[COARSE_GROUP];
        for (int i = 0; i < COARSE_GROUP; i++) x[i] = own[i] * factor;
        uint32_t word = FORMAT == KV_VQ2 ? pattern_word(x) : lloyd_word(x), pairs[PIECE_WIDTH / 2];
        if (lane_id() != 0) continue;
        expand_codes<FORMAT>({{word}, __half_as_ushort(1.0f)}, pairs);
#pragma unroll
        for (int i = 0; i < COARSE_GROUP; i++)
            dot = fmaf(own[i],
                       i % 2 ? __high2float(as_halves(pairs[i / 2])) : __low2float(as_halves(pairs[i / 2])),
                       dot);
        if (FORMAT == KV_VQ2)
            ((uint16_t *)entry.codes)[group] = word;
        else
            ((uint32_t *)entry.codes)[group] = word;
    }
    dot = block_sum(dot, sums[1]);
    if (threadIdx.x == 0) *(half *)entry.scales = dot > 0 ? fminf(squares / dot, HALF_MAX) : 0;
}

/* One head of one row. They are numbered through the queries, the keys and the values. */
struct Head {
    bool query, value;
    uint32_t number; /* among its kind */
    const Cache &cache;
    const Heads &kind;
    const float *x;
    Entry entry;
    float growth; /* of its row's scale, which a query takes in */

    METHOD float norm(void) const { return kind.norm.weight ? norm_factor_of(x, kind.norm) : 1; }

    METHOD float normed(uint32_t i, float factor) const {
        return kind.norm.weight ? x[i] * factor * kind.norm.weight[i] : x[i];
    }

    METHOD void write_half(uint32_t i, float y) const {
        ((half *)entry.codes)[i] = __float2half_rn(fabsf(y) > HALF_MAX ? copysignf(HALF_MAX, y) : y);
    }
};

DEVICE Head head_at(const Attention &op, const Place &place, size_t row, uint32_t index) {
    bool query = index < op.op.heads, value = index >= op.op.heads + op.kv_heads;
    uint32_t number = query ? index : index - op.op.heads - value * op.kv_heads;
    const Cache &cache = value ? op.values : op.keys;
    const Heads &kind = query ? op.q : value ? op.v : op.k;
    size_t start = (row * (query ? op.op.heads : op.kv_heads) + number) * cache.width;
    Entry entry =
        query ? Entry{(uint8_t *)(op.queries + start)} : entry_at(cache, place.pages, place.index, number);
    float growth = query && op.op.period ? 1 + op.op.growth * log1pf((float)(place.index / op.op.period)) : 1;
    return {query, value, number, cache, kind, kind.x + start, entry, growth};
}

/* For a long step and a plain cache. A block takes a row, whose heads share its angles, and a warp a head. */
static __global__ void store_rows(ARGUMENT Attention op, ARGUMENT Batch batch, uint32_t heads) {
    float2 *turns = (float2 *)dynamic_shared();
    uint32_t row = blockIdx.x, query_pairs = op.q.rope.pairs, key_pairs = op.k.rope.pairs;
    for (uint32_t i = threadIdx.x; i < query_pairs + key_pairs + op.v.rope.pairs; i += blockDim.x) {
        bool query = i < query_pairs, value = i >= query_pairs + key_pairs;
        turns[i] = turn_of(query   ? op.q.rope
                           : value ? op.v.rope
                                   : op.k.rope,
                           batch.rows[row].position, i - !query * query_pairs - value * key_pairs);
    }
    Place place = place_of(op, batch, row);
    __syncthreads();
    await_inputs();
    for (uint32_t index = warp_id(); index < heads; index += blockDim.x / WARP) {
        Head h = head_at(op, place, row, index);
        const float2 *own = turns + !h.query * query_pairs + h.value * key_pairs;
        float factor = h.norm();
        for (uint32_t first = lane_id(); first < h.cache.width; first += 4 * WARP) {
            float y[4];
#pragma unroll
            for (uint32_t k = 0, i = first; k < 4 && i < h.cache.width; k++, i += WARP)
                y[k] = rotated_by(
                    h.kind.rope, [&](uint32_t pair) { return own[pair]; }, i,
                    [&](uint32_t j) { return h.normed(j, factor); });
#pragma unroll
            for (uint32_t k = 0, i = first; k < 4 && i < h.cache.width; k++, i += WARP)
                h.write_half(i, y[k] * h.growth);
        }
    }
}

/* A block takes one head of one row. */
template <bool COMPACT> static __global__ void store_heads(ARGUMENT Attention op, ARGUMENT Batch batch) {
    const BatchRow &info = batch.rows[blockIdx.x];
    Place place = place_of(op, batch, blockIdx.x);
    Head h = head_at(op, place, blockIdx.x, blockIdx.y);
    const Cache &cache = h.cache;
    const RopeOp &rope = h.kind.rope;
    /* All that a value meets but its head can be had before that exists. */
    float2 turn, weights;
    auto prepare = [&](uint32_t i) {
        Partner partner = partner_of(rope, i);
        const float *weight = h.kind.norm.weight;
        if (partner.value != i) turn = turn_of(rope, info.position, partner.pair);
        weights = weight && i < cache.width ? float2{weight[i], weight[partner.value]} : float2{1, 1};
    };
    prepare(threadIdx.x);
    await_inputs();

    float factor = h.norm();
    float *whole = (float *)dynamic_shared();
    uint32_t pieces = parts_of(cache.width, PIECE_WIDTH);
    if (COMPACT) h.growth *= rsqrtf((float)cache.rotation);
    for (uint32_t i = threadIdx.x; i < (COMPACT ? pieces * PIECE_WIDTH : cache.width); i += blockDim.x) {
        if (i != threadIdx.x) prepare(i);
        auto normed = [&](uint32_t j) { return h.x[j] * factor * (j == i ? weights.x : weights.y); };
        float y = i < cache.width ? rotated_by(
                                        rope, [&](uint32_t) { return turn; }, i, normed) *
                                        h.growth
                                  : 0;
        if (COMPACT)
            whole[i] = y;
        else
            h.write_half(i, y);
    }
    if (!COMPACT) return;
    transform_runs(whole, cache.width, cache.rotation);
    for (uint32_t i = threadIdx.x; h.query && i < cache.width; i += blockDim.x) h.write_half(i, whole[i]);
    if (h.query) return;
    bool coarse = is_coarse(cache.format);
    if (cache.format == KV_LLOYD4) store_coarse<KV_LLOYD4>(cache, h.entry, whole);
    if (cache.format == KV_VQ2) store_coarse<KV_VQ2>(cache, h.entry, whole);
    Entry entry = coarse ? ring_entry(op, h.value, place.slot, place.index, h.number) : h.entry;
    for (uint32_t piece = threadIdx.x; piece < pieces; piece += blockDim.x)
        store_piece(coarse ? op.rings[h.value] : cache, entry, whole, piece);
}

void launch_store_heads(Gpu *gpu, const Attention *op, const Batch *batch) {
    uint32_t rows = batch->split.total, width = MAX(op->keys.width, op->values.width);
    /* The order of a coarse head's sums must not follow the step's size. */
    bool spare = rows > DECODE_TILE && !is_coarse(op->keys.format);
    uint32_t warps = MIN(parts_of(width, spare ? 4 * WARP : WARP), 8);
    dim3 grid(rows, op->op.heads + (op->k.x ? 2 * op->kv_heads : 0));
    size_t turns = op->q.rope.pairs + op->k.rope.pairs + op->v.rope.pairs;
    if (op->keys.format == KV_PLAIN && rows > 4 * DECODE_TILE)
        launch<store_rows>(gpu, rows, 8 * WARP, turns * sizeof(float2), *op, *batch, grid.y);
    else if (op->keys.format == KV_PLAIN)
        launch<store_heads<false>>(gpu, grid, warps * WARP, 0, *op, *batch);
    else
        launch<store_heads<true>>(gpu, grid, warps * WARP, round_up(width, PIECE_WIDTH) * sizeof(float), *op,
                                  *batch);
}
