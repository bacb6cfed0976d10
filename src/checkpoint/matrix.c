#include "checkpoint/matrix.h"

#include "base/size.h"

/* Finds `row` in the file, and returns how many of the `count` rows from there lie back to back. */
static uint32_t locate(const Matrix *matrix, uint32_t row, uint32_t count, uint64_t *offset) {
    uint32_t within = row % matrix->run;
    *offset =
        matrix->offset + ((uint64_t)(row / matrix->run) * matrix->stride + within) * matrix_row_bytes(matrix);
    return MIN(count, matrix->run - within);
}

bool matrix_read(const Matrix *matrix, uint32_t first, uint32_t count, void *out, Error *error) {
    uint64_t row_bytes = matrix_row_bytes(matrix), offset;
    for (uint32_t done = 0, rows; done < count; done += rows) {
        rows = locate(matrix, first + done, count - done, &offset);
        if (!file_read(matrix->file, offset, (char *)out + done * row_bytes, rows * row_bytes, error))
            return false;
    }
    return true;
}

bool matrix_read_floats(const Matrix *matrix, uint32_t first, uint32_t count, float *out, Error *error) {
    const FormatTraits *traits = format_traits(matrix->format);
    _Alignas(16) char chunk[1 << 15];
    uint64_t offset;
    for (uint32_t done = 0, rows; done < count; done += rows) {
        rows = locate(matrix, first + done, count - done, &offset);
        for (uint64_t left = (uint64_t)rows * (matrix->inputs / traits->block_weights); left;) {
            size_t blocks = MIN(left, sizeof chunk / traits->block_bytes);
            if (!file_read(matrix->file, offset, chunk, blocks * traits->block_bytes, error)) return false;
            traits->decode(chunk, out, blocks * traits->block_weights);
            for (size_t i = 0; matrix->scale != 0 && i < blocks * traits->block_weights; i++)
                out[i] *= matrix->scale;
            offset += blocks * traits->block_bytes;
            out += blocks * traits->block_weights;
            left -= blocks;
        }
    }
    return true;
}

void matrix_expect_row(const Matrix *matrix, uint32_t row) {
    uint64_t offset;
    locate(matrix, row, 1, &offset);
    file_expect(matrix->file, offset, matrix_row_bytes(matrix));
}
