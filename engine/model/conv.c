#include "engine/model/conv.h"

#include <inttypes.h>

#include "engine/base/arith.h"

static enum status check_pair(const char *name, const int64_t pair[2], int least,
                              struct error *error)
{
    for (int axis = 0; axis < 2; axis++) {
        if (pair[axis] < least || pair[axis] > INT32_MAX)
            return error_set(error, STATUS_INVALID, name,
                             "%s has %" PRId64 ", but must be from %d to %d", name, pair[axis],
                             least, INT32_MAX);
    }
    return STATUS_OK;
}

static enum status check_images(const char *name, const char *field, const char *axes,
                                const struct view *view, struct error *error)
{
    if (view->rank == MAX_RANK && view->shape[1] > 0 && view->shape[2] > 0)
        return STATUS_OK;
    return error_set(error, STATUS_INVALID, field,
                     "%s is %s, but must be %s with some height and width", name, SHAPE_TEXT(view),
                     axes);
}

enum status conv_infer(const struct conv *conv, const struct view *x, const struct view *w,
                       int64_t shape[MAX_RANK], struct error *error)
{
    if (check_images("x", "x.shape", "[n, h, w, c]", x, error) ||
        check_images("w", "w.shape", "[k, r, s, c]", w, error) ||
        check_pair("stride", conv->stride, 1, error) ||
        check_pair("padding", conv->padding, 0, error) ||
        check_pair("dilation", conv->dilation, 1, error))
        return error->status;
    if (x->shape[3] != w->shape[3])
        return error_set(error, STATUS_INVALID, "w.shape",
                         "x has %" PRId64 " channels but w has %" PRId64
                         ": both must have them last, as [n, h, w, c] and [k, r, s, c]",
                         x->shape[3], w->shape[3]);
    shape[0] = x->shape[0];
    shape[3] = w->shape[0];
    for (int axis = 0; axis < 2; axis++) {
        const int64_t padded = saturating_add(x->shape[1 + axis], 2 * conv->padding[axis]);
        const int64_t reach = saturating_mul(w->shape[1 + axis] - 1, conv->dilation[axis]);
        if (reach >= padded)
            return error_set(error, STATUS_INVALID, "w.shape",
                             "the window spans %" PRId64 " %s, but x has %" PRId64 " with padding",
                             saturating_add(reach, 1), axis ? "columns" : "rows", padded);
        shape[1 + axis] = (padded - 1 - reach) / conv->stride[axis] + 1;
    }
    return STATUS_OK;
}

bool conv_is_pointwise(const struct conv *conv, const struct view *w)
{
    for (int axis = 0; axis < 2; axis++) {
        if (w->shape[1 + axis] != 1 || conv->stride[axis] != 1 || conv->padding[axis] != 0)
            return false;
    }
    return true;
}

struct view conv_filter_matrix(const struct view *w)
{
    struct view matrix = {w->dtype, 2, {1, w->shape[0]}, {0, w->strides[0]}};
    for (int axis = 1; axis < MAX_RANK; axis++) {
        matrix.shape[0] = saturating_mul(matrix.shape[0], w->shape[axis]);
        if (w->shape[axis] > 1)
            matrix.strides[0] = w->strides[axis];
    }
    return matrix;
}

bool conv_filters_are_flat(const struct view *w)
{
    int64_t stride = conv_filter_matrix(w).strides[0];
    for (int axis = MAX_RANK - 1; axis > 0; axis--) {
        if (w->shape[axis] > 1 && w->strides[axis] != stride)
            return false;
        stride = saturating_mul(stride, w->shape[axis]);
    }
    return true;
}
