#include "client/blas/offload/product.h"

#include <complex.h>

struct scalar scalar_read(const void *element, int64_t part_bytes, bool is_complex)
{
    const char *parts = element;
    return (struct scalar){part_at(parts, part_bytes),
                           is_complex ? part_at(parts + part_bytes, part_bytes) : 0};
}

void scalar_write(void *element, struct scalar value, const struct blas_product *product)
{
    for (int part = 0; part <= product->is_complex; part++) {
        const double number = part ? value.im : value.re;
        if (part_bytes(product) == sizeof(float))
            ((float *)element)[part] = (float)number;
        else
            ((double *)element)[part] = number;
    }
}

struct scalar scalar_multiply(struct scalar x, struct scalar y)
{
    if (x.im == 0)
        return (struct scalar){x.re * y.re, y.im == 0 ? 0 : x.re * y.im};
    return (struct scalar){x.re * y.re - x.im * y.im, x.re * y.im + x.im * y.re};
}

struct scalar scalar_divide(struct scalar x, struct scalar y)
{
    if (y.im == 0)
        return (struct scalar){x.re / y.re, x.im == 0 ? 0 : x.im / y.re};
    const double complex quotient = (x.re + x.im * I) / (y.re + y.im * I);
    return (struct scalar){creal(quotient), cimag(quotient)};
}

struct scalar factor_element(const struct blas_product *product, struct blas_factor factor,
                             int64_t row, int64_t column)
{
    const char *element = factor_from(factor, row, column, product->element_bytes).data;
    const struct scalar value = scalar_read(element, part_bytes(product), product->is_complex);
    return (struct scalar){value.re, factor.conjugate ? -value.im : value.im};
}

struct blas_product product_term(const struct blas_product *product, int64_t term)
{
    struct blas_product swapped = *product;
    swapped.a.data = product->b.data;
    swapped.a.ld = product->b.ld;
    swapped.b.data = product->a.data;
    swapped.b.ld = product->a.ld;
    swapped.alpha.im = product->hermitian ? -product->alpha.im : product->alpha.im;
    swapped.beta = (struct scalar){1, 0};
    return term == 0 ? *product : swapped;
}

struct blas_product product_part(const struct blas_product *product, struct range rows,
                                 struct range columns, struct range depth)
{
    const int64_t bytes = product->element_bytes;
    struct blas_product part = *product;
    part.family = FAMILY_GEMM;
    part.triangle = TRIANGLE_BOTH;
    part.m = rows.count;
    part.n = columns.count;
    part.k = depth.count;
    part.a = factor_from(product->a, rows.begin, depth.begin, bytes);
    part.b = factor_from(product->b, columns.begin, depth.begin, bytes);
    part.c += (columns.begin * product->ldc + rows.begin) * bytes;
    return part;
}

bool square_runs_backward(const struct blas_product *product)
{
    return product->family == (product->stored == TRIANGLE_LOWER ? FAMILY_TRMM : FAMILY_TRSM);
}

static bool is_stored(const struct blas_product *product, bool before)
{
    return before == (product->stored == TRIANGLE_LOWER);
}

struct range square_flank(const struct blas_product *product, struct range rows, bool before)
{
    const int64_t end = rows.begin + rows.count;
    if (product->family != FAMILY_SYMM && !is_stored(product, before))
        return (struct range){0, 0};
    return before ? (struct range){0, rows.begin} : (struct range){end, product->k - end};
}

/* Where the elements BEFORE the diagonal or after it are found, if they are not zero. */
static struct blas_factor half_of(const struct blas_product *product, bool before)
{
    struct blas_factor half = square_factor(product);
    if (!is_stored(product, before)) {
        half.row_major = !half.row_major;
        half.conjugate = product->hermitian;
    }
    return half;
}

struct scalar square_element(const struct blas_product *product, int64_t row, int64_t column)
{
    if (row == column && product->unit)
        return (struct scalar){1, 0};
    if (row == column) {
        const struct scalar value = factor_element(product, square_factor(product), row, row);
        return (struct scalar){value.re, product->hermitian ? 0 : value.im};
    }
    if (product->family != FAMILY_SYMM && !is_stored(product, column < row))
        return (struct scalar){0, 0};
    return factor_element(product, half_of(product, column < row), row, column);
}

static struct blas_product part_of(const struct blas_product *product, struct range rows,
                                   struct range columns, struct range vectors)
{
    return product->right ? product_part(product, vectors, rows, columns)
                          : product_part(product, rows, vectors, columns);
}

struct blas_product square_off_diagonal(const struct blas_product *product, struct range rows,
                                        struct range columns, struct range vectors)
{
    struct blas_product dense = *product;
    *(product->right ? &dense.b : &dense.a) = half_of(product, columns.begin < rows.begin);
    return part_of(&dense, rows, columns, vectors);
}

struct blas_product square_on_diagonal(const struct blas_product *product, struct range rows,
                                       struct range vectors)
{
    struct blas_product part = part_of(product, rows, rows, vectors);
    part.family = product->family;
    return part;
}
