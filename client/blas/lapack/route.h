/* The way of every call of LAPACK: to the daemon or to the caller's own. */
#ifndef CLIENT_BLAS_LAPACK_ROUTE_H
#define CLIENT_BLAS_LAPACK_ROUTE_H

#include "client/blas/lapack/routines.h"

/* Any thread. SYMBOL is the name by which CALL was made. */
void lapack_route(const struct lapack_call *call, const char *symbol);

/* A power of two. A call whose sides are all shorter needs no routing. 0 until that is known. */
extern _Atomic uint64_t lapack_least_side;

/* Whether the local LAPACK can simply have CALL. Inline, so that a small call is never gathered. */
__attribute__((always_inline)) static inline bool
lapack_route_is_needless(const struct lapack_call *call)
{
    const struct lapack_routine *routine = call->routine;
    const int64_t sides = lapack_integer(call, routine->m) | lapack_integer(call, routine->n) |
                          lapack_integer(call, routine->nrhs);
    return call->local && (uint64_t)sides < lapack_least_side;
}

#endif
