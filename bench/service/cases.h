/* What bench-service measures. A peer's processes have ended before ours start. */
#ifndef BENCH_SERVICE_CASES_H
#define BENCH_SERVICE_CASES_H

#include "bench/report.h"
#include "bench/service/server.h"

struct service_bench {
    struct report *report;
    struct server server; /* running */
    int divisor;          /* of the large sizes: 1 for a real run */
};

struct service_case {
    const char *name;
    void (*run)(const struct service_bench *bench, const char *name);
};

/* Ends with a null name. */
extern const struct service_case service_cases[];

#endif
