/* The routines of LAPACK that the library exports, and their names. Every argument is a pointer. */
#include <stddef.h>

#include "client/blas/binding.h"
#include "client/blas/lapack/route.h"
#include "client/gemmd.h"

/* NOLINTBEGIN(bugprone-macro-parentheses, readability-redundant-declaration) */
/* clang-format off */

static const struct lapack_routine
    /*                     jobz uplo m  n  k nrhs a  b vector work info */
    lapack_getrf = {"getrf", 0,  0,  1, 2, 0, 0,  3, 0,  5,    0,   6, VECTOR_PIVOTS,      2},
    lapack_gesv  = {"gesv",  0,  0,  1, 1, 0, 2,  3, 6,  5,    0,   8, VECTOR_PIVOTS,      2},
    lapack_potrf = {"potrf", 0,  1,  2, 2, 0, 0,  3, 0,  0,    0,   5, VECTOR_NONE,        1},
    lapack_posv  = {"posv",  0,  1,  2, 2, 0, 3,  4, 6,  0,    0,   8, VECTOR_NONE,        1},
    lapack_geqrf = {"geqrf", 0,  0,  1, 2, 0, 0,  3, 0,  5,    6,   8, VECTOR_TAU,         4},
    lapack_orgqr = {"orgqr", 0,  0,  1, 2, 3, 0,  4, 0,  6,    7,   9, VECTOR_GIVEN_TAU,   4},
    lapack_syevd = {"syevd", 1,  2,  3, 3, 0, 0,  4, 0,  6,    7,  11, VECTOR_EIGENVALUES, 4},
    lapack_heevd = {"syevd", 1,  2,  3, 3, 0, 0,  4, 0,  6,    7,  13, VECTOR_EIGENVALUES, 4},
    lapack_trtrs = {NULL,    0,  1,  4, 4, 0, 5,  6, 8,  0,    0,  10, VECTOR_NONE,        0};

#define LIST_5(each) each a1, each a2, each a3, each a4, each a5
#define LIST_6(each) LIST_5(each), each a6
#define LIST_8(each) LIST_6(each), each a7, each a8
#define LIST_9(each) LIST_8(each), each a9
#define LIST_10(each) LIST_9(each), each a10
#define LIST_11(each) LIST_10(each), each a11
#define LIST_13(each) LIST_11(each), each a12, each a13

/* Fortran also passes the length of each option, which C callers leave out. */
#define OPTION_LENGTHS (void *)1, (void *)1, (void *)1

#define CALL(trsm, row, count, dtype)                                                              \
    (struct lapack_call){&lapack_##row, dtype, local.width, local.function, &trsm,                 \
                         {NULL, LIST_##count(), OPTION_LENGTHS}}

#define EXPORT(name, prefix, suffix, bits, trsm, row, count, dtype)                                \
    extern struct routine trsm;                                                                    \
    GEMMD_API void name(LIST_##count(void *));                                                     \
    void name(LIST_##count(void *))                                                                \
    {                                                                                              \
        static struct routine self = {.symbol = #name, .copy = #prefix "dcopy" #suffix,            \
                                      .wide = bits == 64, .is_lapack = true};                      \
        const struct binding local = binding_of(&self, __builtin_return_address(0));               \
        if (lapack_route_is_needless(&CALL(trsm, row, count, dtype)))                              \
            ((void (*)(LIST_##count(void *), void *, void *, void *))local.function)(              \
                LIST_##count(), OPTION_LENGTHS);                                                   \
        else                                                                                       \
            lapack_route(&CALL(trsm, row, count, dtype), #name);                                   \
    }

#define NAME(prefix, suffix, bits, t, stem, ...)                                                   \
    EXPORT(prefix##t##stem##suffix, prefix, suffix, bits, routine_##prefix##t##trsm##suffix,       \
           __VA_ARGS__)

/* The usual name, OpenBLAS's and the reference's for 64-bit integers, SciPy's, and NumPy's. */
#define NAMES(...)                                                                                 \
    NAME(, _, 32, __VA_ARGS__)                                                                     \
    NAME(, _64_, 64, __VA_ARGS__)                                                                  \
    NAME(scipy_, _, 32, __VA_ARGS__)                                                               \
    NAME(scipy_, _64_, 64, __VA_ARGS__)

#define REAL(...) NAMES(s, __VA_ARGS__, GEMMD_F32) NAMES(d, __VA_ARGS__, GEMMD_F64)
#define COMPLEX(...) NAMES(c, __VA_ARGS__, GEMMD_C64) NAMES(z, __VA_ARGS__, GEMMD_C128)
#define BOTH(stem, count) REAL(stem, stem, count) COMPLEX(stem, stem, count)

BOTH(getrf, 6)
BOTH(gesv, 8)
BOTH(potrf, 5)
BOTH(posv, 8)
BOTH(geqrf, 8)
REAL(orgqr, orgqr, 9)
COMPLEX(ungqr, orgqr, 9)
REAL(syevd, syevd, 11)
COMPLEX(heevd, heevd, 13)
BOTH(trtrs, 10)

/* clang-format on */
/* NOLINTEND(bugprone-macro-parentheses, readability-redundant-declaration) */
