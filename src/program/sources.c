#include "program/sources.h"

#include "base/size.h"

static bool copy_embedding(const Step *step, int64_t number, size_t part, size_t width, float *out,
                           Error *error) {
    if (number >= step->embedding_count)
        return fail(error, ERROR_INVALID_ARGUMENT, "embedding %lld is out of range", (long long)number);
    memcpy(out, step->embeddings + (size_t)number * MAX(step->embedding_stride, width) + part * width,
           width * sizeof *out);
    return true;
}

static bool read_table(const Matrix *table, int32_t row, const char *what, float *out, Error *error) {
    if (row < 0 || (uint32_t)row >= table->outputs)
        return fail(error, ERROR_INVALID_ARGUMENT, "%s %d is out of range", what, row);
    return matrix_read_floats(table, (uint32_t)row, 1, out, error);
}

bool source_read(const Program *program, const Op *op, const Step *step, uint32_t row, float *out,
                 Error *error) {
    size_t width = value_width(program, op->out);
    if (op->kind == OP_INPUT) return copy_embedding(step, row, 0, width, out, error);
    if (op->kind == OP_LOOKUP)
        return read_table(&op->lookup.table, step->positions[row].axis[op->lookup.axis], "position", out,
                          error);
    int32_t token = step->tokens[row];
    if (token < 0 && op->embed.tokens_only) token = 0;
    if (token < 0) return copy_embedding(step, -1 - (int64_t)token, op->embed.part, width, out, error);
    if (op->embed.part) return memset(out, 0, width * sizeof *out);
    return read_table(&op->embed.table, token + (int32_t)op->embed.shift, "token", out, error);
}
