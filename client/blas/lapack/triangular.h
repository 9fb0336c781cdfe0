/* trtrs is a look at the diagonal and then trsm. Some libraries hide that trsm from a preload, so
 * it is made here, and goes the way of any other. */
#ifndef CLIENT_BLAS_LAPACK_TRIANGULAR_H
#define CLIENT_BLAS_LAPACK_TRIANGULAR_H

#include "client/blas/lapack/routines.h"

/* Any thread. False, with nothing done, if CALL is small, illegal or singular. */
bool lapack_solve_triangular(const struct lapack_call *call);

#endif
