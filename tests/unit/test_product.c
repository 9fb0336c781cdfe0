#include "engine/compute/product.h"

#include "tests/lib/describe.h"

static char memory[4096];

/* GEMM with a packed result and every needed tensor at MEMORY. */
static struct product product_of(struct operation gemm)
{
    const struct shape shape = shape_of(gemm);
    give(&gemm, ROLE_D, shape.result);
    char *addresses[ROLE_COUNT];
    for (enum role role = ROLE_A; role < ROLE_COUNT; role++)
        addresses[role] = gemm_needs(&gemm, &shape, role) ? memory : NULL;
    struct product product;
    product_init(&product, &gemm, &shape, addresses);
    return product;
}

static void assert_sizes(struct product product, int64_t outer, int64_t inner, int64_t m, int64_t n)
{
    assert_int_equal(product.batch[0], outer);
    assert_int_equal(product.batch[1], inner);
    assert_int_equal(product.m, m);
    assert_int_equal(product.n, n);
}

static void assert_matrix(const struct product *product, enum role role, int64_t start,
                          int64_t row_stride, int64_t col_stride)
{
    const struct matrix *matrix = &product->matrices[role];
    assert_ptr_equal(matrix->data, memory + start * dtype_bytes(matrix->dtype));
    assert_int_equal(matrix->row_stride, row_stride);
    assert_int_equal(matrix->col_stride, col_stride);
}

static void vectors_become_matrices(void **state)
{
    (void)state;
    const struct product product = product_of(gemm_of(F32(5, 3), F32(3)));
    assert_sizes(product, 1, 1, 5, 1);
    assert_matrix(&product, ROLE_B, 0, 1, 0);
    assert_matrix(&product, ROLE_D, 0, 1, 0);
}

static void batches_fold_where_strides_allow(void **state)
{
    (void)state;
    struct operation gemm =
        gemm_of((struct view){DTYPE_F32, 4, {2, 3, 4, 5}, {96, 32, 8, 1}}, F32(5, 6));
    give(&gemm, ROLE_BIAS, F32(6));
    assert_sizes(product_of(gemm), 1, 1, 24, 6);
    gemm.tensors[ROLE_A].view.strides[0] = 100;
    assert_sizes(product_of(gemm), 2, 1, 12, 6);
    give(&gemm, ROLE_BIAS, F32(4, 1));
    assert_sizes(product_of(gemm), 2, 3, 4, 6);

    assert_sizes(product_of(gemm_of(F32(2, 3, 4, 5), F32(2, 1, 5, 6))), 2, 1, 12, 6);
    assert_sizes(product_of(gemm_of(F32(3, 4, 5), F32(3, 5, 6))), 1, 3, 4, 6);
}

static void a_batch_of_single_rows_folds(void **state)
{
    (void)state;
    const struct product product = product_of(gemm_of(F32(7, 1, 5), F32(5, 6)));
    assert_sizes(product, 1, 1, 7, 6);
    assert_matrix(&product, ROLE_A, 0, 5, 1);
    assert_matrix(&product, ROLE_D, 0, 6, 1);
}

static void zero_alpha_leaves_no_sum(void **state)
{
    (void)state;
    struct operation gemm = gemm_of(F32(4, 5), F32(5, 6));
    assert_int_equal(product_of(gemm).k, 5);
    gemm.parameters.gemm.alpha.re = 0;
    assert_int_equal(product_of(gemm).k, 0);
}

static void transposing_swaps_operands_but_not_terms(void **state)
{
    (void)state;
    struct operation gemm = gemm_of(F32(4, 5), VIEW(DTYPE_F16, 5, 6));
    give(&gemm, ROLE_SCALE_A, F32(4, 1));
    struct product product = product_of(gemm);
    product_transpose(&product);
    assert_sizes(product, 1, 1, 6, 4);
    assert_int_equal(product.matrices[ROLE_A].dtype, DTYPE_F16);
    assert_matrix(&product, ROLE_A, 0, 1, 6);
    assert_matrix(&product, ROLE_B, 0, 1, 5);
    assert_matrix(&product, ROLE_SCALE_A, 0, 0, 1);
    assert_matrix(&product, ROLE_D, 0, 1, 6);
}

static void narrowing_moves_each_matrix_along_its_own_axes(void **state)
{
    (void)state;
    struct operation gemm = gemm_of(F32(4, 5), VIEW(DTYPE_F16, 5, 6));
    give(&gemm, ROLE_BIAS, F32(6));
    struct product product = product_of(gemm);
    product_narrow(&product, 3, 1, 2, 4);
    assert_sizes(product, 1, 1, 1, 4);
    assert_matrix(&product, ROLE_A, 15, 0, 1);
    assert_matrix(&product, ROLE_B, 2, 6, 1);
    assert_matrix(&product, ROLE_BIAS, 2, 0, 1);
    assert_matrix(&product, ROLE_D, 20, 0, 1);
    assert_null(product.matrices[ROLE_C].data);
}

static void a_pointwise_convolution_is_a_plain_product(void **state)
{
    (void)state;
    struct operation gemm = conv_of(F32(2, 3, 4, 5), F32(6, 1, 1, 5));
    struct product product = product_of(gemm);
    assert_false(product_has_window(&product));
    assert_sizes(product, 1, 1, 24, 6);
    assert_matrix(&product, ROLE_A, 0, 5, 1);
    assert_matrix(&product, ROLE_B, 0, 1, 5);
    gemm.parameters.conv.stride[1] = 2;
    product = product_of(gemm);
    assert_true(product_has_window(&product));
}

static void a_window_moves_by_pixels(void **state)
{
    (void)state;
    struct operation gemm = conv_of(F32(2, 4, 5, 3), F32(6, 3, 2, 3));
    gemm.parameters.conv.padding[0] = 1;
    assert_sizes(product_of(gemm), 1, 1, 32, 6);
    give(&gemm, ROLE_BIAS, F32(2, 1, 1, 6));
    struct product product = product_of(gemm);
    assert_sizes(product, 2, 1, 16, 6);

    product_select(&product, 1, 1, 0, 1);
    product_narrow(&product, 2, 5, 1, 4);
    assert_int_equal(product.window.first_pixel, 18);
    assert_matrix(&product, ROLE_A, 0, 1, 0);
    assert_matrix(&product, ROLE_B, 18, 1, 18);
    assert_int_equal(window_offset(&product.window, 18, 1), -1);
    assert_int_equal(window_offset(&product.window, 18, 5), ((4 + 1) * 5 + 3) * 3);
}

static void with_top_k_d_only_numbers_rows(void **state)
{
    (void)state;
    struct operation gemm = gemm_of(F32(3, 4, 5), F32(5, 60));
    give(&gemm, ROLE_BIAS, F32(60));
    keep_top_k(&gemm, 2);
    struct product product = product_of(gemm);
    assert_sizes(product, 1, 1, 12, 60);
    product_narrow(&product, 7, 5, 30, 30);
    assert_matrix(&product, ROLE_BIAS, 30, 0, 1);
    assert_matrix(&product, ROLE_D, 14, 2, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(vectors_become_matrices),
        cmocka_unit_test(batches_fold_where_strides_allow),
        cmocka_unit_test(a_batch_of_single_rows_folds),
        cmocka_unit_test(zero_alpha_leaves_no_sum),
        cmocka_unit_test(transposing_swaps_operands_but_not_terms),
        cmocka_unit_test(narrowing_moves_each_matrix_along_its_own_axes),
        cmocka_unit_test(a_pointwise_convolution_is_a_plain_product),
        cmocka_unit_test(a_window_moves_by_pixels),
        cmocka_unit_test(with_top_k_d_only_numbers_rows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
