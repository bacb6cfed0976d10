/* The causal convolution, and the gated delta rule taken row by row. */
#include "device/cuda/kernels/recurrent.cuh"

enum { CONV_THREADS = 256 };

static __global__ void conv(ARGUMENT Conv op, ARGUMENT Batch batch) {
    BatchSequence sequence = batch.sequences[batch.rows[blockIdx.x].sequence];
    uint32_t r = blockIdx.x - sequence.rows.first, channel = blockIdx.y * CONV_THREADS + threadIdx.x;
    await_inputs();
    if (channel >= op.width) return;
    float sum = conv_sum<float>(op, sequence, r, channel) + (op.bias ? op.bias[channel] : 0);
    op.out[(size_t)blockIdx.x * op.width + channel] = activate_any(sum, op.activation);
    if (r == 0) save_history<float>(op, sequence, channel);
}

/* The grid is the rows, by runs of columns, by the inputs. */
static __global__ void log_rows(ARGUMENT RowLog log) {
    uint32_t column = blockIdx.y * CONV_THREADS + threadIdx.x,
             at = blockIdx.x * log.widths[blockIdx.z] + column;
    await_inputs();
    if (column < log.widths[blockIdx.z]) log.rows[blockIdx.z][at] = log.in[blockIdx.z][at];
}

void launch_log(Gpu *gpu, const RowLog *log, uint32_t rows) {
    launch<log_rows>(gpu, dim3(rows, parts_of(log->widths[0], CONV_THREADS), OP_MAX_INPUTS), CONV_THREADS, 0,
                     *log);
}

void launch_conv(Gpu *gpu, const Conv *op, const Batch *batch) {
    mark_used(gpu, KERNEL_CONV);
    launch<conv>(gpu, dim3(batch->split.total, parts_of(op->width, CONV_THREADS)), CONV_THREADS, 0, *op,
                 *batch);
}

bool delta_is_fast(const DeltaOp *op) {
    return op->key_width <= KEY_WIDTH && op->key_width % 4 == 0 && op->value_width % 4 == 0;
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
template <bool BY_CHANNEL>
static __global__ void __launch_bounds__(DECODE_THREADS)
    delta_decode(ARGUMENT Delta delta, ARGUMENT Batch batch) {
    __shared__ __align__(16) float inputs[2][INPUT_THREADS]; /* q, k and v, of even and odd rows */
    __shared__ Gates gates[2];
    __shared__ __align__(16) float decays[2][BY_CHANNEL ? KEY_WIDTH : 4];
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
    /* The first row's convolution is done but for its last tap before that row exists. */
    float earlier = 0, last_weight = 1;
    if (convolves && conv.taps) {
        earlier = conv_sum<float>(conv, sequence, 0, channel, 1);
        last_weight = conv.weight[(size_t)(conv.taps - 1) * conv.width + channel];
    }
    if (thread == GATE_THREAD) prefetch(op.rate + head), prefetch(op.bias + head);
    await_inputs();

    if (thread >= DECODE_THREADS - HISTORY_THREADS)
        for (channel = (head * gridDim.y + blockIdx.y) * HISTORY_THREADS + thread % HISTORY_THREADS;
             channel < conv.width; channel += gridDim.x * gridDim.y * HISTORY_THREADS)
            save_history<float>(conv, sequence, channel);
    for (uint32_t r = 0; r < sequence.rows.count; r++) {
        size_t row = sequence.rows.first + r;
        float *own = inputs[r % 2];
        if (r && convolves) earlier = conv_sum<float>(conv, sequence, r, channel, 1);
        if (thread < INPUT_THREADS) {
            float sum = convolves ? earlier + last_weight * conv.x[row * conv.width + channel] : 0;
            own[thread] = conv.taps ? activate_usual(sum, ACTIVATION_SILU) : sum;
        }
        if (thread == GATE_THREAD) gates[r % 2] = find_gates(delta, row, head);
        if (BY_CHANNEL && thread < KEY_WIDTH)
            decays[r % 2][i] = convolves ? channel_decay(delta, row, head, i) : 0;
        __syncthreads();
        if (thread >= STATE_THREADS) continue;
        Share q, k;
        q.load(own), k.load(own + KEY_WIDTH);
        if (BY_CHANNEL) state.multiply(decays[r % 2]);
        Gates gate = gates[r % 2];
        float decay = expf(gate.log_decay);
        float k_factor = key_factor(op, k.dot(k)), q_factor = query_factor(op, q.dot(q));
        float change =
            gate.beta * (own[STATE_THREADS + thread / ROW_LANES] - decay * k_factor * state.dot(k));
        state.decay_and_add(decay, change * k_factor, k);
        float out = state.dot(q) * q_factor;
        if (holds && thread % ROW_LANES == 0)
            delta.out[(row * op.v_heads + head) * op.value_width + value] = out;
    }
    if (holds && !sequence.tentative) state.store(state_row(delta, sequence, head, value), op.key_width);
}

/* Any shape, for decode and prefill alike. A warp works on one row of a state. The grid is the
 * values, by the heads, by the sequences. */
static __global__ void delta_general(ARGUMENT Delta delta, ARGUMENT Batch batch) {
    const DeltaOp &op = delta.op;
    BatchSequence sequence = batch.sequences[blockIdx.z];
    uint32_t value = blockIdx.x, head = blockIdx.y, lane = lane_id();
    await_inputs();
    float *kept = state_row(delta, sequence, head, value), *state = borrow_row(kept, op.key_width, sequence);
    for (size_t row = sequence.rows.first; row < sequence.rows.first + sequence.rows.count; row++) {
        const float *x = delta.conv.x + row * delta.conv.width;
        const float *q = x + k_head_of(op, head) * op.key_width, *k = q + op.k_heads * op.key_width;
        Gates gate = find_gates(delta, row, head);
        float decay = expf(gate.log_decay);
        float qq = 0, kk = 0, sk = 0, sq = 0;
        for (uint32_t i = lane; op.by_channel && i < op.key_width; i += WARP)
            state[i] *= channel_decay(delta, row, head, i);
        for (uint32_t i = lane; i < op.key_width; i += WARP)
            qq = fmaf(q[i], q[i], qq), kk = fmaf(k[i], k[i], kk), sk = fmaf(state[i], k[i], sk);
        float k_factor = key_factor(op, lanes_sum(kk));
        float change =
            gate.beta * (x[first_value_channel(op, head) + value] - decay * k_factor * lanes_sum(sk));
        for (uint32_t i = lane; i < op.key_width; i += WARP) {
            state[i] = fmaf(change * k_factor, k[i], state[i] * decay);
            sq = fmaf(state[i], q[i], sq);
        }
        float out = lanes_sum(sq) * query_factor(op, lanes_sum(qq));
        if (lane == 0) delta.out[(row * op.v_heads + head) * op.value_width + value] = out;
    }
    return_row(kept, op.key_width, sequence);
}

void launch_delta(Gpu *gpu, const Delta *delta, const Batch *batch) {
    const DeltaOp &op = delta->op;
    RowSplit sequences = batch->sequence_split;
    if (!delta_is_fast(&op)) {
        mark_used(gpu, KERNEL_DELTA_GENERAL);
        return launch<delta_general>(gpu, dim3(op.value_width, op.v_heads, sequences.total), WARP,
                                     op.key_width * sizeof(float), *delta, *batch);
    }
    if (sequences.decode) mark_used(gpu, KERNEL_DELTA_DECODE);
    uint32_t runs = parts_of(op.value_width, BLOCK_VALUES);
    if (op.by_channel) /* the chunked rule needs one decay for a whole head */
        return launch<delta_decode<true>>(gpu, dim3(op.v_heads, runs, sequences.total), DECODE_THREADS, 0,
                                          *delta, *batch);
    launch<delta_decode<false>>(gpu, dim3(op.v_heads, runs, sequences.decode), DECODE_THREADS, 0, *delta,
                                *batch);
    if (sequences.decode < sequences.total) launch_delta_prefill(gpu, delta, batch);
}
