/* A call of LAPACK as one request. The daemon sees only copies of the matrices, and they are
 * written only when the whole result has come, so after a failure the call can be made locally. */
#ifndef CLIENT_BLAS_LAPACK_REQUEST_H
#define CLIENT_BLAS_LAPACK_REQUEST_H

#include "client/blas/lapack/routines.h"
#include "client/blas/offload/report.h"

/* Any thread. After OUTCOME_SENT, every output of CALL but its workspaces is set. */
enum blas_outcome lapack_send(const struct lapack_call *call, const struct lapack_problem *problem);

#endif
