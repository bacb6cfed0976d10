#include "checkpoint/views.h"

#include "base/size.h"

typedef struct View {
    File file;
    const Matrix *parts;
    Matrix source;
    uint32_t first, step;
    const char *bytes;
} View;

static Matrix open_view(Arena *arena, View view, Matrix shape) {
    View *kept = ARENA_NEW(arena, View, 1);
    view.file.name = shape.name;
    view.file.size = matrix_bytes(&shape);
    if (kept) *kept = view;
    return (Matrix){shape.name,
                    kept ? &kept->file : NULL,
                    0,
                    shape.format,
                    shape.inputs,
                    shape.outputs,
                    shape.outputs,
                    shape.outputs,
                    shape.scale};
}

static bool read_stacked(const File *file, uint64_t offset, void *out, size_t size, Error *error) {
    const Matrix *part = ((const View *)file)->parts;
    uint64_t row_bytes = matrix_row_bytes(part);
    for (size_t done = 0, count; done < size; done += count, offset += count) {
        for (; offset >= matrix_bytes(part); part++) offset -= matrix_bytes(part);
        uint64_t run_bytes = part->run * row_bytes, within = offset % run_bytes;
        count = MIN(size - done, MIN(run_bytes - within, matrix_bytes(part) - offset));
        if (!file_read(part->file, part->offset + offset / run_bytes * part->stride * row_bytes + within,
                       (char *)out + done, count, error))
            return false;
    }
    return true;
}

/* It is only asked about single rows. */
static void expect_stacked(const File *file, uint64_t offset, size_t size) {
    const Matrix *part = ((const View *)file)->parts;
    uint64_t row = offset / size;
    for (; row >= part->outputs; part++) row -= part->outputs;
    matrix_expect_row(part, (uint32_t)row);
}

Matrix view_stacked(Arena *arena, const Matrix *parts, uint32_t count) {
    Matrix shape = parts[0];
    for (uint32_t i = 1; i < count; i++) shape.outputs += parts[i].outputs;
    return open_view(arena, (View){{.read = read_stacked, .expect = expect_stacked}, parts}, shape);
}

/* `rows` of the view's rows from `row`, and `columns` of each from `column`. It takes a read for each column.
 */
static bool read_rectangle(const View *v, size_t row, size_t rows, size_t column, size_t columns, char *out,
                           Error *error) {
    const Matrix *source = &v->source;
    char strip[1 << 14];
    size_t unit = format_bytes(source->format, 1), pitch = v->step * unit, most = sizeof strip / pitch;
    for (size_t done = 0; done < rows; done += most) {
        size_t count = MIN(rows - done, most);
        for (size_t c = 0; c < columns; c++) {
            uint64_t at = (column + c) * matrix_row_bytes(source) + v->first * unit + (row + done) * pitch;
            if (!file_read(source->file, source->offset + at, strip, (count - 1) * pitch + unit, error))
                return false;
            for (size_t i = 0; i < count; i++)
                memcpy(out + ((done + i) * columns + c) * unit, strip + i * pitch, unit);
        }
    }
    return true;
}

static bool read_transposed(const File *file, uint64_t offset, void *out, size_t size, Error *error) {
    const View *v = (const View *)file;
    size_t unit = format_bytes(v->source.format, 1), width = v->source.outputs;
    for (size_t done = 0, total = size / unit; done < total;) {
        size_t at = offset / unit + done, columns = MIN(width - at % width, total - done);
        size_t rows = columns == width ? (total - done) / width : 1;
        if (!read_rectangle(v, at / width, rows, at % width, columns, (char *)out + done * unit, error))
            return false;
        done += rows * columns;
    }
    return true;
}

Matrix view_transposed(Arena *arena, const Matrix *source, uint32_t first, uint32_t step) {
    Matrix shape = *source;
    shape.inputs = source->outputs;
    shape.outputs = (uint32_t)ceil_div(source->inputs - first, step);
    return open_view(
        arena, (View){{.read = read_transposed}, .source = *source, .first = first, .step = step}, shape);
}

Matrix view_rows(Arena *arena, const Matrix *source, uint32_t first, uint32_t count) {
    Matrix rows = *source, *kept = source->run == source->stride ? NULL : ARENA_NEW(arena, Matrix, 1);
    if (kept) *kept = *source, rows = view_stacked(arena, kept, 1);
    if (rows.run != rows.stride) rows.file = NULL;
    rows.offset += first * matrix_row_bytes(source);
    rows.outputs = rows.run = rows.stride = count;
    return rows;
}

/* Whole rows are read, since a call for each piece would cost more. A piece has `step` bytes from `first`. */
static bool read_columns(const File *file, uint64_t offset, void *out, size_t size, Error *error) {
    const View *v = (const View *)file;
    char strip[WIDEST_COLUMN_SOURCE];
    size_t pitch = matrix_row_bytes(&v->source);
    for (size_t done = 0; done < size;) {
        size_t within = (offset + done) % v->step;
        size_t rows = MIN(ceil_div(within + size - done, v->step), sizeof strip / pitch);
        if (!matrix_read(&v->source, (uint32_t)((offset + done) / v->step), (uint32_t)rows, strip, error))
            return false;
        for (size_t row = 0; row < rows; row++, within = 0) {
            size_t count = MIN(v->step - within, size - done);
            memcpy((char *)out + done, strip + row * pitch + v->first + within, count);
            done += count;
        }
    }
    return true;
}

Matrix view_columns(Arena *arena, const Matrix *source, uint32_t first, uint32_t count) {
    Matrix shape = *source;
    shape.inputs = count;
    View view = {{.read = read_columns},
                 .source = *source,
                 (uint32_t)format_bytes(source->format, first),
                 (uint32_t)matrix_row_bytes(&shape)};
    return open_view(arena, view, shape);
}

static bool read_held(const File *file, uint64_t offset, void *out, size_t size, Error *error) {
    (void)error;
    memcpy(out, ((const View *)file)->bytes + offset, size);
    return true;
}

bool view_in_memory(Arena *arena, Matrix *matrix, Error *error) {
    char *bytes = arena_alloc(arena, matrix->outputs, matrix_row_bytes(matrix));
    Matrix held = open_view(arena, (View){{.read = read_held}, .bytes = bytes}, *matrix);
    if (!bytes || !held.file) return fail_memory(error);
    if (!matrix_read(matrix, 0, matrix->outputs, bytes, error)) return false;
    *matrix = held;
    return true;
}
