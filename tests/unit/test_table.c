/* The table in tests/lib/table.c, on every kernel of every back end.
 *
 *     test_table              everything
 *     test_table 'ragged*'    the rows with such names
 *     test_table 'm=5 n=...'  a pattern of one's own, such as the line that a failure printed
 */
#include "tests/lib/engines.h"
#include "tests/lib/runners.h"

static void every_kernel_ran(void **state)
{
    (void)state;
    int idle = 0;
    for (int e = 0; engines[e]; e++) {
        const struct engine_info *info = engine_info(engines[e]);
        assert_non_null(info->kernels[0]);
        for (int i = 0; info->kernels[i]; i++) {
            print_message("%s %s: %d cases\n", info->backend, info->kernels[i], forced_runs(e, i));
            idle += forced_runs(e, i) == 0;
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
