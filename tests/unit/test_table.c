/* The table in tests/lib/table.c, on every kernel of every back end.
 *
 *     test_table              everything
 *     test_table 'ragged*'    the rows with such names
 *     test_table 'm=5 n=...'  a pattern of one's own, such as the line that a failure printed
 */
#include <stdio.h>

#include "tests/lib/engines.h"
#include "tests/lib/table.h"

#define MOST_KERNELS 64

static int runs[2][MOST_KERNELS];

/* Returns whether the kernel that FORCE names ran. */
static bool check_kernel(const struct trial *trial, struct engine *engine, const char *force,
                         const struct interval *intervals)
{
    const struct outcome outcome = trial_run(trial, engine, force);
    char who[4 * KERNEL_NAME_BYTES];
    (void)snprintf(who, sizeof who, "%s ran '%s', forcing %s", engine_info(engine)->backend,
                   outcome.kernel, force ? force : "nothing");
    table_judge(trial, who, outcome.error, buffer_data(outcome.image), intervals);
    buffer_unref(outcome.image);
    return force && strncmp(outcome.kernel, force, strlen(force)) == 0;
}

static void run_on_every_kernel(const struct trial *trial, const struct reference *reference)
{
    for (int e = 0; engines[e]; e++) {
        struct interval *intervals = reference_intervals(reference, engine_is_gpu(engines[e]));
        const char *const *kernels = engine_info(engines[e])->kernels;
        check_kernel(trial, engines[e], NULL, intervals);
        for (int i = 0; trial->step.kind == STEP_GEMM && kernels[i]; i++) {
            assert_true(i < MOST_KERNELS);
            runs[e][i] += check_kernel(trial, engines[e], kernels[i], intervals);
        }
        free(intervals);
    }
}

static void every_kernel_ran(void **state)
{
    (void)state;
    int idle = 0;
    for (int e = 0; engines[e]; e++) {
        const struct engine_info *info = engine_info(engines[e]);
        assert_non_null(info->kernels[0]);
        for (int i = 0; info->kernels[i]; i++) {
            print_message("%s %s: %d cases\n", info->backend, info->kernels[i], runs[e][i]);
            idle += runs[e][i] == 0;
        }
    }
    assert_int_equal(idle, 0);
}

int main(int argc, char **argv)
{
    const char *pattern = argc > 1 && strchr(argv[1], '=') ? argv[1] : NULL;
    struct CMUnitTest tests[TABLE_MOST_TESTS + 1];
    size_t count = table_tests(tests, pattern, run_on_every_kernel);
    if (argc == 1)
        tests[count++] = (struct CMUnitTest)cmocka_unit_test(every_kernel_ran);
    else if (!pattern)
        cmocka_set_test_filter(argv[1]);
    return _cmocka_run_group_tests("table", tests, count, engines_open, engines_close);
}
