/* What the kernels of the causal convolution, the gated delta rule and Mamba share. */
#pragma once

#include "device/cuda/kernels/common.cuh"

DEVICE float *slot_floats(const Recurrent &state, const BatchSequence &sequence) {
    return state.floats + sequence.slot * state.slot_stride;
}

DEVICE float *history(const Conv &conv, const BatchSequence &sequence, uint32_t which) {
    return slot_floats(conv.state, sequence) + (size_t)which * (conv.taps - 1) * conv.width;
}

/* The input at the sequence's row r of this step, for one channel or four. Rows before the step are negative.
 */
template <typename T>
DEVICE T conv_input(const Conv &conv, const BatchSequence &sequence, int r, uint32_t channel) {
    const float *row =
        r >= 0 ? conv.x + (size_t)(sequence.rows.first + r) * conv.width
               : history(conv, sequence, sequence.history) + (size_t)(conv.taps - 1 + r) * conv.width;
    return r >= 0 || sequence.index ? load_as<T>(row + channel) : T{};
}

enum { TAP_BATCH = 4 }; /* loads in flight */

/* Without the last `left_out` taps. */

template <typename T>
DEVICE T conv_sum(const Conv &conv, const BatchSequence &sequence, int r, uint32_t channel,
                  uint32_t left_out = 0) {
    T sum = {};
#pragma unroll 1
    for (uint32_t first = 0; first + left_out < conv.taps; first += TAP_BATCH) {
        T weights[TAP_BATCH] = {}, inputs[TAP_BATCH] = {};
#pragma unroll
        for (uint32_t i = 0, tap = first; i < TAP_BATCH; i++, tap++) {
            if (tap + left_out >= conv.taps) continue;
            weights[i] = load_as<T>(conv.weight + (size_t)tap * conv.width + channel);
            inputs[i] = conv_input<T>(conv, sequence, r - (int)(conv.taps - 1 - tap), channel);
        }
#pragma unroll
        for (int i = 0; i < TAP_BATCH; i++) sum = sum + weights[i] * inputs[i];
    }
    return sum;
}

/* Of a Delta's convolution. */
template <typename T>
DEVICE T conv_output(const Conv &conv, const BatchSequence &sequence, int r, uint32_t channel) {
    if (conv.taps == 0) return conv_input<T>(conv, sequence, r, channel);
    return activate(conv_sum<T>(conv, sequence, r, channel), ACTIVATION_SILU);
}

template <typename T>
DEVICE void save_history(const Conv &conv, const BatchSequence &sequence, uint32_t channel) {
    float *next = history(conv, sequence, 1 - sequence.history) + channel;
    int kept = (int)conv.taps - 1;
#pragma unroll 1
    for (int first = 0; first < kept; first += TAP_BATCH) {
        T inputs[TAP_BATCH];
#pragma unroll
        for (int i = 0; i < TAP_BATCH; i++)
            if (first + i < kept)
                inputs[i] =
                    conv_input<T>(conv, sequence, (int)sequence.rows.count - kept + first + i, channel);
#pragma unroll
        for (int i = 0; i < TAP_BATCH; i++)
            if (first + i < kept) *(T *)(next + (size_t)(first + i) * conv.width) = inputs[i];
    }
}

/* The rows of a head's state evolve apart from each other. The fast kernels keep them in registers, padded
 * with zeros to this width. */
enum { KEY_WIDTH = 128 };

/* ROW_LANES lanes hold a row of the state, and a block BLOCK_VALUES rows. */
enum { ROW_LANES = 8, LANE_QUADS = KEY_WIDTH / ROW_LANES / 4, BLOCK_VALUES = 32 };

/* A lane's share of a row of KEY_WIDTH floats. */
struct Share {
    float4 quads[LANE_QUADS];

    DEVICE uint32_t column(int i) { return (i * ROW_LANES + threadIdx.x % ROW_LANES) * 4; }

    METHOD void load(const float *row) {
#pragma unroll
        for (int i = 0; i < LANE_QUADS; i++) quads[i] = load_as<float4>(row + column(i));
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

    METHOD void multiply(const float *row) {
#pragma unroll
        for (int i = 0; i < LANE_QUADS; i++) quads[i] = quads[i] * load_as<float4>(row + column(i));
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

/* The general kernels keep a row in shared memory instead. Each lane touches only its own values. */
DEVICE float *borrow_row(const float *kept, uint32_t width, const BatchSequence &sequence) {
    float *row = (float *)dynamic_shared();
    for (uint32_t i = lane_id(); i < width; i += WARP) row[i] = sequence.index ? kept[i] : 0;
    return row;
}

DEVICE void return_row(float *kept, uint32_t width, const BatchSequence &sequence) {
    for (uint32_t i = lane_id(); !sequence.tentative && i < width; i += WARP)
        kept[i] = ((float *)dynamic_shared())[i];
}

DEVICE uint32_t k_head_of(const DeltaOp &op, uint32_t head) {
    return op.tiled ? head % op.k_heads : head / (op.v_heads / op.k_heads);
}

DEVICE uint32_t first_value_channel(const DeltaOp &op, uint32_t head) {
    return 2 * op.k_heads * op.key_width + head * op.value_width;
}

struct Gates {
    float log_decay, beta;
};

/* `at` counts among a row's values of a. */
DEVICE float log_decay(const Delta &delta, size_t row, uint32_t head, uint32_t at) {
    const DeltaOp &op = delta.op;
    float a = delta.a[row * op.v_heads * (op.by_channel ? op.key_width : 1) + at] + op.bias[at],
          rate = op.rate[head];
    return op.floor != 0 ? op.floor * sigmoid(-rate * a) : rate * softplus(a);
}

/* A state that decays by channel does not decay as a whole. */
DEVICE Gates find_gates(const Delta &delta, size_t row, uint32_t head) {
    float b = delta.b[row * delta.op.v_heads + head];
    return {delta.op.by_channel ? 0 : log_decay(delta, row, head, head), sigmoid(b)};
}

DEVICE float channel_decay(const Delta &delta, size_t row, uint32_t head, uint32_t column) {
    return expf(log_decay(delta, row, head, head * delta.op.key_width + column));
}

DEVICE float key_factor(const DeltaOp &op, float squares) {
    return rsqrtf(squares + op.epsilon);
}

DEVICE float query_factor(const DeltaOp &op, float squares) {
    return key_factor(op, squares) * rsqrtf((float)op.key_width);
}

DEVICE float *state_row(const Delta &delta, const BatchSequence &sequence, uint32_t head, uint32_t value) {
    return slot_floats(delta.state, sequence) +
           ((size_t)head * delta.op.value_width + value) * delta.op.key_width;
}

/* For the step's prefill rows. */
void launch_delta_prefill(Gpu *gpu, const Delta *delta, const Batch *batch);
