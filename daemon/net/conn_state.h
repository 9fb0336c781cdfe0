/* The inside of a connection, for conn.c, which gives it turns, conn_io.c, which moves its bytes,
 * and conn_sweep.c, which decides when it has overstayed. Loop thread only. */
#ifndef DAEMON_NET_CONN_STATE_H
#define DAEMON_NET_CONN_STATE_H

#include "daemon/net/conn.h"
#include "daemon/net/stall_timer.h"

struct conn {
    union stream socket;
    struct conns *conns;
    TAILQ_ENTRY(conn) link, woken_link;
    bool woken, reading, read_is_planned, writing;
    bool peer_done; /* it has shut its side, and may still be reading */
    bool closed;    /* libuv has let go of the socket */
    bool lagging;   /* the last sweep found it stalled for the crowded timeout */
    uint64_t accepted_ms;
    struct error refusal; /* if it is turned away */
    struct stall_timer input_timer, output_timer;

    uv_write_t write;
    struct answers sending;
    int64_t queued_bytes, total_writes;

    struct session session;
    struct reader reader;
};

bool conn_is_open(const struct conn *conn);
/* Give CONN a turn soon. */
void conn_wake(struct conn *conn);
/* Harmless twice. CONN is freed in a later turn of the loop. */
void conn_close(struct conn *conn);
/* Close CONN if it takes no more requests and its answers have arrived. */
void conn_close_if_finished(struct conn *conn);

/* Closing a TCP socket that has unread input resets it, which loses all that the peer has not
 * acknowledged. These are the bytes at risk. */
int conn_bytes_at_risk(const struct conn *conn);

bool conns_are_full(const struct conns *conns);

/* One poll can find a thousand requests. Answering between them, not after all are read, keeps few
 * buffers in use, and those in the cache. */
void conns_answer_finished(struct conns *conns);

/* Pass on what has been read, and read on if there is room. */
void conn_take_requests(struct conn *conn);
/* Send the handshake, or close CONN. */
void conn_greet(struct conn *conn);
/* Start to write the answers that wait, unless a write is under way. */
void conn_send_answers(struct conn *conn);
/* Do all the planned reads and writes. */
void conns_run_io(struct conns *conns);

#endif
