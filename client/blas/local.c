#include "client/blas/local.h"

#include <stdio.h>
#include <string.h>

#include "client/blas/lookup.h"

typedef void fortran_handler(const char *, const long *, size_t);
typedef void c_handler(long, const char *, const char *, ...);

static struct scalar add(struct scalar x, struct scalar y)
{
    return (struct scalar){x.re + y.re, x.im + y.im};
}

/* Of the terms of element (I, J) that lie in DEPTH. */
static struct scalar sum(const struct blas_product *product, int64_t i, int64_t j,
                         struct range depth)
{
    const bool a_is_square = product_has_square(product) && !product->right;
    const bool b_is_square = product_has_square(product) && product->right;
    struct scalar total = {0, 0};
    for (int64_t l = depth.begin; l < depth.begin + depth.count; l++) {
        const struct scalar a =
            a_is_square ? square_element(product, i, l) : factor_element(product, product->a, i, l);
        const struct scalar b =
            b_is_square ? square_element(product, j, l) : factor_element(product, product->b, j, l);
        total = add(total, scalar_multiply(a, b));
    }
    return total;
}

static struct scalar general_element(const struct blas_product *product, int64_t i, int64_t j,
                                     const char *element)
{
    struct scalar value = {0, 0};
    if (!scalar_is(product->beta, 0))
        value = scalar_multiply(product->beta,
                                scalar_read(element, part_bytes(product), product->is_complex));
    for (int64_t index = 0; product->k > 0 && index < product_terms(product); index++) {
        const struct blas_product term = product_term(product, index);
        value =
            add(value, scalar_multiply(term.alpha, sum(&term, i, j, (struct range){0, term.k})));
    }
    if (product->hermitian && product->triangle != TRIANGLE_BOTH && i == j)
        value.im = 0;
    return value;
}

static struct scalar triangular_element(const struct blas_product *product, int64_t i, int64_t j,
                                        const char *element)
{
    const struct range row = {product->right ? j : i, 1};
    const struct scalar diagonal = square_element(product, row.begin, row.begin);
    const struct scalar own = scalar_read(element, part_bytes(product), product->is_complex);
    const struct scalar others =
        sum(product, i, j, square_flank(product, row, product->stored == TRIANGLE_LOWER));
    if (product->family == FAMILY_TRMM)
        return scalar_multiply(product->alpha, add(others, scalar_multiply(diagonal, own)));
    const struct scalar taken = {-others.re, -others.im};
    return scalar_divide(add(scalar_multiply(product->alpha, own), taken), diagonal);
}

static void compute_in_loops(const struct blas_product *product)
{
    const bool triangular = product->family >= FAMILY_TRMM;
    const bool backward = square_runs_backward(product);
    if (product->k == 0 && scalar_is(product->beta, 1))
        return;
    for (int64_t column = 0; column < product->n; column++) {
        const int64_t j = backward ? product->n - 1 - column : column;
        const struct range rows = product_rows(product, j);
        for (int64_t row = 0; row < rows.count; row++) {
            const int64_t i = rows.begin + (backward ? rows.count - 1 - row : row);
            char *element = product->c + (j * product->ldc + i) * product->element_bytes;
            scalar_write(element,
                         triangular ? triangular_element(product, i, j, element)
                                    : general_element(product, i, j, element),
                         product);
        }
    }
}

void local_compute(const struct call *call, const struct blas_product *product)
{
    if (call->local)
        call->routine->forward(call);
    else
        compute_in_loops(product);
}

/* The reference's handlers read this variable to put a row-major call's numbers back in order. */
static void call_cblas_handler(c_handler *handler, const struct call *call, int argument)
{
    int *row_major = lookup_global("RowMajorStrg");
    if (row_major)
        *row_major = call->layout == CBLAS_ROW_MAJOR;
    handler(argument, call->routine->title, "");
    if (row_major)
        *row_major = 0;
}

void local_reject(const struct call *call, int argument)
{
    const struct routine *routine = call->routine;
    void *handler = call->local ? NULL : lookup_global(routine->error_handler);
    if (call->local)
        routine->forward(call);
    else if (!handler)
        (void)fprintf(stderr, "gemmd-blas: argument %d of %s is illegal\n", argument,
                      routine->symbol);
    else if (routine->cblas)
        call_cblas_handler((c_handler *)handler, call, argument);
    else
        ((fortran_handler *)handler)(routine->title, &(long){argument}, strlen(routine->title));
}
