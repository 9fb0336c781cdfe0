#include "engine/product.h"

#include "engine/model/arith.h"

struct matrix matrix_of_view(const struct view *view, char *data, int64_t extent[MAX_RANK])
{
    int64_t strides[MAX_RANK];
    for (int place = 0; place < MAX_RANK; place++) {
        const int axis = place - (MAX_RANK - view->rank);
        extent[place] = axis < 0 ? 1 : view->shape[axis];
        strides[place] = extent[place] > 1 ? view->strides[axis] : 0;
    }
    return (struct matrix){.data = data,
                           .batch_strides = {strides[0], strides[1]},
                           .row_stride = strides[2],
                           .col_stride = strides[3],
                           .dtype = view->dtype};
}

/* Whether, in every matrix, a step along the batch's AXIS leads to what would be the next row. */
static bool batch_continues_rows(const struct product *product, int axis)
{
    for (int role = 0; role < ROLE_COUNT; role++) {
        const struct matrix *matrix = &product->matrices[role];
        if (!matrix->data || (role != ROLE_B && product->m == 1))
            continue;
        const int64_t next = role == ROLE_B ? 0 : saturating_mul(matrix->row_stride, product->m);
        if (matrix->batch_strides[axis] != next)
            return false;
    }
    return true;
}

static void fold_batch_into_rows(struct product *product, int axis)
{
    for (int role = 0; role < ROLE_COUNT; role++) {
        struct matrix *matrix = &product->matrices[role];
        if (role != ROLE_B && product->m == 1)
            matrix->row_stride = matrix->batch_strides[axis];
        matrix->batch_strides[axis] = 0;
    }
    product->m = saturating_mul(product->m, product->batch[axis]);
    product->batch[axis] = 1;
}

void product_init(struct product *product, const struct gemm *gemm, const struct gemm_shape *shape,
                  char *const addresses[ROLE_COUNT])
{
    *product = (struct product){.batch = {shape->batch[0], shape->batch[1]},
                                .m = shape->m,
                                .n = shape->n,
                                .k = gemm_needs(gemm, shape, ROLE_A) ? shape->k : 0,
                                .accumulator = shape->accumulator,
                                .options = gemm->options};
    for (enum role role = ROLE_A; role < ROLE_COUNT; role++) {
        if (gemm->tensors[role].source == SOURCE_NONE)
            continue;
        const struct view view = gemm_matrix_view(gemm, shape, role);
        int64_t extent[MAX_RANK];
        product->matrices[role] = matrix_of_view(&view, addresses[role], extent);
    }
    for (int axis = 1; axis >= 0; axis--) {
        if (product->batch[axis] > 1 && batch_continues_rows(product, axis))
            fold_batch_into_rows(product, axis);
    }
}

void product_transpose(struct product *product)
{
    const struct product old = *product;
    product->m = old.n;
    product->n = old.m;
    product->matrices[ROLE_A] = old.matrices[ROLE_B];
    product->matrices[ROLE_B] = old.matrices[ROLE_A];
    for (int role = 0; role < ROLE_COUNT; role++)
        product->matrices[role] = matrix_transposed(product->matrices[role]);
}

void product_narrow(struct product *product, int64_t row, int64_t rows, int64_t col, int64_t cols)
{
    product->m = rows;
    product->n = cols;
    for (int role = 0; role < ROLE_COUNT; role++) {
        struct matrix *matrix = &product->matrices[role];
        if (!matrix->data)
            continue;
        const bool has_m = role != ROLE_B;
        const bool has_n = role != ROLE_A;
        matrix->data += dtype_bytes(matrix->dtype) *
                        matrix_offset(matrix, 0, 0, has_m ? row : 0, has_n ? col : 0);
        if (has_m && rows == 1)
            matrix->row_stride = 0;
        if (has_n && cols == 1)
            matrix->col_stride = 0;
    }
}
