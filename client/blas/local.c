#include "client/blas/local.h"

#include <stdio.h>
#include <string.h>

#include "client/blas/lookup.h"

/* Integers go out as long. A BLAS with narrower ones reads the low half of the register or of the
 * memory, so one prototype serves both widths. */
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the low half must come first");

typedef void fortran_handler(const char *, const long *, size_t);
typedef void c_sgemm(int, int, int, long, long, long, float, const void *, long, const void *, long,
                     float, void *, long);
typedef void c_dgemm(int, int, int, long, long, long, double, const void *, long, const void *,
                     long, double, void *, long);
typedef void c_ssyrk(int, int, int, long, long, float, const void *, long, float, void *, long);
typedef void c_dsyrk(int, int, int, long, long, double, const void *, long, double, void *, long);
typedef void c_handler(long, const char *, const char *, ...);

union blas_real {
    float f32;
    double f64;
};

static union blas_real scalar_of(const struct call *call, double value)
{
    if (call->routine->element_bytes == sizeof(float))
        return (union blas_real){.f32 = (float)value};
    return (union blas_real){.f64 = value};
}

static void forward_fortran(void *function, const struct call *call)
{
    const union blas_real alpha = scalar_of(call, call->alpha), beta = scalar_of(call, call->beta);
    const char triangle = (char)call->triangle;
    const char transpose_a = (char)call->transpose_a, transpose_b = (char)call->transpose_b;
    const long m = call->m, n = call->n, k = call->k;
    const long lda = call->lda, ldb = call->ldb, ldc = call->ldc;
    if (call->routine->gemm)
        ((fortran_syrk *)function)(&triangle, &transpose_a, &n, &k, &alpha, call->a, &lda, &beta,
                                   call->c, &ldc, 1, 1);
    else
        ((fortran_gemm *)function)(&transpose_a, &transpose_b, &m, &n, &k, &alpha, call->a, &lda,
                                   call->b, &ldb, &beta, call->c, &ldc, 1, 1);
}

static void forward_cblas(void *function, const struct call *call)
{
    const bool single = call->routine->element_bytes == sizeof(float);
    if (call->routine->gemm && single)
        ((c_ssyrk *)function)(call->layout, call->triangle, call->transpose_a, call->n, call->k,
                              (float)call->alpha, call->a, call->lda, (float)call->beta, call->c,
                              call->ldc);
    else if (call->routine->gemm)
        ((c_dsyrk *)function)(call->layout, call->triangle, call->transpose_a, call->n, call->k,
                              call->alpha, call->a, call->lda, call->beta, call->c, call->ldc);
    else if (single)
        ((c_sgemm *)function)(call->layout, call->transpose_a, call->transpose_b, call->m, call->n,
                              call->k, (float)call->alpha, call->a, call->lda, call->b, call->ldb,
                              (float)call->beta, call->c, call->ldc);
    else
        ((c_dgemm *)function)(call->layout, call->transpose_a, call->transpose_b, call->m, call->n,
                              call->k, call->alpha, call->a, call->lda, call->b, call->ldb,
                              call->beta, call->c, call->ldc);
}

static void forward(void *function, const struct call *call)
{
    if (call->routine->cblas)
        forward_cblas(function, call);
    else
        forward_fortran(function, call);
}

static void compute_element(const struct blas_product *product, int64_t i, int64_t j)
{
    const int64_t bytes = product->element_bytes;
    double sum = 0;
    for (int64_t l = 0; l < product->k; l++)
        sum += element_at(factor_from(product->a, i, l, bytes).data, bytes) *
               element_at(factor_from(product->b, j, l, bytes).data, bytes);
    char *element = product->c + (j * product->ldc + i) * bytes;
    double value = product->beta == 0 ? 0 : product->beta * element_at(element, bytes);
    if (product->k > 0)
        value += product->alpha * sum;
    if (bytes == sizeof(float))
        *(float *)element = (float)value;
    else
        *(double *)element = value;
}

void local_compute(const struct call *call, const struct blas_product *product)
{
    if (call->local) {
        forward(call->local, call);
        return;
    }
    for (int64_t j = 0; j < product->n; j++) {
        const struct range rows = product_rows(product, j);
        for (int64_t i = rows.begin; i < rows.begin + rows.count; i++)
            compute_element(product, i, j);
    }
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
        forward(call->local, call);
    else if (!handler)
        (void)fprintf(stderr, "gemmd-blas: argument %d of %s is illegal\n", argument,
                      routine->symbol);
    else if (routine->cblas)
        call_cblas_handler((c_handler *)handler, call, argument);
    else
        ((fortran_handler *)handler)(routine->title, &(long){argument}, strlen(routine->title));
}
