/* The floating-point exceptions of a product that was computed elsewhere. They are inferred from
 * its result, and the operands are read only if that holds an infinity, a NaN, a zero or a
 * subnormal. Call these with traps off. */
#ifndef CLIENT_BLAS_OFFLOAD_EXCEPTIONS_H
#define CLIENT_BLAS_OFFLOAD_EXCEPTIONS_H

#include <fenv.h>
#include <stdatomic.h>

#include "client/blas/offload/parallel.h"
#include "client/blas/offload/product.h"

#define EXCEPTIONS_KEPT (FE_INVALID | FE_OVERFLOW | FE_UNDERFLOW)

/* What a stretch of a result holds. */
enum {
    HOLDS_NON_FINITE = 1,
    HOLDS_TINY = 2 /* zero or subnormal */
};

struct exceptions {
    const struct blas_product *product;
    struct thread_pool *pool; /* the caller's to set */
    atomic_int raised;        /* FE_ flags */
    bool has_tiny;
    bool classified;
    uint8_t *classes; /* of each row of A, then of B */
};

/* False without memory. */
bool exceptions_init(struct exceptions *exceptions, const struct blas_product *product);

/* Return the FE_ flags of all that was noted. */
int exceptions_fini(struct exceptions *exceptions);

/* The HOLDS_ flags of COUNT ELEMENTS of PRODUCT's type. Any thread. */
int exceptions_scan(const struct blas_product *product, const void *elements, int64_t count);

/* Note RESULT, the alpha * A * B of BLOCK, which starts at (ROW, COLUMN) and HOLDS so much. */
void exceptions_note(struct exceptions *exceptions, const struct blas_product *block, int64_t row,
                     int64_t column, const void *result, int holds);

#endif
