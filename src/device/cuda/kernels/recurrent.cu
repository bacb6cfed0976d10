/* The causal convolution and the gated delta rule. */
#include "device/cuda/kernels/common.cuh"

DEVICE float *slot_floats(const Recurrent &state, const BatchSequence &sequence) {
    return state.floats + sequence.slot * state.slot_stride;
}

DEVICE float *history(const Conv &conv, const BatchSequence &sequence, uint32_t which) {
    return slot_floats(conv.state, sequence) + (size_t)which * (conv.taps - 1) * conv.width;
}

/* The input at the sequence's row r of this step. Rows before the step are negative. */
DEVICE float conv_input(const Conv &conv, const BatchSequence &sequence, int r, uint32_t channel) {
    const float *row =
        r >= 0 ? conv.x + (size_t)(sequence.rows.first + r) * conv.width
               : history(conv, sequence, sequence.history) + (size_t)(conv.taps - 1 + r) * conv.width;
    return r >= 0 || sequence.index ? row[channel] : 0;
}

DEVICE float conv_output(const Conv &conv, const BatchSequence &sequence, int r, uint32_t channel) {
    if (conv.taps == 0) return conv_input(conv, sequence, r, channel);
    float sum = 0;
#pragma unroll 4
    for (uint32_t tap = 0; tap < conv.taps; tap++)
        sum = fmaf(conv.weight[(size_t)channel * conv.taps + tap],
                   conv_input(conv, sequence, r - (int)(conv.taps - 1 - tap), channel), sum);
    return activate(sum, ACTIVATION_SILU);
}

DEVICE void save_history(const Conv &conv, const BatchSequence &sequence, uint32_t channel) {
    enum { BATCH = 4 }; /* loads in flight */
    float *next = history(conv, sequence, 1 - sequence.history) + channel;
    int kept = (int)conv.taps - 1;
    for (int first = 0; first < kept; first += BATCH) {
        float inputs[BATCH];
#pragma unroll
        for (int i = 0; i < BATCH; i++)
            if (first + i < kept)
                inputs[i] = conv_input(conv, sequence, (int)sequence.rows.count - kept + first + i, channel);
#pragma unroll
        for (int i = 0; i < BATCH; i++)
            if (first + i < kept) next[(size_t)(first + i) * conv.width] = inputs[i];
    }
}

enum { CONV_THREADS = 256 };

static __global__ void conv(ARGUMENT Conv op, ARGUMENT Batch batch) {
    BatchSequence sequence = batch.sequences[batch.rows[blockIdx.x].sequence];
    uint32_t r = blockIdx.x - sequence.rows.first, channel = blockIdx.y * CONV_THREADS + threadIdx.x;
    await_inputs();
    if (channel >= op.width) return;
    op.out[(size_t)blockIdx.x * op.width + channel] = conv_output(op, sequence, r, channel);
    if (r == 0) save_history(op, sequence, channel);
}

void launch_conv(Gpu *gpu, const Conv *op, const Batch *batch) {
    mark_used(gpu, KERNEL_CONV);
    launch<conv>(gpu, dim3(batch->split.total, parts_of(op->width, CONV_THREADS)), CONV_THREADS, 0, *op,
                 *batch);
}

/* The rows of a head's state evolve apart from each other. The fast kernels keep each in the registers of
 * ROW_LANES lanes, padded with zeros to KEY_WIDTH, and give a block BLOCK_VALUES of them. */
enum { KEY_WIDTH = 128, ROW_LANES = 8, LANE_QUADS = KEY_WIDTH / ROW_LANES / 4, BLOCK_VALUES = 32 };

bool delta_is_fast(const DeltaOp *op) {
    return op->key_width <= KEY_WIDTH && op->key_width % 4 == 0 && op->value_width % 4 == 0;
}

DEVICE uint32_t k_head_of(const DeltaOp &op, uint32_t head) {
    return op.tiled ? head % op.k_heads : head / (op.v_heads / op.k_heads);
}

DEVICE uint32_t first_value_channel(const DeltaOp &op, uint32_t head) {
    return 2 * op.k_heads * op.key_width + head * op.value_width;
}

struct __align__(8) Gates {
    float decay, beta;
};

DEVICE Gates find_gates(const Delta &delta, size_t row, uint32_t head) {
    size_t at = row * delta.op.v_heads + head;
    float a = delta.a[at] + delta.op.bias[head], b = delta.b[at], rate = delta.op.rate[head];
    return {expf(rate * (a > 20 ? a : log1pf(expf(a)))), sigmoid(b)};
}

DEVICE float key_factor(const DeltaOp &op, float squares) {
    return rsqrtf(squares + op.epsilon);
}

DEVICE float query_factor(const DeltaOp &op, float squares) {
    return key_factor(op, squares) * rsqrtf((float)op.key_width);
}

/* A lane's share of a row of KEY_WIDTH floats. */
struct Share {
    float4 quads[LANE_QUADS];

    DEVICE uint32_t column(int i) { return (i * ROW_LANES + threadIdx.x % ROW_LANES) * 4; }

    METHOD void load(const float *row, uint32_t width = KEY_WIDTH) {
#pragma unroll
        for (int i = 0; i < LANE_QUADS; i++)
            quads[i] = column(i) < width ? load_as<float4>(row + column(i)) : float4{};
    }

    /* May run before await_inputs, so it reads past the processor's own cache. */
    METHOD void load_state(const float *row, uint32_t width) {
#pragma unroll
        for (int i = 0; i < LANE_QUADS; i++)
            quads[i] = column(i) < width ? __ldcg((const float4 *)(row + column(i))) : float4{};
    }

    METHOD void store(float *row, uint32_t width) const {
#pragma unroll
        for (int i = 0; i < LANE_QUADS; i++)
            if (column(i) < width) *(float4 *)(row + column(i)) = quads[i];
    }

    /* Of the whole rows. */
    METHOD float dot(const Share &other) const {
        float even = 0, odd = 0;
#pragma unroll
        for (int i = 0; i < LANE_QUADS; i++) {
            float4 a = quads[i], b = other.quads[i];
            even = fmaf(a.z, b.z, fmaf(a.x, b.x, even)), odd = fmaf(a.w, b.w, fmaf(a.y, b.y, odd));
        }
        return lanes_sum(even + odd, ROW_LANES);
    }

    METHOD void decay_and_add(float decay, float amount, const Share &key) {
#pragma unroll
        for (int i = 0; i < LANE_QUADS; i++) {
            float4 s = quads[i], k = key.quads[i];
            quads[i] = {fmaf(amount, k.x, s.x * decay), fmaf(amount, k.y, s.y * decay),
                        fmaf(amount, k.z, s.z * decay), fmaf(amount, k.w, s.w * decay)};
        }
    }
};

DEVICE float *state_row(const Delta &delta, const BatchSequence &sequence, uint32_t head, uint32_t value) {
    return slot_floats(delta.state, sequence) +
           ((size_t)head * delta.op.value_width + value) * delta.op.key_width;
}

enum {
    STATE_THREADS = BLOCK_VALUES * ROW_LANES,
    INPUT_THREADS = STATE_THREADS + BLOCK_VALUES,
    GATE_THREAD = INPUT_THREADS,
    HISTORY_THREADS = 3 * WARP,
    DECODE_THREADS = INPUT_THREADS + WARP + HISTORY_THREADS
};
static_assert(STATE_THREADS == 2 * KEY_WIDTH, "each of those threads convolves one channel of q or k");

/* The convolution and the rule in one. The grid is the heads, by runs of values, by the sequences. After the
 * warps that hold the state come one for v, one for the gates, and those that save the history. */
static __global__ void __launch_bounds__(DECODE_THREADS)
    delta_decode(ARGUMENT Delta delta, ARGUMENT Batch batch) {
    __shared__ __align__(16) float inputs[2][INPUT_THREADS]; /* q, k and v, of even and odd rows */
    __shared__ Gates gates[2];
    const DeltaOp &op = delta.op;
    const Conv &conv = delta.conv;
    BatchSequence sequence = batch.sequences[blockIdx.z];
    uint32_t head = blockIdx.x, first_value = blockIdx.y * BLOCK_VALUES, thread = threadIdx.x;
    uint32_t value = first_value + thread / ROW_LANES, i = thread % KEY_WIDTH;
    bool holds = thread < STATE_THREADS && value < op.value_width;
    bool convolves = thread < STATE_THREADS ? i < op.key_width
                                            : thread < INPUT_THREADS && first_value + i < op.value_width;
    uint32_t channel = thread < STATE_THREADS
                           ? (thread / KEY_WIDTH * op.k_heads + k_head_of(op, head)) * op.key_width + i
                           : first_value_channel(op, head) + first_value + i;
    Share state;
    state.load_state(state_row(delta, sequence, head, value), holds && sequence.index ? op.key_width : 0);
    if (convolves && conv.taps) {
        prefetch(conv.weight + (size_t)channel * conv.taps);
        for (uint32_t tap = 0; tap + 1 < conv.taps; tap++)
            prefetch(history(conv, sequence, sequence.history) + (size_t)tap * conv.width + channel);
    }
    if (thread == GATE_THREAD) prefetch(op.rate + head), prefetch(op.bias + head);
    await_inputs();

    if (thread >= DECODE_THREADS - HISTORY_THREADS)
        for (channel = (head * gridDim.y + blockIdx.y) * HISTORY_THREADS + thread % HISTORY_THREADS;
             channel < conv.width; channel += gridDim.x * gridDim.y * HISTORY_THREADS)
            save_history(conv, sequence, channel);
    for (uint32_t r = 0; r < sequence.rows.count; r++) {
        size_t row = sequence.rows.first + r;
        float *own = inputs[r % 2];
        if (thread < INPUT_THREADS) own[thread] = convolves ? conv_output(conv, sequence, r, channel) : 0;
        if (thread == GATE_THREAD) gates[r % 2] = find_gates(delta, row, head);
        __syncthreads();
        if (thread >= STATE_THREADS) continue;
        Share q, k;
        q.load(own), k.load(own + KEY_WIDTH);
        Gates gate = gates[r % 2];
        float k_factor = key_factor(op, k.dot(k)), q_factor = query_factor(op, q.dot(q));
        float change =
            gate.beta * (own[STATE_THREADS + thread / ROW_LANES] - gate.decay * k_factor * state.dot(k));
        state.decay_and_add(gate.decay, change * k_factor, k);
        float out = state.dot(q) * q_factor;
        if (holds && thread % ROW_LANES == 0)
            delta.out[(row * op.v_heads + head) * op.value_width + value] = out;
    }
    if (holds) state.store(state_row(delta, sequence, head, value), op.key_width);
}

/* A prepared row is each K head's q and k, normalised and padded, then every v, then each V head's gates in
 * 16 bytes. */
struct Prepared {
    uint32_t values, gates, floats;
};

SHARED_WITH_HOST Prepared prepared_row(const DeltaOp &op) {
    uint32_t values = op.k_heads * 2 * KEY_WIDTH, gates = values + op.v_heads * op.value_width;
    return {values, gates, gates + 4 * op.v_heads};
}

uint64_t delta_prepared_bytes(const DeltaOp *op, uint32_t rows) {
    return delta_is_fast(op) ? (uint64_t)rows * prepared_row(*op).floats * sizeof(float) : 0;
}

enum { PREPARE_WARPS = 8 };

/* Everything in prefill that is not sequential. A warp fills KEY_WIDTH floats of a prepared row. */
static __global__ void __launch_bounds__(PREPARE_WARPS *WARP)
    delta_prepare(ARGUMENT Delta delta, ARGUMENT Batch batch) {
    const DeltaOp &op = delta.op;
    size_t row = batch.split.decode + blockIdx.x;
    BatchSequence sequence = batch.sequences[batch.rows[row].sequence];
    Prepared layout = prepared_row(op);
    uint32_t r = row - sequence.rows.first, run = blockIdx.y * PREPARE_WARPS + warp_id(),
             start = run * KEY_WIDTH;
    float *out = delta.prepared + row * layout.floats;
    await_inputs();
    if (blockIdx.y == 0)
        for (uint32_t head = threadIdx.x; head < op.v_heads; head += blockDim.x)
            *(Gates *)(out + layout.gates + 4 * head) = find_gates(delta, row, head);
    if (start >= layout.gates) return;

    bool values = start >= layout.values;
    uint32_t first_channel = values ? first_value_channel(op, 0) + start - layout.values
                                    : (run % 2 * op.k_heads + run / 2) * op.key_width;
    uint32_t count = values ? layout.gates - start : op.key_width;
    float y[KEY_WIDTH / WARP], squares = 0;
#pragma unroll
    for (uint32_t j = 0, i = lane_id(); j < KEY_WIDTH / WARP; j++, i += WARP) {
        y[j] = i < count ? conv_output(delta.conv, sequence, r, first_channel + i) : 0;
        squares = fmaf(y[j], y[j], squares);
    }
    squares = lanes_sum(squares);
    float factor = values ? 1 : run % 2 ? key_factor(op, squares) : query_factor(op, squares);
#pragma unroll
    for (uint32_t j = 0, i = lane_id(); j < KEY_WIDTH / WARP; j++, i += WARP)
        if (!values || i < count) out[start + i] = y[j] * factor;
    if (r == 0)
        for (uint32_t i = lane_id(); i < min(count, KEY_WIDTH); i += WARP)
            save_history(delta.conv, sequence, first_channel + i);
}

enum { SCAN_VALUES = 2, SCAN_THREADS = STATE_THREADS / SCAN_VALUES, SCAN_ROWS = 16 };

struct ScanRow {
    float q[KEY_WIDTH], k[KEY_WIDTH], v[BLOCK_VALUES];
    Gates gates, unused;
};

/* The rule itself, over prepared rows, which arrive SCAN_ROWS at a time. The grid is as in decode. */
static __global__ void __launch_bounds__(SCAN_THREADS)
    delta_scan(ARGUMENT Delta delta, ARGUMENT Batch batch) {
    __shared__ __align__(16) ScanRow buffers[2][SCAN_ROWS];
    const DeltaOp &op = delta.op;
    BatchSequence sequence = batch.sequences[batch.sequence_split.decode + blockIdx.z];
    Prepared layout = prepared_row(op);
    uint32_t head = blockIdx.x, first_value = blockIdx.y * BLOCK_VALUES, count = sequence.rows.count;
    uint32_t own = threadIdx.x / ROW_LANES * SCAN_VALUES, value = first_value + own;
    bool holds = value < op.value_width;

    /* A thread copies the same 16 bytes of every row. */
    uint32_t at = threadIdx.x * 4, from = k_head_of(op, head) * 2 * KEY_WIDTH + at;
    bool copies = at < sizeof(ScanRow) / sizeof(float), valid = true;
    if (at >= 2 * KEY_WIDTH + BLOCK_VALUES) {
        from = layout.gates + 4 * head;
    } else if (at >= 2 * KEY_WIDTH) {
        valid = first_value + at - 2 * KEY_WIDTH < op.value_width;
        from = layout.values + head * op.value_width + (valid ? first_value + at - 2 * KEY_WIDTH : 0);
    }
    auto fetch = [&](uint32_t start) {
        const float *source = delta.prepared + (size_t)(sequence.rows.first + start) * layout.floats + from;
        uint32_t to = shared_address(buffers[start / SCAN_ROWS % 2]) + threadIdx.x * 16;
        for (uint32_t r = 0; copies && r < SCAN_ROWS && start + r < count; r++)
            copy_async_or_zero(to + r * sizeof(ScanRow), source + r * layout.floats, valid);
        commit_copies();
    };

    await_inputs();
    fetch(0);
    Share state[SCAN_VALUES];
#pragma unroll
    for (int j = 0; j < SCAN_VALUES; j++)
        state[j].load_state(state_row(delta, sequence, head, value + j),
                            holds && sequence.index ? op.key_width : 0);
    float *out = delta.out + ((size_t)sequence.rows.first * op.v_heads + head) * op.value_width + value;
    for (uint32_t start = 0; start < count; start += SCAN_ROWS) {
        await_copies<0>();
        __syncthreads();
        fetch(start + SCAN_ROWS);
        uint32_t rows = min(count - start, SCAN_ROWS);
#pragma unroll 4
        for (uint32_t r = 0; r < rows; r++, out += op.v_heads * op.value_width) {
            const ScanRow &row = buffers[start / SCAN_ROWS % 2][r];
            Share q, k;
            q.load(row.q), k.load(row.k);
            Gates gate = row.gates;
            float y[SCAN_VALUES];
#pragma unroll
            for (int j = 0; j < SCAN_VALUES; j++) y[j] = state[j].dot(k);
#pragma unroll
            for (int j = 0; j < SCAN_VALUES; j++)
                state[j].decay_and_add(gate.decay, gate.beta * fmaf(-gate.decay, y[j], row.v[own + j]), k);
#pragma unroll
            for (int j = 0; j < SCAN_VALUES; j++) y[j] = state[j].dot(q);
            if (holds && threadIdx.x % ROW_LANES == 0) *(float2 *)out = {y[0], y[1]};
        }
    }
#pragma unroll
    for (int j = 0; j < SCAN_VALUES; j++)
        if (holds) state[j].store(state_row(delta, sequence, head, value + j), op.key_width);
}

/* Any shape, for decode and prefill alike. A warp works on one row of a state, in place. The grid is the
 * values, by the heads, by the sequences. */
static __global__ void delta_general(ARGUMENT Delta delta, ARGUMENT Batch batch) {
    const DeltaOp &op = delta.op;
    BatchSequence sequence = batch.sequences[blockIdx.z];
    uint32_t value = blockIdx.x, head = blockIdx.y, lane = lane_id();
    float *state = state_row(delta, sequence, head, value);
    await_inputs();
    for (uint32_t i = lane; sequence.index == 0 && i < op.key_width; i += WARP) state[i] = 0;
    for (size_t row = sequence.rows.first; row < sequence.rows.first + sequence.rows.count; row++) {
        const float *x = delta.conv.x + row * delta.conv.width;
        const float *q = x + k_head_of(op, head) * op.key_width, *k = q + op.k_heads * op.key_width;
        Gates gate = find_gates(delta, row, head);
        float qq = 0, kk = 0, sk = 0, sq = 0;
        for (uint32_t i = lane; i < op.key_width; i += WARP)
            qq = fmaf(q[i], q[i], qq), kk = fmaf(k[i], k[i], kk), sk = fmaf(state[i], k[i], sk);
        float k_factor = key_factor(op, lanes_sum(kk));
        float change =
            gate.beta * (x[first_value_channel(op, head) + value] - gate.decay * k_factor * lanes_sum(sk));
        for (uint32_t i = lane; i < op.key_width; i += WARP) {
            state[i] = fmaf(change * k_factor, k[i], state[i] * gate.decay);
            sq = fmaf(state[i], q[i], sq);
        }
        float out = lanes_sum(sq) * query_factor(op, lanes_sum(qq));
        if (lane == 0) delta.out[(row * op.v_heads + head) * op.value_width + value] = out;
    }
}

void launch_delta(Gpu *gpu, const Delta *delta, const Batch *batch) {
    const DeltaOp &op = delta->op;
    RowSplit sequences = batch->sequence_split;
    if (!delta_is_fast(&op)) {
        mark_used(gpu, KERNEL_DELTA_GENERAL);
        return launch<delta_general>(gpu, dim3(op.value_width, op.v_heads, sequences.total), WARP, 0, *delta,
                                     *batch);
    }
    if (sequences.decode) mark_used(gpu, KERNEL_DELTA_DECODE);
    if (sequences.decode < sequences.total) mark_used(gpu, KERNEL_DELTA_PREFILL);
    uint32_t runs = parts_of(op.value_width, BLOCK_VALUES);
    launch<delta_decode>(gpu, dim3(op.v_heads, runs, sequences.decode), DECODE_THREADS, 0, *delta, *batch);
    dim3 prepare(batch->split.total - batch->split.decode,
                 parts_of(prepared_row(op).gates, PREPARE_WARPS * KEY_WIDTH));
    launch<delta_prepare>(gpu, prepare, PREPARE_WARPS * WARP, 0, *delta, *batch);
    launch<delta_scan>(gpu, dim3(op.v_heads, runs, sequences.total - sequences.decode), SCAN_THREADS, 0,
                       *delta, *batch);
}
