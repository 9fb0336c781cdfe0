/* The rules for a product's shape and type. */
#include "tests/lib/describe.h"

static void assert_refused(struct operation gemm, enum status status, const char *field,
                           const char *words)
{
    struct shape shape;
    struct error error;
    assert_int_equal(operations[gemm.kind].infer(&gemm, &shape, &error), status);
    assert_string_equal(error.field, field);
    if (!strstr(error.message, words))
        fail_msg("'%s' does not say '%s'", error.message, words);
}

static void shapes_follow_matmul(void **state)
{
    (void)state;
    const struct {
        struct view a, b;
        const char *result;
        int64_t flops;
    } cases[] = {
        {F32(2, 3), F32(3, 4), "2x4", 48},
        {F32(3), F32(3, 4), "4", 24},
        {F32(2, 3), F32(3), "2", 12},
        {F32(3), F32(3), "a scalar", 6},
        {F32(3), F32(5, 6, 3, 4), "5x6x4", 720},
        {F32(5, 2, 3), F32(3), "5x2", 60},
        {F32(5, 1, 2, 3), F32(6, 3, 4), "5x6x2x4", 1440},
        {F32(1, 2, 3), F32(3, 4), "1x2x4", 48},
        {F32(1, 2, 3), F32(0, 3, 4), "0x2x4", 0},
        {F32(2, 0), F32(0, 4), "2x4", 0},
        {F32(1 << 30, 1 << 30), F32(1 << 30, 4), "1073741824x4", INT64_MAX},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const struct shape shape = shape_of(gemm_of(cases[i].a, cases[i].b));
        char text[SHAPE_TEXT_BYTES];
        assert_string_equal(view_shape_text(&shape.result, text), cases[i].result);
        assert_true(view_is_packed(&shape.result, LAYOUT_ROW));
        assert_int_equal(gemm_flops(&shape), cases[i].flops);
    }
}

static void bad_operands_are_named(void **state)
{
    (void)state;
    assert_refused(gemm_of(F32(2, 3), F32(4, 5)), STATUS_INVALID, "b.shape",
                   "a is 2x3 but b is 4x5: inner sizes differ");
    assert_refused(gemm_of(F32(2, 1), F32(4)), STATUS_INVALID, "b.shape", "inner sizes");
    assert_refused(gemm_of(F32(2, 1, 1), F32(0, 1, 1)), STATUS_INVALID, "b.shape", "batch sizes");
    assert_refused(gemm_of((struct view){.dtype = DTYPE_F32}, F32(1)), STATUS_INVALID, "a.shape",
                   "scalar");
    assert_refused(gemm_of(F32(1), VIEW(DTYPE_I32, 1)), STATUS_UNSUPPORTED, "b.dtype", "i32");
    assert_refused((struct operation){0}, STATUS_INVALID, "a", "required");
}

static void types_follow_the_operands_or_c(void **state)
{
    (void)state;
    /* A, B, accumulator, result. */
    const enum dtype cases[][4] = {
        {DTYPE_F64, DTYPE_F64, DTYPE_F64, DTYPE_F64},
        {DTYPE_I8, DTYPE_F64, DTYPE_F64, DTYPE_F64},
        {DTYPE_F16, DTYPE_F16, DTYPE_F32, DTYPE_F16},
        {DTYPE_BF16, DTYPE_BF16, DTYPE_F32, DTYPE_BF16},
        {DTYPE_F16, DTYPE_BF16, DTYPE_F32, DTYPE_F32},
        {DTYPE_E4M3, DTYPE_E4M3, DTYPE_F32, DTYPE_F32},
        {DTYPE_I8, DTYPE_E5M2, DTYPE_F32, DTYPE_F32},
        {DTYPE_I8, DTYPE_I8, DTYPE_I32, DTYPE_I32},
        {DTYPE_U8, DTYPE_I8, DTYPE_I32, DTYPE_I32},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct operation gemm = gemm_of(VIEW(cases[i][0], 2, 3), VIEW(cases[i][1], 3, 4));
        assert_int_equal(shape_of(gemm).accumulator, cases[i][2]);
        assert_int_equal(shape_of(gemm).result.dtype, cases[i][3]);
        give(&gemm, ROLE_C, VIEW(DTYPE_U8, 4));
        assert_int_equal(shape_of(gemm).result.dtype, cases[i][2]);
        give(&gemm, ROLE_C, VIEW(DTYPE_E4M3, 4));
        assert_false(dtype_is_integer(shape_of(gemm).result.dtype));
        assert_true(dtype_bytes(shape_of(gemm).result.dtype) >= 4);
        give(&gemm, ROLE_C, VIEW(DTYPE_I32, 4));
        assert_int_equal(shape_of(gemm).result.dtype,
                         cases[i][2] == DTYPE_I32 ? DTYPE_I32 : DTYPE_F64);
        give(&gemm, ROLE_C, VIEW(DTYPE_BF16, 4));
        assert_int_equal(shape_of(gemm).result.dtype, DTYPE_BF16);
    }
}

static void check_longest_sum(enum dtype a, enum dtype b, int64_t k)
{
    assert_int_equal(shape_of(gemm_of(VIEW(a, k), VIEW(b, k))).k, k);
    assert_refused(gemm_of(VIEW(a, k + 1), VIEW(b, k + 1)), STATUS_UNSUPPORTED, "a.shape",
                   "overflow");
}

static void integer_sums_cannot_wrap(void **state)
{
    (void)state;
    check_longest_sum(DTYPE_I8, DTYPE_I8, 131071);
    check_longest_sum(DTYPE_I8, DTYPE_U8, 65793);
    check_longest_sum(DTYPE_U8, DTYPE_I8, 65793);
    check_longest_sum(DTYPE_U8, DTYPE_U8, 33025);
}

static void terms_never_enlarge_the_result(void **state)
{
    (void)state;
    struct operation gemm = gemm_of(F32(2, 3), F32(3, 4));
    const struct view bad[] = {F32(2), F32(4, 1), F32(0), F32(5, 2, 4), F32(1, 2, 4)};
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        give(&gemm, ROLE_BIAS, bad[i]);
        assert_refused(gemm, STATUS_INVALID, "bias.shape", "the result, 2x4");
    }
}

static void terms_of_a_vector_result_take_either_shape(void **state)
{
    (void)state;
    struct operation gemm = gemm_of(F32(2, 3), F32(3));
    const struct view good[] = {F32(2), F32(2, 1)};
    for (size_t i = 0; i < COUNT_OF(good); i++) {
        give(&gemm, ROLE_C, good[i]);
        const struct shape shape = shape_of(gemm);
        const struct view view = gemm_matrix_view(&gemm, &shape, ROLE_C);
        char text[SHAPE_TEXT_BYTES];
        assert_string_equal(view_shape_text(&view, text), "2x1");
        assert_int_equal(view.strides[0], 1);
    }
    give(&gemm, ROLE_C, F32(1, 2));
    assert_refused(gemm, STATUS_INVALID, "c.shape", "c is 1x2");
}

static void scalars_are_checked(void **state)
{
    (void)state;
    struct operation gemm = gemm_of(F32(2, 3), F32(3, 4));
    gemm.parameters.gemm.beta.re = 2;
    assert_refused(gemm, STATUS_INVALID, "beta", "not given");
    gemm.parameters.gemm.beta.re = 0;
    give(&gemm, ROLE_BETA, F32(1));
    assert_refused(gemm, STATUS_INVALID, "beta", "not given");
    give(&gemm, ROLE_ALPHA, F32(4));
    assert_refused(gemm, STATUS_INVALID, "alpha.shape", "one element");
}

static void assert_needs(struct operation gemm, const char *names)
{
    const struct shape shape = shape_of(gemm);
    char needed[80] = "";
    char *end = needed;
    for (enum role role = ROLE_A; role < ROLE_D; role++) {
        if (gemm_needs(&gemm, &shape, role))
            end = stpcpy(stpcpy(end, end == needed ? "" : " "), role_name(role));
    }
    assert_string_equal(needed, names);
}

static void plain_zeros_cancel_inputs(void **state)
{
    (void)state;
    struct operation gemm = gemm_of(F32(2, 3), F32(3, 4));
    give(&gemm, ROLE_SCALE_B, F32(4));
    give(&gemm, ROLE_C, F32(4));
    assert_needs(gemm, "a b scale_b");
    gemm.parameters.gemm = (struct gemm_options){.beta.re = 1};
    assert_needs(gemm, "c");
    gemm.parameters.gemm.beta.re = 0;
    give(&gemm, ROLE_ALPHA, F32(1));
    give(&gemm, ROLE_BETA, F32(1));
    assert_needs(gemm, "a b scale_b c alpha beta");
    give(&gemm, ROLE_A, F32(2, 0));
    give(&gemm, ROLE_B, F32(0, 4));
    assert_needs(gemm, "c beta");
    give(&gemm, ROLE_A, F32(0, 0));
    assert_needs(gemm, "");
}

static void assert_result(struct operation gemm, const char *sizes)
{
    const struct shape shape = shape_of(gemm);
    char text[SHAPE_TEXT_BYTES];
    assert_string_equal(view_shape_text(&shape.result, text), sizes);
    assert_true(view_is_packed(&shape.result, LAYOUT_ROW));
}

static void convolutions_count_whole_windows(void **state)
{
    (void)state;
    struct operation gemm = conv_of(F32(2, 7, 10, 3), F32(5, 3, 2, 3));
    assert_result(gemm, "2x5x9x5");
    gemm.parameters.conv = (struct conv){.stride = {2, 3}, .padding = {1, 0}, .dilation = {1, 4}};
    assert_result(gemm, "2x4x2x5");
    const struct shape shape = shape_of(gemm);
    assert_int_equal(gemm_flops(&shape), 2 * (2 * 4 * 2 * 5) * (3 * 2 * 3));
    gemm.parameters.conv.dilation[0] = 4;
    assert_result(gemm, "2x1x2x5");
    gemm.parameters.conv.dilation[0] = 5;
    assert_refused(gemm, STATUS_INVALID, "w.shape", "spans 11 rows, but x has 9 with padding");
    assert_result(conv_of(F32(0, 1, 1, 0), F32(5, 1, 1, 0)), "0x1x1x5");
}

static void bad_convolutions_are_named(void **state)
{
    (void)state;
    const struct view x = F32(2, 7, 10, 3), w = F32(5, 3, 2, 3);
    assert_refused((struct operation){.kind = OPERATION_CONV2D}, STATUS_INVALID, "x",
                   "x is required");
    assert_refused(conv_of(F32(7, 10, 3), w), STATUS_INVALID, "x.shape", "[n, h, w, c]");
    assert_refused(conv_of(x, F32(5, 0, 2, 3)), STATUS_INVALID, "w.shape", "height and width");
    assert_refused(conv_of(x, F32(5, 3, 3, 2)), STATUS_INVALID, "w.shape",
                   "3 channels but w has 2");
    assert_refused(conv_of(x, VIEW(DTYPE_I32, 5, 3, 2, 3)), STATUS_UNSUPPORTED, "w.dtype", "i32");
    assert_refused(conv_of(VIEW(DTYPE_U8, 1, 3, 3, 4000), VIEW(DTYPE_U8, 1, 3, 3, 4000)),
                   STATUS_UNSUPPORTED, "w.shape", "r * s * c is 36000");
    struct operation gemm = conv_of(x, w);
    gemm.parameters.conv.dilation[1] = INT64_MAX;
    assert_refused(gemm, STATUS_INVALID, "dilation", "from 1 to");
    gemm.parameters.conv.padding[0] = -1;
    assert_refused(gemm, STATUS_INVALID, "padding", "from 0 to");
    gemm.parameters.conv.stride[1] = 0;
    assert_refused(gemm, STATUS_INVALID, "stride", "from 1 to");
}

static void flat_filters_have_one_stride(void **state)
{
    (void)state;
    const struct {
        struct view w;
        bool flat;
    } cases[] = {
        {{DTYPE_F32, 4, {5, 3, 2, 4}, {99, 8, 4, 1}}, true},
        {{DTYPE_F32, 4, {5, 3, 2, 4}, {1, 40, 20, 5}}, true},
        {{DTYPE_F32, 4, {5, 3, 2, 4}, {0, 0, 0, 0}}, true},
        {{DTYPE_F32, 4, {5, 3, 1, 1}, {9, 2, 7, 7}}, true},
        {{DTYPE_F32, 4, {5, 3, 2, 4}, {30, 10, 5, 1}}, false},
        {{DTYPE_F32, 4, {5, 3, 2, 4}, {24, 2, 1, 6}}, false},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_int_equal(conv_filters_are_flat(&cases[i].w), cases[i].flat);
}

static void top_k_shortens_rows_after_the_terms(void **state)
{
    (void)state;
    struct operation gemm = gemm_of(F32(6, 2, 3), F32(3, 4));
    give(&gemm, ROLE_BIAS, F32(4));
    keep_top_k(&gemm, 2);
    assert_result(gemm, "6x2x2");
    assert_int_equal(shape_of(gemm).n, 4);
    give(&gemm, ROLE_A, F32(3));
    assert_result(gemm, "2");
    keep_top_k(&gemm, 5);
    assert_refused(gemm, STATUS_INVALID, "top_k", "top_k is 5, but a row has 4 values");
    keep_top_k(&gemm, -1);
    assert_refused(gemm, STATUS_INVALID, "top_k", "top_k is -1");
    keep_top_k(&gemm, 2);
    give(&gemm, ROLE_BIAS, F32(2));
    assert_refused(gemm, STATUS_INVALID, "bias.shape", "does not broadcast");

    give(&gemm, ROLE_BIAS, F32(1));
    give(&gemm, ROLE_B, F32(3, INT64_C(1) << 31));
    assert_refused(gemm, STATUS_TOO_LARGE, "top_k", "i32");
    give(&gemm, ROLE_B, F32(3));
    assert_refused(gemm, STATUS_INVALID, "top_k", "vector");
}

static enum dtype score_type(struct operation gemm)
{
    keep_top_k(&gemm, 1);
    return shape_of(gemm).result.dtype;
}

static void scores_have_the_accumulators_type(void **state)
{
    (void)state;
    for (enum dtype dtype = DTYPE_F64; dtype <= DTYPE_E5M2; dtype++) {
        const enum dtype accumulator = dtype == DTYPE_F64 ? DTYPE_F64 : DTYPE_F32;
        struct operation gemm = gemm_of(VIEW(dtype, 2, 3), VIEW(dtype, 3, 4));
        assert_int_equal(score_type(gemm), accumulator);
        give(&gemm, ROLE_C, VIEW(DTYPE_BF16, 4));
        assert_int_equal(score_type(gemm), accumulator);
        assert_int_equal(score_type(conv_of(VIEW(dtype, 1, 2, 2, 3), VIEW(dtype, 4, 2, 2, 3))),
                         accumulator);
    }
}

static struct operation bytes_with(int64_t k, enum role role, enum dtype dtype)
{
    struct operation gemm = gemm_of(VIEW(DTYPE_I8, 2, k), VIEW(DTYPE_I8, k, 4));
    give(&gemm, role, VIEW(dtype, 1));
    return gemm;
}

static void integer_scores_are_neither_rounded_nor_saturated(void **state)
{
    (void)state;
    const struct {
        struct gemm_options options;
        enum dtype dtype;
    } cases[] = {
        {{.alpha.re = 1}, DTYPE_I32},
        {{.alpha.re = 1, .activation = ACTIVATION_RELU}, DTYPE_I32},
        {{.alpha.re = 1, .activation = ACTIVATION_RELU, .threshold = 0.5}, DTYPE_F64},
        {{.alpha.re = 1, .activation = ACTIVATION_GELU}, DTYPE_F64},
        {{.alpha.re = 1, .uniform = 0.5}, DTYPE_F64},
        {{.alpha.re = 0.5}, DTYPE_F64},
        {{.alpha.re = 1 << 20}, DTYPE_F64},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct operation gemm = gemm_of(VIEW(DTYPE_I8, 2, 3), VIEW(DTYPE_U8, 3, 4));
        gemm.parameters.gemm = cases[i].options;
        assert_int_equal(score_type(gemm), cases[i].dtype);
    }
    assert_int_equal(score_type(bytes_with(3, ROLE_C, DTYPE_I32)), DTYPE_F64);
    assert_int_equal(score_type(bytes_with(3, ROLE_BIAS, DTYPE_F32)), DTYPE_F64);
    assert_int_equal(score_type(bytes_with(3, ROLE_SCALE_A, DTYPE_I32)), DTYPE_F64);
    assert_int_equal(score_type(bytes_with(3, ROLE_SCALE_A, DTYPE_F64)), DTYPE_F64);
    assert_int_equal(score_type(bytes_with(3, ROLE_SCALE_A, DTYPE_F16)), DTYPE_F32);
    assert_int_equal(score_type(bytes_with(1024, ROLE_SCALE_B, DTYPE_F32)), DTYPE_F32);
    assert_int_equal(score_type(bytes_with(1025, ROLE_SCALE_B, DTYPE_F32)), DTYPE_F64);
}

static void fractions_are_dropped_only_on_request(void **state)
{
    (void)state;
    assert_int_equal(shape_of(bytes_with(3, ROLE_SCALE_A, DTYPE_F32)).result.dtype, DTYPE_F32);
    assert_int_equal(shape_of(bytes_with(3, ROLE_BIAS, DTYPE_F32)).result.dtype, DTYPE_F64);
    const struct {
        struct gemm_options options;
        enum dtype dtype;
    } cases[] = {
        {{.alpha.re = -2, .beta.re = 3, .uniform = 4, .activation = ACTIVATION_RELU}, DTYPE_I32},
        {{.alpha.re = 0.5}, DTYPE_F64},
        {{.alpha.re = 1, .beta.re = 0.5}, DTYPE_F64},
        {{.alpha.re = 1, .uniform = 0.5}, DTYPE_F64},
        {{.alpha.re = 1, .activation = ACTIVATION_RELU, .threshold = 0.5}, DTYPE_F64},
        {{.alpha.re = 1, .activation = ACTIVATION_SILU}, DTYPE_F64},
        {{.alpha.re = 0.5, .rounding = ROUND_DOWN}, DTYPE_I32},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct operation gemm = bytes_with(3, ROLE_C, DTYPE_I32);
        gemm.parameters.gemm = cases[i].options;
        assert_int_equal(shape_of(gemm).result.dtype, cases[i].dtype);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shapes_follow_matmul),
        cmocka_unit_test(bad_operands_are_named),
        cmocka_unit_test(types_follow_the_operands_or_c),
        cmocka_unit_test(integer_sums_cannot_wrap),
        cmocka_unit_test(terms_never_enlarge_the_result),
        cmocka_unit_test(terms_of_a_vector_result_take_either_shape),
        cmocka_unit_test(scalars_are_checked),
        cmocka_unit_test(plain_zeros_cancel_inputs),
        cmocka_unit_test(convolutions_count_whole_windows),
        cmocka_unit_test(bad_convolutions_are_named),
        cmocka_unit_test(flat_filters_have_one_stride),
        cmocka_unit_test(top_k_shortens_rows_after_the_terms),
        cmocka_unit_test(scores_have_the_accumulators_type),
        cmocka_unit_test(integer_scores_are_neither_rounded_nor_saturated),
        cmocka_unit_test(fractions_are_dropped_only_on_request),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
