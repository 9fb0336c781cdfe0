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

#endif
