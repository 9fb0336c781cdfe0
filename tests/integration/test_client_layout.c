/* libgemmd's structs and layout helpers, which need no daemon. */
#include "client/gemmd.h"
#include "tests/lib/unit.h"

/* Released offsets never change. A struct ends with its last field and not with padding, which a
 * caller may leave unset and a later field would take for its value. */
#if UINTPTR_MAX == UINT64_MAX
#define PIN(tag, field, offset) _Static_assert(offsetof(struct tag, field) == (offset), #field)
#define PIN_LAST(tag, last, offset)                                                                \
    PIN(tag, last, offset);                                                                        \
    PIN(tag, last, sizeof(struct tag) - sizeof(__typeof__((struct tag){0}.last)))

PIN(gemmd_options, timeout_ms, 4);
PIN(gemmd_options, connect_timeout_ms, 8);
PIN(gemmd_options, token, 16);
PIN(gemmd_options, progress, 24);
PIN_LAST(gemmd_options, progress_context, 32);

PIN(gemmd_random, distribution, 4);
PIN(gemmd_random, seed, 8);
PIN(gemmd_random, parameters, 16);
PIN_LAST(gemmd_random, int_scale, 24);

PIN(gemmd_tensor, dtype, 4);
PIN(gemmd_tensor, rank, 8);
PIN(gemmd_tensor, layout, 12);
PIN(gemmd_tensor, shape, 16);
PIN(gemmd_tensor, flags, 48);
PIN(gemmd_tensor, strides, 56);
PIN(gemmd_tensor, data, 64);
PIN(gemmd_tensor, name, 72);
PIN(gemmd_tensor, rows, 80);
PIN(gemmd_tensor, fill, 88);
PIN(gemmd_tensor, random, 96);
PIN(gemmd_tensor, if_version, 104);
PIN(gemmd_tensor, fill_imag, 112);
PIN(gemmd_tensor, conjugate, 120);
PIN(gemmd_tensor, block, 128);
PIN(gemmd_tensor, scales, 144);
PIN(gemmd_tensor, zeros, 152);
PIN_LAST(gemmd_tensor, part, 160);

PIN(gemmd_output, dtype, 4);
PIN(gemmd_output, rank, 8);
PIN(gemmd_output, layout, 12);
PIN(gemmd_output, shape, 16);
PIN(gemmd_output, strides, 48);
PIN(gemmd_output, data, 56);
PIN(gemmd_output, name, 64);
PIN(gemmd_output, if_version, 72);
PIN_LAST(gemmd_output, lease, 80);

PIN(gemmd_gemm_options, activation, 4);
PIN(gemmd_gemm_options, rounding, 8);
PIN(gemmd_gemm_options, precision, 12);
PIN(gemmd_gemm_options, split_k, 16);
PIN(gemmd_gemm_options, uniform, 24);
PIN(gemmd_gemm_options, threshold, 32);
PIN(gemmd_gemm_options, alpha, 40);
PIN(gemmd_gemm_options, beta, 48);
PIN(gemmd_gemm_options, c, 56);
PIN(gemmd_gemm_options, bias, 64);
PIN(gemmd_gemm_options, scale_a, 72);
PIN(gemmd_gemm_options, scale_b, 80);
PIN(gemmd_gemm_options, alpha_tensor, 88);
PIN(gemmd_gemm_options, beta_tensor, 96);
PIN(gemmd_gemm_options, deadline_ms, 104);
PIN(gemmd_gemm_options, once, 112);
PIN(gemmd_gemm_options, top_k, 120);
PIN(gemmd_gemm_options, indices, 128);
PIN(gemmd_gemm_options, alpha_imag, 136);
PIN(gemmd_gemm_options, beta_imag, 144);
PIN_LAST(gemmd_gemm_options, select, 152);

PIN(gemmd_window, stride, 8);
PIN(gemmd_window, padding, 24);
PIN_LAST(gemmd_window, dilation, 40);

PIN(gemmd_lapack_options, flags, 4);
PIN(gemmd_lapack_options, b, 8);
PIN(gemmd_lapack_options, vector, 16);
PIN(gemmd_lapack_options, vector_out, 24);
PIN_LAST(gemmd_lapack_options, deadline_ms, 32);

PIN(gemmd_step, op, 4);
PIN(gemmd_step, a, 8);
PIN(gemmd_step, b, 16);
PIN(gemmd_step, output, 24);
PIN(gemmd_step, options, 32);
PIN(gemmd_step, window, 40);
PIN(gemmd_step, name, 48);
PIN(gemmd_step, row, 56);
PIN_LAST(gemmd_step, if_version, 64);

PIN(gemmd_batch_options, deadline_ms, 8);
PIN_LAST(gemmd_batch_options, once, 16);
#endif

#define LIST(...) ((const int64_t[]){__VA_ARGS__})

static const int64_t extent[] = {2, 3, 4, 5};

static void packed_nhwc(void **state)
{
    (void)state;
    int64_t strides[4];
    int64_t coordinate[4];
    assert_int_equal(gemmd_packed_strides(GEMMD_LAYOUT_NHWC, 4, extent, strides), GEMMD_OK);
    assert_memory_equal(strides, LIST(60, 20, 5, 1), sizeof strides);
    assert_int_equal(gemmd_offset(4, extent, strides, LIST(1, 2, 3, 4)), 119);
    assert_int_equal(gemmd_offset(4, extent, NULL, LIST(1, 2, 3, 4)), 119);
    assert_int_equal(gemmd_coordinate(4, extent, strides, 119, coordinate), GEMMD_OK);
    assert_memory_equal(coordinate, LIST(1, 2, 3, 4), sizeof coordinate);
    assert_int_equal(gemmd_capacity(4, extent, strides), 120);
}

static void column_major(void **state)
{
    (void)state;
    int64_t strides[3];
    assert_int_equal(gemmd_packed_strides(GEMMD_LAYOUT_COL, 3, extent, strides), GEMMD_OK);
    assert_memory_equal(strides, LIST(12, 1, 3), sizeof strides);
}

static void every_offset_is_one_element_or_padding(void **state)
{
    (void)state;
    static const int64_t spacings[][4] = {{130, 40, 8, 1}, {1, 2, 6, 24}, {11, 100, 24, 2}};
    for (size_t i = 0; i < COUNT_OF(spacings); i++) {
        const int64_t *strides = spacings[i];
        const int64_t capacity = gemmd_capacity(4, extent, strides);
        assert_int_equal(capacity, gemmd_offset(4, extent, strides, LIST(1, 2, 3, 4)) + 1);
        int elements = 0;
        for (int64_t offset = -1; offset <= capacity; offset++) {
            int64_t coordinate[4];
            const int code = gemmd_coordinate(4, extent, strides, offset, coordinate);
            if (code == GEMMD_ENOT_FOUND)
                continue;
            assert_int_equal(code, GEMMD_OK);
            assert_int_equal(gemmd_offset(4, extent, strides, coordinate), offset);
            elements++;
        }
        assert_int_equal(elements, 120);
    }
}

static void edges(void **state)
{
    (void)state;
    assert_int_equal(gemmd_capacity(0, NULL, NULL), 1);
    assert_int_equal(gemmd_capacity(2, LIST(3, 0), NULL), 0);
    assert_int_equal(gemmd_capacity(2, LIST(9, 4), LIST(0, 1)), 4);
    assert_int_equal(gemmd_offset(2, LIST(65537, 65536), NULL, LIST(65536, 1)), 0x100000001);
    assert_int_equal(gemmd_dtype_bytes(GEMMD_BF16), 2);
    assert_int_equal(gemmd_dtype_bytes(0), 0);
    assert_int_equal(gemmd_dtype_bytes(99), 0);
}

static void bad_arguments(void **state)
{
    (void)state;
    int64_t out[4];
    assert_int_equal(gemmd_packed_strides(GEMMD_LAYOUT_NHWC, 3, extent, out), GEMMD_EINVALID);
    assert_int_equal(gemmd_packed_strides(7, 2, extent, out), GEMMD_EINVALID);
    assert_int_equal(gemmd_capacity(5, LIST(1, 1, 1, 1, 1), NULL), -1);
    assert_int_equal(gemmd_capacity(1, LIST(-1), NULL), -1);
    assert_int_equal(gemmd_capacity(1, LIST(2), LIST(-1)), -1);
    assert_int_equal(gemmd_capacity(2, LIST(INT64_MAX, 3), NULL), -1);
    assert_int_equal(gemmd_offset(2, extent, NULL, LIST(2, 0)), -1);
    assert_int_equal(gemmd_offset(2, extent, NULL, LIST(0, -1)), -1);
    assert_int_equal(gemmd_coordinate(2, extent, LIST(0, 1), 0, out), GEMMD_EINVALID);
    assert_int_equal(gemmd_coordinate(2, extent, LIST(2, 1), 0, out), GEMMD_EINVALID);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(packed_nhwc),
        cmocka_unit_test(column_major),
        cmocka_unit_test(every_offset_is_one_element_or_padding),
        cmocka_unit_test(edges),
        cmocka_unit_test(bad_arguments),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
