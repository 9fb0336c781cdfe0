/* The names that the library exports. Each passes a small call on, or gathers its arguments. */
#include <stddef.h>

#include "client/blas/binding.h"
#include "client/blas/dispatch.h"
#include "client/blas/local.h"
#include "client/gemmd.h"

/* Whether integers have 32 or 64 bits depends on the caller's BLAS. A narrow one lies in the low
 * half of its register or stack slot. */
static inline long by_value(long integer, struct binding local)
{
    return local.wide ? integer : (int32_t)integer;
}

static inline long by_reference(const void *integer, struct binding local)
{
    return local.wide ? *(const int64_t *)integer : *(const int32_t *)integer;
}

/* NOLINTBEGIN(bugprone-macro-parentheses, readability-non-const-parameter) */
/* clang-format off */

/* INTEGERS declares m, n, k and the leading dimensions. A small product goes straight on to the
 * local BLAS, with ARGUMENTS. */
#define EXPORT(name, parameters, integers, factor, type, arguments, ...)                           \
    GEMMD_API void name parameters;                                                                \
    void name parameters                                                                           \
    {                                                                                              \
        const struct binding local = binding_of(&routine_##name, __builtin_return_address(0));     \
        integers;                                                                                  \
        if (local.function && (factor) != 0 && dispatch_is_needless(m, n, k))                      \
            ((type *)local.function) arguments;                                                    \
        else                                                                                       \
            dispatch(&(struct call){.routine = &routine_##name, .local = local.function, .m = m,   \
                                    .n = n, .k = k, .alpha = (factor), .a = a, .lda = lda, .c = c, \
                                    .ldc = ldc, __VA_ARGS__});                                     \
    }

#define GEMM_INTEGERS(read)                                                                        \
    const long m = read(m_, local), n = read(n_, local), k = read(k_, local),                      \
               lda = read(lda_, local), ldb = read(ldb_, local), ldc = read(ldc_, local)

#define SYRK_INTEGERS(read)                                                                        \
    const long n = read(n_, local), m = n, k = read(k_, local), lda = read(lda_, local),           \
               ldc = read(ldc_, local)

#define ROUTINE(name, title_, prefix, suffix, cblas_, real, bits, gemm_)                           \
    static struct routine routine_##name = {.symbol = #name, .title = title_,                      \
        .error_handler = #prefix "xerbla" #suffix, .copy = #prefix "dcopy" #suffix,                \
        .cblas = cblas_, .wide = bits == 64, .element_bytes = sizeof(real), .gemm = gemm_};

/* Fortran also passes the length of each option, which C callers leave out and nothing needs. */
#define FORTRAN(gemm, syrk, prefix, suffix, letter, real, bits)                                    \
    ROUTINE(gemm, letter "GEMM ", prefix, suffix, false, real, bits, NULL)                         \
    ROUTINE(syrk, letter "SYRK ", prefix, suffix, false, real, bits, &routine_##gemm)              \
    EXPORT(gemm, (const char *transpose_a, const char *transpose_b, const void *m_,                \
                  const void *n_, const void *k_, const real *alpha, const real *a,                \
                  const void *lda_, const real *b, const void *ldb_, const real *beta, real *c,    \
                  const void *ldc_),                                                               \
           GEMM_INTEGERS(by_reference), *alpha, fortran_gemm,                                      \
           (transpose_a, transpose_b, &m, &n, &k, alpha, a, &lda, b, &ldb, beta, c, &ldc, 1, 1),   \
           .transpose_a = (unsigned char)*transpose_a, .transpose_b = (unsigned char)*transpose_b, \
           .b = b, .ldb = ldb, .beta = *beta)                                                      \
    EXPORT(syrk, (const char *triangle, const char *transpose, const void *n_, const void *k_,     \
                  const real *alpha, const real *a, const void *lda_, const real *beta, real *c,   \
                  const void *ldc_),                                                               \
           SYRK_INTEGERS(by_reference), *alpha, fortran_syrk,                                      \
           (triangle, transpose, &n, &k, alpha, a, &lda, beta, c, &ldc, 1, 1),                     \
           .triangle = (unsigned char)*triangle, .transpose_a = (unsigned char)*transpose,         \
           .beta = *beta)

#define CBLAS(gemm, syrk, prefix, suffix, letter, real, bits)                                      \
    ROUTINE(gemm, "cblas_" letter "gemm", prefix, suffix, true, real, bits, NULL)                  \
    ROUTINE(syrk, "cblas_" letter "syrk", prefix, suffix, true, real, bits, &routine_##gemm)       \
    EXPORT(gemm, (int layout, int transpose_a, int transpose_b, long m_, long n_, long k_,         \
                  real alpha, const real *a, long lda_, const real *b, long ldb_, real beta,       \
                  real *c, long ldc_),                                                             \
           GEMM_INTEGERS(by_value), alpha, __typeof__(gemm),                                       \
           (layout, transpose_a, transpose_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc),       \
           .layout = layout, .transpose_a = transpose_a, .transpose_b = transpose_b, .b = b,       \
           .ldb = ldb, .beta = beta)                                                               \
    EXPORT(syrk, (int layout, int triangle, int transpose, long n_, long k_, real alpha,           \
                  const real *a, long lda_, real beta, real *c, long ldc_),                        \
           SYRK_INTEGERS(by_value), alpha, __typeof__(syrk),                                       \
           (layout, triangle, transpose, n, k, alpha, a, lda, beta, c, ldc),                       \
           .layout = layout, .triangle = triangle, .transpose_a = transpose, .beta = beta)

#define FORTRAN_NAMES(prefix, suffix, bits)                                                        \
    FORTRAN(prefix##sgemm##suffix, prefix##ssyrk##suffix, prefix, suffix, "S", float, bits)        \
    FORTRAN(prefix##dgemm##suffix, prefix##dsyrk##suffix, prefix, suffix, "D", double, bits)

#define CBLAS_NAMES(prefix, suffix, bits)                                                          \
    CBLAS(prefix##sgemm##suffix, prefix##ssyrk##suffix, prefix, suffix, "s", float, bits)          \
    CBLAS(prefix##dgemm##suffix, prefix##dsyrk##suffix, prefix, suffix, "d", double, bits)

/* Every BLAS. */
FORTRAN_NAMES(, _, 32)
CBLAS_NAMES(cblas_, , 32)

/* OpenBLAS with 64-bit integers, as in the wheels of NumPy 1.26. */
FORTRAN_NAMES(, _64_, 64)
CBLAS_NAMES(cblas_, 64_, 64)

/* The reference's spelling of CBLAS with 64-bit integers. */
CBLAS_NAMES(cblas_, _64, 64)

/* SciPy's wheels. */
FORTRAN_NAMES(scipy_, _, 32)
CBLAS_NAMES(scipy_cblas_, , 32)

/* The wheels of NumPy 2. */
FORTRAN_NAMES(scipy_, _64_, 64)
CBLAS_NAMES(scipy_cblas_, 64_, 64)

/* clang-format on */
/* NOLINTEND(bugprone-macro-parentheses, readability-non-const-parameter) */
