#include "daemon/base/defaults.h"
#include "engine/cpu/gemm/plan.h"
#include "tests/lib/unit.h"

#define MIB (INT64_C(1) << 20)
#define GIB (INT64_C(1) << 30)

static const struct engine_info cpu = {.backend = "cpu", .memory_bytes = 512 * GIB};
static const struct engine_info gpu = {.backend = "cuda", .memory_bytes = 80 * GIB};

static struct options settled(const struct engine_info *info, int64_t host_bytes, const char *flag)
{
    struct options options;
    struct error error;
    char *arguments[] = {"gemmd", (char *)flag, NULL};
    assert_int_equal(options_parse(&options, flag ? 2 : 1, arguments, &error), STATUS_OK);
    defaults_apply(&options, info, host_bytes);
    return options;
}

static void a_small_container_gets_limits_that_fit_it(void **state)
{
    (void)state;
    const struct options options = settled(&cpu, 1536 * MIB, NULL);
    assert_int_equal(options.limits.max_message, 384 * MIB);
    assert_int_equal(options.limits.max_reply, 384 * MIB);
    assert_int_equal(options.limits.max_random, 256 * MIB);
    assert_int_equal(options.limits.max_flops, INT64_C(1) << 44);
    assert_int_equal(options.max_resident, 512 * MIB);
    assert_int_equal(options.max_buffered, 192 * MIB);
    assert_int_equal(options.limits.max_connections, 1536);
    assert_int_equal(options.tenants.all_once, 48 * MIB);
}

static void a_gpu_is_limited_by_its_own_memory(void **state)
{
    (void)state;
    const struct options options = settled(&gpu, 128 * GIB, NULL);
    assert_int_equal(options.limits.max_message, 2 * GIB);
    assert_int_equal(options.limits.max_reply, 2 * GIB);
    assert_int_equal(options.limits.max_random, 80 * GIB);
    assert_int_equal(options.limits.max_flops, INT64_C(1) << 52);
    assert_int_equal(options.max_resident, 60 * GIB);
    assert_int_equal(options.max_buffered, 8 * GIB);
    assert_int_equal(options.limits.max_connections, 4096);
    assert_int_equal(options.tenants.max_once, 64 * MIB);
}

static void sockets_get_threads_only_where_processors_are_spare(void **state)
{
    (void)state;
    assert_int_equal(default_io_threads(&cpu, 64), 1);
    assert_int_equal(default_io_threads(&gpu, 2), 1);
    assert_int_equal(default_io_threads(&gpu, 8), 2);
    assert_int_equal(default_io_threads(&gpu, 64), 4);
}

static void a_full_store_can_be_replaced_however_many_processors_there_are(void **state)
{
    (void)state;
    assert_int_equal(THREAD_WORKSPACE_BYTES, WORKSPACE_BYTES);
    for (int64_t host_bytes = 256 * MIB; host_bytes <= 64 * GIB; host_bytes *= 2) {
        const struct options options = settled(&cpu, host_bytes, NULL);
        const int threads = engine_threads(&options, 64, host_bytes);
        assert_in_range(threads, host_bytes < 16 * GIB ? 1 : 64, 64);
        assert_in_range(accountable_bytes(&options, threads, host_bytes),
                        2 * options.max_resident + host_bytes / 32,
                        host_bytes - idle_pool_bytes(host_bytes) -
                            threads * (int64_t)WORKSPACE_BYTES);
    }
}

static void a_flag_wins_over_the_machine(void **state)
{
    (void)state;
    assert_int_equal(settled(&cpu, GIB, "--max-message=3G").limits.max_message, 3 * GIB);
    assert_int_equal(settled(&cpu, GIB, "--max-random=0").limits.max_random, 0);
    assert_int_equal(settled(&cpu, GIB, "--max-flops=1e15").limits.max_flops, 1000000000000000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_small_container_gets_limits_that_fit_it),
        cmocka_unit_test(a_gpu_is_limited_by_its_own_memory),
        cmocka_unit_test(sockets_get_threads_only_where_processors_are_spare),
        cmocka_unit_test(a_full_store_can_be_replaced_however_many_processors_there_are),
        cmocka_unit_test(a_flag_wins_over_the_machine),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
