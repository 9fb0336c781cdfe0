/* What every back end owes through engine.h, beyond the table of test_table.c. */
#include <inttypes.h>

#include "tests/lib/engines.h"
#include "tests/lib/trial.h"
#include "tests/lib/unit.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>

/* One test asks for more memory than exists, which must fail as it does without the sanitizer. */
__attribute__((visibility("default"))) const char *__asan_default_options(void)
{
    return "allocator_may_return_null=1";
}
#endif

static uint64_t bits_at(const struct buffer *buffer, enum dtype dtype, int64_t index)
{
    uint64_t bits = 0;
    memcpy(&bits, buffer_data(buffer) + array_bytes(dtype, index), (size_t)dtype_bytes(dtype));
    return bits;
}

static double value_at(const struct buffer *buffer, enum dtype dtype, int64_t index)
{
    return decode_f64(dtype, bits_at(buffer, dtype, index));
}

/* Check FROM, a packed vector in host memory, converted to DTYPE. */
static void check_conversion(struct engine *engine, struct tensor from, enum dtype dtype,
                             enum rounding rounding)
{
    struct buffer *result = fetch(engine, from, dtype, rounding);
    const bool verbatim = dtype == from.view.dtype;
    for (int64_t i = 0; i < from.view.shape[0]; i++) {
        const double x = value_at(from.buffer, from.view.dtype, i);
        const uint64_t want =
            verbatim ? bits_at(from.buffer, dtype, i) : encode_f64(dtype, rounding, x);
        const uint64_t got = bits_at(result, dtype, i);
        if (got != want && (verbatim || !isnan(x) || !isnan(decode_f64(dtype, got))))
            fail_msg("%s: %s %a to %s, rounding %d, is %#" PRIx64 ", not %#" PRIx64,
                     engine_info(engine)->backend, dtype_name(from.view.dtype), x,
                     dtype_name(dtype), rounding, got, want);
    }
    buffer_unref(result);
}

static void every_short_value_converts(void **state)
{
    (void)state;
    for (struct engine **engine = engines; *engine; engine++) {
        for (enum dtype from = DTYPE_F16; from <= DTYPE_U8; from++) {
            const int bytes = dtype_bytes(from);
            const int64_t count = 1 << 8 * bytes;
            const struct tensor codes =
                tensor_in(buffer_new_host(*engine, count * bytes), VIEW(from, count));
            for (int64_t code = 0; code < count; code++)
                element_write(from, buffer_data(codes.buffer) + code * bytes, (uint64_t)code);
            for (enum dtype to = DTYPE_F64; to < DTYPE_C64; to++) {
                for (enum rounding rounding = 0; rounding < ROUND_COUNT; rounding++)
                    check_conversion(*engine, codes, to, rounding);
            }
            buffer_unref(codes.buffer);
        }
    }
}

static struct tensor random_tensor(enum dtype dtype, enum distribution distribution, int int_scale)
{
    return (struct tensor){.view = VIEW(dtype, 301, 333),
                           .source = SOURCE_RANDOM,
                           .random = {.seed = 0x123456789abcdefU,
                                      .distribution = distribution,
                                      .min = -37.3,
                                      .max = 90.1,
                                      .mean = 1,
                                      .stddev = 2,
                                      .int_scale = int_scale}};
}

static void random_stream_starts_as_published(void **state)
{
    (void)state;
    const struct tensor tensor = {
        .view = VIEW(DTYPE_F32, 1), .source = SOURCE_RANDOM, .random = {.max = 1, .int_scale = -1}};
    for (struct engine **engine = engines; *engine; engine++) {
        struct buffer *first = fetch(*engine, tensor, DTYPE_F32, ROUND_NEAREST);
        assert_int_equal(bits_at(first, DTYPE_F32, 0), f32_bits(0.39904647F));
        buffer_unref(first);
    }
}

static void compare_streams(struct tensor tensor, double tolerance)
{
    const enum dtype dtype = tensor.view.dtype;
    struct buffer *cpu = fetch(engines[0], tensor, dtype, ROUND_NEAREST);
    struct buffer *gpu = fetch(engines[1], tensor, dtype, ROUND_NEAREST);
    for (int64_t i = 0; i < view_elements(&tensor.view); i++) {
        const double want = value_at(cpu, dtype, i);
        const double got = value_at(gpu, dtype, i);
        if (bits_at(cpu, dtype, i) != bits_at(gpu, dtype, i) && !(fabs(got - want) < tolerance))
            fail_msg("%s element %" PRId64 " is %a on the GPU but %a on the CPU", dtype_name(dtype),
                     i, got, want);
    }
    buffer_unref(cpu);
    buffer_unref(gpu);
}

static void gpu_draws_the_cpus_stream(void **state)
{
    (void)state;
    if (!engines[1])
        skip();
    for (enum dtype dtype = DTYPE_F64; dtype < DTYPE_C64; dtype++) {
        compare_streams(random_tensor(dtype, DIST_UNIFORM, -1), 0);
        compare_streams(random_tensor(dtype, DIST_UNIFORM, 2), 0);
    }
    /* A draw is a radius below 9 times a sine. cuRAND's f32 sine is the device's fast one, off by
     * up to 2^-20 over a whole turn; its f64 one is good to a few roundings of the angle. */
    compare_streams(random_tensor(DTYPE_F32, DIST_GAUSSIAN, -1), 2 * 9 * 0x1p-19);
    compare_streams(random_tensor(DTYPE_F64, DIST_GAUSSIAN, -1), 2 * 9 * 0x1p-48);
}

static void assert_all(struct engine *engine, struct tensor tensor, double want)
{
    struct buffer *values = fetch(engine, tensor, DTYPE_F64, ROUND_NEAREST);
    for (int64_t i = 0; i < view_elements(&tensor.view); i++) {
        if (value_at(values, DTYPE_F64, i) != want)
            fail_msg("%s: element %" PRId64 " is %g, not %g", engine_info(engine)->backend, i,
                     value_at(values, DTYPE_F64, i), want);
    }
    buffer_unref(values);
}

static struct tensor on_device(struct engine *engine, struct view view)
{
    return tensor_in(buffer_new_device(engine, view_span_bytes(&view)), view);
}

static void offsets_pass_32_bits(void **state)
{
    (void)state;
    struct engine *gpu = engines[1];
    if (!gpu)
        skip();
    const int64_t m = 65537, n = 32768;
    const struct tensor d = on_device(gpu, VIEW(DTYPE_F16, m, n));
    run_step(gpu,
             product_step(filled(VIEW(DTYPE_F16, m, 1), 1), filled(VIEW(DTYPE_F16, 1, n), 1), d));

    const struct tensor row_sums = on_device(gpu, VIEW(DTYPE_F32, m));
    run_step(gpu, product_step(d, filled(VIEW(DTYPE_F16, n), 1), row_sums));
    assert_all(gpu, row_sums, (double)n);

    /* The sums would not show reads and writes that wrapped alike; an offset from the host does. */
    struct tensor last_row = tensor_in(d.buffer, VIEW(DTYPE_F16, n));
    last_row.offset = (m - 1) * n * 2;
    assert_all(gpu, last_row, 1);
    buffer_unref(row_sums.buffer);
    buffer_unref(d.buffer);
}

static void steps_see_earlier_steps(void **state)
{
    (void)state;
    for (struct engine **engine = engines; *engine; engine++) {
        const struct view view = VIEW(DTYPE_F32, 64, 64);
        const struct tensor x = on_device(*engine, view);
        const struct tensor y = tensor_in(buffer_new_host(*engine, view_span_bytes(&view)), view);
        struct step steps[] = {copy_step(filled(view, 0.5), x), product_step(x, x, y),
                               product_step(y, y, x)};
        struct task task = {.steps = steps, .step_count = COUNT_OF(steps)};
        run_task(*engine, &task, "a chain of products");
        assert_int_equal(task.error.status, STATUS_OK);
        assert_int_equal(task.steps_done, COUNT_OF(steps));
        assert_all(*engine, x, 16 * 16 * 64);
        buffer_unref(x.buffer);
        buffer_unref(y.buffer);
    }
}

static void a_failed_step_ends_only_its_task(void **state)
{
    (void)state;
    for (struct engine **engine = engines; *engine; engine++) {
        const struct view view = VIEW(DTYPE_F32, 8);
        const struct tensor x = on_device(*engine, view);
        const struct tensor vast = tensor_in(buffer_new_device(*engine, (int64_t)1 << 55), view);
        struct step steps[] = {copy_step(filled(view, 1), x), copy_step(x, vast),
                               copy_step(filled(view, 2), x)};
        struct task task = {.steps = steps, .step_count = COUNT_OF(steps)};
        run_task(*engine, &task, "a copy to a vast buffer");
        assert_int_equal(task.error.status, STATUS_NO_MEMORY);
        assert_int_equal(task.steps_done, 1);
        assert_all(*engine, x, 1);
        buffer_unref(x.buffer);
        buffer_unref(vast.buffer);
    }
}

static void results_repeat_bit_for_bit(void **state)
{
    (void)state;
    struct trial trial;
    trial_init(&trial, "m=40 n=200 k=4000 ab=f16 out=f32 split_k=8");
    for (struct engine **engine = engines; *engine; engine++) {
        const struct outcome first = trial_run(&trial, *engine, NULL);
        assert_int_equal(first.error.status, STATUS_OK);
        for (int i = 0; i < 5; i++) {
            const struct outcome again = trial_run(&trial, *engine, NULL);
            assert_memory_equal(buffer_data(first.image), buffer_data(again.image),
                                (size_t)buffer_bytes(first.image));
            buffer_unref(again.image);
        }
        buffer_unref(first.image);
    }
    trial_fini(&trial);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_short_value_converts),
        cmocka_unit_test(random_stream_starts_as_published),
        cmocka_unit_test(gpu_draws_the_cpus_stream),
        cmocka_unit_test(offsets_pass_32_bits),
        cmocka_unit_test(steps_see_earlier_steps),
        cmocka_unit_test(a_failed_step_ends_only_its_task),
        cmocka_unit_test(results_repeat_bit_for_bit),
    };
    return cmocka_run_group_tests(tests, engines_open, engines_close);
}
