/* What the daemon counts, for `stats` and for /metrics. Loop thread only. */
#ifndef DAEMON_STATE_TOTALS_H
#define DAEMON_STATE_TOTALS_H

#include "engine/engine.h"
#include "proto/names.h"

#define DOUBLING_BUCKETS 28

/* Bucket I counts the values up to 2^I units that no earlier one does; the last has no bound. */
struct doubling_histogram {
    int64_t buckets[DOUBLING_BUCKETS];
    double sum; /* in units */
};

/* Starts zeroed. */
struct totals {
    int64_t requests, errors, repeats, gemms, flops, replays;
    int64_t refused;                   /* connections that there was no room for */
    int64_t sessions, broken, stalled; /* connections: all, and those closed for either cause */
    int64_t received_bytes, sent_bytes;
    int64_t answers[OP_COUNT + 1][STATUS_COUNT]; /* the last row's op is not known */
    struct doubling_histogram queue_us, compute_us, merged;
};

/* Count a request's answer. PRODUCT is its task if that finished a product, or else NULL. */
void totals_count_answer(struct totals *totals, enum op op, enum status status,
                         const struct task *product);

#endif
