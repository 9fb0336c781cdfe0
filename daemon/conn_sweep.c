/* Which connections are closed for keeping the daemon, or other clients, waiting. */
#include "daemon/conn_state.h"
#include "engine/model/arith.h"

/* The longer of the times that CONN's two directions have gone without progress. */
static int64_t stalled_ms(struct conn *conn)
{
    const struct reader *reader = &conn->reader;
    const uint64_t now_ms = uv_now(conn->socket.handle.loop);
    const int64_t unsent =
        (int64_t)uv_stream_get_write_queue_size(&conn->socket.stream) + conn_bytes_at_risk(conn);
    const struct pace input = {conn->reading && reader_is_midway(reader), reader->total_bytes,
                               reader->total_frames, now_ms};
    const struct pace output = {unsent > 0, conn->queued_bytes - unsent, conn->total_writes,
                                now_ms};
    return max_i64(pace_stalled_ms(&conn->input_pace, input),
                   pace_stalled_ms(&conn->output_pace, output));
}

static bool holds_up_budget(const struct conn *conn)
{
    return account_is_in_the_way(&conn->session.input) ||
           account_is_in_the_way(&conn->session.output);
}

static bool has_stalled(struct conn *conn)
{
    const struct conns *conns = conn->conns;
    const int64_t for_ms = stalled_ms(conn);
    if (for_ms >= conns->stall_timeout_ms)
        return true;
    return for_ms >= conns->service->crowded_timeout_ms &&
           (holds_up_budget(conn) ||
            (conn->reader.state == READER_HANDSHAKE && conns_are_full(conns)));
}

static bool has_outstayed(const struct conn *conn)
{
    const uint64_t age_ms = uv_now(conn->socket.handle.loop) - conn->accepted_ms;
    return conn->reader.turned_away && (int64_t)age_ms >= conn->conns->service->crowded_timeout_ms;
}

/* Each stalled client that gets a turn wastes a timeout, so after one has, the likely ones go last.
 * A sender that is really held back has filled its socket. */
static void reorder_lines(struct conns *conns)
{
    budget_reverse_line(&conns->service->input);
    budget_reverse_line(&conns->service->output);
    for (struct conn *conn = TAILQ_FIRST(&conns->all); conn; conn = TAILQ_NEXT(conn, link))
        if (conn->session.input.in_line &&
            stream_unread_bytes(&conn->socket) < reader_due_bytes(&conn->reader))
            account_defer(&conn->session.input);
}

void conns_sweep(struct conns *conns)
{
    bool cleared_way = false;
    for (struct conn *conn = TAILQ_FIRST(&conns->all); conn; conn = TAILQ_NEXT(conn, link)) {
        conn_close_if_finished(conn);
        /* libuv reports nothing of a socket that is not being read. */
        if (has_outstayed(conn) || (!conn->reading && stream_has_hung_up(&conn->socket)))
            conn_close(conn);
        if (conn_is_open(conn) && has_stalled(conn)) {
            cleared_way = cleared_way || holds_up_budget(conn);
            conns->service->totals.stalled++;
            conn_close(conn);
        }
    }
    if (cleared_way)
        reorder_lines(conns);
}
