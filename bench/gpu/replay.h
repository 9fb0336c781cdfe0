/* Timing a contender's calls, back to back on the card. Replaying a CUDA graph of them leaves the
 * host's time out. */
#ifndef BENCH_GPU_REPLAY_H
#define BENCH_GPU_REPLAY_H

#include "bench/gpu/problem.h"

struct contender {
    void (*queue)(void *context, int call);
    void *context;
    bool is_direct; /* its calls cannot be recorded, and are made anew each time */
};

struct replay {
    const struct problem *problem;
    struct contender contender;
    cudaGraphExec_t graph; /* NULL for a direct one */
    int calls;
};

/* Record so many CALLS. A contender that borrows memory from the pool turns out to be direct. */
struct replay replay_record(const struct problem *problem, struct contender contender, int calls);
/* Record calls that go through all of PROBLEM's sets, and take LEAST_US or more at CALL_US each. */
struct replay replay_record_for(const struct problem *problem, struct contender contender,
                                double call_us, double least_us);
void replay_fini(struct replay *replay);

/* Run them once, with nothing in L2, and return the microseconds for each. */
double replay_time_us(const struct replay *replay);

/* A rough time for one call, from a few. */
double contender_try_us(const struct problem *problem, struct contender contender);

/* How fast the card reads its memory. */
double read_bytes_per_us(const struct lane *lane);

#endif
