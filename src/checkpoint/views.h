/* Matrices whose rows are not in a file as such, and are put together as they are read. Each view lives in
 * `arena`, borrows its sources' files, and has a NULL file if memory ran out. */
#pragma once

#include "checkpoint/matrix.h"

/* The rows of each of `parts` in turn. They have one format, scale and number of inputs, and outlive the
 * view.
 */
Matrix view_stacked(Arena *arena, const Matrix *parts, uint32_t count);

/* Every `step`th column of `source` from `first` on, as rows. The source is floats, with its rows back to
 * back. */
Matrix view_transposed(Arena *arena, const Matrix *source, uint32_t first, uint32_t step);

/* `count` rows of `source` from `first` on. */
Matrix view_rows(Arena *arena, const Matrix *source, uint32_t first, uint32_t count);

/* The same for columns, in whole blocks, of a source whose rows have at most so many bytes. */
enum { WIDEST_COLUMN_SOURCE = 1 << 17 };
Matrix view_columns(Arena *arena, const Matrix *source, uint32_t first, uint32_t count);

/* Reads all of `matrix`, and points it at the copy. */
bool view_in_memory(Arena *arena, Matrix *matrix, Error *error);
