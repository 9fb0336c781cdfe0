/* cuBLASLt, set up for one problem with all the algorithms that its heuristics offer. */
#ifndef BENCH_GPU_PEER_H
#define BENCH_GPU_PEER_H

#include <cublasLt.h>

#include "bench/gpu/problem.h"

#define PEER_MOST_CANDIDATES 16

/* What the caller does around cuBLASLt, in the time that is measured. */
enum preparation {
    PREPARE_NOTHING,
    PREPARE_PADDING,   /* copies A and B into sides that are multiples of 64, and D back out */
    PREPARE_TRANSPOSES /* makes their lines run along K, with our kernel, as 8-bit types need */
};

struct peer {
    const struct problem *problem;
    enum preparation preparation;
    struct view views[ROLE_D + 1]; /* as cuBLASLt gets them */
    char orders[2];
    char *copies[ROLE_D + 1]; /* NULL where it gets the problem's own */
    cublasLtMatmulDesc_t matmul;
    cublasLtMatrixLayout_t layouts[ROLE_COUNT];
    cublasLtMatmulHeuristicResult_t candidates[PEER_MOST_CANDIDATES];
    int candidate_count;
    int chosen;
};

/* There may be no candidate. */
void peer_init(struct peer *peer, const struct problem *problem, enum preparation preparation);
void peer_fini(struct peer *peer);

/* Queue call number CALL of the problem with the chosen candidate. CONTEXT is a struct peer. */
void peer_queue(void *context, int call);

#endif
