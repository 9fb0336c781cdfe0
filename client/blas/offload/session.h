/* The process's one connection to the daemon, and the shared memory that its calls reuse. Threads
 * take turns. The child of a fork starts afresh. */
#ifndef CLIENT_BLAS_OFFLOAD_SESSION_H
#define CLIENT_BLAS_OFFLOAD_SESSION_H

#include "client/blas/offload/pipeline.h"
#include "client/blas/offload/report.h"

/* Have the daemon compute PRODUCT, if it is there and that pays. Unless the outcome is
 * OUTCOME_SENT, PROGRESS, which starts zeroed, says what is left to do. HAS_BLAS says that the
 * program has a BLAS of its own to compete with. */
enum blas_outcome session_multiply(const struct blas_product *product, bool has_blas,
                                   struct progress *progress);

/* A routine of LAPACK, which goes in one request. */
struct whole_work {
    int64_t flops, real_bytes;
    int64_t largest_elements;    /* of one matrix */
    int64_t bytes, vector_bytes; /* of its workspace, and of what travels beside that */
    int64_t copied_bytes;        /* to and from the workspace */
    /* OUTCOME_FAILED means that a call of CLIENT did, with *CODE. */
    enum blas_outcome (*run)(const struct whole_work *work, struct gemmd *client, void *workspace,
                             int *code);
    const void *context;
};

/* Run WORK, if the daemon is there, can take it, and that pays. */
enum blas_outcome session_run_whole(const struct whole_work *work);

#endif
