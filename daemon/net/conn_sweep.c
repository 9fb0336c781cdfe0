/* Which connections are closed for keeping the daemon, or other clients, waiting. */
#include <poll.h>

#include "daemon/net/conn.h"
#include "engine/base/arith.h"
#include "proto/wire/socket.h"

/* Progress is to end a message, or to move this much. */
#define PROGRESS_BYTES (INT64_C(256) << 10)

/* Compare NOW with the LAST progress, which it may replace. */
static int64_t stall_timer_ms(struct stall_timer *last, struct stall_timer now)
{
    if (!now.busy || !last->busy || now.messages != last->messages ||
        now.bytes - last->bytes >= PROGRESS_BYTES)
        *last = now;
    return (int64_t)(now.since_ms - last->since_ms);
}

/* The longer of the times that CONN's two directions have gone without progress. */
static int64_t stalled_ms(struct conn *conn)
{
    const struct reader *reader = &conn->reader;
    const uint64_t now_ms = uv_now(conn->poll.loop);
    const int64_t unwritten = conn->unwritten_bytes;
    /* A full socket takes more only when megabytes have left it, which would hide a steady pace. */
    const int64_t unsent =
        unwritten > 0 ? unwritten + conn_queued_bytes(conn, SIOCOUTQ) : conn_bytes_at_risk(conn);
    const struct stall_timer input = {conn->reading && reader_is_midway(reader),
                                      reader->total_bytes, reader->total_frames, now_ms};
    const struct stall_timer output = {unsent > 0, conn->written_bytes + unwritten - unsent,
                                       conn->total_writes, now_ms};
    return max_i64(stall_timer_ms(&conn->input_timer, input),
                   stall_timer_ms(&conn->output_timer, output));
}

/* Whether CONN has had the crowded timeout to become a tenant's, or to be turned away. */
static bool is_loitering(const struct conn *conn)
{
    const uint64_t age_ms = uv_now(conn->poll.loop) - conn->accepted_ms;
    const bool is_stranger = conn->reader.state == READER_HANDSHAKE ||
                             (access_is_stranger(&conn->session.access) && !conn->session.lessor &&
                              conn->session.job_count == 0);
    return (is_stranger || conn->reader.turned_away) &&
           (int64_t)age_ms >= conn->conns->service->crowded_timeout_ms;
}

static void close_stalled(struct conn *conn)
{
    conn->conns->service->totals.stalled += conn_is_open(conn);
    conn_close(conn);
}

/* Whether CONN lags with bytes in ACCOUNT that its tenant's other connections wait for, or with an
 * overdraft while another tenant waits for memory. */
static bool is_in_the_way(const struct conn *conn, const struct account *account)
{
    const struct session *session = &conn->session;
    return account_chokes(account) ||
           (account->lags && account->share->overdrawer == account &&
            memory_is_awaited(&session->service->memory, session->payer->number));
}

static void close_if_in_the_way(struct conn *conn, struct account *account)
{
    if (!is_in_the_way(conn, account))
        return;
    account->share->was_choked = true;
    close_stalled(conn);
}

static int peer_events(const struct conn *conn)
{
    struct pollfd watch = {.fd = conn->fd, .events = POLLRDHUP};
    return poll(&watch, 1, 0) > 0 ? watch.revents : 0;
}

/* Over TCP, a peer that has closed looks like one that has only shut its sending side, until it
 * answers a byte with a reset. */
void conn_close_if_hung_up(struct conn *conn)
{
    if (conn_is_open(conn) && (conn->peer_done || (peer_events(conn) & POLLRDHUP)))
        conn_send_ahead(conn);
    if (peer_events(conn) & (POLLHUP | POLLERR))
        conn_close(conn);
}

void conns_sweep(struct conns *conns)
{
    struct service *service = conns->service;
    const bool lacks_seats = conns_are_full(conns) || conns->has_refused;
    conns->has_refused = false;
    const uint64_t now_ms = uv_now(conns->turn.loop);
    const bool checks_silence = now_ms >= conns->silence_check_ms;
    if (checks_silence)
        conns->silence_check_ms = now_ms + SILENCE_CHECK_MS;
    for (struct conn *conn = TAILQ_FIRST(&conns->all); conn; conn = TAILQ_NEXT(conn, link)) {
        conn_close_if_finished(conn);
        /* libuv reports nothing of a socket that is not being read. */
        if (!conn->reading)
            conn_close_if_hung_up(conn);
        if ((conn->reader.turned_away && is_loitering(conn)) ||
            (checks_silence && conn->reader.transport != TRANSPORT_IPC &&
             socket_is_silent(conn->fd, SILENCE_MS)))
            conn_close(conn);
        const int64_t for_ms = conn_is_open(conn) ? stalled_ms(conn) : 0;
        if (for_ms >= conns->stall_timeout_ms || (lacks_seats && is_loitering(conn)))
            close_stalled(conn);
        const bool lags = conn_is_open(conn) && for_ms >= service->crowded_timeout_ms;
        account_set_lags(&conn->session.input, lags);
        account_set_lags(&conn->session.output, lags);
    }
    for (struct conn *conn = TAILQ_FIRST(&conns->all); conn; conn = TAILQ_NEXT(conn, link)) {
        close_if_in_the_way(conn, &conn->session.input);
        close_if_in_the_way(conn, &conn->session.output);
    }
    budget_reverse_choked(&service->input);
    budget_reverse_choked(&service->output);
}
