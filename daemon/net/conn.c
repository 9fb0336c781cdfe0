#include "daemon/net/conn.h"

#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "daemon/base/container.h"
#include "daemon/net/peer.h"
#include "engine/base/arith.h"
#include "proto/wire/socket.h"

/* Connections that may wait to be told why they are not served. Further ones are just closed. */
#define MAX_TURNED_AWAY 64
/* Descriptors, for regions and for refusals. */
#define MOST_KEPT_BACK 128

static void on_turn(uv_idle_t *turn);

void conn_wake(struct conn *conn)
{
    if (conn->woken)
        return;
    conn->woken = true;
    TAILQ_INSERT_TAIL(&conn->conns->woken, conn, woken_link);
    uv_idle_start(&conn->conns->turn, on_turn);
}

static void wake(void *conn)
{
    conn_wake(conn);
}

int conn_queued_bytes(const struct conn *conn, unsigned long queue)
{
    int bytes = 0;
    return ioctl(conn->fd, queue, &bytes) == 0 ? bytes : 0;
}

static bool has_input(void *context)
{
    const struct conn *conn = context;
    return reader_is_midway(&conn->reader) || tls_has_input(conn->tls) ||
           conn_queued_bytes(conn, SIOCINQ) > 0;
}

static void forget_wake(struct conn *conn)
{
    if (!conn->woken)
        return;
    conn->woken = false;
    TAILQ_REMOVE(&conn->conns->woken, conn, woken_link);
}

bool conn_is_open(const struct conn *conn)
{
    return conn->fd >= 0;
}

static void on_closed(uv_handle_t *handle)
{
    struct conn *conn = handle->data;
    conn->closed = true;
    conn_end_write(conn);
}

void conn_close_socket(struct conn *conn, int fd)
{
    tls_shutdown(conn->tls);
    tls_free(conn->tls);
    conn->tls = NULL;
    certificate_unref(conn->certificate);
    conn->handshake = HANDSHAKE_NONE;
    close(fd);
}

void conn_close(struct conn *conn)
{
    if (!conn_is_open(conn))
        return;
    --*(conn->reader.turned_away ? &conn->conns->turned_away : &conn->conns->served);
    uv_close((uv_handle_t *)&conn->poll, on_closed);
    if (conn->handshake == HANDSHAKE_QUEUED)
        TAILQ_REMOVE(&conn->conns->handshakes.queue, conn, handshake_link);
    if (conn->handshake != HANDSHAKE_RUNS)
        conn_close_socket(conn, conn->fd);
    conn->fd = -1;
    reader_end(&conn->reader);
    session_abandon(&conn->session);
}

int conn_bytes_at_risk(const struct conn *conn)
{
    const bool at_risk = conn->reader.transport != TRANSPORT_IPC &&
                         conn->reader.state == READER_ENDED && !conn->peer_done;
    return at_risk ? conn_queued_bytes(conn, SIOCOUTQ) : 0;
}

void conn_close_if_finished(struct conn *conn)
{
    if (conn->reader.state == READER_ENDED && STAILQ_EMPTY(&conn->sending) &&
        session_is_idle(&conn->session) && conn_bytes_at_risk(conn) == 0)
        conn_close(conn);
}

static void on_alarm(uv_timer_t *alarm)
{
    conn_wake(CONTAINER_OF(alarm, struct conn, alarm));
}

static void set_alarm(struct conn *conn)
{
    if (conn->session.alarm_ns == NEVER)
        return;
    const int64_t left_ns = max_i64(conn->session.alarm_ns - clock_ns(), 0);
    uv_timer_start(&conn->alarm, on_alarm, (uint64_t)(left_ns / NS_PER_MS) + 1, 0);
}

static void on_alarm_closed(uv_handle_t *alarm)
{
    free(CONTAINER_OF(alarm, struct conn, alarm));
}

static void free_if_unused(struct conn *conn)
{
    if (!conn->closed || conn->handshake == HANDSHAKE_RUNS || !session_is_idle(&conn->session))
        return;
    session_fini(&conn->session);
    forget_wake(conn);
    TAILQ_REMOVE(&conn->conns->all, conn, link);
    uv_close((uv_handle_t *)&conn->alarm, on_alarm_closed);
}

static void serve(struct conn *conn)
{
    if (!conn_is_open(conn)) {
        session_abandon(&conn->session);
        set_alarm(conn);
        free_if_unused(conn);
        return;
    }
    session_advance(&conn->session);
    set_alarm(conn);
    conn_take_requests(conn);
    conn_read_decrypted(conn);
    conn_send_answers(conn);
    conn_close_if_finished(conn);
}

static void serve_woken(struct conns *conns)
{
    /* Those woken meanwhile join behind LAST, and wait for the next turn. */
    const struct conn *last = TAILQ_LAST(&conns->woken, conn_list);
    for (struct conn *conn = TAILQ_FIRST(&conns->woken), *next; conn; conn = next) {
        next = conn == last ? NULL : TAILQ_NEXT(conn, woken_link);
        forget_wake(conn);
        serve(conn);
    }
}

static void on_turn(uv_idle_t *turn)
{
    struct conns *conns = CONTAINER_OF(turn, struct conns, turn);
    serve_woken(conns);
    conns_run_io(conns);
    if (TAILQ_EMPTY(&conns->woken))
        uv_idle_stop(turn);
}

/* This comes before libuv lets go of closed sockets, so no planned I/O outlives its connection. */
static void on_polled(uv_check_t *polled)
{
    conns_run_io(CONTAINER_OF(polled, struct conns, polled));
}

void conns_answer_finished(struct conns *conns)
{
    if (mpsc_list_is_empty(&conns->service->finished))
        return;
    session_collect(conns->service);
    serve_woken(conns);
}

void conns_init(struct conns *conns, uv_loop_t *loop, struct service *service,
                struct thread_pool *io_threads, int64_t stall_timeout_ms)
{
    /* The I/O buffers take no memory until they are used. */
    memset(conns, 0, offsetof(struct conns, io_buffers));
    conns->service = service;
    conns->io_threads = io_threads;
    conns->stall_timeout_ms = stall_timeout_ms;
    TAILQ_INIT(&conns->all);
    TAILQ_INIT(&conns->woken);
    TAILQ_INIT(&conns->handshakes.queue);
    uv_idle_init(loop, &conns->turn);
    uv_check_init(loop, &conns->polled);
    uv_check_start(&conns->polled, on_polled);
}

bool conns_are_full(const struct conns *conns)
{
    return conns->served >= conns->service->limits.max_connections;
}

/* The kernel hands out the lowest free number, so all below FD are in use. */
static bool is_kept_back(int fd)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) != 0 || files.rlim_cur == RLIM_INFINITY)
        return false;
    const int64_t limit = (int64_t)files.rlim_cur;
    return fd >= limit - min_i64(limit / 8, MOST_KEPT_BACK);
}

static enum status check_seats(const struct conn *conn, struct error *error)
{
    if (conns_are_full(conn->conns))
        return error_set(error, STATUS_BUSY, NULL,
                         "the daemon already serves max_connections; see --max-connections");
    if (is_kept_back(conn->fd))
        return error_set(error, STATUS_BUSY, NULL, DESCRIPTORS_USED_UP);
    return STATUS_OK;
}

/* Count CONN, which has just been accepted, as served or as turned away. */
static void seat(struct conn *conn, bool is_private)
{
    struct conns *conns = conn->conns;
    if (check_seats(conn, &conn->refusal) != STATUS_OK) {
        conns->service->totals.refused++;
        conns->has_refused = true;
    } else if (is_private) {
        peer_check_user(conn->fd, &conn->refusal);
    }
    if (conn->refusal.status != STATUS_OK)
        conn->reader.turned_away = &conn->refusal;
    ++*(conn->reader.turned_away ? &conns->turned_away : &conns->served);
    conn->accepted_ms = uv_now(conn->poll.loop);
}

void conns_add(struct conns *conns, int fd, enum transport transport,
               struct certificate *certificate, bool is_private)
{
    struct conn *conn = malloc(sizeof *conn);
    if (conn)
        memset(conn, 0, offsetof(struct conn, reader));
    if (!conn || uv_poll_init(conns->turn.loop, &conn->poll, fd) != 0) {
        free(conn);
        close(fd);
        return;
    }
    uv_timer_init(conns->turn.loop, &conn->alarm);
    conn->fd = fd;
    conn->poll.data = conn;
    conn->conns = conns;
    TAILQ_INSERT_TAIL(&conns->all, conn, link);
    STAILQ_INIT(&conn->sending);
    session_init(&conn->session, conns->service, wake, conn);
    conn->session.has_input = has_input;
    reader_init(&conn->reader, &conn->session, transport);
    seat(conn, is_private);
    if (conns->turned_away > MAX_TURNED_AWAY) {
        conn_close(conn);
        return;
    }
    socket_tune(fd, transport);
    if (transport == TRANSPORT_TLS)
        conn_begin_handshake(conn, certificate);
    else
        conn_greet(conn);
    conn_wake(conn);
}

void conns_drain(struct conns *conns)
{
    for (struct conn *conn = TAILQ_FIRST(&conns->all); conn; conn = TAILQ_NEXT(conn, link)) {
        reader_end(&conn->reader);
        conn_wake(conn);
    }
}

void conns_close(struct conns *conns)
{
    for (struct conn *conn = TAILQ_FIRST(&conns->all); conn; conn = TAILQ_NEXT(conn, link))
        conn_close(conn);
}
