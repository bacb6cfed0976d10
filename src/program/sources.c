#include "program/sources.h"

static bool copy_embedding(const Step *step, int64_t number, size_t width, float *out, Error *error) {
    if (number >= step->embedding_count)
        return fail(error, ERROR_INVALID_ARGUMENT, "embedding %lld is out of range", (long long)number);
    memcpy(out, step->embeddings + (size_t)number * width, width * sizeof *out);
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
    if (op->kind == OP_INPUT) return copy_embedding(step, row, width, out, error);
    if (op->kind == OP_LOOKUP)
        return read_table(&op->lookup.table, step->positions[row].axis[op->lookup.axis], "position", out,
                          error);
    int32_t token = step->tokens[row];
    if (token < 0 && op->embed.tokens_only) token = 0;
    if (token < 0) return copy_embedding(step, -1 - (int64_t)token, width, out, error);
    return read_table(&op->embed.table, token, "token", out, error);
}
