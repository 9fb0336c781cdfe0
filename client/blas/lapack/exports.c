/* The routines of LAPACK that the library exports, and their names. Every argument is a pointer. */
#include <stddef.h>

#include "client/blas/binding.h"
#include "client/blas/lapack/route.h"
#include "client/gemmd.h"

/* NOLINTBEGIN(bugprone-macro-parentheses, performance-no-int-to-ptr) */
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
    lapack_heevd = {"syevd", 1,  2,  3, 3, 0, 0,  4, 0,  6,    7,  13, VECTOR_EIGENVALUES, 4};

#define LIST_5(each) each a1, each a2, each a3, each a4, each a5
#define LIST_6(each) LIST_5(each), each a6
#define LIST_8(each) LIST_6(each), each a7, each a8
#define LIST_9(each) LIST_8(each), each a9
#define LIST_11(each) LIST_9(each), each a10, each a11
#define LIST_13(each) LIST_11(each), each a12, each a13

/* Fortran also passes the length of each option, which C callers leave out. */
#define OPTION_LENGTH ((void *)1)

#define CALL(row, count, dtype)                                                                    \
    (struct lapack_call){&lapack_##row, dtype, local.wide, local.function,                         \
                         {NULL, LIST_##count(), OPTION_LENGTH, OPTION_LENGTH}}

#define EXPORT(name, prefix, suffix, bits, row, count, dtype)                                      \
    GEMMD_API void name(LIST_##count(void *));                                                     \
    void name(LIST_##count(void *))                                                                \
    {                                                                                              \
        static struct routine self = {.symbol = #name, .copy = #prefix "dcopy" #suffix,            \
                                      .wide = bits == 64, .writes_integers = true};                \
        const struct binding local = binding_of(&self, __builtin_return_address(0));               \
        if (lapack_route_is_needless(&CALL(row, count, dtype)))                                    \
            ((void (*)(LIST_##count(void *), void *, void *))local.function)(                      \
                LIST_##count(), OPTION_LENGTH, OPTION_LENGTH);                                     \
        else                                                                                       \
            lapack_route(&CALL(row, count, dtype), #name);                                         \
    }

/* The usual name, OpenBLAS's and the reference's for 64-bit integers, SciPy's, and NumPy's. */
#define NAMES(stem, ...)                                                                           \
    EXPORT(stem##_, , _, 32, __VA_ARGS__)                                                          \
    EXPORT(stem##_64_, , _64_, 64, __VA_ARGS__)                                                    \
    EXPORT(scipy_##stem##_, scipy_, _, 32, __VA_ARGS__)                                            \
    EXPORT(scipy_##stem##_64_, scipy_, _64_, 64, __VA_ARGS__)

#define REAL(stem, ...)                                                                            \
    NAMES(s##stem, __VA_ARGS__, GEMMD_F32) NAMES(d##stem, __VA_ARGS__, GEMMD_F64)
#define COMPLEX(stem, ...)                                                                         \
    NAMES(c##stem, __VA_ARGS__, GEMMD_C64) NAMES(z##stem, __VA_ARGS__, GEMMD_C128)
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

/* clang-format on */
/* NOLINTEND(bugprone-macro-parentheses, performance-no-int-to-ptr) */
