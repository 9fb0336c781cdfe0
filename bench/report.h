/* A benchmark's results beside a peer's: a table on standard output and, if wanted, a JSON file. */
#ifndef BENCH_REPORT_H
#define BENCH_REPORT_H

#include <stdbool.h>

#include "engine/base/portable.h"

BEGIN_C_DECLS

struct report;

/* Print the heading. JSON_PATH may be NULL; otherwise that file is created at once, so that a bad
 * path costs no run. On failure, says why on standard error and returns NULL. */
struct report *report_open(const char *device, const char *peer, const char *json_path);

/* Print and record one comparison. Its ratio is PEER_US / OURS_US, so above 1 we are faster. */
void report_row(struct report *report, const char *group, const char *name, const char *kernel,
                double flops, double ours_us, double peer_us, bool correct);

enum bound {
    BOUND_AT_LEAST,
    BOUND_AT_MOST
};

/* Record a figure beside its TARGET. A miss is only shown, but NaN counts as a wrong result. */
void report_figure(struct report *report, const char *name, double value, enum bound bound,
                   double target);

/* Print each group's geometric mean and worst ratio and the figures, write the JSON and free
 * REPORT. Returns an exit status: nonzero if a result was wrong, there were none, or the file could
 * not be written. */
int report_close(struct report *report);

/* The median of COUNT values, at least one. Sorts them. */
double median(double *values, int count);

END_C_DECLS

#endif
