/* How long one direction of a connection has gone without progress, which is to end a message or
 * to move PROGRESS_BYTES. */
#ifndef DAEMON_NET_STALL_TIMER_H
#define DAEMON_NET_STALL_TIMER_H

#include <stdbool.h>
#include <stdint.h>

#define PROGRESS_BYTES (INT64_C(256) << 10)

/* Starts zeroed. */
struct stall_timer {
    bool busy; /* the daemon waits for the peer */
    int64_t bytes, messages;
    uint64_t since_ms;
};

/* Compare NOW with the LAST progress, which it may replace. */
static inline int64_t stall_timer_ms(struct stall_timer *last, struct stall_timer now)
{
    if (!now.busy || !last->busy || now.messages != last->messages ||
        now.bytes - last->bytes >= PROGRESS_BYTES)
        *last = now;
    return (int64_t)(now.since_ms - last->since_ms);
}

#endif
