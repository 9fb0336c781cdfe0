/* How libgemmd finds a daemon, loses it, and shares it with a child. Each test has its own daemon,
 * and the default socket is always that daemon's. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/lib/daemon.h"

static char directory[64]; /* of the socket */

static int start(void **state)
{
    (void)state;
    test_daemon = (struct daemon){.backend = "cpu"};
    if (!daemon_start(&test_daemon))
        return -1;
    (void)snprintf(directory, sizeof directory, "%s/gemmd", test_daemon.folder);
    setenv("XDG_RUNTIME_DIR", test_daemon.folder, 1);
    unsetenv("GEMMD_URL");
    test_client = connect_to(test_daemon.ipc_url, PATIENCE_MS);
    return 0;
}

static int stop(void **state)
{
    (void)state;
    gemmd_close(test_client);
    return daemon_stop(&test_daemon) ? 0 : -1;
}

static int submit_square(struct gemmd *client, float *x, struct gemmd_call **call)
{
    const struct gemmd_tensor a = gemmd_matrix(GEMMD_F32, 1, 1, x);
    const struct gemmd_output d = gemmd_output_matrix(GEMMD_F32, 1, 1, x);
    return gemmd_submit_gemm(client, &a, &a, &d, NULL, call);
}

static bool can_square(struct gemmd *client, float x)
{
    float y = x;
    struct gemmd_call *call;
    return !submit_square(client, &y, &call) && !gemmd_wait(client, call, NULL) && y == x * x;
}

static void assert_connect_fails(const char *url, int code, const char *text)
{
    struct gemmd *client;
    assert_int_equal(gemmd_connect(url, NULL, &client), code);
    assert_non_null(strstr(gemmd_error_message(client), text));
    assert_code(client, gemmd_hello(client, NULL), code);
    gemmd_close(client);
}

static void freeze_daemon(void)
{
    assert_int_equal(kill(test_daemon.pid, SIGSTOP), 0);
    assert_int_equal(waitpid(test_daemon.pid, NULL, WUNTRACED), test_daemon.pid);
}

static void url_then_environment_then_private_socket(void **state)
{
    (void)state;
    gemmd_close(connect_to(NULL, PATIENCE_MS));
    setenv("GEMMD_URL", "", 1);
    gemmd_close(connect_to(NULL, PATIENCE_MS));
    setenv("GEMMD_URL", "nonsense", 1);
    assert_connect_fails(NULL, GEMMD_EINVALID, "nonsense");
    gemmd_close(connect_to(test_daemon.tcp_url, PATIENCE_MS));
    setenv("GEMMD_URL", test_daemon.tcp_url, 1);
    gemmd_close(connect_to(NULL, PATIENCE_MS));
    assert_int_equal(read_counter(test_client, "connections_total"), 5);
}

static void a_path_stays_text_in_messages(void **state)
{
    (void)state;
    char url[128];
    (void)snprintf(url, sizeof url, "%s\nabsent", test_daemon.ipc_url);
    assert_connect_fails(url, GEMMD_ECONNECT, ".sock\\x0aabsent");
}

static void an_unsafe_default_directory_is_refused(void **state)
{
    (void)state;
    assert_int_equal(chmod(directory, 0777), 0);
    assert_connect_fails(NULL, GEMMD_ECONNECT, "other users can write");
    assert_int_equal(chmod(directory, 0700), 0);

    char moved[96];
    (void)snprintf(moved, sizeof moved, "%s-moved", directory);
    assert_int_equal(rename(directory, moved), 0);
    assert_int_equal(symlink(moved, directory), 0);
    assert_connect_fails(NULL, GEMMD_ECONNECT, "this user's own");
    assert_int_equal(read_counter(test_client, "connections_total"), 1);
}

static void a_default_directory_of_another_user_is_refused(void **state)
{
    (void)state;
    if (chown(directory, geteuid() + 1, (gid_t)-1) != 0)
        skip_because("only root can give a directory away");
    assert_connect_fails(NULL, GEMMD_ECONNECT, "this user's own");
}

static void a_restart_between_calls_goes_unnoticed(void **state)
{
    (void)state;
    daemon_kill(&test_daemon);
    assert_true(daemon_start(&test_daemon));
    assert_true(can_square(test_client, 3));
}

static void a_killed_daemon_fails_calls_and_none_is_repeated(void **state)
{
    (void)state;
    float x = 3;
    struct gemmd_call *first;
    struct gemmd_call *second;
    freeze_daemon();
    assert_ok(test_client, submit_square(test_client, &x, &first));
    daemon_kill(&test_daemon);
    /* This one writes to a closed socket, which must raise no SIGPIPE. */
    assert_code(test_client, submit_square(test_client, &x, &second), GEMMD_EDISCONNECTED);
    assert_code(test_client, gemmd_hello(test_client, NULL), GEMMD_ECONNECT);
    assert_connect_fails(test_daemon.ipc_url, GEMMD_ECONNECT, test_daemon.ipc_url);

    assert_true(daemon_start(&test_daemon));
    assert_code(test_client, gemmd_wait(test_client, first, NULL), GEMMD_EDISCONNECTED);
    assert_int_equal(read_counter(test_client, "gemms"), 0);
    assert_true(x == 3 && can_square(test_client, 4));
}

static void a_daemon_killed_under_a_pipeline_fails_every_call(void **state)
{
    (void)state;
    struct gemmd *clients[] = {test_client, connect_to(test_daemon.tcp_url, 0)};
    struct gemmd_call *calls[2][8];
    float *x[2];
    for (size_t i = 0; i < COUNT_OF(clients); i++) {
        assert_ok(clients[i], gemmd_buffer_alloc(clients[i], 1 << 20, (void **)&x[i]));
        (void)gemmd_buffer_share(clients[i], x[i]); /* TCP cannot */
        *x[i] = 3;
    }
    assert_int_equal(read_counter(test_client, "regions"), 1);
    freeze_daemon();
    for (size_t i = 0; i < COUNT_OF(clients); i++)
        for (size_t j = 0; j < COUNT_OF(calls[i]); j++)
            assert_ok(clients[i], submit_square(clients[i], x[i], &calls[i][j]));
    daemon_kill(&test_daemon);
    for (size_t i = 0; i < COUNT_OF(clients); i++)
        for (size_t j = 0; j < COUNT_OF(calls[i]); j++)
            assert_code(clients[i], gemmd_wait(clients[i], calls[i][j], NULL), GEMMD_EDISCONNECTED);
    assert_true(daemon_start(&test_daemon));
    assert_int_equal(read_counter(test_client, "gemms"), 0);
    assert_true(*x[0] == 3 && *x[1] == 3 && can_square(test_client, 4));
    gemmd_close(clients[1]);
}

static void a_child_has_its_own_connection(void **state)
{
    (void)state;
    float x = 3;
    struct gemmd_call *call;
    assert_ok(test_client, submit_square(test_client, &x, &call));
    const pid_t child = fork();
    bool right = child != 0 || gemmd_wait(test_client, call, NULL) == GEMMD_EDISCONNECTED;
    for (int i = 0; i < 50; i++)
        right = right && can_square(test_client, (float)(child ? i : 100 + i));
    if (child == 0) {
        gemmd_close(test_client);
        _exit(!right);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    assert_ok(test_client, gemmd_wait(test_client, call, NULL));
    assert_true(right && x == 9);
    assert_int_equal(read_counter(test_client, "connections_total"), 2);
}

static void a_child_keeps_descriptors_that_it_reused(void **state)
{
    (void)state;
    enum {
        DESCRIPTORS = 64
    };
    const pid_t child = fork();
    if (child == 0) {
        for (int fd = 3; fd < DESCRIPTORS; fd++)
            dup2(STDERR_FILENO, fd);
        bool right = can_square(test_client, 5);
        gemmd_close(test_client);
        for (int fd = 3; fd < DESCRIPTORS; fd++)
            right = right && close(fd) == 0;
        _exit(!right);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

static void closing_abandons_calls(void **state)
{
    (void)state;
    float x[] = {2, 3};
    struct gemmd_call *call;
    struct gemmd *client = connect_to(test_daemon.tcp_url, PATIENCE_MS);
    assert_ok(client, submit_square(client, &x[0], &call));
    assert_true(can_square(client, 7));
    assert_ok(client, submit_square(client, &x[1], &call));
    gemmd_close(client);
    assert_true(can_square(test_client, 8) && x[1] == 3);
}

/* Near max_flops, in little memory. */
static struct gemmd_call *submit_long_work(struct gemmd *client, const char *name)
{
    struct gemmd_tensor x = {.size = sizeof x, .dtype = GEMMD_F32, .rank = 4, .fill = &(double){1}};
    struct gemmd_tensor w = x;
    memcpy(x.shape, (int64_t[]){1, 512, 512, 16}, sizeof x.shape);
    memcpy(w.shape, (int64_t[]){128, 224, 224, 16}, sizeof w.shape);
    const struct gemmd_output d = gemmd_output_resident(name);
    struct gemmd_call *call;
    assert_ok(client, gemmd_submit_conv2d(client, &x, &w, NULL, &d, NULL, &call));
    return call;
}

static void cancel_stops_one_call(void **state)
{
    (void)state;
    struct gemmd_call *first = submit_long_work(test_client, "first");
    struct gemmd_call *second = submit_long_work(test_client, "second");
    assert_ok(test_client, gemmd_cancel(test_client, second));
    assert_ok(test_client, gemmd_cancel(test_client, second));
    assert_code(test_client, gemmd_wait(test_client, second, NULL), GEMMD_ECANCELLED);
    /* On the same connection, `stats` would wait for the write. */
    struct gemmd *watcher = connect_to(test_daemon.ipc_url, PATIENCE_MS);
    await_counter(watcher, "pending_requests", 1);
    gemmd_close(watcher);
    assert_ok(test_client, gemmd_cancel(test_client, first));
    assert_code(test_client, gemmd_wait(test_client, first, NULL), GEMMD_ECANCELLED);
    assert_string_equal(gemmd_code_name(GEMMD_ECANCELLED), "cancelled");
    await_idle(test_client);
    assert_int_equal(read_counter(test_client, "resident_tensors"), 0);
    assert_code(test_client, gemmd_cancel(test_client, NULL), GEMMD_EINVALID);
}

static void cancel_leaves_a_call_that_is_over(void **state)
{
    (void)state;
    float x = 3;
    struct gemmd_call *call;
    assert_ok(test_client, submit_square(test_client, &x, &call));
    await_counter(test_client, "gemms", 1);
    assert_ok(test_client, gemmd_cancel(test_client, call));
    assert_ok(test_client, gemmd_wait(test_client, call, NULL));
    assert_true(x == 9);

    call = submit_long_work(test_client, "lost");
    daemon_kill(&test_daemon);
    assert_code(test_client, gemmd_cancel(test_client, call), GEMMD_EDISCONNECTED);
    assert_ok(test_client, gemmd_cancel(test_client, call)); /* without connecting */
    assert_code(test_client, gemmd_wait(test_client, call, NULL), GEMMD_EDISCONNECTED);
    assert_true(daemon_start(&test_daemon));
}

/* The drop-in BLAS gives up in these two ways. */
static void closing_or_a_timeout_stops_work(void **state)
{
    (void)state;
    const char *urls[] = {test_daemon.ipc_url, test_daemon.tcp_url};
    for (size_t i = 0; i < COUNT_OF(urls); i++) {
        struct gemmd *client = connect_to(urls[i], 1000);
        struct gemmd_call *call = submit_long_work(client, "late");
        assert_code(client, gemmd_wait(client, call, NULL), GEMMD_ETIMEOUT);
        await_idle(test_client);
        /* More than the daemon reads ahead. */
        for (int count = 0; count < 270; count++)
            submit_long_work(client, "unwanted");
        await_counter(test_client, "pending_requests", 256);
        gemmd_close(client);
        await_idle(test_client);
    }
    assert_int_equal(read_counter(test_client, "resident_tensors"), 0);
}

/* The linker sends the library's allocations through these. */
static int allocations_left = -1; /* before one fails */

#define WRAP(function, parameters, arguments)                                                      \
    void *__real_##function parameters;                                                            \
    void *__wrap_##function parameters;                                                            \
    void *__wrap_##function parameters                                                             \
    {                                                                                              \
        return allocations_left >= 0 && allocations_left-- == 0 ? NULL                             \
                                                                : __real_##function arguments;     \
    }

WRAP(malloc, (size_t bytes), (bytes))
WRAP(calloc, (size_t count, size_t bytes), (count, bytes))
WRAP(realloc, (void *old, size_t bytes), (old, bytes))

static void any_allocation_may_fail(void **state)
{
    (void)state;
    int failures = 0;
    for (bool failed = true; failed; failures += failed) {
        struct gemmd *client;
        allocations_left = failures;
        failed = gemmd_connect(test_daemon.ipc_url, NULL, &client) || !can_square(client, 3);
        assert_int_equal(failed, allocations_left < 0);
        allocations_left = -1;
        assert_int_equal(failed, strstr(gemmd_error_message(client), "memory") != NULL);
        assert_true(!client || can_square(client, 4));
        gemmd_close(client);
    }
    assert_true(failures > 5);
}

#define WITH_DAEMON(test) cmocka_unit_test_setup_teardown(test, start, stop)

int main(void)
{
    (void)signal(SIGPIPE, SIG_DFL);
    const struct CMUnitTest tests[] = {
        WITH_DAEMON(url_then_environment_then_private_socket),
        WITH_DAEMON(a_path_stays_text_in_messages),
        WITH_DAEMON(an_unsafe_default_directory_is_refused),
        WITH_DAEMON(a_default_directory_of_another_user_is_refused),
        WITH_DAEMON(a_restart_between_calls_goes_unnoticed),
        WITH_DAEMON(a_killed_daemon_fails_calls_and_none_is_repeated),
        WITH_DAEMON(a_daemon_killed_under_a_pipeline_fails_every_call),
        WITH_DAEMON(a_child_has_its_own_connection),
        WITH_DAEMON(a_child_keeps_descriptors_that_it_reused),
        WITH_DAEMON(closing_abandons_calls),
        WITH_DAEMON(cancel_stops_one_call),
        WITH_DAEMON(cancel_leaves_a_call_that_is_over),
        WITH_DAEMON(closing_or_a_timeout_stops_work),
        WITH_DAEMON(any_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
