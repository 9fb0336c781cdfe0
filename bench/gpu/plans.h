/* Timing the plans that the planner might choose, to fit its cost model to. */
#ifndef BENCH_GPU_PLANS_H
#define BENCH_GPU_PLANS_H

#include <stdio.h>

#include "bench/gpu/problem.h"

/* Write a record of struct plan_timing to FILE for PROBLEM's most promising plans and a few others.
 * Returns how many gave a wrong result. */
int plans_time(const struct problem *problem, FILE *file);

#define MOST_TIMED_PLANS 128

struct plan_timing {
    struct plan_query query;
    struct plan plan;
    unsigned kernel; /* its place in tile_kernels */
    unsigned number; /* among its product's timings */
    double clocks;
};

#endif
