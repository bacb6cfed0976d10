/* A folder's model in GGUF's terms. The loader fills this in while a family reads the folder, so reading and
 * converting share one table of names and cannot drift apart. */
#pragma once

#include "checkpoint/gguf_writer.h"
#include "checkpoint/matrix.h"

/* A reordering: from index `first` on, each [rows][columns] table of runs of `unit` items becomes
 * [columns][rows]. Zeroed, it keeps the order. */
typedef struct Transpose {
    uint32_t first, rows, columns, unit;
} Transpose;

/* The folder's index for GGUF's index `i`. */
static inline uint32_t transpose_source(Transpose t, uint32_t i) {
    if (t.unit == 0 || i < t.first) return i;
    uint32_t run = (i - t.first) / t.unit, within = run % (t.rows * t.columns);
    uint32_t source_run = run - within + within % t.rows * t.columns + within / t.rows;
    return t.first + source_run * t.unit + (i - t.first) % t.unit;
}

/* What a quantising recipe goes by. */
typedef enum WeightRole {
    ROLE_ORDINARY,
    ROLE_SENSITIVE, /* value and down projections, whose errors cost most */
    ROLE_EMBEDDING,
    ROLE_HEAD,
    ROLE_EXACT /* vectors and routers stay F32 */
} WeightRole;

typedef struct ExportTensor {
    const char *name;
    WeightRole role;
    uint32_t layer;
    uint64_t dims[3];       /* inputs, outputs, experts */
    const float *floats;    /* the data, already in GGUF's form; or else */
    const Matrix *matrices; /* [dims[2]] */
    Transpose inputs, outputs;
} ExportTensor;

/* Starts zeroed. Names and data belong to the model's program. */
typedef struct Export {
    GgufHeader header; /* the family's settings */
    ExportTensor *tensors;
    size_t count, capacity;
} Export;
