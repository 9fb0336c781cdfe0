/* cuBLASLt, set up for one problem with all the algorithms that its heuristics offer. */
#ifndef BENCH_GPU_PEER_H
#define BENCH_GPU_PEER_H

#include <cublasLt.h>

#include "bench/gpu/problem.h"

#define PEER_MOST_CANDIDATES 16

struct peer {
    const struct problem *problem;
    cublasLtMatmulDesc_t matmul;
    cublasLtMatrixLayout_t layouts[ROLE_COUNT];
    cublasLtMatmulHeuristicResult_t candidates[PEER_MOST_CANDIDATES];
    int candidate_count;
    int chosen;
};

void peer_init(struct peer *peer, const struct problem *problem);
void peer_fini(struct peer *peer);

/* Queue call number CALL of the problem with the chosen candidate. CONTEXT is a struct peer. */
void peer_queue(void *context, int call);

#endif
