/* A connection's bytes, in and out. Reads and writes wait until a few have gathered or the loop has
 * nothing else to do, and then run as one batch. */
#include "daemon/base/container.h"
#include "daemon/net/conn.h"
#include "engine/base/arith.h"

/* Unlike uv_buf_init, keeps lengths above 4 GiB. */
static uv_buf_t buf_of(const void *data, size_t bytes)
{
    return (uv_buf_t){.base = (char *)data, .len = bytes};
}

static void add_io_request(struct conn *conn, bool sends)
{
    conn->conns->io_requests[conn->conns->io_request_count++] = (struct io_request){conn, sends};
    conn->read_is_planned |= !sends;
}

static void plan_io(struct conn *conn, bool sends)
{
    add_io_request(conn, sends);
    if (conn->conns->io_request_count == MAX_IO_REQUESTS)
        conns_run_io(conn->conns);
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
    conn_wake(conn);
}

static void on_written(uv_write_t *write, int status)
{
    end_write(CONTAINER_OF(write, struct conn, write), status);
}

static void count_queued(struct conn *conn, size_t bytes)
{
    conn->queued_bytes += (int64_t)bytes;
    conn->conns->service->totals.sent_bytes += (int64_t)bytes;
}

/* Leave to libuv, which copies BUFS, what the socket did not take at once. A failure recurs there.
 */
static void finish_write(struct conn *conn, uv_buf_t *bufs, const struct socket_io *socket_io)
{
    size_t sent = (size_t)max_i64(socket_io->result, 0);
    unsigned count = socket_io->buf_count;
    for (; count > 0 && sent >= bufs->len; bufs++, count--)
        sent -= bufs->len;
    if (count == 0) {
        end_write(conn, 0);
        return;
    }
    *bufs = buf_of(bufs->base + sent, bufs->len - sent);
    const int status = uv_write(&conn->write, &conn->socket.stream, bufs, count, on_written);
    if (status != 0)
        end_write(conn, status);
}

/* Take answers for one write, list their bytes in BUFS, and return how many of those there are. */
static unsigned load_answers(struct conn *conn, uv_buf_t *bufs)
{
    struct answers *ready = &conn->session.answers;
    unsigned count = 0;
    size_t bytes = 0;
    for (int i = 0; i < WRITE_ANSWERS && bytes < WRITE_BYTES && !STAILQ_EMPTY(ready); i++) {
        struct answer *answer = STAILQ_FIRST(ready);
        STAILQ_REMOVE_HEAD(ready, link);
        STAILQ_INSERT_TAIL(&conn->sending, answer, link);

        const struct reply *reply = &answer->reply;
        const struct frame frame = {answer->id,
                                    (int64_t)(reply->head_bytes + reply->payload_bytes)};
        const size_t prefix_bytes = frame_write(conn->reader.transport, &frame, answer->prefix);
        bufs[count++] = buf_of(answer->prefix, prefix_bytes);
        bufs[count++] = buf_of(reply->head, reply->head_bytes);
        if (reply->payload_bytes > 0)
            bufs[count++] = buf_of(reply->payload, reply->payload_bytes);
        bytes += prefix_bytes + (size_t)frame.body_bytes;
    }
    count_queued(conn, bytes);
    return count;
}

/* A new socket always has room for it. */
void conn_greet(struct conn *conn)
{
    const uv_buf_t handshake = buf_of(frame_handshake(FRAME_DAEMON), FRAME_HANDSHAKE_BYTES);
    count_queued(conn, handshake.len);
    if (uv_try_write(&conn->socket.stream, &handshake, 1) != FRAME_HANDSHAKE_BYTES)
        conn_close(conn);
}

void conn_send_answers(struct conn *conn)
{
    if (conn->writing || STAILQ_EMPTY(&conn->session.answers))
        return;
    conn->writing = true;
    plan_io(conn, true);
}

/* Act on the RESULT of a read. */
static void end_read(struct conn *conn, ssize_t result)
{
    if (result > 0) {
        conn->conns->service->totals.received_bytes += result;
        conn_take_requests(conn);
    } else if (result == UV_EOF) {
        conn->peer_done = true;
        reader_end(&conn->reader);
        conn_wake(conn);
    } else if (result < 0) {
        conn_close(conn);
    }
}

/* Given no space, libuv reads nothing, and reports a readable socket as UV_ENOBUFS in every poll
 * until it has been read. Since 1.52 it reports a hang-up with nothing to read as UV_EOF. */
static void on_alloc(uv_handle_t *handle, size_t suggested, uv_buf_t *buf)
{
    (void)handle, (void)suggested;
    *buf = buf_of(NULL, 0);
}

static void on_readable(uv_stream_t *stream, ssize_t result, const uv_buf_t *buf)
{
    (void)buf;
    struct conn *conn = stream->data;
    if (result != UV_ENOBUFS)
        end_read(conn, result);
    else if (!conn->read_is_planned)
        plan_io(conn, false);
    conns_answer_finished(conn->conns);
}

static void set_reading(struct conn *conn, bool reading)
{
    if (reading == conn->reading)
        return;
    conn->reading = reading;
    if (!reading)
        uv_read_stop(&conn->socket.stream);
    else if (uv_read_start(&conn->socket.stream, on_alloc, on_readable) != 0)
        conn_close(conn);
}

void conn_take_requests(struct conn *conn)
{
    const enum reader_result result = reader_run(&conn->reader);
    if (result == READER_BROKEN) {
        conn->conns->service->totals.broken++;
        reader_end(&conn->reader);
    }
    if (result == READER_BROKEN || result == READER_YIELDED)
        conn_wake(conn);
    set_reading(conn, result == READER_HUNGRY && !conn->peer_done);
}

/* The connection may have stopped reading, or closed, since IO_REQUEST was planned. */
static struct socket_io prepare(struct io_request io_request, struct io_buffers *io_buffers)
{
    struct conn *conn = io_request.conn;
    struct socket_io socket_io = {
        .bufs = io_buffers->bufs, .fd = stream_fd(&conn->socket), .sends = io_request.sends};
    if (io_request.sends) {
        socket_io.buf_count = load_answers(conn, io_buffers->bufs);
    } else if (socket_io.fd >= 0 && conn->reading) {
        io_buffers->bufs->base =
            reader_space(&conn->reader, io_buffers->staging, &io_buffers->bufs->len);
        socket_io.buf_count = 1;
        socket_io.is_guess = conn->reader.state != READER_BODY;
    } else {
        socket_io.fd = -1;
    }
    return socket_io;
}

static void finish_read(struct conn *conn, const struct socket_io *socket_io)
{
    const bool was_in_body = conn->reader.state == READER_BODY;
    conn->read_is_planned = false;
    if (socket_io->result > 0)
        reader_fill(&conn->reader, (size_t)socket_io->result);
    for (int i = 0; i < socket_io->descriptor_count; i++)
        passed_fds_add(&conn->session.passed_fds, socket_io->descriptors[i]);
    if (socket_io->fd < 0 || !conn_is_open(conn))
        return;
    end_read(conn, socket_io->result);
    /* The rest of a request usually waits right behind its head. */
    if (!was_in_body && conn->reader.state == READER_BODY)
        add_io_request(conn, false);
}

/* Each request is finished while the helpers go on with later ones. That may close its connection,
 * and touches no other. */
static void run_io_batch(struct conns *conns)
{
    const int count = conns->io_request_count;
    struct socket_io ios[MAX_IO_REQUESTS];
    struct loop loop;
    for (int i = 0; i < count; i++)
        ios[i] = prepare(conns->io_requests[i], &conns->io_buffers[i]);
    io_batch_begin(conns->io_threads, &loop, ios, count);
    conns->io_request_count = 0; /* each adds one at most, in the place of one that is done */
    for (int i = 0; i < count; i++) {
        struct conn *conn = conns->io_requests[i].conn;
        const bool may_have_two = conn->read_is_planned && conn->writing;
        for (int j = i; j < (may_have_two ? count : i + 1); j++)
            io_batch_await(conns->io_threads, &loop, &ios[j]);
        if (ios[i].sends)
            finish_write(conn, conns->io_buffers[i].bufs, &ios[i]);
        else
            finish_read(conn, &ios[i]);
    }
    worker_complete(conns->io_threads, &loop);
}

void conns_run_io(struct conns *conns)
{
    while (conns->io_request_count > 0)
        run_io_batch(conns);
}
