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

static int32_t word_of(const Step *step, uint32_t row) {
    const StepSequence *s = sequence_of(step, row);
    return s->words[row - s->first_row];
}

RouteOp route_of_row(const Op *route, const Step *step, uint32_t row) {
    RouteOp op = route->route;
    if (op.embedding_bias && word_of(step, row) < 0) op.bias = op.embedding_bias;
    return op;
}

const int32_t *named_picks(const Program *program, const Op *route, const Step *step, uint32_t row) {
    if (!route->route.by_token) return NULL;
    size_t word = MIN((uint32_t)token_of_word(word_of(step, row)), route->route.words - 1);
    return route->route.by_token + word * value_width(program, route->out);
}

static bool is_boundary(const NgramOp *op, int32_t word) {
    return op->map ? word < 0 : token_of_word(word) == op->boundary;
}

static uint64_t hashed_word(const NgramOp *op, int32_t word) {
    return (uint64_t)(op->map ? op->map[MIN((uint32_t)word, op->words - 1)] : token_of_word(word));
}

/* Returns how many. */
static uint32_t ngram_rows(const NgramOp *op, const Step *step, uint32_t row,
                           uint32_t rows[MOST_NGRAM_ROWS]) {
    const StepSequence *s = sequence_of(step, row);
    const int32_t *word = s->words + (row - s->first_row);
    uint32_t index = s->index + (row - s->first_row), count = 0;
    if (op->map && *word < 0) return 0;
    uint64_t hash = hashed_word(op, *word) * (uint64_t)op->multipliers[0];
    bool passed = false;
    for (uint32_t back = 1; back < op->longest; back++) {
        passed = passed || back > index || is_boundary(op, *(word - back));
        hash ^= (passed ? (uint64_t)op->boundary : hashed_word(op, *(word - back))) *
                (uint64_t)op->multipliers[back];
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
    uint32_t rows[MOST_NGRAM_ROWS], count = ngram_rows(op, step, row, rows);
    if (!count) memset(out, 0, sizeof *out * (op->longest - 1) * op->heads * op->table.inputs);
    for (size_t i = 0; i < count; i++)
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
