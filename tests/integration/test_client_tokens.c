/* libgemmd against a daemon that has tokens. */
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/lib/daemon.h"

#define ROWS 100000 /* far more than an unbound connection may send */
#define FIRST "the-first-token-of-alice"
#define SECOND "the-second-token-of-alice"

static char daemon_file[] = "/tmp/gemmd-tokens-XXXXXX";
static char client_file[] = "/tmp/gemmd-token-XXXXXX";
static char flag[64];
static struct daemon guarded = {.backend = "cpu", .flag = flag};

static void write_file(const char *path, const char *text)
{
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    assert_true(fputs(text, file) >= 0);
    assert_int_equal(fclose(file), 0);
}

static int put_large(struct gemmd *client)
{
    static const float zeros[ROWS];
    const struct gemmd_tensor column = gemmd_matrix(GEMMD_F32, ROWS, 1, zeros);
    return gemmd_put(client, "large", &column);
}

static void the_option_serves_every_connection(void **state)
{
    (void)state;
    struct gemmd_options options = GEMMD_INIT(gemmd_options);
    struct gemmd *client;
    options.token = "wrong";
    assert_int_equal(gemmd_connect(guarded.ipc_url, &options, &client), GEMMD_EUNAUTHENTICATED);
    gemmd_close(client);
    options.token = FIRST;
    assert_int_equal(gemmd_connect(guarded.ipc_url, &options, &client), GEMMD_OK);
    void *shared;
    assert_ok(client, gemmd_buffer_alloc(client, 4096, &shared));
    assert_ok(client, gemmd_buffer_share(client, shared));

    const pid_t child = fork();
    if (child == 0)
        _exit(put_large(client));
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);

    daemon_kill(&guarded);
    assert_true(daemon_start(&guarded));
    assert_ok(client, put_large(client));
    gemmd_close(client);
}

static void a_rotated_file_is_read_again(void **state)
{
    (void)state;
    write_file(client_file, FIRST "\n");
    struct gemmd *client = connect_to(guarded.tcp_url, PATIENCE_MS);
    assert_ok(client, put_large(client));
    write_file(client_file, SECOND "\n");
    write_file(daemon_file, "alice " SECOND "\n");
    assert_int_equal(kill(guarded.pid, SIGHUP), 0);
    for (int ms = 0; ms < PATIENCE_MS && gemmd_list(client, NULL) == GEMMD_OK; ms++)
        usleep(1000);
    assert_string_equal(gemmd_error_field(client), "token");
    assert_ok(client, gemmd_free(client, "large"));
    gemmd_close(client);
}

static void once_holds_across_connections(void **state)
{
    (void)state;
    write_file(client_file, FIRST "\n");
    const struct gemmd_tensor one = gemmd_matrix(GEMMD_F32, 1, 1, (float[]){1});
    const struct gemmd_output kept = gemmd_output_resident("kept");
    struct gemmd_gemm_options options = GEMMD_INIT(gemmd_gemm_options);
    options.once = "step 1";
    for (int repeats = 0; repeats < 3; repeats++) {
        struct gemmd *client = connect_to(guarded.ipc_url, PATIENCE_MS);
        assert_ok(client, gemmd_gemm(client, &one, &one, &kept, &options, NULL));
        assert_int_equal(read_counter(client, "gemms"), 1);
        assert_int_equal(read_counter(client, "repeats"), repeats);
        gemmd_close(client);
    }
}

static int start(void **state)
{
    (void)state;
    write_file(daemon_file, "alice " FIRST "\n");
    return !daemon_start(&guarded);
}

static int stop(void **state)
{
    (void)state;
    return !daemon_stop(&guarded);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(the_option_serves_every_connection, start, stop),
        cmocka_unit_test_setup_teardown(a_rotated_file_is_read_again, start, stop),
        cmocka_unit_test_setup_teardown(once_holds_across_connections, start, stop),
    };
    if (close(mkstemp(daemon_file)) != 0 || close(mkstemp(client_file)) != 0)
        return 1;
    (void)snprintf(flag, sizeof flag, "--token-file=%s", daemon_file);
    unsetenv("GEMMD_TOKEN");
    setenv("GEMMD_TOKEN_FILE", client_file, 1);
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    unlink(daemon_file);
    unlink(client_file);
    return failures;
}
