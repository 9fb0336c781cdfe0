#include "engine/compute/product.h"

#include "engine/base/arith.h"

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

struct scaling scaling_of(const struct operation *operation, enum role role)
{
    const int64_t *block = operation->tensors[role].block;
    return (struct scaling){{block[0], block[1]}, .dtype = operation_value_dtype(operation, role)};
}

/* Whether, in every matrix, a step along the batch's AXIS leads to what would be the next row. */
static bool batch_continues_rows(const struct product *product, int axis)
{
    for (enum role role = ROLE_A; role <= ROLE_D; role++) {
        const struct matrix *matrix = &product->matrices[role];
        const bool has_m = role_whole(role) != ROLE_B;
        if (!matrix->data || (has_m && product->m == 1))
            continue;
        const int64_t next = has_m ? saturating_mul(matrix->row_stride, product->m) : 0;
        if (matrix->batch_strides[axis] != next)
            return false;
    }
    return !product_scales(product, ROLE_A) && !product->groups;
}

static void fold_batch_into_rows(struct product *product, int axis)
{
    for (enum role role = ROLE_A; role <= ROLE_D; role++) {
        struct matrix *matrix = &product->matrices[role];
        if (role_whole(role) != ROLE_B && product->m == 1)
            matrix->row_stride = matrix->batch_strides[axis];
        matrix->batch_strides[axis] = 0;
    }
    product->m = saturating_mul(product->m, product->batch[axis]);
    product->batch[axis] = 1;
}

static struct window window_of(const struct operation *gemm, const struct shape *shape)
{
    const struct view *x = &gemm->tensors[ROLE_A].view;
    const struct view *w = &gemm->tensors[ROLE_B].view;
    struct window window = {.conv = gemm->parameters.conv,
                            .taps = {w->shape[1], w->shape[2]},
                            .pixels = {shape->batch[1], shape->m}};
    for (int axis = 0; axis < MAX_RANK; axis++) {
        window.shape[axis] = x->shape[axis];
        window.strides[axis] = x->shape[axis] > 1 ? x->strides[axis] : 0;
    }
    return window;
}

/* Scores are never narrower than the default D, and a wide epilogue's are not rounded at all. */
static enum dtype score_dtype(const struct product *product, const struct shape *shape)
{
    if (product_is_plain(product))
        return product->accumulator;
    return product_is_wide(product) ? DTYPE_F64 : shape->result.dtype;
}

/* A packed view of the result's rows, which are STEP apart, with COLS columns that do not move. */
static struct view numbered_rows(const struct shape *shape, enum dtype dtype, int64_t step,
                                 int64_t cols)
{
    struct view view = {dtype, MAX_RANK, {shape->batch[0], shape->batch[1], shape->m, step}, {0}};
    view_pack(&view, LAYOUT_ROW);
    view.shape[3] = cols;
    view.strides[3] = 0;
    return view;
}

static bool has_window(const struct operation *gemm)
{
    return operation_convolves(gemm) &&
           !conv_is_pointwise(&gemm->parameters.conv, &gemm->tensors[ROLE_B].view);
}

static struct view matrix_view(const struct operation *gemm, const struct shape *shape,
                               enum role role)
{
    const struct view *view = &gemm->tensors[role].view;
    if (role == ROLE_B && operation_convolves(gemm))
        return conv_filter_matrix(view);
    if (role == ROLE_A && has_window(gemm))
        return numbered_rows(shape, view->dtype, 1, shape->k);
    if (role == ROLE_D && gemm->parameters.top_k)
        return numbered_rows(shape, view->dtype, gemm->parameters.top_k, shape->n);
    return gemm_matrix_view(gemm, shape, role);
}

void product_init(struct product *product, const struct operation *gemm, const struct shape *shape,
                  char *const addresses[ROLE_COUNT])
{
    *product = (struct product){.batch = {shape->batch[0], shape->batch[1]},
                                .m = shape->m,
                                .n = shape->n,
                                .k = gemm_needs(gemm, shape, ROLE_A) ? shape->k : 0,
                                .accumulator = shape->accumulator,
                                .top_k = gemm->parameters.top_k,
                                .options = gemm->parameters.gemm,
                                .scalings = {scaling_of(gemm, ROLE_A), scaling_of(gemm, ROLE_B)},
                                .groups = shape->groups};
    for (enum role role = ROLE_A; role <= ROLE_D; role++) {
        if (gemm->tensors[role].source == SOURCE_NONE)
            continue;
        const struct view view = matrix_view(gemm, shape, role);
        int64_t extent[MAX_RANK];
        product->matrices[role] = matrix_of_view(&view, addresses[role], extent);
    }
    if (product->top_k)
        product->score_dtype = score_dtype(product, shape);
    if (product->k > 0 && has_window(gemm))
        product->window = window_of(gemm, shape);
    for (int axis = 1; axis >= 0; axis--) {
        if (product->batch[axis] > 1 && batch_continues_rows(product, axis))
            fold_batch_into_rows(product, axis);
    }
}

void product_init_combining(struct product *product, const struct operation *combine,
                            char *const addresses[ROLE_COUNT])
{
    const struct view *d = &combine->tensors[ROLE_D].view;
    const bool turns = d->shape[2] > 1 && (d->shape[3] == 1 || d->strides[2] < d->strides[3]);
    *product = (struct product){{d->shape[0], d->shape[1]},
                                d->shape[2 + turns],
                                d->shape[3 - turns],
                                .options = combine->parameters.gemm,
                                .combines = true};
    for (enum role role = ROLE_A; role <= ROLE_D; role++) {
        int64_t extent[MAX_RANK];
        const struct matrix matrix =
            matrix_of_view(&combine->tensors[role].view, addresses[role], extent);
        product->matrices[role] = turns ? matrix_transposed(matrix) : matrix;
        product->conjugated |= (unsigned)combine->tensors[role].conjugate << role;
    }
}

void product_transpose(struct product *product)
{
    const struct product old = *product;
    product->m = old.n;
    product->n = old.m;
    for (enum role role = ROLE_A; role <= ROLE_B; role++) {
        const enum role other = role == ROLE_A ? ROLE_B : ROLE_A;
        product->matrices[role] = old.matrices[other];
        product->matrices[role_scales(role)] = old.matrices[role_scales(other)];
        product->matrices[role_zeros(role)] = old.matrices[role_zeros(other)];
        product->scalings[role] = scaling_transposed(old.scalings[other]);
    }
    for (int role = 0; role <= ROLE_D; role++)
        product->matrices[role] = matrix_transposed(product->matrices[role]);
}

/* Make ROLE start OFFSET later. */
static void advance(struct product *product, enum role role, int64_t offset)
{
    struct matrix *matrix = &product->matrices[role];
    if (role == ROLE_A && product_has_window(product))
        product->window.first_pixel += offset;
    else if (matrix->data)
        matrix->data += array_bytes(matrix->dtype, offset);
}

/* Make each of ROLE's matrices start at its (ROW, COL). */
static void move_corner(struct product *product, enum role role, int64_t row, int64_t col)
{
    if (product_scales(product, role)) {
        product->scalings[role].first[0] += row;
        product->scalings[role].first[1] += col;
    } else {
        advance(product, role, matrix_offset(&product->matrices[role], 0, 0, row, col));
    }
}

void product_select(struct product *product, int64_t outer, int64_t outers, int64_t inner,
                    int64_t inners)
{
    product->batch[0] = outers;
    product->batch[1] = inners;
    for (enum role role = ROLE_A; role <= ROLE_D; role++)
        advance(product, role, matrix_offset(&product->matrices[role], outer, inner, 0, 0));
}

void product_narrow(struct product *product, int64_t row, int64_t rows, int64_t col, int64_t cols)
{
    product->m = rows;
    product->n = cols;
    for (enum role role = ROLE_A; role <= ROLE_D; role++) {
        struct matrix *matrix = &product->matrices[role];
        if (!matrix->data || role_whole(role) != role)
            continue;
        const bool has_m = role != ROLE_B;
        const bool has_n = role != ROLE_A || product->combines;
        move_corner(product, role, has_m ? row : 0, has_n ? col : 0);
        if (product_scales(product, role))
            continue;
        if (has_m && rows == 1)
            matrix->row_stride = 0;
        if (has_n && cols == 1)
            matrix->col_stride = 0;
    }
}

void product_shorten(struct product *product, int64_t first, int64_t depth)
{
    product->k = depth;
    if (product_has_window(product))
        product->window.first_col += first;
    else
        move_corner(product, ROLE_A, 0, first);
    move_corner(product, ROLE_B, first, 0);
}
