/* Copies between the program's matrices and the workspace, each shared among a pool of threads. */
#ifndef CLIENT_BLAS_OFFLOAD_TRANSFER_H
#define CLIENT_BLAS_OFFLOAD_TRANSFER_H

#include "client/blas/offload/parallel.h"
#include "client/blas/offload/product.h"

/* Copy ROWS by DEPTH elements of FACTOR to PANEL, in the same order but without padding. */
void transfer_panel(struct thread_pool *pool, void *panel, struct blas_factor factor, int64_t rows,
                    int64_t depth, int64_t element_bytes);

/* The factor that such a PANEL is. */
static inline struct blas_factor transfer_packed(const char *panel, struct blas_factor factor,
                                                 int64_t rows, int64_t depth)
{
    factor.data = panel;
    factor.ld = factor.row_major ? depth : rows;
    return factor;
}

struct merged {
    int holds;  /* the HOLDS_ flags of the result */
    int raised; /* the FE_ flags of adding beta * C */
};

/* Set BLOCK's C to RESULT + beta * C. RESULT is column-major, without padding. A Hermitian
 * triangle gets a real diagonal. */
struct merged transfer_result(struct thread_pool *pool, const struct blas_product *block,
                              const void *result);

/* Make the pages of the BYTES at DATA exist. Their content is lost. */
void transfer_touch(struct thread_pool *pool, void *data, int64_t bytes);

#endif
