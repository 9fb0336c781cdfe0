/* What every call comes to, whatever its interface and layout:
 *
 *     C(i, j) = alpha * sum over l of A(i, l) * B(j, l) + beta * C(i, j)
 *
 * with C column-major. Each family of routines varies that in one way. Any thread. */
#ifndef CLIENT_BLAS_OFFLOAD_PRODUCT_H
#define CLIENT_BLAS_OFFLOAD_PRODUCT_H

#include "engine/model/dtype.h"

enum blas_family {
    FAMILY_GEMM,
    FAMILY_SYRK,  /* B is A, and only a triangle of C is covered */
    FAMILY_SYR2K, /* on a triangle too, a second term has A and B in each other's place */
    /* In the rest one factor is square, and the other's rows are called vectors. */
    FAMILY_SYMM, /* half of the square mirrors the other */
    FAMILY_TRMM, /* half of the square is zero, and C overwrites the vectors */
    FAMILY_TRSM  /* the same, with the inverse of the square */
};

enum triangle {
    TRIANGLE_BOTH,
    TRIANGLE_UPPER,
    TRIANGLE_LOWER
};

/* A matrix of k columns. */
struct blas_factor {
    const char *data;
    int64_t ld;
    bool row_major, conjugate;
};

struct blas_product {
    enum blas_family family;
    int64_t element_bytes;
    bool is_complex;
    bool hermitian;         /* C or the square, rather than symmetric */
    enum triangle triangle; /* of C */
    enum triangle stored;   /* of the square, by its indices as a factor */
    bool right;             /* the square is B */
    bool unit;              /* its diagonal is ones, and not stored */
    int64_t m, n, k;
    struct scalar alpha, beta;
    struct blas_factor a, b;
    char *c;
    int64_t ldc;
};

struct range {
    int64_t begin, count;
};

/* ---- Numbers ---- */

/* Of a real number, or of either part of a complex one. */
static inline int64_t part_bytes(const struct blas_product *product)
{
    return product->element_bytes >> product->is_complex;
}

static inline double part_at(const char *part, int64_t bytes)
{
    return bytes == sizeof(float) ? *(const float *)part : *(const double *)part;
}

struct scalar scalar_read(const void *element, int64_t part_bytes, bool is_complex);
void scalar_write(void *element, struct scalar value, const struct blas_product *product);

/* A part that is zero stays out of these, so real operands raise no flags but their own. */
struct scalar scalar_multiply(struct scalar x, struct scalar y);
struct scalar scalar_divide(struct scalar x, struct scalar y);

/* ---- Factors ---- */

/* FACTOR from the element (ROW, COLUMN) on. */
static inline struct blas_factor factor_from(struct blas_factor factor, int64_t row, int64_t column,
                                             int64_t element_bytes)
{
    factor.data +=
        element_bytes * (factor.row_major ? row * factor.ld + column : column * factor.ld + row);
    return factor;
}

struct scalar factor_element(const struct blas_product *product, struct blas_factor factor,
                             int64_t row, int64_t column);

/* ---- Products ---- */

/* The rows of C that PRODUCT writes in COLUMN. */
static inline struct range product_rows(const struct blas_product *product, int64_t column)
{
    if (product->triangle == TRIANGLE_LOWER)
        return (struct range){column, product->m - column};
    return (struct range){0, product->triangle == TRIANGLE_UPPER ? column + 1 : product->m};
}

static inline int64_t product_terms(const struct blas_product *product)
{
    return product->family == FAMILY_SYR2K ? 2 : 1;
}

static inline bool product_has_square(const struct blas_product *product)
{
    return product->family >= FAMILY_SYMM;
}

/* At most INT64_MAX. It takes no division and sets no floating-point flag. */
static inline int64_t product_flops(const struct blas_product *product)
{
    const bool halved = product->family == FAMILY_SYRK || product->family >= FAMILY_TRMM;
    const int64_t each = (halved ? 1 : 2) * (product->is_complex ? 4 : 1);
    int64_t flops;
    if (__builtin_mul_overflow(product->m, product->n, &flops) ||
        __builtin_mul_overflow(flops, product->k, &flops) ||
        __builtin_mul_overflow(flops, each, &flops))
        return INT64_MAX;
    return flops;
}

/* PRODUCT with its TERM, from 0, in the first place. The second adds to what the first left. */
struct blas_product product_term(const struct blas_product *product, int64_t term);

/* The gemm that sums over DEPTH for so many ROWS and COLUMNS of C, as if both factors were dense.
 */
struct blas_product product_part(const struct blas_product *product, struct range rows,
                                 struct range columns, struct range depth);

/* ---- Products that have a square ---- */

static inline struct blas_factor square_factor(const struct blas_product *product)
{
    return product->right ? product->b : product->a;
}

static inline struct blas_factor square_vectors(const struct blas_product *product)
{
    return product->right ? product->a : product->b;
}

static inline int64_t square_vector_count(const struct blas_product *product)
{
    return product->right ? product->m : product->n;
}

/* Whether the square's rows must be taken from the last to the first, since C is overwritten. */
bool square_runs_backward(const struct blas_product *product);

/* The columns in which the square's ROWS can be other than zero, BEFORE the diagonal or after. */
struct range square_flank(const struct blas_product *product, struct range rows, bool before);

/* The value of an element. It reads only what is stored. */
struct scalar square_element(const struct blas_product *product, int64_t row, int64_t column);

/* The gemm of VECTORS with the square's ROWS and COLUMNS, which are clear of its diagonal. */
struct blas_product square_off_diagonal(const struct blas_product *product, struct range rows,
                                        struct range columns, struct range vectors);

/* PRODUCT for VECTORS alone, and the block of the square where ROWS meet the diagonal. */
struct blas_product square_on_diagonal(const struct blas_product *product, struct range rows,
                                       struct range vectors);

#endif
