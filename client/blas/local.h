/* Calls that stay in the process. Any thread. */
#ifndef CLIENT_BLAS_LOCAL_H
#define CLIENT_BLAS_LOCAL_H

#include "client/blas/call.h"

/* Whether the program has a BLAS with CALL's name. */
bool local_exists(const struct call *call);

/* Pass CALL to that BLAS. Without one, compute PRODUCT, which is the same, in plain loops. */
void local_compute(const struct call *call, const struct product *product);

/* Report CALL's illegal ARGUMENT to the program's own xerbla. If it has none, its BLAS gets the
 * call and complains as it always does. Either may never return. */
void local_reject(const struct call *call, int argument);

#endif
