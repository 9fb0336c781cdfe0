#include "client/blas/call.h"

#include <stddef.h>

#include "client/blas/lookup.h"

enum letter_match {
    NO,
    YES,
    ILLEGAL
};

/* Unlike toupper, it is the same in every locale. */
static bool is_letter(int given, char capital)
{
    return given == capital || given == capital - 'A' + 'a';
}

static enum letter_match is_transposed(bool cblas, int option)
{
    if (cblas ? option == CBLAS_NO_TRANSPOSE : is_letter(option, 'N'))
        return NO;
    if (cblas)
        return option == CBLAS_TRANSPOSE || option == CBLAS_CONJUGATE_TRANSPOSE ? YES : ILLEGAL;
    return is_letter(option, 'T') || is_letter(option, 'C') ? YES : ILLEGAL;
}

static enum letter_match is_upper(bool cblas, int option)
{
    if (cblas ? option == CBLAS_UPPER : is_letter(option, 'U'))
        return YES;
    return (cblas ? option == CBLAS_LOWER : is_letter(option, 'L')) ? NO : ILLEGAL;
}

static bool is_short(int64_t ld, int64_t length)
{
    return ld < 1 || ld < length;
}

static bool factor_is_short(const struct blas_factor *factor, int64_t rows, int64_t k)
{
    return is_short(factor->ld, factor->row_major ? k : rows);
}

/* A row-major call is the column-major one for the transpose of C. The reference checks it in that
 * form, so the numbers of M and N, and of LDA and LDB, change places. */
static int read_gemm(const struct call *call, bool row_major, struct blas_product *product)
{
    const enum letter_match transpose_a = is_transposed(call->routine->cblas, call->transpose_a);
    const enum letter_match transpose_b = is_transposed(call->routine->cblas, call->transpose_b);
    if (transpose_a == ILLEGAL)
        return 1;
    if (transpose_b == ILLEGAL)
        return 2;
    const struct blas_factor a = {call->a, call->lda, (transpose_a == YES) != row_major};
    const struct blas_factor b = {call->b, call->ldb, (transpose_b == YES) == row_major};
    product->triangle = TRIANGLE_BOTH;
    product->m = row_major ? call->n : call->m;
    product->n = row_major ? call->m : call->n;
    product->a = row_major ? b : a;
    product->b = row_major ? a : b;
    if (product->m < 0)
        return 3;
    if (product->n < 0)
        return 4;
    if (product->k < 0)
        return 5;
    if (factor_is_short(&product->a, product->m, product->k))
        return 8;
    if (factor_is_short(&product->b, product->n, product->k))
        return 10;
    return is_short(product->ldc, product->m) ? 13 : 0;
}

static int read_syrk(const struct call *call, bool row_major, struct blas_product *product)
{
    const enum letter_match upper = is_upper(call->routine->cblas, call->triangle);
    const enum letter_match transpose = is_transposed(call->routine->cblas, call->transpose_a);
    if (upper == ILLEGAL)
        return 1;
    if (transpose == ILLEGAL)
        return 2;
    product->triangle = (upper == YES) != row_major ? TRIANGLE_UPPER : TRIANGLE_LOWER;
    product->m = product->n = call->n;
    product->a = product->b =
        (struct blas_factor){call->a, call->lda, (transpose == YES) != row_major};
    if (product->n < 0)
        return 3;
    if (product->k < 0)
        return 4;
    if (factor_is_short(&product->a, product->n, product->k))
        return 7;
    return is_short(product->ldc, product->n) ? 10 : 0;
}

int call_to_product(const struct call *call, struct blas_product *product)
{
    const struct routine *routine = call->routine;
    const bool row_major = call->layout == CBLAS_ROW_MAJOR;
    if (routine->cblas && !row_major && call->layout != CBLAS_COLUMN_MAJOR)
        return 1;
    product->element_bytes = routine->element_bytes;
    product->k = call->k;
    product->alpha = call->alpha;
    product->beta = call->beta;
    product->c = call->c;
    product->ldc = call->ldc;
    const int argument =
        routine->gemm ? read_syrk(call, row_major, product) : read_gemm(call, row_major, product);
    return argument && routine->cblas ? argument + 1 : argument;
}

static int transpose_option(bool cblas, bool transposed)
{
    if (cblas)
        return transposed ? CBLAS_TRANSPOSE : CBLAS_NO_TRANSPOSE;
    return transposed ? 'T' : 'N';
}

static int triangle_option(bool cblas, bool upper)
{
    if (cblas)
        return upper ? CBLAS_UPPER : CBLAS_LOWER;
    return upper ? 'U' : 'L';
}

struct call call_from_product(const struct call *original, const struct blas_product *product)
{
    struct routine *routine = original->routine;
    void *local = original->local;
    if (routine->gemm && product->triangle == TRIANGLE_BOTH) {
        routine = routine->gemm;
        local = local ? lookup_beside(local, routine->symbol) : NULL;
    }
    return (struct call){
        .routine = routine,
        .local = local,
        .layout = CBLAS_COLUMN_MAJOR,
        .triangle = triangle_option(routine->cblas, product->triangle == TRIANGLE_UPPER),
        .transpose_a = transpose_option(routine->cblas, product->a.row_major),
        .transpose_b = transpose_option(routine->cblas, !product->b.row_major),
        .m = product->m,
        .n = product->n,
        .k = product->k,
        .alpha = product->alpha,
        .beta = product->beta,
        .a = product->a.data,
        .b = product->b.data,
        .c = product->c,
        .lda = product->a.ld,
        .ldb = product->b.ld,
        .ldc = product->ldc,
    };
}
