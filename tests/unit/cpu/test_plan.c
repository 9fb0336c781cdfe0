/* Each method across the edges of its blocks and tiles, for each instruction set and several
 * numbers of threads. */
#include "engine/cpu/gemm/plan.h"

#include "tests/lib/engines.h"
#include "tests/lib/pattern.h"
#include "tests/lib/reference.h"
#include "tests/lib/unit.h"

static const int thread_counts[] = {1, 3, 16};
static struct engine *teams[COUNT_OF(thread_counts)];
static const char *expected_method;

static void check_values(const struct trial *trial, const struct interval *intervals,
                         const struct outcome *outcome)
{
    const struct sample *output = trial_output(trial);
    const enum dtype dtype = output->tensor.view.dtype;
    const char *image = buffer_data(outcome->image);
    for (int64_t i = 0; i < output->count; i++) {
        const double x = element_get(dtype, image + output->places[i], 0).re;
        if (!(x >= intervals[i].low && x <= intervals[i].high))
            fail_msg("%s: %s gives %g for element %ld", trial->line, outcome->kernel, x, (long)i);
    }
}

static void check_isa(const struct trial *trial, const struct interval *intervals, const char *isa)
{
    const struct outcome alone = trial_run(trial, teams[0], isa);
    assert_int_equal(alone.error.status, STATUS_OK);
    assert_memory_equal(alone.kernel, isa, strlen(isa));
    assert_string_equal(strrchr(alone.kernel, '_') + 1, expected_method);
    check_values(trial, intervals, &alone);
    for (size_t i = 1; i < COUNT_OF(teams); i++) {
        const struct outcome shared = trial_run(trial, teams[i], isa);
        if (memcmp(buffer_data(shared.image), buffer_data(alone.image),
                   (size_t)trial_output(trial)->image_bytes) != 0)
            fail_msg("%s: %s differs on %d threads", trial->line, isa, thread_counts[i]);
        buffer_unref(shared.image);
    }
    buffer_unref(alone.image);
}

static void check_line(const char *line)
{
    struct trial trial;
    struct reference reference;
    trial_init(&trial, line);
    reference_init(&reference, &trial);
    struct interval *intervals = reference_intervals(&reference, false);
    for (const char *const *isa = engine_info(teams[0])->kernels; *isa; isa++)
        check_isa(&trial, intervals, *isa);
    free(intervals);
    reference_fini(&reference);
    trial_fini(&trial);
}

static void packed(void **state)
{
    (void)state;
    expected_method = "packed";
    pattern_each("{m=1040 n=33|m=25 n=1090} k=530 {ab=f32|ab=f64:col|ab=i8 bias=[n]}", check_line);
    pattern_each("m=50 n=1090 k=530 {ab=f16:col|b=u4:{row|col} b.block=[32,3]}", check_line);
    pattern_each("m=1033 n=1025 k=3 ab=f64", check_line);
    pattern_each("m=61 n=128 k=1100 {out=odd|out=col|c=f32 beta=2 in_place}", check_line);
    pattern_each("m=7 n=9 k=5 a=[30,50,m,k] b=[50,k,n]", check_line);
}

static void rows(void **state)
{
    (void)state;
    expected_method = "rows";
    pattern_each("m=3 {n=4133 k=70|n=67 k=4101} ab={f32:odd|f64|bf16|u8}", check_line);
    pattern_each("m=4133 n=2 k=70 a=col", check_line);
    pattern_each("m={1|2|5|6|7|13|24} n={256|341} k=67 ab={f16|bf16:odd|bf16:spread}", check_line);
    pattern_each("m=4 {n=4133 k=70|n=67 k=4101} b=u4 b.block=[5,32] b.zeros=u8", check_line);
}

static void dots(void **state)
{
    (void)state;
    expected_method = "dots";
    pattern_each("m=4 {n=4133 k=70|n=67 k=4101} ab={f32:odd|f64|bf16|u8} b=col", check_line);
    pattern_each("m=4133 n=1 k=70", check_line);
    pattern_each("m={1|2|5|6|7|13|24} n=67 k={256|341} ab={f16|bf16:odd|bf16:spread|i8} b=col",
                 check_line);
    pattern_each("m=17 {n=1033 k=257|n=67 k=4301} b={u4|i8}:col b.block={[128,1]|[5,3]} b.zeros=u8",
                 check_line);
}

static int open_teams(void **state)
{
    for (size_t i = 0; i < COUNT_OF(teams); i++) {
        const struct engine_options options = {.backend = BACKEND_CPU, .threads = thread_counts[i]};
        struct error error;
        if (engine_open(&options, &teams[i], &error) != STATUS_OK)
            return -1;
    }
    (void)state;
    engines[0] = teams[0]; /* samples are drawn through it */
    return 0;
}

static int close_teams(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(teams); i++)
        engine_close(teams[i]);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(packed),
        cmocka_unit_test(rows),
        cmocka_unit_test(dots),
    };
    return cmocka_run_group_tests(tests, open_teams, close_teams);
}
