/* Calls that stay in the process. Any thread. */
#ifndef CLIENT_BLAS_LOCAL_H
#define CLIENT_BLAS_LOCAL_H

#include <stddef.h>

#include "client/blas/call.h"

typedef void fortran_gemm(const char *, const char *, const void *, const void *, const void *,
                          const void *, const void *, const void *, const void *, const void *,
                          const void *, void *, const void *, size_t, size_t);
typedef void fortran_syrk(const char *, const char *, const void *, const void *, const void *,
                          const void *, const void *, const void *, void *, const void *, size_t,
                          size_t);

/* Whether there is a local BLAS, and the program leaves illegal arguments to it. */
bool local_handles_errors(const struct call *call);

/* Whether the program has a BLAS with CALL's name. */
bool local_exists(const struct call *call);

/* Pass CALL to that BLAS. Without one, compute PRODUCT, which is the same, in plain loops. */
void local_compute(const struct call *call, const struct product *product);

/* Report CALL's illegal ARGUMENT to the program's own xerbla. If it has none, its BLAS gets the
 * call and complains as it always does. Either may never return. */
void local_reject(const struct call *call, int argument);

#endif
