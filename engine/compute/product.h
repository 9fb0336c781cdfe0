/* A product as kernels see it: a two-level batch of matrices at plain addresses, with vectors and
 * broadcasting turned into strides. */
#ifndef ENGINE_COMPUTE_PRODUCT_H
#define ENGINE_COMPUTE_PRODUCT_H

#include "engine/compute/window.h"
#include "engine/model/gemm.h"
#include "engine/model/scaling.h"

BEGIN_C_DECLS

/* Strides count elements. Along an axis that is broadcast or of size 1 the stride is 0. */
struct matrix {
    char *data; /* NULL when the role is absent or not needed */
    int64_t batch_strides[2];
    int64_t row_stride, col_stride;
    enum dtype dtype;
};

/* Of an operand with block scales: see scaled.h. Rows come before columns. */
struct scaling {
    int64_t block[2]; /* zeros if it has none */
    int64_t first[2]; /* narrowing moves this, and not the data of the operand or its parts */
    enum dtype dtype; /* operation_value_dtype's */
};

/* A is m x k, B is k x n, alpha and beta are one element, and the terms and D are m x n. */
struct product {
    int64_t batch[2];
    int64_t m, n, k; /* k is 0 whenever A and B are not needed */
    enum dtype accumulator;
    enum dtype score_dtype; /* what top_k ranks in: f64, f32 or i32. Only the best become D's */
    int64_t top_k; /* unless 0, D is packed and row-major, and its offsets only number its rows */
    struct gemm_options options;
    struct matrix matrices[ROLE_D + 1];
    struct scaling scalings[2]; /* of A and B */
    /* Unless 0, B is this many matrices along the inner axis, and not the batch's: see groups.h. */
    int64_t groups;
    /* Unless NULL, the row at each place. A and D are then as they were given, with GIVEN_M rows to
     * a matrix. */
    const int32_t *order;
    int64_t given_m;
    /* With a window, A's data is X, and its offsets count pixels from the window's first. */
    struct window window;
    /* Of an OPERATION_COMBINE, in which A too is m x n. */
    bool combines;
    unsigned conjugated; /* a bit for each role */
};

PORTABLE bool product_has_window(const struct product *product)
{
    return product->window.taps[0] != 0;
}

/* The size of each matrix of PRODUCT's ROLE. */
static inline int64_t product_rows(const struct product *product, enum role role)
{
    return role == ROLE_B ? product->k : product->m;
}

static inline int64_t product_cols(const struct product *product, enum role role)
{
    return role == ROLE_A ? product->k : product->n;
}

/* Whether ROLE is an operand with block scales. */
PORTABLE bool product_scales(const struct product *product, enum role role)
{
    return role <= ROLE_B && product->scalings[role].block[0] != 0;
}

/* Whether A or B has other values at each step along the batch's AXIS. */
PORTABLE bool product_varies(const struct product *product, enum role role, int axis)
{
    return product->matrices[role].batch_strides[axis] ||
           product->matrices[role_scales(role)].batch_strides[axis] ||
           product->matrices[role_zeros(role)].batch_strides[axis];
}

/* The type for which A or B stands. */
PORTABLE enum dtype product_value_dtype(const struct product *product, enum role role)
{
    return product_scales(product, role) ? product->scalings[role].dtype
                                         : product->matrices[role].dtype;
}

/* Of OPERATION's A or B, before any narrowing. */
struct scaling scaling_of(const struct operation *operation, enum role role);

/* Describe GEMM, whose tensor of each role starts at ADDRESSES[role] (NULL where gemm_needs says
 * no). Batch axes become rows of A wherever B is shared and every stride allows it, so an NHWC
 * tensor times a matrix is one product. A convolution's filters must be flat. */
void product_init(struct product *product, const struct operation *gemm, const struct shape *shape,
                  char *const addresses[ROLE_COUNT]);

/* Likewise an OPERATION_COMBINE, transposed if D's columns are contiguous. */
void product_init_combining(struct product *product, const struct operation *combine,
                            char *const addresses[ROLE_COUNT]);

/* Restate PRODUCT as D' = B' * A', which writes the same values to the same places. The terms
 * keep their roles, and so their order. Not for a product with a window or top_k. */
void product_transpose(struct product *product);

/* Narrow PRODUCT to the ROWS x COLS block of D that starts at (ROW, COL). */
void product_narrow(struct product *product, int64_t row, int64_t rows, int64_t col, int64_t cols);

/* Narrow PRODUCT's sums to DEPTH of their k, from FIRST. */
void product_shorten(struct product *product, int64_t first, int64_t depth);

/* Narrow PRODUCT to OUTERS x INNERS matrices of its batch, from the one at (OUTER, INNER). */
void product_select(struct product *product, int64_t outer, int64_t outers, int64_t inner,
                    int64_t inners);

/* VIEW, at DATA, with its axes aligned to the right of [outer, inner, rows, cols]. EXTENT gets
 * those four sizes. */
struct matrix matrix_of_view(const struct view *view, char *data, int64_t extent[MAX_RANK]);

PORTABLE struct matrix matrix_transposed(struct matrix matrix)
{
    const int64_t row_stride = matrix.row_stride;
    matrix.row_stride = matrix.col_stride;
    matrix.col_stride = row_stride;
    return matrix;
}

PORTABLE struct scaling scaling_transposed(struct scaling old)
{
    const struct scaling scaling = {
        {old.block[1], old.block[0]}, {old.first[1], old.first[0]}, old.dtype};
    return scaling;
}

/* The offset, in elements, of (ROW, COL) in the matrix at (OUTER, INNER) of the batch. */
PORTABLE int64_t matrix_offset(const struct matrix *matrix, int64_t outer, int64_t inner,
                               int64_t row, int64_t col)
{
    return outer * matrix->batch_strides[0] + inner * matrix->batch_strides[1] +
           row * matrix->row_stride + col * matrix->col_stride;
}

/* Whether the epilogue computes in f64. */
PORTABLE bool product_is_wide(const struct product *product)
{
    return product->accumulator == DTYPE_F64 || dtype_is_wide(product->matrices[ROLE_D].dtype);
}

/* Whether the epilogue leaves the sums as they are, apart from converting them. */
PORTABLE bool product_is_plain(const struct product *product)
{
    for (int role = ROLE_SCALE_A; role <= ROLE_BETA; role++) {
        if (product->matrices[role].data)
            return false;
    }
    const struct gemm_options *options = &product->options;
    return scalar_is(options->alpha, 1) && options->uniform == 0 &&
           options->activation == ACTIVATION_NONE;
}

END_C_DECLS

#endif
