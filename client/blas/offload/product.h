/* What every call comes to, whatever its interface and layout:
 *
 *     C(i, j) = alpha * sum over l of A(i, l) * B(j, l) + beta * C(i, j)
 *
 * with C column-major. A rank-k update has B equal to A, and covers one triangle of C. */
#ifndef CLIENT_BLAS_OFFLOAD_PRODUCT_H
#define CLIENT_BLAS_OFFLOAD_PRODUCT_H

#include <stdbool.h>
#include <stdint.h>

enum triangle {
    TRIANGLE_BOTH,
    TRIANGLE_UPPER,
    TRIANGLE_LOWER
};

/* A matrix of k columns. */
struct blas_factor {
    const char *data;
    int64_t ld;
    bool row_major;
};

struct blas_product {
    int64_t element_bytes; /* 4 or 8 */
    enum triangle triangle;
    int64_t m, n, k;
    double alpha, beta;
    struct blas_factor a, b;
    char *c;
    int64_t ldc;
};

struct range {
    int64_t begin, count;
};

static inline double element_at(const char *element, int64_t element_bytes)
{
    return element_bytes == sizeof(float) ? *(const float *)element : *(const double *)element;
}

/* FACTOR from the element (ROW, COLUMN) on. */
static inline struct blas_factor factor_from(struct blas_factor factor, int64_t row, int64_t column,
                                             int64_t element_bytes)
{
    factor.data +=
        element_bytes * (factor.row_major ? row * factor.ld + column : column * factor.ld + row);
    return factor;
}

/* The rows of C that PRODUCT writes in COLUMN. */
static inline struct range product_rows(const struct blas_product *product, int64_t column)
{
    if (product->triangle == TRIANGLE_LOWER)
        return (struct range){column, product->m - column};
    return (struct range){0, product->triangle == TRIANGLE_UPPER ? column + 1 : product->m};
}

/* At most INT64_MAX. It takes no division and sets no floating-point flag. */
static inline int64_t product_flops(const struct blas_product *product)
{
    int64_t flops;
    if (__builtin_mul_overflow(product->m, product->n, &flops) ||
        __builtin_mul_overflow(flops, product->k, &flops) ||
        __builtin_mul_overflow(flops, product->triangle == TRIANGLE_BOTH ? 2 : 1, &flops))
        return INT64_MAX;
    return flops;
}

#endif
