/* A product has the same bits whether it packs B itself, makes the copy or finds it. No copy
 * is wider than its tensor. */
#include "tests/lib/engines.h"
#include "tests/lib/unit.h"

static struct tensor random_on_device(struct view view, uint64_t seed)
{
    struct tensor random = {.view = packed_view(view.dtype, view.shape, view.rank),
                            .source = SOURCE_RANDOM,
                            .random = {.seed = seed, .min = -9, .max = 9, .int_scale = -1}};
    const struct tensor tensor =
        tensor_in(buffer_new_device(engines[0], view_span_bytes(&view)), view);
    run_step(engines[0], copy_step(random, tensor));
    return tensor;
}

static struct buffer *multiply(struct tensor a, struct tensor b, struct view d, const char *isa)
{
    struct buffer *result = buffer_new_host(engines[0], view_span_bytes(&d));
    struct step step = product_step(a, b, tensor_in(result, d));
    step.force = isa;
    run_step(engines[0], step);
    return result;
}

static void check_isa(struct tensor a, struct tensor b, struct view d, const char *isa)
{
    engine_set_pack_cache_room(engines[0], 0);
    const int64_t made = engine_pack_cache_stats(engines[0]).made;
    struct buffer *want = multiply(a, b, d, isa);
    engine_set_pack_cache_room(engines[0], INT64_MAX);
    for (int call = 0; call < 2; call++) {
        struct buffer *got = multiply(a, b, d, isa);
        assert_memory_equal(buffer_data(got), buffer_data(want), (size_t)view_span_bytes(&d));
        assert_int_equal(engine_pack_cache_stats(engines[0]).made, made + 1);
        buffer_unref(got);
    }
    buffer_unref(want);
}

static void check(struct view a_view, struct view b_view, struct view d)
{
    const struct tensor a = random_on_device(a_view, 1);
    const struct tensor b = random_on_device(b_view, 2);
    for (const char *const *isa = engine_info(engines[0])->kernels; *isa; isa++)
        check_isa(a, b, d, *isa);
    buffer_unref(a.buffer);
    buffer_unref(b.buffer);
    assert_int_equal(engine_pack_cache_stats(engines[0]).bytes, 0);
}

static struct view by_columns(struct view view)
{
    view_pack(&view, LAYOUT_COL);
    return view;
}

static void ragged_blocks_of_each_type(void **state)
{
    (void)state;
    check(VIEW(DTYPE_BF16, 7, 1031), VIEW(DTYPE_F32, 1031, 1101), VIEW(DTYPE_F32, 7, 1101));
    check(VIEW(DTYPE_F64, 13, 515), VIEW(DTYPE_F64, 515, 301), VIEW(DTYPE_F64, 13, 301));
}

static void column_major_operands_and_results(void **state)
{
    (void)state;
    const struct view a = VIEW(DTYPE_F32, 45, 530);
    const struct view b = VIEW(DTYPE_F32, 530, 71);
    check(a, by_columns(b), VIEW(DTYPE_F32, 45, 71));
    check(a, b, by_columns(VIEW(DTYPE_F32, 45, 71)));
}

static void batches_that_b_has_or_broadcasts(void **state)
{
    (void)state;
    const struct view a = VIEW(DTYPE_F32, 2, 3, 6, 520);
    const struct view d = VIEW(DTYPE_F32, 2, 3, 6, 35);
    check(a, VIEW(DTYPE_F32, 2, 3, 520, 35), d);
    check(a, VIEW(DTYPE_F32, 1, 3, 520, 35), d);
    check(a, VIEW(DTYPE_F32, 2, 1, 520, 35), d);
}

static void narrow_weights_stay_at_their_size(void **state)
{
    (void)state;
    const enum dtype types[] = {DTYPE_F16, DTYPE_BF16, DTYPE_E4M3, DTYPE_I8};
    const int64_t heights[] = {1, 16, 100};
    engine_set_pack_cache_room(engines[0], INT64_MAX);
    for (size_t i = 0; i < 2 * COUNT_OF(types); i++) {
        const struct view view = VIEW(types[i / 2], 520, 300);
        const struct tensor b = random_on_device(i % 2 ? by_columns(view) : view, 2);
        for (size_t j = 0; j < COUNT_OF(heights); j++) {
            const struct tensor a = filled(VIEW(view.dtype, heights[j], 520), 1);
            buffer_unref(multiply(a, b, VIEW(DTYPE_F32, heights[j], 300), NULL));
            assert_int_equal(engine_pack_cache_stats(engines[0]).bytes, 0);
        }
        buffer_unref(b.buffer);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ragged_blocks_of_each_type),
        cmocka_unit_test(column_major_operands_and_results),
        cmocka_unit_test(batches_that_b_has_or_broadcasts),
        cmocka_unit_test(narrow_weights_stay_at_their_size),
    };
    return cmocka_run_group_tests(tests, engines_open, engines_close);
}
