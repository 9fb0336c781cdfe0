/* The names that the library exports: a table of routines, for each of a table of interfaces. Each
 * gathers its arguments, and passes a small call straight on. */
#include <stddef.h>

#include "client/blas/binding.h"
#include "client/blas/dispatch.h"
#include "client/gemmd.h"

/* Whether integers have 32 or 64 bits depends on the caller's BLAS. A narrow one lies in the low
 * half of its register, stack slot or memory, so all go out as 64 bits. */
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the low half must come first");

static inline long by_value(long integer, struct binding local)
{
    return local.width == WIDTH_WIDE ? integer : (int32_t)integer;
}

static inline long by_reference(const void *integer, struct binding local)
{
    return local.width == WIDTH_WIDE ? *(const int64_t *)integer : *(const int32_t *)integer;
}

/* NOLINTBEGIN(bugprone-macro-parentheses, readability-non-const-parameter) */
/* clang-format off */

/* ---- Each family's arguments, by their kinds and their names in struct call ---- */

#define GEMM_ARGUMENTS(X, ALPHA, BETA)                                                             \
    X(OPTION, transpose_a), X(OPTION, transpose_b), X(SIZE, m), X(SIZE, n), X(SIZE, k),            \
    X(ALPHA, alpha), X(IN, a), X(SIZE, lda), X(IN, b), X(SIZE, ldb), X(BETA, beta), X(OUT, c),     \
    X(SIZE, ldc)
#define SYRK_ARGUMENTS(X, ALPHA, BETA)                                                             \
    X(OPTION, triangle), X(OPTION, transpose_a), X(SIZE, n), X(SIZE, k), X(ALPHA, alpha),          \
    X(IN, a), X(SIZE, lda), X(BETA, beta), X(OUT, c), X(SIZE, ldc)
#define SYR2K_ARGUMENTS(X, ALPHA, BETA)                                                            \
    X(OPTION, triangle), X(OPTION, transpose_a), X(SIZE, n), X(SIZE, k), X(ALPHA, alpha),          \
    X(IN, a), X(SIZE, lda), X(IN, b), X(SIZE, ldb), X(BETA, beta), X(OUT, c), X(SIZE, ldc)
#define SYMM_ARGUMENTS(X, ALPHA, BETA)                                                             \
    X(OPTION, side), X(OPTION, triangle), X(SIZE, m), X(SIZE, n), X(ALPHA, alpha), X(IN, a),       \
    X(SIZE, lda), X(IN, b), X(SIZE, ldb), X(BETA, beta), X(OUT, c), X(SIZE, ldc)
#define TRMM_ARGUMENTS(X, ALPHA, BETA)                                                             \
    X(OPTION, side), X(OPTION, triangle), X(OPTION, transpose_a), X(OPTION, diagonal), X(SIZE, m), \
    X(SIZE, n), X(ALPHA, alpha), X(IN, a), X(SIZE, lda), X(OUT, c), X(SIZE, ldc)
#define TRSM_ARGUMENTS TRMM_ARGUMENTS

/* ---- How each interface takes each kind: its type, its value in a call, and the way back ---- */

#define FORTRAN_OPTION(Y, x) Y(x, const char *, (unsigned char)*x, &(char){(char)call->x})
#define FORTRAN_SIZE(Y, x)   Y(x, const void *, by_reference(x, local), &(long){call->x})
#define FORTRAN_IN(Y, x)     Y(x, const void *, x, call->x)
#define FORTRAN_OUT(Y, x)    Y(x, void *, x, call->x)
#define FORTRAN_S            FORTRAN_IN
#define FORTRAN_D            FORTRAN_IN
#define FORTRAN_C            FORTRAN_IN
#define FORTRAN_Z            FORTRAN_IN
#define CBLAS_OPTION(Y, x)   Y(x, int, x, call->x)
#define CBLAS_SIZE(Y, x)     Y(x, long, by_value(x, local), call->x)
#define CBLAS_IN             FORTRAN_IN
#define CBLAS_OUT            FORTRAN_OUT
#define CBLAS_S(Y, x)        Y(x, float, &x, *(const float *)call->x)
#define CBLAS_D(Y, x)        Y(x, double, &x, *(const double *)call->x)
#define CBLAS_C              FORTRAN_IN
#define CBLAS_Z              FORTRAN_IN

#define DECLARE(x, type, value, back) type x
#define GATHER(x, type, value, back)  .x = value
#define PASS(x, type, value, back)    back
#define FORTRAN_DECLARE(kind, x) FORTRAN_##kind(DECLARE, x)
#define FORTRAN_GATHER(kind, x)  FORTRAN_##kind(GATHER, x)
#define FORTRAN_PASS(kind, x)    FORTRAN_##kind(PASS, x)
#define CBLAS_DECLARE(kind, x)   CBLAS_##kind(DECLARE, x)
#define CBLAS_GATHER(kind, x)    CBLAS_##kind(GATHER, x)
#define CBLAS_PASS(kind, x)      CBLAS_##kind(PASS, x)

/* CBLAS starts with the layout. Fortran ends with the length of each option, which C callers leave
 * out, so it is never read here. The local BLAS gets as many as any routine has. */
#define FORTRAN_LIST(X, list, ALPHA, BETA) list(X, ALPHA, BETA)
#define CBLAS_LIST(X, list, ALPHA, BETA)   X(OPTION, layout), list(X, ALPHA, BETA)
#define FORTRAN_LENGTHS(length) , length, length, length, length
#define CBLAS_LENGTHS(length)
#define FORTRAN_TITLE(lower, upper) .title = upper
#define CBLAS_TITLE(lower, upper)   .title = "cblas_" lower, .cblas = true

#define PART_S float
#define PART_D double
#define PART_C float
#define PART_Z double
enum { PARTS_S = 1, PARTS_D = 1, PARTS_C = 2, PARTS_Z = 2 };

/* ---- One name ---- */

#define EXPORT(api, name, list, ALPHA, BETA, ...)                                                  \
    __attribute__((always_inline)) static inline void forward_##name(const struct call *call)      \
    {                                                                                              \
        ((void (*)(api##_LIST(api##_DECLARE, list, ALPHA, BETA) api##_LENGTHS(size_t)))call->local)(\
            api##_LIST(api##_PASS, list, ALPHA, BETA) api##_LENGTHS(1));                           \
    }                                                                                              \
    struct routine routine_##name = {.symbol = #name, .forward = forward_##name, __VA_ARGS__};     \
    GEMMD_API void name(api##_LIST(api##_DECLARE, list, ALPHA, BETA));                             \
    void name(api##_LIST(api##_DECLARE, list, ALPHA, BETA))                                        \
    {                                                                                              \
        const struct binding local = binding_of(&routine_##name, __builtin_return_address(0));     \
        const struct call call = {.routine = &routine_##name, .local = local.function,             \
                                  api##_LIST(api##_GATHER, list, ALPHA, BETA)};                    \
        const PART_##ALPHA *parts = call.alpha;                                                    \
        if (call.local && (parts[0] != 0 || parts[PARTS_##ALPHA - 1] != 0) &&                      \
            dispatch_is_needless(&call))                                                           \
            forward_##name(&call);                                                                 \
        else                                                                                       \
            dispatch((const struct call[]){call}); /* a copy, so that CALL needs no memory */      \
    }

/* The second step takes the arguments apart. */
#define ROUTINE(...) DESCRIBE(__VA_ARGS__)
#define DESCRIBE(api, prefix, suffix, bits, t, T, lower, upper, FAMILY, hermitian_, ALPHA, BETA)   \
    EXPORT(api, prefix##t##lower##suffix, FAMILY##_ARGUMENTS, ALPHA, BETA,                         \
           api##_TITLE(#t #lower, #T upper), .error_handler = #prefix "xerbla" #suffix,            \
           .copy = #prefix "dcopy" #suffix, .wide = bits == 64, .family = FAMILY_##FAMILY,         \
           .element_bytes = PARTS_##T * sizeof(PART_##T), .is_complex = PARTS_##T == 2,            \
           .hermitian = hermitian_, .gemm = &routine_##prefix##t##gemm##suffix)

/* ---- The routines: name, title, family, whether Hermitian, and the types of alpha and beta ---- */

#define IN_EVERY_TYPE(T, ...)                                                                      \
    ROUTINE(__VA_ARGS__, T, gemm,  "GEMM ", GEMM,  false, T, T)                                    \
    ROUTINE(__VA_ARGS__, T, syrk,  "SYRK ", SYRK,  false, T, T)                                    \
    ROUTINE(__VA_ARGS__, T, syr2k, "SYR2K", SYR2K, false, T, T)                                    \
    ROUTINE(__VA_ARGS__, T, symm,  "SYMM ", SYMM,  false, T, T)                                    \
    ROUTINE(__VA_ARGS__, T, trmm,  "TRMM ", TRMM,  false, T, T)                                    \
    ROUTINE(__VA_ARGS__, T, trsm,  "TRSM ", TRSM,  false, T, T)

#define IN_COMPLEX_TYPES(T, REAL, ...)                                                             \
    IN_EVERY_TYPE(T, __VA_ARGS__)                                                                  \
    ROUTINE(__VA_ARGS__, T, herk,  "HERK ", SYRK,  true, REAL, REAL)                               \
    ROUTINE(__VA_ARGS__, T, her2k, "HER2K", SYR2K, true, T,    REAL)                               \
    ROUTINE(__VA_ARGS__, T, hemm,  "HEMM ", SYMM,  true, T,    T)

#define NAMES(...)                                                                                 \
    IN_EVERY_TYPE(S, __VA_ARGS__, s)                                                               \
    IN_EVERY_TYPE(D, __VA_ARGS__, d)                                                               \
    IN_COMPLEX_TYPES(C, S, __VA_ARGS__, c)                                                         \
    IN_COMPLEX_TYPES(Z, D, __VA_ARGS__, z)

/* ---- The interfaces: how they are called, their prefix and suffix, and their integers ---- */

/* Every BLAS. */
NAMES(FORTRAN, , _, 32)
NAMES(CBLAS, cblas_, , 32)

/* OpenBLAS with 64-bit integers, as in the wheels of NumPy 1.26. */
NAMES(FORTRAN, , _64_, 64)
NAMES(CBLAS, cblas_, 64_, 64)

/* The reference's spelling of CBLAS with 64-bit integers. */
NAMES(CBLAS, cblas_, _64, 64)

/* SciPy's wheels. */
NAMES(FORTRAN, scipy_, _, 32)
NAMES(CBLAS, scipy_cblas_, , 32)

/* The wheels of NumPy 2. */
NAMES(FORTRAN, scipy_, _64_, 64)
NAMES(CBLAS, scipy_cblas_, 64_, 64)

/* clang-format on */
/* NOLINTEND(bugprone-macro-parentheses, readability-non-const-parameter) */
