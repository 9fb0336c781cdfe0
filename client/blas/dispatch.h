/* The way of every call: to xerbla, to the daemon or to the program's own BLAS. */
#ifndef CLIENT_BLAS_DISPATCH_H
#define CLIENT_BLAS_DISPATCH_H

#include "client/blas/call.h"

/* Any thread. A legal call always gets its result. */
void dispatch(const struct call *call);

/* Whether ROUTINE's local BLAS can simply have a call whose m * n * k is SIZE and whose alpha is
 * not 0. Inline, since such a call may take only a hundred nanoseconds. */
static inline bool dispatch_is_needless(const struct routine *routine, double size)
{
    const int64_t flops = routine->direct_flops;
    return flops > 0 && 2 * size < (double)flops;
}

#endif
