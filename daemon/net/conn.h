/* Connections: each joins a socket to a reader and a session, and frees itself once the socket has
 * closed and its jobs have ended. Loop thread only. */
#ifndef DAEMON_NET_CONN_H
#define DAEMON_NET_CONN_H

#include <linux/sockios.h>
#include <sys/ioctl.h>

#include "daemon/net/certificate.h"
#include "daemon/net/io_batch.h"
#include "daemon/net/reader.h"

/* When one direction of a connection last made progress. Starts zeroed. */
struct stall_timer {
    bool busy; /* the daemon waits for the peer */
    int64_t bytes, messages;
    uint64_t since_ms;
};

/* What a connection's TLS handshake waits for. */
enum handshake_state {
    HANDSHAKE_NONE, /* it is complete, or there is no TLS */
    HANDSHAKE_READS,
    HANDSHAKE_WRITES,
    HANDSHAKE_QUEUED,
    HANDSHAKE_RUNS /* another thread has the socket and TLS */
};

struct conn {
    int fd; /* -1 once it is closed */
    uv_poll_t poll;
    int events;       /* that POLL watches for */
    uv_timer_t alarm; /* the session's */
    struct conns *conns;
    TAILQ_ENTRY(conn) link, woken_link, handshake_link;
    struct tls *tls; /* NULL on a plain socket */
    struct certificate *certificate;
    enum handshake_state handshake;
    bool woken, reading, read_is_planned, write_is_planned;
    bool peer_done;  /* it has shut its side, and may still be reading */
    bool closed;     /* libuv has let go of POLL */
    bool sent_ahead; /* the first byte of the next answer has been sent */
    uint64_t accepted_ms;
    struct error refusal; /* if it is turned away */
    struct stall_timer input_timer, output_timer;

    struct answers sending;
    int64_t sending_bytes, unwritten_bytes; /* all of those, and what the socket has yet to take */
    int64_t written_bytes, total_writes;

    struct session session;
    struct reader reader;
};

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

/* The handshakes that can go on, and the step of one that is under way. */
struct handshakes {
    struct conn_list queue;
    struct conn *running;
    uv_work_t work;
    int fd;     /* RUNNING's, which stays open until the step ends */
    int result; /* of tls_handshake, with ERROR */
    struct error error;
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
    struct thread_pool *io_threads;
    struct io_request io_requests[MAX_IO_REQUESTS]; /* none is left after a turn or a poll */
    int io_request_count;
    uv_check_t polled;
    struct handshakes handshakes;
    struct io_buffers io_buffers[MAX_IO_REQUESTS];
};

/* The caller closes CONNS->turn and CONNS->polled, once no connection is left. */
void conns_init(struct conns *conns, uv_loop_t *loop, struct service *service,
                struct thread_pool *io_threads, int64_t stall_timeout_ms);

/* Take over FD, which was just accepted. If there is no room for it, its first request is
 * answered `busy`; if it is another user's and IS_PRIVATE is set, `unauthenticated`. It is
 * just closed if memory has run out. CERTIFICATE is for TRANSPORT_TLS. */
void conns_add(struct conns *conns, int fd, enum transport transport,
               struct certificate *certificate, bool is_private);

/* Close the connections that have stalled, hung up or vanished, or are finished. Call it several
 * times per timeout. */
void conns_sweep(struct conns *conns);

/* Take no more requests, and close each connection when its answers have arrived. */
void conns_drain(struct conns *conns);

/* Close every socket now. */
void conns_close(struct conns *conns);

/* The rest is for conn.c, which gives connections their turns, conn_io.c, which moves their bytes,
 * conn_handshake.c, which starts TLS, and conn_sweep.c, which decides when they have overstayed. */

bool conn_is_open(const struct conn *conn);
/* Give CONN a turn soon. */
void conn_wake(struct conn *conn);
/* Harmless twice. CONN is freed in a later turn of the loop. */
void conn_close(struct conn *conn);
/* The part of that which a running handshake puts off. FD was CONN's. */
void conn_close_socket(struct conn *conn, int fd);
/* Close CONN if it takes no more requests and its answers have arrived. */
void conn_close_if_finished(struct conn *conn);

/* Close CONN, which is not being read, if its peer has gone altogether. */
void conn_close_if_hung_up(struct conn *conn);

/* Bytes in the socket's QUEUE: SIOCINQ for unread ones, or SIOCOUTQ for unacknowledged ones. */
int conn_queued_bytes(const struct conn *conn, unsigned long queue);

/* Closing a TCP socket that has unread input resets it, which loses all that the peer has not
 * acknowledged. These are the bytes at risk. */
int conn_bytes_at_risk(const struct conn *conn);

bool conns_are_full(const struct conns *conns);

/* One poll can find a thousand requests. Answering between them, not after all are read, keeps few
 * buffers in use, and those in the cache. */
void conns_answer_finished(struct conns *conns);

/* Pass on what has been read, and read on if there is room. */
void conn_take_requests(struct conn *conn);
/* Plan a read if TLS holds input, which no poll would report. */
void conn_read_decrypted(struct conn *conn);
/* Await the peer's TLS handshake, and greet it after that; or close CONN. */
void conn_begin_handshake(struct conn *conn, struct certificate *certificate);
/* The socket is ready for the handshake's next step. */
void conn_queue_handshake(struct conn *conn);
/* Send nanomsg's handshake, or close CONN. */
void conn_greet(struct conn *conn);
/* If CONN owes an answer and is writing none, send its first byte now. */
void conn_send_ahead(struct conn *conn);
/* Start to write the answers that wait, unless a write is under way. */
void conn_send_answers(struct conn *conn);
/* Release the answers that are being sent. */
void conn_end_write(struct conn *conn);
/* Do all the planned reads and writes. */
void conns_run_io(struct conns *conns);

#endif
