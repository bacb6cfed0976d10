/* The causal convolution and the delta rule. */
#pragma once

#include "device/cpu/kernels/elementwise.h"
#include "device/cpu/kernels/strip.h"

static void convolve(const Convolution *conv) {
    size_t past = conv->taps - 1, stride = conv->stride, channels = conv->channels;
    for (size_t row = 0; row < conv->rows; row++) {
        float *out = conv->out + row * stride;
        for (size_t tap = 0; tap <= past; tap++) {
            size_t at = row + tap;
            const float *x = at < past ? conv->history + at * stride : conv->x + (at - past) * stride;
            const float *weights = conv->weights + tap * stride;
            for (size_t i = 0; i < channels; i += LANES)
                vf_store(out + i,
                         vf_fma(vf_load(x + i), vf_load(weights + i), tap ? vf_load(out + i) : vf_set(0)));
        }
        for (size_t i = 0; i < channels; i += LANES) {
            fetch(conv->x + row * stride + i, (ptrdiff_t)(stride * sizeof(float)));
            vf_store(out + i, vf_activate(vf_load(out + i), ACTIVATION_SILU));
        }
    }
}

enum { DELTA_VECTORS = DELTA_COLUMNS / LANES };

/* One row's pass over some columns of the state. `recall` comes in as S k. If there is a `next_k`, it leaves
 * as the same for the next row, so that the state is read and written once a row. */
INLINE void update_columns(float *state, size_t key_width, const DeltaRow *row, size_t first, size_t columns,
                           bool has_next, Floats *recall) {
    Floats decay = vf_set(row->decay), change[DELTA_VECTORS], out[DELTA_VECTORS];
    UNROLL for (size_t j = 0; j < DELTA_VECTORS; j++) {
        size_t at = MIN(j * LANES, columns);
        Floats v = vf_load_part(row->v + first + at, MIN(columns - at, LANES));
        change[j] = vf_mul(vf_set(row->beta), vf_sub(v, vf_mul(decay, recall[j])));
        out[j] = recall[j] = vf_set(0);
    }
    const float *q = row->q, *k = row->k, *next_k = has_next ? row[1].k : NULL;
    for (size_t i = 0; i < key_width; i++, state += DELTA_COLUMNS) {
        Floats key = vf_set(k[i]), query = vf_set(q[i]), next_key = vf_set(has_next ? next_k[i] : 0);
        UNROLL for (size_t j = 0; j < DELTA_VECTORS; j++) {
            if (!has_next && j * LANES % 16 == 0)
                fetch(state + j * LANES, (ptrdiff_t)(key_width * DELTA_COLUMNS * sizeof(float)));
            Floats s = vf_fma(vf_load(state + j * LANES), decay, vf_mul(change[j], key));
            out[j] = vf_fma(s, query, out[j]);
            if (has_next) recall[j] = vf_fma(s, next_key, recall[j]);
            vf_store(state + j * LANES, s);
        }
    }
    UNROLL for (size_t j = 0; j < DELTA_VECTORS; j++) {
        if (j * LANES < columns)
            vf_store_part(row->out + first + j * LANES, MIN(columns - j * LANES, LANES), out[j]);
    }
}

/* Columns of the state do not meet, so each run of them stays in the nearest cache for all the rows. */
static void scan_delta(const DeltaScan *scan) {
    size_t key_width = scan->key_width;
    for (size_t first = 0; first < scan->value_width; first += DELTA_COLUMNS) {
        float *state = scan->state + first * key_width;
        size_t columns = MIN(scan->value_width - first, DELTA_COLUMNS);
        Floats recall[DELTA_VECTORS];
        UNROLL for (size_t j = 0; j < DELTA_VECTORS; j++) recall[j] = vf_set(0);
        for (size_t i = 0; i < key_width; i++) {
            UNROLL for (size_t j = 0; j < DELTA_VECTORS; j++) {
                recall[j] = vf_fma(vf_load(state + i * DELTA_COLUMNS + j * LANES), vf_set(scan->rows->k[i]),
                                   recall[j]);
            }
        }
        const DeltaRow *row = scan->rows, *last = row + scan->count - 1;
        for (; row < last; row++) update_columns(state, key_width, row, first, columns, true, recall);
        update_columns(state, key_width, last, first, columns, false, recall);
    }
}
