/* The way of every call: to the daemon or to the caller's own BLAS. */
#ifndef CLIENT_BLAS_DISPATCH_H
#define CLIENT_BLAS_DISPATCH_H

#include "client/blas/call.h"

/* Any thread. A legal call always gets its result. */
void dispatch(const struct call *call);

/* A call whose m * n * k is less than this needs no dispatch. 0 until that is known. */
extern _Atomic int64_t dispatch_least_size;

/* Whether the local BLAS can simply have a call whose alpha is not 0. A size that its routine lacks
 * counts as the largest that it could be. Inline, since such a call may take less than a hundred
 * nanoseconds. */
__attribute__((always_inline)) static inline bool dispatch_is_needless(const struct call *call)
{
    const int64_t m = call->m ? call->m : call->n, n = call->n;
    const int64_t k = call->k ? call->k : m > n ? m : n;
    int64_t size;
    return !__builtin_mul_overflow(m, n, &size) && !__builtin_mul_overflow(size, k, &size) &&
           size < dispatch_least_size;
}

#endif
