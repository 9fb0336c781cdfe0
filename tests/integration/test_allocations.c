/* One exchange, repeated with the Nth allocation failing for every N: in libgemmd, and in a daemon
 * that is new each time, so that its pools start empty. */
#include <stdio.h>
#include <string.h>

#include "tests/lib/daemon.h"
#include "tests/lib/exact.h"
#include "tests/lib/fault.h"

/* A result is long enough to be read straight into place. */
#define SIDE 40
#define ELEMENTS (SIDE * SIDE)

/* What is resident as "w". */
struct weights {
    bool present;
    float values[ELEMENTS];
};

static struct daemon victim = {
    .program = "test_faulty_gemmd", .backend = "cpu", .flag = "--log-level=error"};
static struct faults *daemon_faults;
static struct gemmd *client;
static float x[ELEMENTS];
static struct weights before, after; /* the current step */

static struct gemmd_tensor square(const float *values)
{
    return gemmd_matrix(GEMMD_F32, SIDE, SIDE, values);
}

/* Each step returns its call's code, checks any result, and makes its change to AFTER. */

static int put(void)
{
    const struct gemmd_tensor tensor = square(x);
    after.present = true;
    memcpy(after.values, x, sizeof x);
    return gemmd_put(client, "w", &tensor);
}

static int put_row(void)
{
    const struct gemmd_tensor row = gemmd_matrix(GEMMD_F32, 1, SIDE, x);
    memcpy(after.values + SIDE, x, SIDE * sizeof *x);
    return gemmd_put_rows(client, "w", 1, &row);
}

static int accumulate_as(const char *once)
{
    const struct gemmd_tensor a = square(x), c = gemmd_resident("w");
    const struct gemmd_output d = gemmd_output_resident("w");
    const struct gemmd_gemm_options options = {.size = sizeof options, .c = &c, .once = once};
    exact_add_product(after.values, x, x, SIDE, SIDE, SIDE);
    return gemmd_gemm(client, &a, &a, &d, &options, NULL);
}

static int accumulate(void)
{
    return accumulate_as(NULL);
}

/* A key remembers a refusal too, so each attempt has its own. */
static int accumulate_once(void)
{
    static int attempts;
    char key[16];
    (void)snprintf(key, sizeof key, "%d", attempts++);
    return accumulate_as(key);
}

static int multiply_in(float *memory)
{
    float expected[ELEMENTS] = {0};
    exact_add_product(expected, x, before.values, SIDE, SIDE, SIDE);
    memcpy(memory, x, sizeof x);
    memset(memory + ELEMENTS, 0, sizeof x);
    const struct gemmd_tensor a = square(memory), b = gemmd_resident("w");
    const struct gemmd_output d = gemmd_output_matrix(GEMMD_F32, SIDE, SIDE, memory + ELEMENTS);
    const int code = gemmd_gemm(client, &a, &b, &d, NULL, NULL);
    assert_true(code || exact_equal(d.data, expected, ELEMENTS));
    return code;
}

static int multiply(void)
{
    float memory[2 * ELEMENTS];
    return multiply_in(memory);
}

static int multiply_shared(void)
{
    void *memory;
    int code = gemmd_buffer_alloc(client, 2 * sizeof x, &memory);
    if (!code)
        code = multiply_in(memory);
    assert_int_equal(gemmd_buffer_free(client, memory), GEMMD_OK);
    return code;
}

/* Several tensors each way, and temporaries in the daemon. */
static int rank_in_batch(void)
{
    float expected[ELEMENTS] = {0}, product[ELEMENTS], best[SIDE];
    int32_t columns[SIDE];
    exact_add_product(expected, x, before.values, SIDE, SIDE, SIDE);
    const struct gemmd_tensor a = square(x), kept = gemmd_resident("$x"), b = gemmd_resident("w");
    const struct gemmd_output d = gemmd_output_matrix(GEMMD_F32, SIDE, SIDE, product),
                              values = gemmd_output_matrix(GEMMD_F32, SIDE, 1, best),
                              indices = gemmd_output_matrix(GEMMD_I32, SIDE, 1, columns);
    const struct gemmd_gemm_options top = {.size = sizeof top, .top_k = 1, .indices = &indices};
    const struct gemmd_step steps[] = {gemmd_step_put("$x", &a),
                                       gemmd_step_gemm(&kept, &b, &d, NULL),
                                       gemmd_step_gemm(&a, &b, &values, &top)};
    const int code = gemmd_batch(client, steps, COUNT_OF(steps), NULL, NULL);
    assert_true(code || exact_equal(product, expected, ELEMENTS));
    for (int row = 0; row < SIDE && !code; row++)
        assert_true(best[row] == expected[row * SIDE + columns[row]]);
    return code;
}

static int list(void)
{
    struct gemmd_value *reply;
    const int code = gemmd_list(client, &reply);
    if (!code)
        assert_string_equal(gemmd_value_text(reply, "tensors.0.name", ""), "w");
    gemmd_value_free(reply);
    return code;
}

static int free_absent(void)
{
    const int code = gemmd_free(client, "absent");
    assert_int_not_equal(code, GEMMD_OK);
    return code == GEMMD_ENOT_FOUND ? GEMMD_OK : code;
}

static int free_weights(void)
{
    after.present = false;
    return gemmd_free(client, "w");
}

static bool daemon_holds(const struct weights *weights)
{
    float values[ELEMENTS];
    const struct gemmd_tensor tensor = gemmd_resident("w");
    const struct gemmd_output output = gemmd_output_matrix(GEMMD_F32, SIDE, SIDE, values);
    const int code = gemmd_get(client, &tensor, &output);
    if (code == GEMMD_ENOT_FOUND)
        return !weights->present;
    assert_ok(client, code);
    return weights->present && exact_equal(values, weights->values, ELEMENTS);
}

/* Only one allocation fails, so whatever follows a failure must work. */
static bool take_step(int (*step)(void))
{
    after = before;
    const int code = step();
    if (code == GEMMD_EDISCONNECTED) {
        await_counter(client, "pending_requests", 0);
    } else if (code && code != GEMMD_ECONNECT) {
        assert_code(client, code, GEMMD_ENO_MEMORY);
    }
    /* A lost connection leaves open whether the request ran. A refusal does not. */
    if (code && !(code == GEMMD_EDISCONNECTED && daemon_holds(&after))) {
        assert_true(daemon_holds(&before));
        after = before;
        assert_ok(client, step());
    }
    assert_true(!code || daemon_holds(&after));
    before = after;
    return code != GEMMD_OK;
}

/* Returns how many calls failed. */
static int exchange(void)
{
    static int (*const script[])(void) = {
        put,  multiply,    accumulate, put_row,  multiply,      multiply_shared, accumulate_once,
        list, free_absent, put,        multiply, rank_in_batch, free_weights};
    const struct gemmd_options options = {.size = sizeof options, .timeout_ms = PATIENCE_MS};
    int failures = gemmd_connect(victim.ipc_url, &options, &client) != GEMMD_OK;
    if (!client)
        client = connect_to(victim.ipc_url, PATIENCE_MS);
    before.present = false;
    for (size_t i = 0; i < COUNT_OF(script); i++)
        failures += take_step(script[i]);
    gemmd_close(client);
    return failures;
}

/* Run the exchange with allocation NUMBER of TARGET failing, and say whether it came to that. */
static bool exchange_failing(struct faults *target, long number, int *failures)
{
    const long blocks = faults->blocks;
    target->countdown = number;
    const int failed_calls = exchange();
    const bool reached = atomic_exchange(&target->countdown, 0) <= 0;
    assert_in_range(failed_calls, 0, reached);
    *failures += failed_calls;
    assert_int_equal(faults->blocks, blocks);

    struct gemmd *watcher = connect_to(victim.ipc_url, PATIENCE_MS);
    await_idle(watcher);
    assert_int_equal(read_counter(watcher, "resident_bytes"), 0);
    gemmd_close(watcher);
    return reached;
}

/* Returns the blocks that the daemon never freed. */
static long stop_daemon(void)
{
    assert_true(daemon_stop(&victim));
    return atomic_exchange(&daemon_faults->blocks, 0);
}

static void fail_each_allocation(struct faults *target)
{
    int failures = 0;
    long number = 1;
    /* The CUDA runtime, where it is linked in, keeps some to the end. */
    assert_true(daemon_start(&victim));
    const long idle_blocks = stop_daemon();
    assert_true(daemon_start(&victim));
    for (; exchange_failing(target, number, &failures); number++) {
        if (target == daemon_faults) {
            assert_int_equal(stop_daemon(), idle_blocks);
            assert_true(daemon_start(&victim));
        }
    }
    assert_int_equal(stop_daemon(), idle_blocks);
    print_message("%ld allocations, of which %d failed a call\n", number - 1, failures);
    assert_true(failures > 0);
}

static void any_allocation_of_the_library_may_fail(void **state)
{
    (void)state;
    fail_each_allocation(faults);
}

static void any_allocation_of_the_daemon_may_fail(void **state)
{
    (void)state;
    fail_each_allocation(daemon_faults);
}

static int clean_up(void **state)
{
    (void)state;
    if (victim.pid)
        daemon_stop(&victim);
    faults->countdown = daemon_faults->countdown = daemon_faults->blocks = 0;
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(any_allocation_of_the_library_may_fail, clean_up),
        cmocka_unit_test_teardown(any_allocation_of_the_daemon_may_fail, clean_up),
    };
    uint64_t seed = 1;
    exact_draw(x, ELEMENTS, &seed);
    daemon_faults = faults_of_children();
    return cmocka_run_group_tests(tests, NULL, NULL);
}
