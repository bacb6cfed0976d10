/* The causal convolution, the delta rule and Mamba-2. */
#pragma once

#include "device/cpu/fetch.h"
#include "device/cpu/kernels/elementwise.h"

INLINE void convolve_rows(Convolution conv, size_t taps) {
    size_t past = taps - 1, stride = conv.stride;
    for (size_t row = 0; row < conv.rows; row++) {
        for (size_t i = 0; i < conv.channels; i += LANES) {
            Floats sum = vf_load(conv.bias + i);
            for (size_t tap = 0, at = row; tap < taps; tap++, at++) {
                const float *x = at < past ? conv.history + at * stride : conv.x + (at - past) * stride;
                sum = vf_fma(vf_load(x + i), vf_load(conv.weights + tap * stride + i), sum);
            }
            fetch(conv.x + row * stride + i, (ptrdiff_t)(stride * sizeof(float)));
            vf_store(conv.out + row * stride + i, vf_activate(sum, conv.activation));
        }
    }
}

static void convolve(const Convolution *conv) {
    enum { USUAL_TAPS = 4 };
    if (conv->taps == USUAL_TAPS)
        convolve_rows(*conv, USUAL_TAPS);
    else
        convolve_rows(*conv, conv->taps);
}

enum { DELTA_VECTORS = DELTA_COLUMNS / LANES, DELTA_BYTES = DELTA_COLUMNS * sizeof(float) };

/* One row's pass over some columns of the state. `recall` comes in as S k. Unless the row is the last, it
 * leaves as the same for the next row, so that the state is read and written once a row. */
INLINE void update_columns(float *state, size_t key_width, const DeltaRow *row, size_t first, size_t columns,
                           bool last, bool by_channel, Floats *recall) {
    Floats decay = vf_set(row->decay), change[DELTA_VECTORS], out[DELTA_VECTORS];
    UNROLL for (size_t j = 0; j < DELTA_VECTORS; j++) {
        size_t at = MIN(j * LANES, columns);
        Floats v = vf_load_part(row->v + first + at, MIN(columns - at, LANES));
        change[j] = vf_mul(vf_set(row->beta), vf_sub(v, vf_mul(decay, recall[j])));
        out[j] = recall[j] = vf_set(0);
    }
    const float *q = row->q, *k = row->k, *next_k = last ? k : by_channel ? row[1].decayed_k : row[1].k;
    for (size_t i = 0; i < key_width; i++, state += DELTA_COLUMNS) {
        Floats key = vf_set(k[i]), query = vf_set(q[i]), next_key = vf_set(next_k[i]);
        if (by_channel) decay = vf_set(row->decays[i]);
        if (last) fetch_run(state, DELTA_BYTES, key_width * DELTA_BYTES);
        UNROLL for (size_t j = 0; j < DELTA_VECTORS; j++) {
            Floats s = vf_fma(change[j], key, vf_mul(vf_load(state + j * LANES), decay));
            vf_store(state + j * LANES, s);
            out[j] = vf_fma(s, query, out[j]);
            if (!last) recall[j] = vf_fma(s, next_key, recall[j]);
        }
    }
    UNROLL for (size_t j = 0; j < DELTA_VECTORS; j++) {
        if (j * LANES < columns)
            vf_store_part(row->out + first + j * LANES, MIN(columns - j * LANES, LANES), out[j]);
    }
}

/* Columns of the state do not meet, so each run of them stays in the nearest cache for all the rows. */
INLINE void scan_columns(const DeltaScan *scan, bool by_channel) {
    size_t key_width = scan->key_width;
    for (size_t first = 0; first < scan->value_width; first += DELTA_COLUMNS) {
        float *state = scan->state + first * key_width;
        size_t columns = MIN(scan->value_width - first, DELTA_COLUMNS);
        const DeltaRow *row = scan->rows, *last = row + scan->count - 1;
        const float *k = by_channel ? row->decayed_k : row->k;
        Floats recall[DELTA_VECTORS];
        UNROLL for (size_t j = 0; j < DELTA_VECTORS; j++) recall[j] = vf_set(0);
        for (size_t i = 0; i < key_width; i++) {
            UNROLL for (size_t j = 0; j < DELTA_VECTORS; j++) {
                recall[j] = vf_fma(vf_load(state + i * DELTA_COLUMNS + j * LANES), vf_set(k[i]), recall[j]);
            }
        }
        for (; row < last; row++) {
            fetch_run(row[1].v + first, DELTA_BYTES, 0);
            fetch_run(row->out + first, DELTA_BYTES, 0);
            update_columns(state, key_width, row, first, columns, false, by_channel, recall);
        }
        update_columns(state, key_width, last, first, columns, true, by_channel, recall);
    }
}

static void scan_delta(const DeltaScan *scan) {
    scan_columns(scan, false);
}

static void scan_channel_delta(const DeltaScan *scan) {
    scan_columns(scan, true);
}

INLINE void accumulate_columns(float *state, size_t key_width, const DeltaRow *row, size_t first,
                               size_t columns, bool last) {
    Floats decay = vf_set(row->decay), change[DELTA_VECTORS], out[DELTA_VECTORS];
    UNROLL for (size_t j = 0; j < DELTA_VECTORS; j++) {
        size_t at = MIN(j * LANES, columns);
        Floats v = vf_load_part(row->v + first + at, MIN(columns - at, LANES));
        change[j] = vf_mul(vf_set(row->beta), v);
        out[j] = vf_mul(vf_set(row->skip), v);
    }
    const float *q = row->q, *k = row->k;
    for (size_t i = 0; i < key_width; i++, state += DELTA_COLUMNS) {
        Floats key = vf_set(k[i]), query = vf_set(q[i]);
        if (last) fetch_run(state, DELTA_BYTES, key_width * DELTA_BYTES);
        UNROLL for (size_t j = 0; j < DELTA_VECTORS; j++) {
            Floats s = vf_fma(change[j], key, vf_mul(vf_load(state + j * LANES), decay));
            vf_store(state + j * LANES, s);
            out[j] = vf_fma(s, query, out[j]);
        }
    }
    UNROLL for (size_t j = 0; j < DELTA_VECTORS; j++) {
        if (j * LANES < columns)
            vf_store_part(row->out + first + j * LANES, MIN(columns - j * LANES, LANES), out[j]);
    }
}

static void scan_mamba(const DeltaScan *scan) {
    for (size_t first = 0; first < scan->value_width; first += DELTA_COLUMNS) {
        float *state = scan->state + first * scan->key_width;
        size_t columns = MIN(scan->value_width - first, DELTA_COLUMNS);
        const DeltaRow *row = scan->rows, *last = row + scan->count - 1;
        for (; row < last; row++) {
            fetch_run(row[1].v + first, DELTA_BYTES, 0);
            fetch_run(row->out + first, DELTA_BYTES, 0);
            accumulate_columns(state, scan->key_width, row, first, columns, false);
        }
        accumulate_columns(state, scan->key_width, last, first, columns, true);
    }
}
