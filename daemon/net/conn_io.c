/* A connection's bytes, in and out. Reads and writes wait until a few have gathered or the loop has
 * nothing else to do, and then run as one batch. */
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
    conn->write_is_planned |= sends;
}

static void plan_io(struct conn *conn, bool sends)
{
    add_io_request(conn, sends);
    if (conn->conns->io_request_count == MAX_IO_REQUESTS)
        conns_run_io(conn->conns);
}

static void on_ready(uv_poll_t *poll, int status, int events);

static int wanted_events(const struct conn *conn)
{
    if (conn->handshake == HANDSHAKE_NONE)
        return (conn->reading ? UV_READABLE : 0) | (conn->unwritten_bytes ? UV_WRITABLE : 0);
    return (conn->handshake == HANDSHAKE_READS ? UV_READABLE : 0) |
           (conn->handshake == HANDSHAKE_WRITES ? UV_WRITABLE : 0);
}

/* Each change costs two system calls, and a small round trip needs none. */
static void watch(struct conn *conn)
{
    const int events = wanted_events(conn);
    if (events == conn->events || !conn_is_open(conn))
        return;
    conn->events = events;
    if (uv_poll_start(&conn->poll, events, on_ready) != 0)
        conn_close(conn);
}

/* After an error libuv stops watching, but requests may be left to read before it shows. */
static void on_ready(uv_poll_t *poll, int status, int events)
{
    struct conn *conn = poll->data;
    if (conn->handshake != HANDSHAKE_NONE) {
        conn_queue_handshake(conn);
        watch(conn);
        return;
    }
    if (status < 0) {
        events = conn->events;
        conn->events = 0;
        watch(conn);
    }
    if ((events & UV_READABLE) && !conn->read_is_planned)
        plan_io(conn, false);
    if ((events & UV_WRITABLE) && !conn->write_is_planned)
        plan_io(conn, true);
    conns_answer_finished(conn->conns);
}

void conn_end_write(struct conn *conn)
{
    while (!STAILQ_EMPTY(&conn->sending)) {
        struct answer *answer = STAILQ_FIRST(&conn->sending);
        STAILQ_REMOVE_HEAD(&conn->sending, link);
        session_release(&conn->session, answer);
    }
    conn->total_writes++;
    conn_wake(conn);
}

static void finish_write(struct conn *conn, ssize_t result)
{
    conn->write_is_planned = false;
    if (result < 0) {
        conn_close(conn);
        return;
    }
    conn->written_bytes += result;
    conn->unwritten_bytes -= result;
    if (conn->unwritten_bytes == 0)
        conn_end_write(conn);
    watch(conn);
}

/* Take answers for one write. */
static void begin_write(struct conn *conn)
{
    struct answers *ready = &conn->session.answers;
    int64_t bytes = 0;
    for (int i = 0; i < WRITE_ANSWERS && bytes < WRITE_BYTES && !STAILQ_EMPTY(ready); i++) {
        struct answer *answer = STAILQ_FIRST(ready);
        STAILQ_REMOVE_HEAD(ready, link);
        STAILQ_INSERT_TAIL(&conn->sending, answer, link);
        /* What arrives from now on may have been sent in view of this reply. */
        if (resends_is_last_reply(&conn->session.resends, answer) && !conn->session.has_input(conn))
            resends_forget(&conn->session.resends);
        const struct frame frame = {
            answer->id, (int64_t)(answer->reply.head_bytes + answer->reply.payload_bytes)};
        answer->prefix_bytes = frame_write(conn->reader.transport, &frame, answer->prefix);
        bytes += (int64_t)answer->prefix_bytes + frame.body_bytes;
        /* Nothing passes its copies: libnanomsg aborts if one follows the next request's reply. */
        if (answer->resends > 0)
            break;
    }
    conn->sending_bytes = bytes;
    conn->unwritten_bytes = bytes - conn->sent_ahead;
    conn->sent_ahead = false;
    conn->conns->service->totals.sent_bytes += bytes;
}

/* List in BUFS what is left of the write, and return how many of those there are. */
static unsigned list_unwritten(const struct conn *conn, uv_buf_t *bufs)
{
    int64_t written = conn->sending_bytes - conn->unwritten_bytes;
    unsigned count = 0;
    for (struct answer *each = STAILQ_FIRST(&conn->sending); each; each = STAILQ_NEXT(each, link)) {
        const uv_buf_t pieces[] = {buf_of(each->prefix, each->prefix_bytes),
                                   buf_of(each->reply.head, each->reply.head_bytes),
                                   buf_of(each->reply.payload, each->reply.payload_bytes)};
        for (const uv_buf_t *piece = pieces; piece < pieces + COUNT_OF(pieces); piece++) {
            const size_t skipped = (size_t)min_i64(written, (int64_t)piece->len);
            written -= (int64_t)skipped;
            if (skipped < piece->len)
                bufs[count++] = buf_of(piece->base + skipped, piece->len - skipped);
        }
    }
    return count;
}

static bool send_now(struct conn *conn, const void *data, size_t bytes)
{
    const struct iovec piece = {(void *)data, bytes};
    return (ssize_t)bytes == (conn->tls ? tls_send(conn->tls, &piece, 1)
                                        : send(conn->fd, data, bytes, MSG_DONTWAIT | MSG_NOSIGNAL));
}

/* A new socket always has room for it. */
void conn_greet(struct conn *conn)
{
    conn->conns->service->totals.sent_bytes += FRAME_HANDSHAKE_BYTES;
    if (!send_now(conn, frame_handshake(FRAME_DAEMON), FRAME_HANDSHAKE_BYTES))
        conn_close(conn);
}

/* Over TCP that is the top of a length, and so zero. */
void conn_send_ahead(struct conn *conn)
{
    if (conn->reader.transport != TRANSPORT_IPC && conn->session.job_count > 0 &&
        !conn->sent_ahead && !conn->write_is_planned && STAILQ_EMPTY(&conn->sending))
        conn->sent_ahead = send_now(conn, "", 1);
}

void conn_send_answers(struct conn *conn)
{
    if (!conn->write_is_planned && STAILQ_EMPTY(&conn->sending) &&
        !STAILQ_EMPTY(&conn->session.answers))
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
        conn_close_if_hung_up(conn);
        conn_wake(conn);
    } else if (result < 0) {
        conn_close(conn);
    }
}

static bool has_decrypted_input(const struct conn *conn)
{
    return conn->reading && conn->handshake == HANDSHAKE_NONE && tls_has_input(conn->tls);
}

void conn_read_decrypted(struct conn *conn)
{
    if (!conn->read_is_planned && has_decrypted_input(conn))
        plan_io(conn, false);
}

void conn_take_requests(struct conn *conn)
{
    const enum reader_result result = reader_run(&conn->reader);
    if (result == READER_BROKEN) {
        conn->conns->service->totals.broken++;
        reader_end(&conn->reader);
    }
    conn->reading = result == READER_HUNGRY && !conn->peer_done;
    if (result == READER_BROKEN || result == READER_YIELDED || has_decrypted_input(conn))
        conn_wake(conn);
    watch(conn);
}

/* The connection may have stopped reading, or closed, since IO_REQUEST was planned. */
static struct socket_io prepare(struct io_request io_request, struct io_buffers *io_buffers)
{
    struct conn *conn = io_request.conn;
    struct socket_io socket_io = {
        .bufs = io_buffers->bufs, .fd = conn->fd, .tls = conn->tls, .sends = io_request.sends};
    if (io_request.sends) {
        if (STAILQ_EMPTY(&conn->sending))
            begin_write(conn);
        socket_io.buf_count = list_unwritten(conn, io_buffers->bufs);
    } else if (socket_io.fd >= 0 && conn->reading) {
        io_buffers->bufs->base =
            reader_space(&conn->reader, io_buffers->staging, &io_buffers->bufs->len);
        socket_io.buf_count = 1;
        socket_io.is_guess = conn->reader.state != READER_BODY;
    } else {
        socket_io.fd = -1;
        socket_io.tls = NULL;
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
        const bool may_have_two = conn->read_is_planned && conn->write_is_planned;
        for (int j = i; j < (may_have_two ? count : i + 1); j++)
            io_batch_await(&loop, &ios[j]);
        if (ios[i].sends)
            finish_write(conn, ios[i].result);
        else
            finish_read(conn, &ios[i]);
    }
    thread_pool_complete(conns->io_threads, &loop);
}

void conns_run_io(struct conns *conns)
{
    while (conns->io_request_count > 0)
        run_io_batch(conns);
}
