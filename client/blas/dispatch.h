/* The way of every call: to xerbla, to the daemon or to the program's own BLAS. */
#ifndef CLIENT_BLAS_DISPATCH_H
#define CLIENT_BLAS_DISPATCH_H

#include "client/blas/call.h"

/* Any thread. A legal call always gets its result. */
void dispatch(const struct call *call);

#endif
