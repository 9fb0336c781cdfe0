/* The names that the library exports. Each passes a small call on, or gathers its arguments. */
#include <stddef.h>

#include "client/blas/dispatch.h"
#include "client/blas/local.h"
#include "client/gemmd.h"

/* NOLINTBEGIN(bugprone-macro-parentheses, readability-non-const-parameter) */
/* clang-format off */

/* A small product goes straight on to the local BLAS, with ARGUMENTS. */
#define EXPORT(name, parameters, factor, size, type, arguments, ...)                               \
    GEMMD_API void name parameters;                                                                \
    void name parameters                                                                           \
    {                                                                                              \
        if ((factor) != 0 && dispatch_is_needless(&routine_##name, size))                          \
            ((type *)routine_##name.local) arguments;                                              \
        else                                                                                       \
            dispatch(&(struct call){.routine = &routine_##name,                                    \
                                    .caller = __builtin_return_address(0), __VA_ARGS__});          \
    }

#define ROUTINE(name, title_, handler, cblas_, real, gemm_)                                        \
    static struct routine routine_##name = {.symbol = #name, .title = title_,                      \
        .error_handler = #handler, .cblas = cblas_, .element_bytes = sizeof(real), .gemm = gemm_};

/* Fortran also passes the length of each option, which C callers leave out and nothing needs. */
#define FORTRAN(gemm, syrk, handler, letter, real, integer)                                        \
    ROUTINE(gemm, letter "GEMM ", handler, false, real, NULL)                                      \
    ROUTINE(syrk, letter "SYRK ", handler, false, real, &routine_##gemm)                           \
    EXPORT(gemm, (const char *transpose_a, const char *transpose_b, const integer *m,              \
                  const integer *n, const integer *k, const real *alpha, const real *a,            \
                  const integer *lda, const real *b, const integer *ldb, const real *beta,         \
                  real *c, const integer *ldc),                                                    \
           *alpha, (double)*m * (double)*n * (double)*k, fortran_gemm,                             \
           (transpose_a, transpose_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc, 1, 1),         \
           .transpose_a = (unsigned char)*transpose_a, .transpose_b = (unsigned char)*transpose_b, \
           .m = *m, .n = *n, .k = *k, .alpha = *alpha, .a = a, .lda = *lda, .b = b, .ldb = *ldb,   \
           .beta = *beta, .c = c, .ldc = *ldc)                                                     \
    EXPORT(syrk, (const char *triangle, const char *transpose, const integer *n, const integer *k, \
                  const real *alpha, const real *a, const integer *lda, const real *beta, real *c, \
                  const integer *ldc),                                                             \
           *alpha, (double)*n * (double)*n * (double)*k, fortran_syrk,                             \
           (triangle, transpose, n, k, alpha, a, lda, beta, c, ldc, 1, 1),                         \
           .triangle = (unsigned char)*triangle, .transpose_a = (unsigned char)*transpose,         \
           .n = *n, .k = *k, .alpha = *alpha, .a = a, .lda = *lda, .beta = *beta, .c = c,          \
           .ldc = *ldc)

#define CBLAS(gemm, syrk, handler, letter, real, integer)                                          \
    ROUTINE(gemm, "cblas_" letter "gemm", handler, true, real, NULL)                               \
    ROUTINE(syrk, "cblas_" letter "syrk", handler, true, real, &routine_##gemm)                    \
    EXPORT(gemm, (int layout, int transpose_a, int transpose_b, integer m, integer n, integer k,   \
                  real alpha, const real *a, integer lda, const real *b, integer ldb, real beta,   \
                  real *c, integer ldc),                                                           \
           alpha, (double)m * (double)n * (double)k, __typeof__(gemm),                             \
           (layout, transpose_a, transpose_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc),       \
           .layout = layout, .transpose_a = transpose_a, .transpose_b = transpose_b, .m = m,       \
           .n = n, .k = k, .alpha = alpha, .a = a, .lda = lda, .b = b, .ldb = ldb, .beta = beta,   \
           .c = c, .ldc = ldc)                                                                     \
    EXPORT(syrk, (int layout, int triangle, int transpose, integer n, integer k, real alpha,       \
                  const real *a, integer lda, real beta, real *c, integer ldc),                    \
           alpha, (double)n * (double)n * (double)k, __typeof__(syrk),                             \
           (layout, triangle, transpose, n, k, alpha, a, lda, beta, c, ldc),                       \
           .layout = layout, .triangle = triangle, .transpose_a = transpose, .n = n, .k = k,       \
           .alpha = alpha, .a = a, .lda = lda, .beta = beta, .c = c, .ldc = ldc)

#define FORTRAN_NAMES(prefix, suffix, integer)                                                     \
    FORTRAN(prefix##sgemm##suffix, prefix##ssyrk##suffix, prefix##xerbla##suffix, "S", float,      \
            integer)                                                                               \
    FORTRAN(prefix##dgemm##suffix, prefix##dsyrk##suffix, prefix##xerbla##suffix, "D", double,     \
            integer)

#define CBLAS_NAMES(prefix, suffix, integer)                                                       \
    CBLAS(prefix##sgemm##suffix, prefix##ssyrk##suffix, prefix##xerbla##suffix, "s", float,        \
          integer)                                                                                 \
    CBLAS(prefix##dgemm##suffix, prefix##dsyrk##suffix, prefix##xerbla##suffix, "d", double,       \
          integer)

/* Every BLAS. */
FORTRAN_NAMES(, _, int32_t)
CBLAS_NAMES(cblas_, , int32_t)

/* OpenBLAS with 64-bit integers, as in the wheels of NumPy 1.26. */
FORTRAN_NAMES(, _64_, int64_t)
CBLAS_NAMES(cblas_, 64_, int64_t)

/* The reference's spelling of CBLAS with 64-bit integers. */
CBLAS_NAMES(cblas_, _64, int64_t)

/* SciPy's wheels. */
FORTRAN_NAMES(scipy_, _, int32_t)
CBLAS_NAMES(scipy_cblas_, , int32_t)

/* The wheels of NumPy 2. */
FORTRAN_NAMES(scipy_, _64_, int64_t)
CBLAS_NAMES(scipy_cblas_, 64_, int64_t)

/* clang-format on */
/* NOLINTEND(bugprone-macro-parentheses, readability-non-const-parameter) */
