#include "engine/model/scaling.h"

#include <inttypes.h>
#include <stdio.h>

#include "engine/base/arith.h"

struct view scaling_part_view(const struct view *stored, const int64_t block[2], enum dtype dtype)
{
    struct view view = *stored;
    view.dtype = dtype;
    for (int axis = 0; axis < 2; axis++) {
        int64_t *size = &view.shape[view.rank - 2 + axis];
        *size = *size / block[axis] + (*size % block[axis] != 0);
    }
    view_pack(&view, LAYOUT_ROW);
    return view;
}

static bool is_half(enum dtype dtype)
{
    return dtype == DTYPE_F16 || dtype == DTYPE_BF16;
}

static enum status check_part(const struct operation *operation, enum role role,
                              struct error *error)
{
    const enum role operand = role_whole(role);
    const struct tensor *whole = &operation->tensors[operand];
    const struct view *view = &operation->tensors[role].view;
    const char *key = operation_key(operation, role);
    const bool are_zeros = role == role_zeros(operand);
    if (!operation_has(operation, role))
        return are_zeros ? STATUS_OK : error_set(error, STATUS_INVALID, key, "block needs scales");
    char field[32];
    (void)snprintf(field, sizeof field, "%s.dtype", key);
    if (view->dtype != DTYPE_F32 && !is_half(view->dtype) &&
        !(are_zeros && (view->dtype == DTYPE_I8 || view->dtype == DTYPE_U8)))
        return error_set(error, STATUS_INVALID, field, "%s is %s, but must be f32, f16%s", key,
                         dtype_name(view->dtype), are_zeros ? ", bf16, i8 or u8" : " or bf16");
    const struct view wanted = scaling_part_view(&whole->view, whole->block, view->dtype);
    if (view->rank == wanted.rank &&
        memcmp(view->shape, wanted.shape, (size_t)view->rank * sizeof *view->shape) == 0)
        return STATUS_OK;
    (void)snprintf(field, sizeof field, "%s.shape", key);
    return error_set(error, STATUS_INVALID, field,
                     "after any transpose, %s is %s, but %s in blocks of %" PRId64 "x%" PRId64
                     " needs %s",
                     key, SHAPE_TEXT(view), SHAPE_TEXT(&whole->view), whole->block[0],
                     whole->block[1], SHAPE_TEXT(&wanted));
}

enum status scaling_check(const struct operation *operation, enum role operand, struct error *error)
{
    const struct view *view = &operation->tensors[operand].view;
    const char *key = operation_key(operation, operand);
    char field[32];
    (void)snprintf(field, sizeof field, "%s.block", key);
    if (dtype_bits(view->dtype) > 8)
        return error_set(error, STATUS_INVALID, field,
                         "%s is %s, but block scales are for u4, i8, u8, e4m3 and e5m2", key,
                         dtype_name(view->dtype));
    if (view->rank < 2)
        return error_set(error, STATUS_INVALID, field,
                         "%s is %s, but block scales need two or more axes", key, SHAPE_TEXT(view));
    return check_part(operation, role_scales(operand), error)
               ? error->status
               : check_part(operation, role_zeros(operand), error);
}

enum dtype operation_value_dtype(const struct operation *operation, enum role role)
{
    if (!tensor_is_scaled(&operation->tensors[role]))
        return operation->tensors[role].view.dtype;
    const enum dtype other = operation->tensors[role == ROLE_A ? ROLE_B : ROLE_A].view.dtype;
    return is_half(other) ? other : DTYPE_F32;
}
