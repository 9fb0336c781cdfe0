/* How a routine of LAPACK is described, and the rules for its arguments. Any thread. */
#ifndef CLIENT_BLAS_LAPACK_ROUTINES_H
#define CLIENT_BLAS_LAPACK_ROUTINES_H

#include "client/blas/binding.h"

/* Counted from 1: the 13 of heevd, and as many lengths of options as any routine has. */
#define LAPACK_ARGUMENTS 17

enum vector_content {
    VECTOR_NONE,
    VECTOR_PIVOTS,
    VECTOR_TAU,
    VECTOR_GIVEN_TAU,
    VECTOR_EIGENVALUES
};

/* Where a routine has each argument, counting from 1, or 0. A leading dimension follows its matrix.
 * From WORK up to INFO come workspaces, each followed by its length. */
struct lapack_routine {
    const char *name; /* in the protocol; NULL for trtrs */
    uint8_t jobz, uplo, m, n, k, nrhs, a, b, vector, work, info;
    enum vector_content vector_holds;
    int half_lus; /* its flops, in halves of an LU factorisation's */
};

/* A call as the program made it. */
struct lapack_call {
    const struct lapack_routine *routine;
    uint32_t dtype;       /* enum gemmd_dtype */
    enum width width;     /* of its integers */
    void *local;          /* the routine in the caller's own LAPACK, or NULL */
    struct routine *trsm; /* of the same type and form of name */
    void *arguments[LAPACK_ARGUMENTS];
};

/* What a call asks for. A is M by N, B is N by NRHS, and the vector has K elements. */
struct lapack_problem {
    int64_t m, n, k, nrhs, lda, ldb;
    int64_t real_bytes, element_bytes;
    enum triangle triangle; /* of A that is read */
    bool values_only;
    int64_t flops;
};

/* The integer at POSITION, or 0 if that is. */
static inline int64_t lapack_integer(const struct lapack_call *call, int position)
{
    const void *integer = call->arguments[position];
    if (position == 0)
        return 0;
    return call->width == WIDTH_WIDE ? *(const int64_t *)integer : *(const int32_t *)integer;
}

/* False if CALL is illegal, empty or a workspace query, all of which are for the local LAPACK. */
bool lapack_read(const struct lapack_call *call, struct lapack_problem *problem);

#endif
