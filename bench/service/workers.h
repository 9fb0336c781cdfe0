/* Runs a load in forked processes and times it. Every wait is bounded. Workers that fail say why
 * on standard error, and their figures are NaN. The calling process must never initialise CUDA. */
#ifndef BENCH_SERVICE_WORKERS_H
#define BENCH_SERVICE_WORKERS_H

#include "bench/service/load.h"

struct outcome {
    double median_us, p99_us; /* of one call, of the first caller */
    double interval_us;       /* between calls of all the callers: the median of a few periods */
    bool correct;
    char kernel[KERNEL_NAME_BYTES];
};

struct workers;

/* Return once every process is warm. They go on calling until workers_stop. */
struct workers *workers_start(const struct load *load);

/* Time the calls for DURATION_MS, or for longer if they are too few. Call it once. */
void workers_time(struct workers *workers, int duration_ms);

/* Have the results checked, the first caller's while the others still call. Then wait for the
 * processes to end, and free WORKERS. */
struct outcome workers_stop(struct workers *workers);

/* All three in turn. */
struct outcome workers_measure(const struct load *load, int duration_ms);

/* Measure COUNT loads, at most MAX_ALTERNATING, in short turns, so that a drift in the machine's
 * speed meets them alike. A load keeps its connections while it rests. */
#define MAX_ALTERNATING 4
void workers_alternate(const struct load *loads, int count, struct outcome *outcomes);

void sleep_ms(int duration_ms);

#endif
