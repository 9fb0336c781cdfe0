#include "client/cli/bench/histogram.h"

#include <math.h>

#include "tests/lib/unit.h"

static void merged_percentiles_are_within_half_a_percent(void **state)
{
    (void)state;
    static struct histogram parts[3], all;
    for (int64_t i = 1; i <= 1000; i++)
        histogram_add(&parts[i % 2], i * i * 1000);
    for (int i = 0; i < 3; i++)
        histogram_merge(&all, &parts[i]);
    assert_int_equal(all.count, 1000);
    assert_true(histogram_percentile_ns(&all, 0) == 1e3);
    assert_true(histogram_percentile_ns(&all, 100) == 1e9);
    for (int percent = 1; percent < 100; percent++)
        assert_true(fabs(histogram_percentile_ns(&all, percent) / (1e5 * percent * percent) - 1) <
                    0.005);
}

static void any_duration_has_a_bucket(void **state)
{
    (void)state;
    static struct histogram histogram;
    histogram_add(&histogram, 0);
    histogram_add(&histogram, INT64_MAX);
    assert_int_equal(histogram.buckets[0], 1);
    assert_int_equal(histogram.buckets[HISTOGRAM_BUCKETS - 1], 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(merged_percentiles_are_within_half_a_percent),
        cmocka_unit_test(any_duration_has_a_bucket),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
