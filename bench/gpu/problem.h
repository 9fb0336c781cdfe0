/* A benchmark case's data on the card. Like the rest of the benchmark, it exits on a CUDA error. */
#ifndef BENCH_GPU_PROBLEM_H
#define BENCH_GPU_PROBLEM_H

#include "bench/gpu/cases.h"
#include "engine/cuda/run/runner.h"
#include "engine/engine.h"

#define MUST(call) must((int)(call), #call)
void must(int failure, const char *call);

/* The card, with a runner like those that serve requests. The engine only provides buffers. */
struct card {
    struct device device;
    struct cudaDeviceProp properties;
    struct engine *engine;
    struct block_cache block_cache;
    struct runner runner;
};

/* It lasts until the program ends. */
struct card *card_open(void);

/* Several sets of random operands, which together are a few times the size of L2. */
struct problem {
    const struct bench_case *bench;
    struct lane *lane;
    struct pipeline *pipeline;
    struct step step; /* of the first set */
    int sets;
    int64_t bytes; /* of one */
    char *arrays[ROLE_COUNT];
};

void problem_init(struct problem *problem, const struct bench_case *bench, struct card *card);
void problem_fini(struct problem *problem);

/* The product of the set that call number CALL uses. */
struct product problem_product(const struct problem *problem, int call);

/* Queue call number CALL as the daemon queues a request's step, which also names its kernel.
 * CONTEXT is the problem. */
void problem_queue(void *context, int call);

/* Fill the first set's D with bytes that are no plausible result. */
void problem_poison(const struct problem *problem);

/* Whether the first set's D agrees with sums in f64 on a grid of samples that includes the edges.
 */
bool problem_is_solved(const struct problem *problem);

#endif
