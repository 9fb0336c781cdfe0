/* Noticing a TCP peer that has vanished. Both ends are this process's own, on loopback. */
#include "client/lib/net/dial.h"

#include <linux/filter.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "engine/base/clock.h"
#include "proto/wire/socket.h"
#include "tests/lib/unit.h"

#define PATIENCE_NS INT64_C(30000000000)

static int near_end, far_end;

static int connect_ends(void **state)
{
    (void)state;
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t bytes = sizeof address;
    const int listener = socket(AF_INET, SOCK_STREAM, 0);
    assert_int_equal(bind(listener, (struct sockaddr *)&address, bytes), 0);
    assert_int_equal(listen(listener, 1), 0);
    assert_int_equal(getsockname(listener, (struct sockaddr *)&address, &bytes), 0);
    struct url url = {
        .transport = TRANSPORT_TCP, .host = "127.0.0.1", .port = ntohs(address.sin_port)};
    assert_int_equal(
        dial(&url, clock_ns() + PATIENCE_NS, &near_end, &(struct url){0}, &(struct error){0}), 0);
    far_end = accept(listener, NULL, NULL);
    return close(listener);
}

static int close_ends(void **state)
{
    (void)state;
    return close(near_end) | close(far_end);
}

static void an_idle_connection_is_kept_alive(void **state)
{
    (void)state;
    int enabled = 0;
    assert_int_equal(
        getsockopt(near_end, SOL_SOCKET, SO_KEEPALIVE, &enabled, &(socklen_t){sizeof enabled}), 0);
    assert_true(enabled);
}

static void a_peer_that_only_does_not_read_is_not_silent(void **state)
{
    (void)state;
    static const char bytes[1 << 16];
    do {
        while (write(near_end, bytes, sizeof bytes) > 0)
            continue;
    } while (dial_poll(near_end, POLLOUT, clock_ns() + 1000000000) > 0);
    assert_false(socket_is_silent(near_end, 0));
}

static void a_peer_that_acknowledges_nothing_is_silent(void **state)
{
    (void)state;
    struct sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
    const struct sock_fprog program = {.len = 1, .filter = &drop};
    if (setsockopt(far_end, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof program) != 0)
        skip_because("the kernel refuses socket filters");
    assert_int_equal(write(near_end, "x", 1), 1);
    if (dial_poll(far_end, POLLIN, clock_ns() + 100000000) != 0)
        skip_because("the kernel ignores socket filters");
    const int64_t deadline_ns = clock_ns() + PATIENCE_NS;
    while (!socket_is_silent(near_end, 100)) {
        assert_true(clock_ns() < deadline_ns);
        poll(NULL, 0, 10);
    }
    assert_false(socket_is_silent(near_end, 60000));
}

#define WITH_ENDS(test) cmocka_unit_test_setup_teardown(test, connect_ends, close_ends)

int main(void)
{
    const struct CMUnitTest tests[] = {
        WITH_ENDS(an_idle_connection_is_kept_alive),
        WITH_ENDS(a_peer_that_only_does_not_read_is_not_silent),
        WITH_ENDS(a_peer_that_acknowledges_nothing_is_silent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
