/* Stock libnanomsg as the client, on both transports. libgemmd's encoder and reader make and read
 * the bodies; all of the framing is libnanomsg's own. */
#include <nanomsg/nn.h>
#include <nanomsg/reqrep.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/lib/net/message.h"
#include "client/lib/reply/value.h"
#include "tests/lib/daemon.h"

static int open_socket(const char *url)
{
    const int no_limit = -1;
    const int patience_ms = PATIENCE_MS;
    const int socket = nn_socket(AF_SP, NN_REQ);
    assert_true(socket >= 0);
    assert_int_equal(
        nn_setsockopt(socket, NN_SOL_SOCKET, NN_RCVMAXSIZE, &no_limit, sizeof no_limit), 0);
    assert_int_equal(
        nn_setsockopt(socket, NN_SOL_SOCKET, NN_RCVTIMEO, &patience_ms, sizeof patience_ms), 0);
    assert_true(nn_connect(socket, url) >= 0);
    return socket;
}

static struct gemmd_value *receive(int socket)
{
    void *received;
    const int size = nn_recv(socket, (void *)&received, NN_MSG, 0);
    assert_true(size > 0);
    char *text = memcpy(allocate(size + 1, 1), received, (size_t)size);
    nn_freemsg(received);
    struct gemmd_value *reply;
    struct error error;
    assert_int_equal(value_parse(text, (size_t)size, &reply, &error), GEMMD_OK);
    return reply;
}

static struct gemmd_value *call(int socket, const void *request, size_t bytes)
{
    assert_int_equal(nn_send(socket, request, bytes, 0), bytes);
    return receive(socket);
}

/* Multiply a column of ROWS values by the row [2]. */
static struct gemmd_value *double_column(int socket, const float *values, int64_t rows)
{
    struct message message;
    message_init(&message, OP_GEMM);
    message_open(&message, "a");
    message_text(&message, "dtype", "f32");
    message_ints(&message, "shape", (int64_t[]){rows, 1}, 2);
    message_payload(&message, "data", strided_iter_flat(values, rows * (int64_t)sizeof *values));
    write_raw(&message.text, values, (size_t)rows * sizeof *values);
    message_close(&message);
    message_open(&message, "b");
    message_text(&message, "dtype", "f32");
    message_ints(&message, "shape", (int64_t[]){1, 1}, 2);
    message_real(&message, "fill", 2);
    struct gemmd_value *reply = call(socket, message.text.data, message.text.size);
    message_fini(&message);
    return reply;
}

static void assert_doubles(int socket, int64_t rows)
{
    float *values = counting_floats(rows);
    struct gemmd_value *reply = double_column(socket, values, rows);
    for (int64_t i = 0; i < rows; i++)
        values[i] *= 2;
    const msgpack_object *data = value_object(reply, "d.data");
    assert_int_equal(data->type, MSGPACK_OBJECT_BIN);
    assert_int_equal(data->via.bin.size, (size_t)rows * sizeof *values);
    assert_memory_equal(data->via.bin.ptr, values, data->via.bin.size);
    gemmd_value_free(reply);
    free(values);
}

static void assert_error(struct gemmd_value *reply, const char *code)
{
    assert_string_equal(gemmd_value_text(reply, "error.code", ""), code);
    gemmd_value_free(reply);
}

static void products_small_and_large(void **state)
{
    const int socket = open_socket(*state);
    for (int64_t rows = 1; rows <= 600000; rows *= 9)
        assert_doubles(socket, rows);
    nn_close(socket);
}

/* A closed connection would make the socket send the same request for ever. */
static void errors_leave_the_connection_usable(void **state)
{
    const int64_t rows = 1 << 21;
    const int64_t connections = read_counter(test_client, "connections_total");
    const int socket = open_socket(*state);
    float *values = counting_floats(rows);
    assert_error(call(socket, "not MessagePack", 15), "invalid");
    assert_error(double_column(socket, values, rows), "too_large");
    assert_doubles(socket, 5);
    assert_int_equal(read_counter(test_client, "connections_total"), connections + 1);
    free(values);
    nn_close(socket);
}

#define RESEND_MS 100

/* Send total += 1 * 1 to a daemon that is stopped for several resend intervals, and return the
 * total, which starts at 0. ONCE may be NULL. */
static float add_one_while_resending(const char *url, const char *once)
{
    float total = 0;
    const struct gemmd_tensor zero = gemmd_matrix(GEMMD_F32, 1, 1, &total);
    assert_ok(test_client, gemmd_put(test_client, "total", &zero));
    struct message message;
    message_init(&message, OP_GEMM);
    if (once)
        message_text(&message, "once", once);
    for (int i = 0; i < 2; i++) {
        message_open(&message, i ? "b" : "a");
        message_text(&message, "dtype", "f32");
        message_ints(&message, "shape", (int64_t[]){1, 1}, 2);
        message_real(&message, "fill", 1);
        message_close(&message);
        message_open(&message, i ? "out" : "c");
        message_text(&message, "name", "total");
        message_close(&message);
    }

    const int socket = open_socket(url);
    assert_doubles(socket, 1);
    const int interval_ms = RESEND_MS;
    assert_int_equal(
        nn_setsockopt(socket, NN_REQ, NN_REQ_RESEND_IVL, &interval_ms, sizeof interval_ms), 0);
    kill(test_daemon.pid, SIGSTOP);
    waitpid(test_daemon.pid, NULL, WUNTRACED);
    nn_send(socket, message.text.data, message.text.size, 0);
    usleep(3 * RESEND_MS * 1000);
    /* A copy that crossed the reply would no longer repeat an unanswered request. */
    const int never_ms = PATIENCE_MS;
    nn_setsockopt(socket, NN_REQ, NN_REQ_RESEND_IVL, &never_ms, sizeof never_ms);
    usleep(3 * RESEND_MS * 1000);
    kill(test_daemon.pid, SIGCONT);
    struct gemmd_value *reply = receive(socket);
    assert_true(gemmd_value_int(reply, "ok", 0));
    gemmd_value_free(reply);
    message_fini(&message);

    /* On the same connection, this follows every copy. */
    message_init(&message, OP_LIST);
    gemmd_value_free(call(socket, message.text.data, message.text.size));
    message_fini(&message);
    nn_close(socket);
    const struct gemmd_tensor resident = gemmd_resident("total");
    const struct gemmd_output output = gemmd_output_matrix(GEMMD_F32, 1, 1, &total);
    assert_ok(test_client, gemmd_get(test_client, &resident, &output));
    return total;
}

static void resends_apply_once(void **state)
{
    for (int keyed = 0; keyed < 2; keyed++) {
        const int64_t repeats = read_counter(test_client, "repeats");
        assert_true(add_one_while_resending(*state, keyed ? "step" : NULL) == 1);
        assert_true(read_counter(test_client, "repeats") > repeats);
    }
}

#define CROWD 3
#define ROUNDS 20

static struct daemon crowd[CROWD];

static int start_crowd(void **state)
{
    (void)state;
    for (int i = 0; i < CROWD; i++) {
        crowd[i] = (struct daemon){.backend = "cpu", .flag = "--threads=1"};
        assert_true(daemon_start(&crowd[i]));
    }
    return 0;
}

/* The first one is restarted, so that it too can end in good order and remove its folder. */
static int stop_crowd(void **state)
{
    (void)state;
    daemon_kill(&crowd[0]);
    bool clean = daemon_start(&crowd[0]);
    for (int i = 0; i < CROWD; i++)
        clean &= daemon_stop(&crowd[i]);
    return clean ? 0 : -1;
}

static int64_t count_products(int member)
{
    struct gemmd *client = connect_to(crowd[member].ipc_url, PATIENCE_MS);
    const int64_t products = read_counter(client, "gemms");
    gemmd_close(client);
    return products;
}

/* Each request differs, and the members from FIRST on must take equal shares of them all. */
static void assert_spread(int socket, int first)
{
    int64_t before[CROWD];
    for (int i = first; i < CROWD; i++)
        before[i] = count_products(i);
    for (int rows = 1; rows <= ROUNDS * (CROWD - first); rows++)
        assert_doubles(socket, rows);
    int64_t total = 0;
    for (int i = first; i < CROWD; i++) {
        const int64_t share = count_products(i) - before[i];
        assert_in_range(share, ROUNDS - 1, ROUNDS + 1);
        total += share;
    }
    assert_int_equal(total, ROUNDS * (CROWD - first));
}

static void *kill_soon(void *daemon)
{
    usleep(3 * RESEND_MS * 1000);
    kill(((struct daemon *)daemon)->pid, SIGKILL);
    return NULL;
}

static void requests_spread_and_outlive_a_daemon(void **state)
{
    (void)state;
    const int socket = open_socket(crowd[0].tcp_url);
    /* So only the loss of a connection can cause a resend. */
    const int never_ms = 10 * PATIENCE_MS;
    assert_int_equal(nn_setsockopt(socket, NN_REQ, NN_REQ_RESEND_IVL, &never_ms, sizeof never_ms),
                     0);
    for (int i = 0; i < CROWD; i++) {
        assert_true(i == 0 || nn_connect(socket, crowd[i].tcp_url) >= 0);
        for (int tries = 0; count_products(i) == 0; tries++) {
            assert_in_range(tries, 0, PATIENCE_MS);
            assert_doubles(socket, 1);
        }
    }
    assert_spread(socket, 0);

    /* A stopped daemon takes its turn, and dies holding that request. */
    pthread_t killer;
    kill(crowd[0].pid, SIGSTOP);
    waitpid(crowd[0].pid, NULL, WUNTRACED);
    assert_int_equal(pthread_create(&killer, NULL, kill_soon, &crowd[0]), 0);
    assert_spread(socket, 1);
    pthread_join(killer, NULL);
    nn_close(socket);
}

#define DEVICE_URL "inproc://device"
#define ALICE "the-s3cret-of-alice"
#define BOB "the-s3cret-of-bob"

static struct daemon guarded;
static char token_flag[] = "--token-file=/tmp/gemmd-tokens-XXXXXX";

static int start_guarded(void **state)
{
    (void)state;
    char *path = strchr(token_flag, '/');
    const int fd = mkstemp(path);
    assert_true(dprintf(fd, "alice " ALICE "\nbob " BOB "\n") > 0);
    close(fd);
    guarded = (struct daemon){.backend = "cpu", .flag = token_flag};
    const bool started = daemon_start(&guarded);
    unlink(path);
    memset(path + strlen(path) - 6, 'X', 6);
    return started ? 0 : -1;
}

static int stop_guarded(void **state)
{
    (void)state;
    return daemon_stop(&guarded) ? 0 : -1;
}

static void *run_device(void *sockets)
{
    nn_device(((int *)sockets)[0], ((int *)sockets)[1]);
    return NULL;
}

/* Send OP with TOKEN, which may be NULL. A put stores FLOATS numbers as "w", and a free frees that.
 */
static struct gemmd_value *call_as(int socket, const char *token, enum op op, int64_t floats)
{
    struct message message;
    message_init(&message, op);
    if (token)
        message_text(&message, "token", token);
    if (op != OP_HELLO)
        message_text(&message, "name", "w");
    float *values = counting_floats(floats);
    if (op == OP_PUT) {
        message_open(&message, "tensor");
        message_text(&message, "dtype", "f32");
        message_ints(&message, "shape", &floats, 1);
        message_payload(&message, "data",
                        strided_iter_flat(values, floats * (int64_t)sizeof *values));
        write_raw(&message.text, values, (size_t)floats * sizeof *values);
    }
    struct gemmd_value *reply = call(socket, message.text.data, message.text.size);
    message_fini(&message);
    free(values);
    return reply;
}

static void a_device_shares_no_token(void **state)
{
    (void)state;
    const int64_t many = 100000;
    int ends[] = {nn_socket(AF_SP_RAW, NN_REP), nn_socket(AF_SP_RAW, NN_REQ)};
    assert_true(nn_bind(ends[0], DEVICE_URL) >= 0 && nn_connect(ends[1], guarded.tcp_url) >= 0);
    /* A device drops what it cannot pass on. */
    while (nn_get_statistic(ends[1], NN_STAT_CURRENT_CONNECTIONS) == 0)
        usleep(1000);
    pthread_t device;
    assert_int_equal(pthread_create(&device, NULL, run_device, ends), 0);
    const int alice = open_socket(DEVICE_URL);
    const int other = open_socket(DEVICE_URL);

    assert_error(call_as(alice, ALICE, OP_PUT, many), "unauthenticated");
    assert_error(call_as(alice, ALICE, OP_HELLO, 1), "");
    assert_error(call_as(alice, ALICE, OP_PUT, many), "");
    assert_error(call_as(other, NULL, OP_FREE, 1), "unauthenticated");
    assert_error(call_as(other, BOB, OP_PUT, many), "unauthenticated");
    assert_error(call_as(other, BOB, OP_FREE, 1), "not_found");
    assert_error(call_as(other, BOB, OP_PUT, many), "");
    assert_error(call_as(alice, ALICE, OP_FREE, 1), "");

    nn_close(alice);
    nn_close(other);
    nn_close(ends[0]);
    nn_close(ends[1]);
    pthread_join(device, NULL);
}

#define OVER(transport, test)                                                                      \
    {                                                                                              \
#test "_" #transport, test, .initial_state = test_daemon.transport##_url                   \
    }

#ifdef __SANITIZE_ADDRESS__
/* When a request has been resent, libnanomsg leaks surplus replies that it never hands over. */
__attribute__((visibility("default"))) const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void)
{
    return "leak:nn_chunk_alloc\n";
}
#endif

int main(void)
{
    const struct CMUnitTest tests[] = {
        OVER(tcp, products_small_and_large),
        OVER(ipc, products_small_and_large),
        OVER(tcp, resends_apply_once),
        OVER(tcp, errors_leave_the_connection_usable),
        OVER(ipc, errors_leave_the_connection_usable),
        cmocka_unit_test_setup_teardown(requests_spread_and_outlive_a_daemon, start_crowd,
                                        stop_crowd),
        cmocka_unit_test_setup_teardown(a_device_shares_no_token, start_guarded, stop_guarded),
    };
    return daemon_run_tests(tests, COUNT_OF(tests), "--max-message=4M");
}
