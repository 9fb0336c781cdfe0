/* Views, and the names of element types. */
#include <string.h>

#include "tests/lib/unit.h"

static void layouts_give_packed_strides(void **state)
{
    (void)state;
    struct view view = VIEW(DTYPE_F16, 2, 3, 4, 5);
    view_pack(&view, LAYOUT_NHWC);
    assert_memory_equal(view.strides, ((int64_t[]){60, 20, 5, 1}), sizeof view.strides);
    assert_true(view_is_packed(&view, LAYOUT_ROW) && !view_is_packed(&view, LAYOUT_COL));

    view_pack(&view, LAYOUT_COL);
    assert_memory_equal(view.shape, ((int64_t[]){2, 3, 4, 5}), sizeof view.shape);
    assert_memory_equal(view.strides, ((int64_t[]){60, 20, 1, 4}), sizeof view.strides);
    assert_int_equal(view_span_bytes(&view), 240);

    view_transpose(&view);
    assert_memory_equal(view.shape, ((int64_t[]){2, 3, 5, 4}), sizeof view.shape);
    assert_true(view_is_packed(&view, LAYOUT_ROW));
}

static void strides_that_lead_nowhere_do_not_count(void **state)
{
    (void)state;
    const struct view row = {DTYPE_F32, 2, {1, 7}, {999, 1}};
    assert_true(view_is_packed(&row, LAYOUT_ROW) && view_is_packed(&row, LAYOUT_COL));
    const struct view empty = {DTYPE_F32, 2, {7, 0}, {999, 5}};
    assert_true(view_is_packed(&empty, LAYOUT_ROW));
    assert_int_equal(view_span(&empty), 0);
}

static void span_ends_at_the_last_element(void **state)
{
    (void)state;
    assert_int_equal(view_span(&(struct view){DTYPE_F32, 2, {3, 4}, {10, 1}}), 24);
    assert_int_equal(view_span(&(struct view){DTYPE_F32, 2, {3, 4}, {0, 0}}), 1);
    assert_int_equal(view_span_bytes(&(struct view){.dtype = DTYPE_F64}), 8);
}

static void vast_sizes_saturate(void **state)
{
    (void)state;
    struct view view = VIEW(DTYPE_F64, INT64_MAX, INT64_MAX, INT64_MAX, INT64_MAX);
    assert_int_equal(view_elements(&view), INT64_MAX);
    assert_int_equal(view_span_bytes(&view), INT64_MAX);
    char text[SHAPE_TEXT_BYTES];
    assert_int_equal(strlen(view_shape_text(&view, text)), 4 * 19 + 3);

    view.shape[3] = 0;
    assert_int_equal(view_elements(&view), 0);
    assert_int_equal(view_span_bytes(&view), 0);
}

static enum dtype parse(const char *text)
{
    return dtype_parse(text, strlen(text));
}

static void dtypes_parse_by_whole_names(void **state)
{
    (void)state;
    for (enum dtype dtype = DTYPE_F64; dtype < DTYPE_COUNT; dtype++)
        assert_int_equal(parse(dtype_name(dtype)), dtype);
    assert_int_equal(parse("BFloat16"), DTYPE_BF16);
    assert_int_equal(parse("float8_e4m3fn"), DTYPE_E4M3);
    assert_int_equal(dtype_parse("int8x", 4), DTYPE_I8);
    assert_int_equal(dtype_parse("f32\0", 4), DTYPE_NONE);
    assert_int_equal(parse("f3"), DTYPE_NONE);
    assert_int_equal(parse(""), DTYPE_NONE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(layouts_give_packed_strides),
        cmocka_unit_test(strides_that_lead_nowhere_do_not_count),
        cmocka_unit_test(span_ends_at_the_last_element),
        cmocka_unit_test(vast_sizes_saturate),
        cmocka_unit_test(dtypes_parse_by_whole_names),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
