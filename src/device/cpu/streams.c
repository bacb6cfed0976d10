/* The ops that join several residual streams, for one row. */
#include <math.h>

#include "device/cpu/cpu.h"

void mix_streams(Cpu *cpu, const MixOp *op, const float *x, const float *weights, size_t run, float *out) {
    for (size_t j = 0; j < op->to; j++) {
        float own[MOST_STREAMS];
        for (size_t i = 0; i < op->from; i++) own[i] = op->factor * (weights ? weights[i * op->to + j] : 1);
        use_slot(cpu, SLOT_MIX)->mix(x, run, own, op->from, out + j * run);
    }
}

/* Divides each row by its sum plus epsilon, and transposes. */
static void balance(const float *in, size_t size, float epsilon, float *out) {
    for (size_t i = 0; i < size; i++, in += size) {
        float sum = epsilon;
        for (size_t j = 0; j < size; j++) sum += in[j];
        for (size_t j = 0; j < size; j++) out[j * size + i] = in[j] / sum;
    }
}

void balance_streams(const SinkhornOp *op, const float *x, float *out) {
    size_t size = op->size;
    float columns[MOST_STREAMS * MOST_STREAMS] = {0};
    for (size_t row = 0; row < size * size; row += size) {
        float largest = x[row];
        for (size_t j = row; j < row + size; j++) largest = fmaxf(largest, x[j]);
        for (size_t j = row; j < row + size; j++) out[j] = expf(x[j] - largest);
    }
    balance(out, size, 0, columns);
    for (size_t i = 0; i < size * size; i++) columns[i] += op->epsilon;
    balance(columns, size, op->epsilon, out);
    for (uint32_t round = 1; round < op->rounds; round++) {
        balance(out, size, op->epsilon, columns);
        balance(columns, size, op->epsilon, out);
    }
}

void liken_streams(const float *a, const float *b, size_t run, size_t runs, float *out) {
    for (size_t i = 0; i < runs; i++, a += run, b += run) {
        double dot = 0; /* the root magnifies any error near zero */
        for (size_t j = 0; j < run; j++) dot += (double)a[j] * b[j];
        out[i] = 1 / (1 + expf(-copysignf(sqrtf(fabsf((float)dot) / sqrtf((float)run)), (float)dot)));
    }
}
