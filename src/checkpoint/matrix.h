/* A weight matrix where it lies in the user's file: `outputs` rows of `inputs` weights. */
#pragma once

#include "base/file.h"
#include "quant/format.h"

/* Rows come in runs of `run` that start `stride` rows apart, so a Matrix can be one part of a fused or
 * interleaved tensor. Read them with the functions below. */
typedef struct Matrix {
    const char *name; /* for messages */
    const File *file;
    uint64_t offset;
    Format format;
    uint32_t inputs, outputs;
    uint32_t run, stride;
    float scale; /* a factor for every weight beside those in its blocks, or 0 for none */
} Matrix;

static inline float matrix_scale(const Matrix *matrix) {
    return matrix->scale != 0 ? matrix->scale : 1;
}

static inline uint64_t matrix_row_bytes(const Matrix *matrix) {
    return format_bytes(matrix->format, matrix->inputs);
}

static inline uint64_t matrix_bytes(const Matrix *matrix) {
    return matrix_row_bytes(matrix) * matrix->outputs;
}

/* Whether both are the same weights, as a tied embedding and output head are. */
static inline bool matrix_same(const Matrix *a, const Matrix *b) {
    return a->file == b->file && a->offset == b->offset && a->outputs == b->outputs && a->run == b->run;
}

/* Reads rows [first, first + count), packed and still in the matrix's format. Thread-safe. */
bool matrix_read(const Matrix *matrix, uint32_t first, uint32_t count, void *out, Error *error);
/* The same rows, decoded and scaled. Allocates nothing. */
bool matrix_read_floats(const Matrix *matrix, uint32_t first, uint32_t count, float *out, Error *error);
/* As file_expect. */
void matrix_expect_row(const Matrix *matrix, uint32_t row);
