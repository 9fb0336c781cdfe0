/* The blocks on a square's diagonal, written out in full, and for a solve their inverses.
 *
 * Multiplying by the inverse W of a block T leaves a residual up to c times that of substitution,
 * where c measures |T||W|. Each refinement multiplies it by c u, for the unit roundoff u. So after
 * r of them it is that of substitution if (c u)^(r + 1) is at most u, but only for a solution
 * without elements far below the rest: c is taken for two guesses at their sizes. Call these with
 * traps off. */
#ifndef CLIENT_BLAS_OFFLOAD_DIAGONAL_H
#define CLIENT_BLAS_OFFLOAD_DIAGONAL_H

#include "client/blas/offload/parallel.h"
#include "client/blas/offload/product.h"

#define DIAGONAL_MAX_ROWS 512
#define DIAGONAL_MAX_REFINEMENTS 2

/* Set BLOCK, which is column-major without padding, to where the square's ROWS meet its diagonal.
 */
void diagonal_copy(struct thread_pool *pool, const struct blas_product *product, struct range rows,
                   void *block);

/* Set INVERSE to that of such a triangular BLOCK of so many ROWS. Return the refinements that a
 * solve with it needs, from 1, or 0 if DIAGONAL_MAX_REFINEMENTS are too few. */
int diagonal_invert(struct thread_pool *pool, const struct blas_product *product, int64_t rows,
                    const void *block, void *inverse);

#endif
