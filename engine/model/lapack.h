/* The routines of LAPACK that a request may name, and their shape rule. ROLE_A is `a`, ROLE_B is
 * `b`, and the vector of pivots, scalars or eigenvalues is ROLE_C going in and ROLE_INDICES coming
 * out. */
#ifndef ENGINE_MODEL_LAPACK_H
#define ENGINE_MODEL_LAPACK_H

#include "engine/model/operation.h"

BEGIN_C_DECLS

/* LAPACK counts its workspace, of up to twice a matrix, in 32 bits. */
#define MOST_LAPACK_ELEMENTS (INT64_C(1) << 29)

enum solver_routine {
    ROUTINE_GETRF,
    ROUTINE_GETRS,
    ROUTINE_POTRF,
    ROUTINE_POTRS,
    ROUTINE_GEQRF,
    ROUTINE_ORGQR,
    ROUTINE_SYEVD,
    ROUTINE_GESV, /* from here on, each is two of the above */
    ROUTINE_POSV,
    ROUTINE_COUNT
};

enum lapack_vector {
    VECTOR_NONE,
    VECTOR_PIVOTS,
    VECTOR_TAU,
    VECTOR_EIGENVALUES
};

struct routine_traits {
    unsigned keys;             /* that it takes besides `a`, as a bit for each of lapack_keys */
    enum lapack_vector vector; /* that it takes, or else gives */
    bool is_square;
    bool gives_a;                      /* D has what became of A, before what became of any B */
    enum solver_routine first, second; /* only where it is two */
};

extern const struct routine_traits routines[ROUTINE_COUNT];
extern const char *const routine_names[ROUTINE_COUNT + 1];

/* For the table of operations. */

extern const struct field lapack_keys[];
enum status lapack_complete(struct parameters *parameters, uint64_t given, struct error *error);
enum status lapack_infer(const struct operation *operation, struct shape *shape,
                         struct error *error);

END_C_DECLS

#endif
