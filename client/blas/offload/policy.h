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

/* Peak flops per second, as the daemon states them: 0 if it does not. */
struct gpu_rates {
    int64_t f32, f64, f64_ieee;
};

/* Roughly the flops per second in f64 of the processors that this thread may use. */
int64_t policy_host_rate(void);

/* Whether GPU beats a host of that rate at PRODUCT, in requests whose m, n and k are at most SIDE.
 */
bool policy_gpu_is_faster(const struct gpu_rates *gpu, int64_t host_rate,
                          const struct blas_product *product, int64_t side);

/* How long PRODUCT may wait for the connection: a quarter of its time on the host. */
int64_t policy_patience_ns(const struct blas_product *product);

/* The shared memory that can be set up in half the time that PRODUCT would take locally. */
int64_t policy_setup_bytes(const struct blas_product *product);

#endif
