#include "daemon/conn.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/conn_state.h"
#include "daemon/container.h"
#include "daemon/descriptors.h"
#include "engine/model/arith.h"

/* Connections that may wait to be told `busy`. Further ones are just closed. */
#define MAX_TURNED_AWAY 64

static void on_turn(uv_idle_t *turn);

static void wake(void *context)
{
    struct conn *conn = context;
    if (conn->woken)
        return;
    conn->woken = true;
    TAILQ_INSERT_TAIL(&conn->conns->woken, conn, woken_link);
    uv_idle_start(&conn->conns->turn, on_turn);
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
    return !uv_is_closing(&conn->socket.handle);
}

static void on_closed(uv_handle_t *handle)
{
    struct conn *conn = handle->data;
    conn->closed = true;
    wake(conn);
}

void conn_close(struct conn *conn)
{
    if (!conn_is_open(conn))
        return;
    --*(conn->reader.turned_away ? &conn->conns->turned_away : &conn->conns->served);
    uv_close(&conn->socket.handle, on_closed);
    reader_end(&conn->reader);
    session_abandon(&conn->session);
}

/* Unlike uv_buf_init, keeps lengths above 4 GiB. */
static uv_buf_t buf_of(const void *data, size_t bytes)
{
    return (uv_buf_t){.base = (char *)data, .len = bytes};
}

static void end_write(struct conn *conn, int status)
{
    while (!STAILQ_EMPTY(&conn->sending)) {
        struct answer *answer = STAILQ_FIRST(&conn->sending);
        STAILQ_REMOVE_HEAD(&conn->sending, link);
        session_release(&conn->session, answer);
    }
    conn->writing = false;
    conn->total_writes++;
    if (status != 0)
        conn_close(conn);
    wake(conn);
}

static void on_written(uv_write_t *write, int status)
{
    end_write(CONTAINER_OF(write, struct conn, write), status);
}

/* What the socket takes at once spares libuv's queue, and the system call that its use costs. */
static void start_write(struct conn *conn, uv_buf_t *bufs, unsigned count)
{
    for (unsigned i = 0; i < count; i++) {
        conn->queued_bytes += (int64_t)bufs[i].len;
        conn->conns->service->metrics.sent_bytes += (int64_t)bufs[i].len;
    }
    size_t sent = (size_t)max_i64(uv_try_write(&conn->socket.stream, bufs, count), 0);
    for (; count > 0 && sent >= bufs->len; bufs++, count--)
        sent -= bufs->len;
    if (count == 0) {
        end_write(conn, 0);
        return;
    }
    *bufs = buf_of(bufs->base + sent, bufs->len - sent);
    conn->writing = true;
    const int status = uv_write(&conn->write, &conn->socket.stream, bufs, count, on_written);
    if (status != 0)
        end_write(conn, status);
}

static void send_answers(struct conn *conn)
{
    struct answers *ready = &conn->session.answers;
    uv_buf_t bufs[3 * WRITE_ANSWERS];
    unsigned count = 0;
    int64_t bytes = 0;
    for (int i = 0; i < WRITE_ANSWERS && bytes < WRITE_BYTES && !STAILQ_EMPTY(ready); i++) {
        struct answer *answer = STAILQ_FIRST(ready);
        STAILQ_REMOVE_HEAD(ready, link);
        STAILQ_INSERT_TAIL(&conn->sending, answer, link);

        const struct reply *reply = &answer->reply;
        const struct frame frame = {answer->id,
                                    (int64_t)(reply->head_bytes + reply->payload_bytes)};
        uint8_t *prefix = conn->prefixes[i];
        bufs[count++] = buf_of(prefix, frame_write(conn->reader.transport, &frame, prefix));
        bufs[count++] = buf_of(reply->head, reply->head_bytes);
        if (reply->payload_bytes > 0)
            bufs[count++] = buf_of(reply->payload, reply->payload_bytes);
        bytes += frame.body_bytes;
    }
    if (count > 0)
        start_write(conn, bufs, count);
}

static void on_alloc(uv_handle_t *handle, size_t suggested, uv_buf_t *buf)
{
    (void)suggested;
    struct conn *conn = handle->data;
    buf->base = reader_space(&conn->reader, &buf->len);
}

static void on_read(uv_stream_t *stream, ssize_t bytes, const uv_buf_t *buf);

static void set_reading(struct conn *conn, bool reading)
{
    if (reading == conn->reading)
        return;
    conn->reading = reading;
    if (!reading)
        uv_read_stop(&conn->socket.stream);
    else if (uv_read_start(&conn->socket.stream, on_alloc, on_read) != 0)
        conn_close(conn);
}

static void take_requests(struct conn *conn)
{
    const enum reader_result result = reader_run(&conn->reader);
    if (result == READER_BROKEN) {
        conn->conns->service->totals.broken++;
        reader_end(&conn->reader);
    }
    if (result == READER_BROKEN || result == READER_YIELDED)
        wake(conn);
    set_reading(conn, result == READER_HUNGRY && !conn->peer_done);
}

static void on_read(uv_stream_t *stream, ssize_t bytes, const uv_buf_t *buf)
{
    (void)buf;
    struct conn *conn = stream->data;
    struct conns *conns = conn->conns;
    if (bytes > 0) {
        conns->service->metrics.received_bytes += bytes;
        reader_fill(&conn->reader, (size_t)bytes);
        if (conn->reader.transport == TRANSPORT_IPC &&
            !descriptors_collect(&conn->socket.pipe, &conn->session.inbox))
            conn_close(conn);
        else
            take_requests(conn);
    } else if (bytes == UV_EOF) {
        conn->peer_done = true;
        reader_end(&conn->reader);
        wake(conn);
    } else if (bytes < 0) {
        conn_close(conn);
    }
    /* One poll can find a thousand requests. Answering as it goes, not after all are read, keeps
     * few buffers in use, and those in the cache. */
    if (conns->service->finished) {
        session_collect(conns->service);
        on_turn(&conns->turn);
    }
}

int conn_bytes_at_risk(const struct conn *conn)
{
    const bool at_risk = conn->reader.transport == TRANSPORT_TCP &&
                         conn->reader.state == READER_ENDED && !conn->peer_done;
    return at_risk ? stream_unacknowledged_bytes(&conn->socket) : 0;
}

void conn_close_if_finished(struct conn *conn)
{
    if (conn->reader.state == READER_ENDED && !conn->writing && session_is_idle(&conn->session) &&
        conn_bytes_at_risk(conn) == 0)
        conn_close(conn);
}

static void free_if_unused(struct conn *conn)
{
    session_abandon(&conn->session);
    if (!conn->closed || !session_is_idle(&conn->session))
        return;
    session_fini(&conn->session);
    forget_wake(conn);
    TAILQ_REMOVE(&conn->conns->all, conn, link);
    free(conn);
}

static void serve(struct conn *conn)
{
    if (!conn_is_open(conn)) {
        free_if_unused(conn);
        return;
    }
    session_advance(&conn->session);
    take_requests(conn);
    if (!conn->writing)
        send_answers(conn);
    conn_close_if_finished(conn);
}

static void on_turn(uv_idle_t *turn)
{
    struct conns *conns = CONTAINER_OF(turn, struct conns, turn);
    /* Those woken meanwhile join behind LAST, and wait for the next turn. */
    const struct conn *last = TAILQ_LAST(&conns->woken, conn_list);
    for (struct conn *conn = TAILQ_FIRST(&conns->woken), *next; conn; conn = next) {
        next = conn == last ? NULL : TAILQ_NEXT(conn, woken_link);
        forget_wake(conn);
        serve(conn);
    }
    if (TAILQ_EMPTY(&conns->woken))
        uv_idle_stop(turn);
}

void conns_init(struct conns *conns, uv_loop_t *loop, struct service *service,
                int64_t stall_timeout_ms)
{
    *conns = (struct conns){.service = service, .stall_timeout_ms = stall_timeout_ms};
    TAILQ_INIT(&conns->all);
    TAILQ_INIT(&conns->woken);
    uv_idle_init(loop, &conns->turn);
}

bool conns_are_full(const struct conns *conns)
{
    return conns->served >= conns->service->limits.max_connections;
}

/* Count CONN, which has just been accepted, as served or as turned away. */
static void seat(struct conn *conn)
{
    struct conns *conns = conn->conns;
    if (conns_are_full(conns))
        conn->reader.turned_away =
            "the daemon already serves max_connections; see --max-connections";
    else if (descriptor_is_among_last(stream_fd(&conn->socket)))
        conn->reader.turned_away = DESCRIPTORS_USED_UP;
    ++*(conn->reader.turned_away ? &conns->turned_away : &conns->served);
    conns->service->totals.refused += conn->reader.turned_away != NULL;
    conns->has_refused |= conn->reader.turned_away != NULL;
    conn->accepted_ms = uv_now(conn->socket.handle.loop);
}

bool conns_accept(struct conns *conns, uv_stream_t *listener, enum transport transport)
{
    struct conn *conn = malloc(sizeof *conn);
    if (!conn)
        return false;
    memset(conn, 0, offsetof(struct conn, reader));
    conn->conns = conns;
    TAILQ_INSERT_TAIL(&conns->all, conn, link);
    STAILQ_INIT(&conn->sending);
    session_init(&conn->session, conns->service, wake, conn);
    reader_init(&conn->reader, &conn->session, transport, conns->staging);
    stream_init(&conn->socket, listener->loop, transport, true);
    conn->socket.handle.data = conn;
    const bool accepted = uv_accept(listener, &conn->socket.stream) == 0;
    seat(conn);
    if (!accepted || conns->turned_away > MAX_TURNED_AWAY) {
        conn_close(conn);
        return true;
    }
    stream_tune(&conn->socket, transport);
    uv_buf_t handshake = buf_of(frame_handshake(FRAME_DAEMON), FRAME_HANDSHAKE_BYTES);
    start_write(conn, &handshake, 1);
    return true;
}

void conns_drain(struct conns *conns)
{
    for (struct conn *conn = TAILQ_FIRST(&conns->all); conn; conn = TAILQ_NEXT(conn, link)) {
        reader_end(&conn->reader);
        wake(conn);
    }
}

void conns_close(struct conns *conns)
{
    for (struct conn *conn = TAILQ_FIRST(&conns->all); conn; conn = TAILQ_NEXT(conn, link))
        conn_close(conn);
}
