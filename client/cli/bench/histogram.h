/* Durations, counted in constant memory to within half a percent. */
#ifndef CLIENT_CLI_BENCH_HISTOGRAM_H
#define CLIENT_CLI_BENCH_HISTOGRAM_H

#include <stdint.h>

/* Each bucket ends 1% above the one before, and the last at over a week. */
#define HISTOGRAM_BUCKETS 3456

/* A zeroed one is empty. */
struct histogram {
    int64_t count, min_ns, max_ns;
    int64_t buckets[HISTOGRAM_BUCKETS];
};

void histogram_add(struct histogram *histogram, int64_t duration_ns);
void histogram_merge(struct histogram *into, const struct histogram *from);

/* The least duration that PERCENT of all do not exceed. The ends, 0 and 100, are exact. */
double histogram_percentile_ns(const struct histogram *histogram, double percent);

#endif
