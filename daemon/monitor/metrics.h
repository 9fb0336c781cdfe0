/* What the daemon counts for Prometheus, and the text that a scraper reads. Every label comes from
 * a fixed list, so no client's text appears. Loop thread only. */
#ifndef DAEMON_MONITOR_METRICS_H
#define DAEMON_MONITOR_METRICS_H

#include <stdio.h>

#include "engine/base/error.h"
#include "proto/names.h"

#define METRICS_BUCKETS 28

struct job;
struct service;

/* Bucket I counts the values up to 2^I units that no earlier one does; the last has no bound. */
struct doubling_histogram {
    int64_t buckets[METRICS_BUCKETS];
    double sum; /* in units */
};

/* A zeroed one is empty. */
struct metrics {
    int64_t requests[OP_COUNT + 1][STATUS_COUNT]; /* the last row's op is not known */
    struct doubling_histogram queue_us, compute_us, merged;
    int64_t received_bytes, sent_bytes;
};

/* Count JOB, whose outcome is settled. */
void metrics_record(struct metrics *metrics, const struct job *job);

/* Write SERVICE's state in Prometheus's text format. The caller checks OUT for errors. */
void metrics_write(const struct service *service, FILE *out);

#endif
