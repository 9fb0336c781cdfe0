/* Timing a contender by replaying a CUDA graph of its calls, which leaves the host's time out. */
#ifndef BENCH_GPU_REPLAY_H
#define BENCH_GPU_REPLAY_H

#include "bench/gpu/problem.h"

typedef void (*queue_call)(void *context, int call);

struct replay {
    cudaStream_t stream;
    cudaGraphExec_t graph;
    int calls;
};

/* Record calls that go through all of PROBLEM's sets, and take LEAST_US or more together. */
struct replay replay_record(const struct problem *problem, queue_call queue, void *context,
                            double least_us);
void replay_fini(struct replay *replay);

/* Run them once, and return the microseconds for each. */
double replay_time_us(const struct replay *replay);

#endif
