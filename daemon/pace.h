/* How long one direction of a connection has gone without progress, which is to end a message or
 * to move PACE_BYTES. */
#ifndef DAEMON_PACE_H
#define DAEMON_PACE_H

#include <stdbool.h>
#include <stdint.h>

#define PACE_BYTES (INT64_C(256) << 10)

/* Starts zeroed. */
struct pace {
    bool busy; /* the daemon waits for the peer */
    int64_t bytes, messages;
    uint64_t since_ms;
};

/* Compare NOW with the LAST progress, which it may replace. */
static inline int64_t pace_stalled_ms(struct pace *last, struct pace now)
{
    if (!now.busy || !last->busy || now.messages != last->messages ||
        now.bytes - last->bytes >= PACE_BYTES)
        *last = now;
    return (int64_t)(now.since_ms - last->since_ms);
}

#endif
