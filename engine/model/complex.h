/* Complex work as real work. A row of k complex numbers is also one of 2k real ones. Multiplied by
 * a real matrix in which each row b of B is followed by the row i b, it gives a row of D. So a
 * complex product is one real product of twice the k and twice the n, with a few passes around it.
 */
#ifndef ENGINE_MODEL_COMPLEX_H
#define ENGINE_MODEL_COMPLEX_H

#include "engine/model/operation.h"

enum complex_scratch {
    SCRATCH_A,
    SCRATCH_B,
    SCRATCH_SUMS,
    SCRATCH_COUNT
};

#define MOST_LOWERED 5

/* Real products, real copies and OPERATION_COMBINE, to be done in order. Only the last writes D. */
struct lowered {
    int count;
    int named; /* the one whose kernel stands for all */
    int64_t scratch_bytes[SCRATCH_COUNT];
    struct operation operations[MOST_LOWERED];
    struct shape shapes[MOST_LOWERED];
};

/* Refuse what has no meaning in OPERATION, whose result NATURALLY has that type. D has its view. */
enum status complex_check(const struct operation *operation, enum dtype natural,
                          struct error *error);

/* Whether OPERATION has to be lowered. */
static inline bool complex_applies(const struct operation *operation)
{
    return (operation->kind == OPERATION_GEMM || operation->kind == OPERATION_COPY) &&
           dtype_is_complex(operation->tensors[ROLE_D].view.dtype);
}

/* SCRATCH has device buffers of the sizes that an earlier call gave, or NULLs if only those are
 * wanted. */
void complex_lower(const struct operation *operation, const struct shape *shape,
                   struct buffer *const scratch[SCRATCH_COUNT], struct lowered *lowered);

/* All that scratch, or 0 where none applies. */
int64_t complex_scratch_bytes(const struct operation *operation, const struct shape *shape);

#endif
