#include "client/blas/call.h"

#include <stddef.h>

#include "client/blas/lookup.h"

/* An option's values are numbered in the order of its letters, as CBLAS numbers them from FIRST. */
struct blas_option {
    const char *letters;
    int first;
};

static const struct blas_option sides = {"LR", CBLAS_LEFT}, triangles = {"UL", CBLAS_UPPER},
                                transposes = {"NTC", CBLAS_NO_TRANSPOSE},
                                diagonals = {"NU", CBLAS_NON_UNIT};

enum {
    AS_IT_IS,
    TRANSPOSED,
    CONJUGATED
};

/* Where a family's arguments stand in Fortran, from 1; 0 for those that it lacks. */
static const struct positions {
    int side, triangle, transpose_a, transpose_b, diagonal, m, n, k, lda, ldb, ldc;
} positions[] = {
    /* clang-format off */
    [FAMILY_GEMM]  = {0, 0, 1, 2, 0, 3, 4, 5, 8, 10, 13},
    [FAMILY_SYRK]  = {0, 1, 2, 0, 0, 0, 3, 4, 7,  0, 10},
    [FAMILY_SYR2K] = {0, 1, 2, 0, 0, 0, 3, 4, 7,  9, 12},
    [FAMILY_SYMM]  = {1, 2, 0, 0, 0, 3, 4, 0, 7,  9, 12},
    [FAMILY_TRMM]  = {1, 2, 3, 0, 4, 5, 6, 0, 9,  0, 11},
    [FAMILY_TRSM]  = {1, 2, 3, 0, 4, 5, 6, 0, 9,  0, 11},
    /* clang-format on */
};

/* Unless LEGAL, bring *FIRST down to the POSITION of an argument that the routine has. */
static void check(int *first, int position, bool legal)
{
    if (!legal && position > 0 && (*first == 0 || position < *first))
        *first = position;
}

/* An option that is illegal or absent reads as its first value. Unlike toupper, this is the same in
 * every locale. */
static int read_option(const struct call *call, struct blas_option kind, int given, int position,
                       int *illegal)
{
    for (int value = 0; kind.letters[value]; value++) {
        const char capital = kind.letters[value];
        if (call->routine->cblas ? given == kind.first + value
                                 : given == capital || given == capital - 'A' + 'a')
            return value;
    }
    check(illegal, position, false);
    return 0;
}

static int write_option(const struct routine *routine, struct blas_option kind, int value)
{
    return routine->cblas ? kind.first + value : kind.letters[value];
}

/* A column-major matrix under TRANSPOSE as A, or if IS_B as B, whose rows are the columns of C. */
static struct blas_factor factor_of(const struct routine *routine, const void *data, int64_t ld,
                                    int transpose, bool is_b)
{
    return (struct blas_factor){data, ld, (transpose != AS_IT_IS) != is_b,
                                transpose == CONJUGATED && routine->is_complex};
}

static int transpose_of(struct blas_factor factor, bool is_b)
{
    if (factor.row_major == is_b)
        return AS_IT_IS;
    return factor.conjugate ? CONJUGATED : TRANSPOSED;
}

static bool holds(int64_t ld, int64_t length)
{
    return ld >= 1 && ld >= length;
}

static bool factor_holds(struct blas_factor factor, int64_t rows, int64_t k)
{
    return holds(factor.ld, factor.row_major ? k : rows);
}

/* A row-major call is the column-major one for the transpose of C. The reference checks it in that
 * form, so the numbers of M and N, and in gemm of LDA and LDB, change places. */
struct reading {
    const struct call *call;
    const struct positions *at;
    bool row_major, upper;
    int transpose;
    int illegal; /* the first such argument so far, or 0 */
};

static void read_gemm(struct reading *reading, struct blas_product *product)
{
    const struct call *call = reading->call;
    const bool swapped = reading->row_major;
    const int transpose_b = read_option(call, transposes, call->transpose_b,
                                        reading->at->transpose_b, &reading->illegal);
    const struct blas_factor a =
        factor_of(call->routine, call->a, call->lda, reading->transpose, swapped);
    const struct blas_factor b =
        factor_of(call->routine, call->b, call->ldb, transpose_b, !swapped);
    product->a = swapped ? b : a;
    product->b = swapped ? a : b;
}

static void read_update(struct reading *reading, struct blas_product *product)
{
    const struct call *call = reading->call;
    const int other = product->hermitian ? CONJUGATED : TRANSPOSED;
    const bool as_it_is = (reading->transpose == AS_IT_IS) != reading->row_major;
    const bool has_b = product->family == FAMILY_SYR2K;
    check(&reading->illegal, reading->at->transpose_a,
          reading->transpose == AS_IT_IS || reading->transpose == other || !product->is_complex);
    product->triangle = reading->upper ? TRIANGLE_UPPER : TRIANGLE_LOWER;
    product->m = product->n = call->n;
    product->a = factor_of(call->routine, call->a, call->lda, as_it_is ? AS_IT_IS : other, false);
    product->b = factor_of(call->routine, has_b ? call->b : call->a, has_b ? call->ldb : call->lda,
                           as_it_is ? other : AS_IT_IS, true);
    if (product->hermitian && reading->row_major)
        product->alpha.im = -product->alpha.im;
}

static void read_square(struct reading *reading, struct blas_product *product)
{
    const struct call *call = reading->call;
    const struct positions *at = reading->at;
    const bool right =
        read_option(call, sides, call->side, at->side, &reading->illegal) != reading->row_major;
    const bool has_b = product->family == FAMILY_SYMM;
    const struct blas_factor square =
        factor_of(call->routine, call->a, call->lda, reading->transpose, right);
    const struct blas_factor vectors = factor_of(call->routine, has_b ? call->b : call->c,
                                                 has_b ? call->ldb : call->ldc, AS_IT_IS, !right);
    product->right = right;
    product->unit = read_option(call, diagonals, call->diagonal, at->diagonal, &reading->illegal);
    product->stored = reading->upper != square.row_major ? TRIANGLE_UPPER : TRIANGLE_LOWER;
    product->k = right ? product->n : product->m;
    product->a = right ? vectors : square;
    product->b = right ? square : vectors;
}

static void check_sizes(struct reading *reading, const struct blas_product *product)
{
    const struct positions *at = reading->at;
    int *illegal = &reading->illegal;
    check(illegal, at->m, product->m >= 0);
    check(illegal, at->n, product->n >= 0);
    check(illegal, at->k, product->k >= 0);
    check(illegal, product->right ? at->ldb : at->lda,
          factor_holds(product->a, product->m, product->k));
    check(illegal, product->right ? at->lda : at->ldb,
          factor_holds(product->b, product->n, product->k));
    check(illegal, at->ldc, holds(product->ldc, product->m));
}

int call_to_product(const struct call *call, struct blas_product *product)
{
    const struct routine *routine = call->routine;
    const bool row_major = call->layout == CBLAS_ROW_MAJOR;
    if (routine->cblas && !row_major && call->layout != CBLAS_COLUMN_MAJOR)
        return 1;
    *product = (struct blas_product){.family = routine->family,
                                     .element_bytes = routine->element_bytes,
                                     .is_complex = routine->is_complex,
                                     .hermitian = routine->hermitian,
                                     .m = row_major ? call->n : call->m,
                                     .n = row_major ? call->m : call->n,
                                     .k = call->k,
                                     .c = call->c,
                                     .ldc = call->ldc};
    const bool real_beta = routine->hermitian && routine->family != FAMILY_SYMM;
    const bool real_alpha = routine->hermitian && routine->family == FAMILY_SYRK;
    const int64_t bytes = part_bytes(product);
    product->alpha = scalar_read(call->alpha, bytes, routine->is_complex && !real_alpha);
    if (call->beta)
        product->beta = scalar_read(call->beta, bytes, routine->is_complex && !real_beta);

    const struct positions *at = &positions[routine->family];
    struct reading reading = {.call = call, .at = at, .row_major = row_major};
    reading.upper =
        read_option(call, triangles, call->triangle, at->triangle, &reading.illegal) == row_major;
    reading.transpose =
        read_option(call, transposes, call->transpose_a, at->transpose_a, &reading.illegal);
    if (routine->family == FAMILY_GEMM)
        read_gemm(&reading, product);
    else if (product_has_square(product))
        read_square(&reading, product);
    else
        read_update(&reading, product);
    check_sizes(&reading, product);
    return reading.illegal && routine->cblas ? reading.illegal + 1 : reading.illegal;
}

struct call call_from_product(const struct call *original, const struct blas_product *product,
                              const void *alpha, const void *beta)
{
    struct routine *routine = original->routine;
    void *local = original->local;
    if (product->family != routine->family) {
        routine = routine->gemm;
        local = local ? lookup_beside(local, routine->symbol) : NULL;
    }
    const bool has_square = product_has_square(product), right = has_square && product->right;
    const struct blas_factor a = right ? product->b : product->a;
    const struct blas_factor b = right ? product->a : product->b;
    const bool lower = has_square ? (product->stored == TRIANGLE_LOWER) != a.row_major
                                  : product->triangle == TRIANGLE_LOWER;
    return (struct call){
        .routine = routine,
        .local = local,
        .layout = CBLAS_COLUMN_MAJOR,
        .side = write_option(routine, sides, right),
        .triangle = write_option(routine, triangles, lower),
        .transpose_a = write_option(routine, transposes, transpose_of(a, right)),
        .transpose_b = write_option(routine, transposes, transpose_of(b, !right)),
        .diagonal = write_option(routine, diagonals, product->unit),
        .m = product->m,
        .n = product->n,
        .k = product->k,
        .alpha = alpha,
        .beta = beta,
        .a = a.data,
        .b = b.data,
        .c = product->c,
        .lda = a.ld,
        .ldb = b.ld,
        .ldc = product->ldc,
    };
}
