/* Mamba-2's scan, row by row in decode and prefill alike. */
#include "device/cuda/kernels/recurrent.cuh"

enum { SCAN_THREADS = BLOCK_VALUES * ROW_LANES, RUN_ROWS = 16 };

bool mamba_is_fast(const MambaOp *op) {
    return op->state_width <= KEY_WIDTH && op->state_width % 4 == 0;
}

/* Where a head finds its inputs in one row. */
struct HeadInputs {
    const float *x, *b, *c;
};

DEVICE HeadInputs head_inputs(const Mamba &mamba, size_t row, uint32_t head) {
    const MambaOp &op = mamba.op;
    uint32_t inner = op.heads * op.head_width, all_groups = op.groups * op.state_width;
    const float *x = mamba.x + row * (inner + 2 * all_groups);
    const float *b = x + inner + head / (op.heads / op.groups) * op.state_width;
    return {x + head * op.head_width, b, b + all_groups};
}

DEVICE float step_size(const Mamba &mamba, size_t row, uint32_t head) {
    return softplus(mamba.a[row * mamba.op.heads + head] + mamba.op.bias[head]);
}

DEVICE float *state_row(const Mamba &mamba, const BatchSequence &sequence, uint32_t head, uint32_t value) {
    return slot_floats(mamba.state, sequence) +
           ((size_t)head * mamba.op.head_width + value) * mamba.op.state_width;
}

/* The grid is the heads, by runs of values, by the sequences. Inputs come through shared memory, RUN_ROWS
 * rows at a time, and the next run's are in registers meanwhile. */
static __global__ void __launch_bounds__(SCAN_THREADS) scan(ARGUMENT Mamba mamba, ARGUMENT Batch batch) {
    enum { X_LOADS = RUN_ROWS * BLOCK_VALUES / SCAN_THREADS };
    static_assert(SCAN_THREADS == 2 * KEY_WIDTH, "a thread loads one value of B or C in each row");
    __shared__ __align__(16) float bc[RUN_ROWS][SCAN_THREADS];
    __shared__ float xs[RUN_ROWS * BLOCK_VALUES], steps[RUN_ROWS], decays[RUN_ROWS];
    const MambaOp &op = mamba.op;
    BatchSequence sequence = batch.sequences[blockIdx.z];
    uint32_t head = blockIdx.x, first_value = blockIdx.y * BLOCK_VALUES, thread = threadIdx.x;
    uint32_t value = first_value + thread / ROW_LANES, end = sequence.rows.first + sequence.rows.count;
    bool holds = value < op.head_width;
    Share state;
    state.load_state(state_row(mamba, sequence, head, value), holds && sequence.index ? op.state_width : 0);
    float rate = op.rate[head], skip = op.skip[head], next_bc[RUN_ROWS], next_x[X_LOADS], next_step;
    await_inputs();

    auto load_run = [&](uint32_t first) {
#pragma unroll
        for (uint32_t r = 0, i = thread % KEY_WIDTH; r < RUN_ROWS; r++) {
            HeadInputs in = head_inputs(mamba, first + r, head);
            next_bc[r] = first + r < end && i < op.state_width ? (thread < KEY_WIDTH ? in.b : in.c)[i] : 0;
        }
#pragma unroll
        for (uint32_t n = 0, i = first_value + thread % BLOCK_VALUES; n < X_LOADS; n++) {
            uint32_t row = first + (n * SCAN_THREADS + thread) / BLOCK_VALUES;
            next_x[n] = row < end && i < op.head_width ? head_inputs(mamba, row, head).x[i] : 0;
        }
        next_step = thread < RUN_ROWS && first + thread < end ? step_size(mamba, first + thread, head) : 0;
    };
    load_run(sequence.rows.first);
    for (uint32_t first = sequence.rows.first; first < end; first += RUN_ROWS) {
        __syncthreads();
#pragma unroll
        for (int r = 0; r < RUN_ROWS; r++) bc[r][thread] = next_bc[r];
#pragma unroll
        for (int n = 0; n < X_LOADS; n++) xs[n * SCAN_THREADS + thread] = next_x[n];
        if (thread < RUN_ROWS) steps[thread] = next_step, decays[thread] = expf(rate * next_step);
        __syncthreads();
        if (first + RUN_ROWS < end) load_run(first + RUN_ROWS);
#pragma unroll 2
        for (uint32_t r = 0; r < min(end - first, RUN_ROWS); r++) {
            Share b, c;
            b.load(bc[r]), c.load(bc[r] + KEY_WIDTH);
            float x = xs[r * BLOCK_VALUES + thread / ROW_LANES];
            state.decay_and_add(decays[r], steps[r] * x, b);
            float out = fmaf(skip, x, state.dot(c));
            if (holds && thread % ROW_LANES == 0)
                mamba.out[((size_t)(first + r) * op.heads + head) * op.head_width + value] = out;
        }
    }
    if (holds && !sequence.tentative) state.store(state_row(mamba, sequence, head, value), op.state_width);
}

/* Any shape. A warp works on one row of a state. The grid is the values, by the heads, by the
 * sequences. */
static __global__ void scan_general(ARGUMENT Mamba mamba, ARGUMENT Batch batch) {
    const MambaOp &op = mamba.op;
    BatchSequence sequence = batch.sequences[blockIdx.z];
    uint32_t value = blockIdx.x, head = blockIdx.y, lane = lane_id();
    await_inputs();
    float *kept = state_row(mamba, sequence, head, value),
          *state = borrow_row(kept, op.state_width, sequence);
    for (size_t row = sequence.rows.first; row < sequence.rows.first + sequence.rows.count; row++) {
        HeadInputs in = head_inputs(mamba, row, head);
        float step = step_size(mamba, row, head), decay = expf(op.rate[head] * step), x = in.x[value],
              sum = 0;
        for (uint32_t i = lane; i < op.state_width; i += WARP) {
            state[i] = fmaf(step * x, in.b[i], state[i] * decay);
            sum = fmaf(state[i], in.c[i], sum);
        }
        sum = lanes_sum(sum);
        if (lane == 0)
            mamba.out[(row * op.heads + head) * op.head_width + value] = fmaf(op.skip[head], x, sum);
    }
    return_row(kept, op.state_width, sequence);
}

void launch_mamba(Gpu *gpu, const Mamba *mamba, const Batch *batch) {
    const MambaOp &op = mamba->op;
    uint32_t sequences = batch->sequence_split.total;
    mark_used(gpu, mamba_is_fast(&op) ? KERNEL_MAMBA : KERNEL_MAMBA_GENERAL);
    if (mamba_is_fast(&op))
        launch<scan>(gpu, dim3(op.heads, parts_of(op.head_width, BLOCK_VALUES), sequences), SCAN_THREADS, 0,
                     *mamba, *batch);
    else
        launch<scan_general>(gpu, dim3(op.head_width, op.heads, sequences), WARP,
                             op.state_width * sizeof(float), *mamba, *batch);
}
