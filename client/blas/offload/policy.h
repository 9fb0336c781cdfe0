/* Which products are worth sending. The environment is read at the first call. Any thread. */
#ifndef CLIENT_BLAS_OFFLOAD_POLICY_H
#define CLIENT_BLAS_OFFLOAD_POLICY_H

#include "client/blas/offload/product.h"

/* A product of fewer flops stays local whatever its shape and the daemon. HAS_BLAS says that the
 * program has a BLAS of its own. */
int64_t policy_min_flops(bool has_blas);

/* Whether GEMMD_BLAS_MIN_FLOPS is set. It is then the only rule. */
bool policy_is_manual(void);

/* Whether PRODUCT repays moving so many ELEMENTS, through shared memory if STAGED. */
bool policy_repays(const struct blas_product *product, int64_t elements, bool staged);

/* The shared memory that can be set up in half the time that PRODUCT would take locally. */
int64_t policy_setup_bytes(const struct blas_product *product);

#endif
