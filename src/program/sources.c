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

static const StepSequence *sequence_of(const Step *step, uint32_t row) {
    const StepSequence *s = step->sequences;
    while (row >= s->first_row + s->rows) s++;
    return s;
}

const int32_t *named_picks(const Program *program, const Op *route, const Step *step, uint32_t row) {
    if (!route->route.by_token) return NULL;
    const StepSequence *s = sequence_of(step, row);
    size_t word = MIN((uint32_t)s->words[row - s->first_row], route->route.words - 1);
    return route->route.by_token + word * value_width(program, route->out);
}

/* Returns how many. */
static uint32_t ngram_rows(const NgramOp *op, const Step *step, uint32_t row,
                           uint32_t rows[MOST_NGRAM_ROWS]) {
    const StepSequence *s = sequence_of(step, row);
    const int32_t *word = s->words + (row - s->first_row);
    uint32_t index = s->index + (row - s->first_row), count = 0;
    uint64_t hash = (uint64_t)*word * (uint64_t)op->multipliers[0];
    bool passed = false;
    for (uint32_t back = 1; back < op->longest; back++) {
        passed = passed || back > index || *(word - back) == op->boundary;
        hash ^= (uint64_t)(passed ? op->boundary : *(word - back)) * (uint64_t)op->multipliers[back];
        for (uint32_t head = 0; head < op->heads; head++, count++)
            rows[count] = (uint32_t)(op->offsets[count] + hash % (uint64_t)op->sizes[count]);
    }
    return count;
}

void sources_read_ahead(const Program *program, const Step *step) {
    for (const Op *op = program->ops; op < program->ops + program->op_count; op++) {
        for (uint32_t row = 0; op->kind == OP_NGRAMS && row < step->rows; row++) {
            uint32_t rows[MOST_NGRAM_ROWS];
            for (uint32_t i = 0, count = ngram_rows(&op->ngrams, step, row, rows); i < count; i++)
                matrix_expect_row(&op->ngrams.table, rows[i]);
        }
    }
}

static bool read_ngrams(const NgramOp *op, const Step *step, uint32_t row, float *out, Error *error) {
    uint32_t rows[MOST_NGRAM_ROWS];
    for (size_t i = 0, count = ngram_rows(op, step, row, rows); i < count; i++)
        if (!matrix_read_floats(&op->table, rows[i], 1, out + i * op->table.inputs, error)) return false;
    return true;
}

bool source_read(const Program *program, const Op *op, const Step *step, uint32_t row, float *out,
                 Error *error) {
    size_t width = value_width(program, op->out);
    if (op->kind == OP_NGRAMS) return read_ngrams(&op->ngrams, step, row, out, error);
    if (op->kind == OP_CANVAS) {
        const StepSequence *s = sequence_of(step, row);
        memset(out, 0, width * sizeof *out);
        out[0] = s->canvas;
        if (s->hints)
            memcpy(out + 1, s->hints + (row - s->first_row) * (width - 1), (width - 1) * sizeof *out);
        return true;
    }
    if (op->kind == OP_POSITION) {
        for (size_t axis = 0; axis < width; axis++) out[axis] = (float)step->positions[row].axis[axis];
        return true;
    }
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
