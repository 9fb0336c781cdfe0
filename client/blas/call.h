/* A BLAS call as the program made it, and the rules for its arguments. Any thread. */
#ifndef CLIENT_BLAS_CALL_H
#define CLIENT_BLAS_CALL_H

#include <stdatomic.h>

#include "client/blas/offload/product.h"

enum {
    CBLAS_ROW_MAJOR = 101,
    CBLAS_COLUMN_MAJOR = 102,
    CBLAS_NO_TRANSPOSE = 111,
    CBLAS_TRANSPOSE = 112,
    CBLAS_CONJUGATE_TRANSPOSE = 113,
    CBLAS_UPPER = 121,
    CBLAS_LOWER = 122,
    CBLAS_NON_UNIT = 131,
    CBLAS_UNIT = 132,
    CBLAS_LEFT = 141,
    CBLAS_RIGHT = 142
};

struct call;

/* One exported name. */
struct routine {
    const char *symbol;
    const char *title;         /* the reference's name for it in an error */
    const char *error_handler; /* the symbol of its xerbla */
    const char *copy;          /* the symbol of its dcopy */
    bool cblas;
    bool wide;      /* the name says that its integers have 64 bits */
    bool is_lapack; /* so it writes integers */
    enum blas_family family;
    int64_t element_bytes;
    bool is_complex, hermitian;
    struct routine *gemm;                     /* of the same interface and type */
    void (*forward)(const struct call *call); /* to its LOCAL, which is not NULL */

    _Atomic(struct binding_entry *) bindings; /* see binding.c */
};

/* The options are letters for Fortran and the numbers above for CBLAS. What a routine does not take
 * is zero. The matrix that is written is C, though trmm and trsm call it B. */
struct call {
    struct routine *routine;
    void *local; /* the routine in the caller's own BLAS, or NULL */
    int layout, side, triangle, transpose_a, transpose_b, diagonal;
    int64_t m, n, k;
    const void *alpha, *beta, *a, *b;
    void *c;
    int64_t lda, ldb, ldc;
};

/* Set *PRODUCT and return 0, or return the number that the reference gives xerbla. */
int call_to_product(const struct call *call, struct blas_product *product);

/* A call of ORIGINAL's interface that computes PRODUCT, which is a part of ORIGINAL's, given its
 * ALPHA and BETA in the type of its elements. */
struct call call_from_product(const struct call *original, const struct blas_product *product,
                              const void *alpha, const void *beta);

#endif
