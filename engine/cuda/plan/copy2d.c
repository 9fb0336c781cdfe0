#include "engine/cuda/plan/copy2d.h"

#include "engine/base/arith.h"

static bool rows_are_runs(const struct matrix *matrix, int64_t rows, int64_t cols)
{
    return (cols == 1 || matrix->col_stride == 1) &&
           (rows == 1 || (matrix->row_stride >= cols &&
                          matrix->row_stride <= array_length(matrix->dtype, MOST_PITCH_BYTES)));
}

bool matrix_is_2d_copyable(const struct matrix *matrix, int64_t rows, int64_t cols)
{
    const struct matrix transposed = matrix_transposed(*matrix);
    const int64_t height = cols;
    const int64_t width = rows;
    return rows_are_runs(matrix, rows, cols) || rows_are_runs(&transposed, height, width);
}

struct copy2d copy2d_of_block(const struct matrix *matrix, int64_t row, int64_t rows, int64_t col,
                              int64_t cols)
{
    const enum dtype dtype = matrix->dtype;
    const bool by_rows = rows_are_runs(matrix, rows, cols);
    struct copy2d copy = {
        .offset = array_bytes(dtype, matrix_offset(matrix, 0, 0, row, col)),
        .width = array_bytes(dtype, by_rows ? cols : rows),
        .height = by_rows ? rows : cols,
        .pitch = array_bytes(dtype, by_rows ? matrix->row_stride : matrix->col_stride)};
    if (copy.pitch == copy.width) {
        copy.width *= copy.height;
        copy.height = 1;
    }
    return copy;
}

struct copy2d copy2d_take(struct copy2d *rest, int64_t most_bytes)
{
    struct copy2d piece = *rest;
    if (rest->height == 1 && rest->width > most_bytes) {
        piece.width = most_bytes;
        rest->offset += most_bytes;
        rest->width -= most_bytes;
        return piece;
    }
    piece.height = min_i64(rest->height, max_i64(most_bytes / rest->width, 1));
    rest->offset += piece.height * rest->pitch;
    rest->height -= piece.height;
    return piece;
}

struct copy2d copy2d_of_view(const struct view *view, struct view *repeats)
{
    *repeats = *view;
    int64_t run = 1;
    for (int pass = 0; pass < view->rank; pass++) {
        for (int axis = 0; axis < view->rank; axis++) {
            if (repeats->strides[axis] == run) {
                run *= repeats->shape[axis];
                repeats->shape[axis] = 1;
            }
        }
    }
    struct copy2d copy = {.width = array_bytes(view->dtype, run), .height = 1};
    int tallest = -1;
    for (int axis = 0; axis < view->rank; axis++) {
        if (repeats->shape[axis] > copy.height &&
            repeats->strides[axis] <= array_length(view->dtype, MOST_PITCH_BYTES)) {
            tallest = axis;
            copy.height = repeats->shape[axis];
            copy.pitch = array_bytes(view->dtype, repeats->strides[axis]);
        }
    }
    if (tallest >= 0)
        repeats->shape[tallest] = 1;
    return copy;
}
