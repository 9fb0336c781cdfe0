/* Calls that stay in the process. Any thread. */
#ifndef CLIENT_BLAS_LOCAL_H
#define CLIENT_BLAS_LOCAL_H

#include "client/blas/call.h"

/* Pass CALL to the caller's BLAS. Without one, compute PRODUCT, which is the same, in plain loops.
 */
void local_compute(const struct call *call, const struct blas_product *product);

/* Pass CALL to the caller's BLAS, which complains as it always does. Without one, report the
 * illegal ARGUMENT to the program's xerbla. Either may never return. */
void local_reject(const struct call *call, int argument);

#endif
