/* The way of every call: to the daemon or to the caller's own BLAS. */
#ifndef CLIENT_BLAS_DISPATCH_H
#define CLIENT_BLAS_DISPATCH_H

#include "client/blas/call.h"

/* Any thread. A legal call always gets its result. */
void dispatch(const struct call *call);

/* A call whose m * n * k is less than this needs no dispatch. 0 until that is known. */
extern _Atomic int64_t dispatch_least_size;

/* Whether the local BLAS can simply have a call whose alpha is not 0. Inline, since such a call may
 * take less than a hundred nanoseconds. */
static inline bool dispatch_is_needless(int64_t m, int64_t n, int64_t k)
{
    int64_t size;
    return !__builtin_mul_overflow(m, n, &size) && !__builtin_mul_overflow(size, k, &size) &&
           size < dispatch_least_size;
}

#endif
