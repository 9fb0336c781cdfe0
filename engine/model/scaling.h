/* Block-scaled tensors. One is the tensor of ROLE_A or ROLE_B, which has a block, and two parts
 * that have roles of their own. A transposed one has all three transposed. */
#ifndef ENGINE_MODEL_SCALING_H
#define ENGINE_MODEL_SCALING_H

#include "engine/model/operation.h"

BEGIN_C_DECLS

PORTABLE enum role role_scales(enum role operand)
{
    return operand == ROLE_A ? ROLE_A_SCALES : ROLE_B_SCALES;
}

PORTABLE enum role role_zeros(enum role operand)
{
    return operand == ROLE_A ? ROLE_A_ZEROS : ROLE_B_ZEROS;
}

/* The operand of which ROLE is a part, or else ROLE itself. */
PORTABLE enum role role_whole(enum role role)
{
    if (role < ROLE_A_SCALES || role > ROLE_B_ZEROS)
        return role;
    return role < ROLE_B_SCALES ? ROLE_A : ROLE_B;
}

static inline bool tensor_is_scaled(const struct tensor *tensor)
{
    return tensor->block[0] != 0;
}

/* The row-major view of DTYPE that has an element for each BLOCK of STORED. */
struct view scaling_part_view(const struct view *stored, const int64_t block[2], enum dtype dtype);

/* Check OPERAND, which is block-scaled, against its parts. */
enum status scaling_check(const struct operation *operation, enum role operand,
                          struct error *error);

/* The type for which ROLE stands. The values of a block-scaled operand are f32, but may be rounded
 * to the other operand's 16-bit type. */
enum dtype operation_value_dtype(const struct operation *operation, enum role role);

END_C_DECLS

#endif
