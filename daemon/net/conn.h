/* Connections: each joins a socket to a reader and a session, and frees itself once the socket has
 * closed and its jobs have ended. Loop thread only. */
#ifndef DAEMON_NET_CONN_H
#define DAEMON_NET_CONN_H

#include "daemon/net/io_batch.h"
#include "daemon/net/reader.h"
#include "daemon/net/stream.h"

struct conn;
TAILQ_HEAD(conn_list, conn);

/* Enough to share out, and few enough that their bytes are still in the cache afterwards. */
#define MAX_IO_REQUESTS 32

/* One write takes answers until it has this many, or this many bytes. */
#define WRITE_ANSWERS 64
#define WRITE_BYTES (1 << 20)

/* What a read or a write has the use of while its batch runs. */
struct io_buffers {
    uv_buf_t bufs[3 * WRITE_ANSWERS];
    char staging[READER_STAGING_BYTES];
};

/* A read or a write that waits for the next batch. */
struct io_request {
    struct conn *conn;
    bool sends;
};

/* All the connections of a service. */
struct conns {
    struct service *service;
    int64_t stall_timeout_ms;
    uint64_t silence_check_ms; /* when the sweep next looks for vanished peers */
    struct conn_list all;
    int64_t served, turned_away; /* open connections of either kind */
    bool has_refused;            /* one was turned away since the last sweep */
    /* Those with something to do. They are served once in each turn of the loop, so callbacks
     * never nest and the answers of one turn share a write. */
    struct conn_list woken;
    uv_idle_t turn;
    const struct worker *io_threads;
    struct io_request io_requests[MAX_IO_REQUESTS]; /* none is left after a turn or a poll */
    int io_request_count;
    uv_check_t polled;
    struct io_buffers io_buffers[MAX_IO_REQUESTS];
};

/* The caller closes CONNS->turn and CONNS->polled, once no connection is left. */
void conns_init(struct conns *conns, uv_loop_t *loop, struct service *service,
                const struct worker *io_threads, int64_t stall_timeout_ms);

/* Accept the connection that waits at LISTENER. If there is no room for it, its first request is
 * answered `busy`; if it is another user's and IS_PRIVATE is set, `unauthenticated`. False, and it
 * waits on, if memory has run out. */
bool conns_accept(struct conns *conns, uv_stream_t *listener, enum transport transport,
                  bool is_private);

/* Close the connections that have stalled, hung up or vanished, or are finished. Call it several
 * times per timeout. */
void conns_sweep(struct conns *conns);

/* Take no more requests, and close each connection when its answers have arrived. */
void conns_drain(struct conns *conns);

/* Close every socket now. */
void conns_close(struct conns *conns);

#endif
