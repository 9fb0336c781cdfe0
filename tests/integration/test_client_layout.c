/* libgemmd's layout helpers, which need no daemon. */
#include "client/gemmd.h"
#include "tests/lib/unit.h"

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
