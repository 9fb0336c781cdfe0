/* A BLAS call as the program made it, and the rules for its arguments. Any thread. */
#ifndef CLIENT_BLAS_CALL_H
#define CLIENT_BLAS_CALL_H

#include <stdatomic.h>

#include "client/blas/product.h"

enum {
    CBLAS_ROW_MAJOR = 101,
    CBLAS_COLUMN_MAJOR = 102,
    CBLAS_NO_TRANSPOSE = 111,
    CBLAS_TRANSPOSE = 112,
    CBLAS_CONJUGATE_TRANSPOSE = 113,
    CBLAS_UPPER = 121,
    CBLAS_LOWER = 122
};

/* One exported name. */
struct routine {
    const char *symbol;
    const char *title;         /* the reference's name for it in an error */
    const char *error_handler; /* the symbol of its xerbla */
    bool cblas;
    int64_t element_bytes;
    struct routine *gemm; /* for a syrk, the gemm of the same interface; else NULL */

    _Atomic(void *) local;        /* the same name in the program's own BLAS, once it is found */
    atomic_ullong missed_at;      /* how many objects had been loaded when it was last not found */
    _Atomic int64_t direct_flops; /* smaller calls bypass dispatch; 0 until that is known */
};

/* The options are letters for Fortran and the numbers above for CBLAS. Only CBLAS has LAYOUT, only
 * syrk has TRIANGLE, and only gemm has TRANSPOSE_B, M, B and LDB. */
struct call {
    struct routine *routine;
    const void *caller; /* an address in the code that called */
    int layout, triangle, transpose_a, transpose_b;
    int64_t m, n, k;
    double alpha, beta;
    const void *a, *b;
    void *c;
    int64_t lda, ldb, ldc;
};

/* Set *PRODUCT and return 0, or return the number that the reference gives xerbla. */
int call_to_product(const struct call *call, struct product *product);

/* A call of ORIGINAL's interface that computes PRODUCT, which is a part of ORIGINAL's. */
struct call call_from_product(const struct call *original, const struct product *product);

#endif
