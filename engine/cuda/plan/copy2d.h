/* Parts of tensors in the form that a copy engine moves. Pure arithmetic. */
#ifndef ENGINE_CUDA_PLAN_COPY2D_H
#define ENGINE_CUDA_PLAN_COPY2D_H

#include "engine/compute/product.h"

/* Long copies go in pieces of this size, so that other lanes' copies can come between. */
#define PIECE_BYTES (16 << 20)
#define MOST_PITCH_BYTES INT32_MAX

/* HEIGHT runs of WIDTH bytes, PITCH apart, from OFFSET. It is empty when HEIGHT is 0. */
struct copy2d {
    int64_t offset, width, height, pitch;
};

/* Whether every block of MATRIX, which is ROWS x COLS, is one copy2d. */
bool matrix_is_2d_copyable(const struct matrix *matrix, int64_t rows, int64_t cols);

/* The ROWS x COLS block at (ROW, COL) of such a MATRIX. */
struct copy2d copy2d_of_block(const struct matrix *matrix, int64_t row, int64_t rows, int64_t col,
                              int64_t cols);

/* Remove up to MOST_BYTES, or else one run of several, from the front of REST and return them. */
struct copy2d copy2d_take(struct copy2d *rest, int64_t most_bytes);

/* The elements of VIEW, which is not empty and does not overlap itself, are the returned copy at
 * every offset, in elements, of REPEATS. */
struct copy2d copy2d_of_view(const struct view *view, struct view *repeats);

#endif
