/* Shared buffers, through the public API. The daemon's messages are too small for a LARGE matrix,
 * so a call on one succeeds only if its memory is shared. */
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "engine/base/arith.h"
#include "tests/lib/daemon.h"
#include "tests/lib/mock.h"

#define SMALL_MESSAGES "--max-message=64K"
#define SMALL INT64_C(24)
#define LARGE INT64_C(160)
#define MIB ((size_t)1 << 20)

static void *new_buffer(struct gemmd *client, size_t bytes)
{
    void *data;
    assert_ok(client, gemmd_buffer_alloc(client, bytes, &data));
    assert_int_equal((uintptr_t)data % 256, 0);
    return data;
}

/* Small whole numbers, so that products are exact. */
static float *new_floats(struct gemmd *client, int64_t count)
{
    float *data = new_buffer(client, (size_t)count * sizeof *data);
    for (int64_t i = 0; i < count; i++)
        data[i] = (float)((i * i + count) % 7 - 3);
    return data;
}

static float *copy_of(const float *data, int64_t count)
{
    float *copy = malloc((size_t)count * sizeof *copy);
    assert_non_null(copy);
    return memcpy(copy, data, (size_t)count * sizeof *copy);
}

static int square(struct gemmd *client, int64_t n, const void *x, void *d)
{
    const struct gemmd_tensor input = gemmd_matrix(GEMMD_F32, n, n, x);
    const struct gemmd_output output = gemmd_output_matrix(GEMMD_F32, n, n, d);
    return gemmd_gemm(client, &input, &input, &output, NULL, NULL);
}

static bool is_square(int64_t n, const float *x, const float *d)
{
    for (int64_t i = 0; i < n * n; i++) {
        float sum = 0;
        for (int64_t k = 0; k < n; k++)
            sum += x[i / n * n + k] * x[k * n + i % n];
        if (d[i] != sum)
            return false;
    }
    return true;
}

static void check_square(struct gemmd *client, int64_t n, const float *x, float *d)
{
    memset(d, 0xff, (size_t)(n * n) * sizeof *d);
    assert_ok(client, square(client, n, x, d));
    assert_true(is_square(n, x, d));
}

static void check_new_square(struct gemmd *client, int64_t n)
{
    check_square(client, n, new_floats(client, n * n), new_floats(client, n * n));
}

/* A product with every operand, each in a different arrangement, all cut from MEMORY. */
static void multiply_with_everything(struct gemmd *client, float *memory)
{
    const int64_t padded[] = {40, 1};
    const int64_t by_column[] = {1, 9};
    struct gemmd_tensor a = gemmd_matrix(GEMMD_F32, 5, 7, memory + 1);
    struct gemmd_tensor b = gemmd_matrix(GEMMD_F32, 6, 7, memory + 300);
    struct gemmd_tensor c = gemmd_matrix(GEMMD_F32, 5, 6, memory + 400);
    const struct gemmd_tensor bias = gemmd_matrix(GEMMD_F32, 1, 6, memory + 500);
    const struct gemmd_tensor scale_a = gemmd_matrix(GEMMD_F32, 5, 1, memory + 510);
    const struct gemmd_tensor scale_b = gemmd_matrix(GEMMD_F32, 1, 6, memory + 520);
    const struct gemmd_tensor alpha = gemmd_matrix(GEMMD_F32, 1, 1, memory + 530);
    const struct gemmd_tensor beta = gemmd_matrix(GEMMD_F32, 1, 1, memory + 531);
    struct gemmd_output d = gemmd_output_matrix(GEMMD_F32, 5, 6, memory + 601);
    a.strides = padded;
    b.flags = GEMMD_TRANSPOSE;
    c.layout = GEMMD_LAYOUT_COL;
    d.strides = by_column;
    memory[530] = 2;
    memory[531] = -3;
    const struct gemmd_gemm_options options = {.size = sizeof options,
                                               .c = &c,
                                               .bias = &bias,
                                               .scale_a = &scale_a,
                                               .scale_b = &scale_b,
                                               .alpha_tensor = &alpha,
                                               .beta_tensor = &beta,
                                               .deadline_ms = PATIENCE_MS};
    assert_ok(client, gemmd_gemm(client, &a, &b, &d, &options, NULL));
}

static void every_operand_acts_as_ordinary_memory(void **state)
{
    (void)state;
    const char *urls[] = {test_daemon.ipc_url, test_daemon.tcp_url};
    for (size_t i = 0; i < COUNT_OF(urls); i++) {
        struct gemmd *client = connect_to(urls[i], PATIENCE_MS);
        float *shared = new_floats(client, 1000);
        float *ordinary = copy_of(shared, 1000);
        assert_code(client, gemmd_buffer_share(client, shared + 999),
                    i == 0 ? GEMMD_OK : GEMMD_EUNSUPPORTED);
        multiply_with_everything(client, shared);
        multiply_with_everything(client, ordinary);
        assert_memory_equal(shared, ordinary, 1000 * sizeof *shared);
        free(ordinary);
        gemmd_close(client);
    }
}

static void only_shared_bytes_can_exceed_a_message(void **state)
{
    (void)state;
    float *x = new_floats(test_client, LARGE * LARGE);
    float *d = new_floats(test_client, LARGE * LARGE);
    float *ordinary = copy_of(x, LARGE * LARGE);
    check_square(test_client, LARGE, x, d);
    assert_code(test_client, square(test_client, LARGE, ordinary, d), GEMMD_ETOO_LARGE);
    check_square(test_client, LARGE, x, ordinary);
    free(ordinary);

    const struct gemmd_tensor input = gemmd_matrix(GEMMD_F32, LARGE, LARGE, x);
    const struct gemmd_tensor resident = gemmd_resident("x");
    const struct gemmd_output output = gemmd_output_matrix(GEMMD_F32, LARGE, LARGE, d);
    struct gemmd_call *put, *get;
    assert_ok(test_client, gemmd_submit_put(test_client, "x", &input, &put));
    assert_ok(test_client, gemmd_submit_get(test_client, &resident, &output, &get));
    assert_ok(test_client, gemmd_wait(test_client, get, NULL));
    assert_ok(test_client, gemmd_wait(test_client, put, NULL));
    assert_memory_equal(d, x, LARGE * LARGE * sizeof *x);
    assert_ok(test_client, gemmd_free(test_client, "x"));
}

static void an_output_may_overlap_its_inputs(void **state)
{
    (void)state;
    for (int64_t shift = -5; shift <= 5; shift += 5) {
        float *x = new_floats(test_client, SMALL * SMALL + 10) + 5;
        float *before = copy_of(x, SMALL * SMALL);
        assert_ok(test_client, square(test_client, SMALL, x, x + shift));
        assert_true(is_square(SMALL, before, x + shift));
        free(before);
    }
}

static void c_is_updated_in_place(void **state)
{
    (void)state;
    for (uint64_t flags = 0; flags <= GEMMD_TRANSPOSE; flags++) {
        const float *x = new_floats(test_client, LARGE * LARGE);
        float *sum = new_floats(test_client, LARGE * LARGE);
        const struct gemmd_tensor input = gemmd_matrix(GEMMD_F32, LARGE, LARGE, x);
        const struct gemmd_output d = gemmd_output_matrix(GEMMD_F32, LARGE, LARGE, sum);
        struct gemmd_tensor c = gemmd_matrix(GEMMD_F32, LARGE, LARGE, sum);
        c.flags = flags;
        const struct gemmd_gemm_options options = {.size = sizeof options, .c = &c};
        assert_ok(test_client, gemmd_gemm(test_client, &input, &input, &d, &options, NULL));
        for (int64_t i = 0; i < LARGE * LARGE; i++)
            sum[i] -= x[flags ? i % LARGE * LARGE + i / LARGE : i];
        assert_true(is_square(LARGE, x, sum));
    }
}

static void misaligned_elements_travel_inline(void **state)
{
    (void)state;
    const size_t bytes = SMALL * SMALL * sizeof(float);
    float *x = new_floats(test_client, SMALL * SMALL);
    float *d = new_floats(test_client, SMALL * SMALL);
    char *odd = (char *)new_buffer(test_client, 2 * bytes + 1) + 1;
    assert_ok(test_client, square(test_client, SMALL, memcpy(odd, x, bytes), odd + bytes));
    assert_true(is_square(SMALL, x, memcpy(d, odd + bytes, bytes)));
}

static void nothing_lands_outside_an_output(void **state)
{
    (void)state;
    struct gemmd *client = test_client;
    float *x = new_floats(client, SMALL * SMALL);
    float *d = new_floats(client, SMALL * SMALL);
    assert_refused(client, square(client, SMALL, x + 1, d), GEMMD_EINVALID, "a");
    assert_refused(client, square(client, SMALL, x, d + 1), GEMMD_EINVALID, "out");
    assert_refused(client, square(client, SMALL, x, x + 1), GEMMD_EINVALID, "out");

    const struct gemmd_tensor input = gemmd_matrix(GEMMD_F32, SMALL, SMALL, x);
    const struct gemmd_output one_row = gemmd_output_matrix(GEMMD_F32, 1, SMALL, d);
    assert_refused(client, gemmd_gemm(client, &input, &input, &one_row, NULL, NULL), GEMMD_EINVALID,
                   "out.shape");
    assert_refused(client, gemmd_get(client, &input, &one_row), GEMMD_EINVALID, "out.shape");
    assert_memory_equal(d, x, SMALL * SMALL * sizeof *x);
}

static void bad_arguments_are_refused(void **state)
{
    (void)state;
    struct gemmd *client = test_client;
    void *data = &data;
    assert_code(client, gemmd_buffer_alloc(client, SIZE_MAX, &data), GEMMD_ENO_MEMORY);
    assert_null(data);
    assert_code(client, gemmd_buffer_alloc(client, (size_t)1 << 55, &data), GEMMD_ENO_MEMORY);
    assert_ok(client, gemmd_buffer_free(client, NULL));
    assert_refused(client, gemmd_buffer_free(client, &data), GEMMD_EINVALID, "data");
    assert_refused(client, gemmd_buffer_share(client, &data), GEMMD_EINVALID, "data");
    char *buffer = new_buffer(client, 8);
    assert_ptr_not_equal(new_buffer(client, 0), new_buffer(client, 0));
    assert_refused(client, gemmd_buffer_free(client, buffer + 1), GEMMD_EINVALID, "data");
    assert_ok(client, gemmd_buffer_free(client, buffer));
    assert_refused(client, gemmd_buffer_free(client, buffer), GEMMD_EINVALID, "data");

    const struct gemmd_tensor one = gemmd_matrix(GEMMD_F32, 1, 1, &(float){1});
    const struct gemmd_output d = gemmd_output_matrix(GEMMD_F32, 1, 1, &(float){0});
    const struct gemmd_gemm_options options = {.size = sizeof options, .deadline_ms = -1};
    assert_refused(client, gemmd_gemm(client, &one, &one, &d, &options, NULL), GEMMD_EINVALID,
                   "deadline_ms");
}

static void a_restarted_daemon_gets_the_buffers_again(void **state)
{
    (void)state;
    struct daemon daemon = {.backend = "cpu", .flag = SMALL_MESSAGES};
    assert_true(daemon_start(&daemon));
    struct gemmd *client = connect_to(daemon.ipc_url, PATIENCE_MS);
    /* Attached first, so that the others have different ids after the restart. */
    assert_ok(client, gemmd_buffer_share(client, new_buffer(client, 2 * MIB)));
    float *x = new_floats(client, LARGE * LARGE);
    float *d = new_floats(client, LARGE * LARGE);
    check_square(client, LARGE, x, d);
    daemon_kill(&daemon);
    assert_code(client, square(client, LARGE, x, d), GEMMD_ECONNECT);
    float *made_meanwhile = new_floats(client, LARGE * LARGE);
    assert_true(daemon_start(&daemon));
    check_square(client, LARGE, x, d);
    check_square(client, LARGE, x, made_meanwhile);
    gemmd_close(client);
    assert_true(daemon_stop(&daemon));
}

static void a_child_uses_old_buffers_and_has_its_own_new_ones(void **state)
{
    (void)state;
    const size_t bytes = LARGE * LARGE * sizeof(float);
    struct gemmd *client = connect_to(test_daemon.ipc_url, PATIENCE_MS);
    float *x = new_floats(client, LARGE * LARGE);
    float *d = new_floats(client, LARGE * LARGE);
    assert_ok(client, gemmd_buffer_share(client, x));
    const pid_t child = fork();
    if (child == 0) {
        void *own;
        _exit(gemmd_buffer_alloc(client, bytes, &own) || square(client, LARGE, x, own) ||
              !is_square(LARGE, x, own) || square(client, LARGE, x, d) ||
              gemmd_buffer_free(client, x));
    }
    float *own = new_floats(client, LARGE * LARGE);
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    assert_true(is_square(LARGE, x, d));
    assert_memory_equal(own, x, bytes);
    check_square(client, LARGE, x, own);
    gemmd_close(client);
}

static void buffers_work_without_a_memfd(void **state)
{
    (void)state;
    struct gemmd *client = connect_to(test_daemon.ipc_url, PATIENCE_MS);
    struct rlimit usual;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){MIB, usual.rlim_max}), 0);
    void *data;
    const int code = gemmd_buffer_alloc(client, 1, &data);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &usual), 0);
    assert_ok(client, code);
    assert_code(client, gemmd_buffer_share(client, data), GEMMD_EUNSUPPORTED);
    check_new_square(client, SMALL);
    gemmd_close(client);
}

/* ---- With a mock, which counts the requests ---- */

static const struct bytes region_7 = BYTES("\x82\xa2ok\xc3\xa6region\x07");

static void accept_all(uint32_t id)
{
    mock_reply(id, region_7);
}

static void many_buffers_need_few_regions(void **state)
{
    (void)state;
    static uint32_t *buffers[20000];
    mock.answer = accept_all;
    struct gemmd *client = connect_to(mock.url, PATIENCE_MS);
    for (uint32_t round = 1; round <= 3; round++) {
        for (uint32_t i = 0; i < COUNT_OF(buffers); i += round) {
            const uint32_t words = 1 + (i * 37 + round * 101) % 500;
            assert_ok(client, gemmd_buffer_free(client, buffers[i]));
            buffers[i] = new_buffer(client, words * sizeof **buffers);
            for (uint32_t word = 0; word < words; word++)
                buffers[i][word] = word == 0 ? words : i;
            assert_ok(client, gemmd_buffer_share(client, buffers[i]));
        }
    }
    const int attached = mock.requests;
    assert_in_range(attached, 2, 8);
    for (uint32_t i = 0; i < COUNT_OF(buffers); i++) {
        for (uint32_t word = 1; word < buffers[i][0]; word++)
            assert_int_equal(buffers[i][word], i);
        assert_ok(client, gemmd_buffer_free(client, buffers[i]));
    }
    /* All are detached but a spare, which serves from now on. */
    for (int i = 0; i < 10; i++) {
        void *data = new_buffer(client, MIB);
        assert_ok(client, gemmd_buffer_share(client, data));
        assert_ok(client, gemmd_buffer_free(client, data));
    }
    assert_int_equal(mock.requests, 2 * attached - 1);
    gemmd_close(client);
}

static void a_small_buffer_does_not_keep_a_huge_one_attached(void **state)
{
    (void)state;
    mock.answer = accept_all;
    struct gemmd *client = connect_to(mock.url, PATIENCE_MS);
    void *huge = new_buffer(client, 65 * MIB);
    new_buffer(client, 1);
    assert_ok(client, gemmd_buffer_share(client, huge));
    assert_ok(client, gemmd_buffer_free(client, huge));
    assert_int_equal(mock.requests, 2);
    gemmd_close(client);
}

static void refuse_the_first(uint32_t id)
{
    static const struct bytes refusal = BYTES("\x82\xa2ok\xc2\xa5"
                                              "error\x81\xa4"
                                              "code\xa9too_large");
    mock_reply(id, mock.requests == 1 ? refusal : region_7);
}

static void a_refused_buffer_travels_inline(void **state)
{
    (void)state;
    mock.answer = refuse_the_first;
    struct gemmd *client = connect_to(mock.url, PATIENCE_MS);
    const struct gemmd_tensor x = gemmd_matrix(GEMMD_F32, 50, 50, new_floats(client, 2500));
    for (int i = 0; i < 2; i++) {
        assert_ok(client, gemmd_put(client, "x", &x));
        assert_in_range(mock.request_bytes, 10000, 10200);
    }
    assert_int_equal(mock.requests, 3);
    assert_ok(client, gemmd_buffer_share(client, x.data));
    assert_ok(client, gemmd_put(client, "x", &x));
    assert_in_range(mock.request_bytes, 1, 200);
    gemmd_close(client);
}

static void hang_up_after_the_first(uint32_t id)
{
    if (mock.requests == 1)
        mock_reply(id, region_7);
    else
        mock_hang_up();
}

static void memory_of_a_lost_call_is_not_handed_out_again(void **state)
{
    (void)state;
    mock.answer = hang_up_after_the_first;
    struct gemmd *client = connect_to(mock.url, PATIENCE_MS);
    float *x = new_floats(client, 4);
    float *d = new_floats(client, 4);
    assert_ok(client, gemmd_buffer_free(client, d));
    assert_ptr_equal(new_floats(client, 4), d);
    assert_code(client, square(client, 2, x, d), GEMMD_EDISCONNECTED);
    assert_ok(client, gemmd_buffer_free(client, d));
    float *next = new_floats(client, 4);
    assert_ptr_not_equal(next, d);
    /* This time the attach is lost, before the product is sent. */
    assert_code(client, square(client, 2, x, next), GEMMD_ECONNECT);
    gemmd_close(client);
}

int main(void)
{
    const struct CMUnitTest with_mock[] = {
        cmocka_unit_test_setup_teardown(many_buffers_need_few_regions, mock_start, mock_stop),
        cmocka_unit_test_setup_teardown(a_small_buffer_does_not_keep_a_huge_one_attached,
                                        mock_start, mock_stop),
        cmocka_unit_test_setup_teardown(a_refused_buffer_travels_inline, mock_start, mock_stop),
        cmocka_unit_test_setup_teardown(memory_of_a_lost_call_is_not_handed_out_again, mock_start,
                                        mock_stop),
    };
    const struct CMUnitTest with_daemon[] = {
        cmocka_unit_test(every_operand_acts_as_ordinary_memory),
        cmocka_unit_test(only_shared_bytes_can_exceed_a_message),
        cmocka_unit_test(an_output_may_overlap_its_inputs),
        cmocka_unit_test(c_is_updated_in_place),
        cmocka_unit_test(misaligned_elements_travel_inline),
        cmocka_unit_test(nothing_lands_outside_an_output),
        cmocka_unit_test(bad_arguments_are_refused),
        cmocka_unit_test(a_restarted_daemon_gets_the_buffers_again),
        cmocka_unit_test(a_child_uses_old_buffers_and_has_its_own_new_ones),
        cmocka_unit_test(buffers_work_without_a_memfd),
    };
    const int failed = cmocka_run_group_tests(with_mock, NULL, NULL);
    return daemon_run_tests(with_daemon, COUNT_OF(with_daemon), SMALL_MESSAGES) || failed;
}
