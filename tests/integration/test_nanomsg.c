/* Stock libnanomsg as the client, on both transports. libgemmd's encoder and reader make and read
 * the bodies; all of the framing is libnanomsg's own. */
#include <nanomsg/nn.h>
#include <nanomsg/reqrep.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "client/message.h"
#include "client/value.h"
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
    message_payload(&message, "data", walk_flat(values, rows * (int64_t)sizeof *values));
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
    usleep(4 * RESEND_MS * 1000);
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
    };
    return daemon_run_tests(tests, COUNT_OF(tests), "--max-message=4M");
}
