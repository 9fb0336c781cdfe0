#include "engine/model/grouping.h"

#include <inttypes.h>

#include "engine/model/scaling.h"

static enum status check_select(const struct tensor *select, struct error *error)
{
    const struct view *view = &select->view;
    if (view->dtype != DTYPE_I32)
        return error_set(error, STATUS_INVALID, "select.dtype", "select is %s, but must be i32",
                         dtype_name(view->dtype));
    if (view->rank < 1 || view->rank > 2)
        return error_set(error, STATUS_INVALID, "select.shape",
                         "select has %d axes, but must be [m] or [m, t]", view->rank);
    if (view_elements(view) > MOST_SELECTED)
        return error_set(error, STATUS_TOO_LARGE, "select.shape",
                         "select is %s, which is past %d indices: send fewer rows at a time",
                         SHAPE_TEXT(view), MOST_SELECTED);
    return STATUS_OK;
}

static enum status check_matrices(const struct view *b, struct error *error)
{
    if (b->rank != 3)
        return error_set(error, STATUS_INVALID, "b.shape",
                         "b is %s, but with select it must be [e, k, n]", SHAPE_TEXT(b));
    if (b->shape[0] > MOST_GROUPS)
        return error_set(error, STATUS_TOO_LARGE, "b.shape",
                         "b has %" PRId64 " matrices, but select chooses among at most %d",
                         b->shape[0], MOST_GROUPS);
    return STATUS_OK;
}

static enum status check_rows(const struct tensor *a, const struct view *select,
                              struct error *error)
{
    const int64_t *shape = a->view.shape;
    const bool has_t =
        a->view.rank == 3 && select->rank == 2 && (shape[1] == select->shape[1] || shape[1] == 1);
    if ((a->view.rank != 2 && !has_t) || shape[0] != select->shape[0])
        return error_set(error, STATUS_INVALID, "a.shape",
                         "a is %s, but select is %s, so a must be %s", SHAPE_TEXT(&a->view),
                         SHAPE_TEXT(select), select->rank == 1 ? "[m, k]" : "[m, k] or [m, t, k]");
    if (tensor_is_scaled(a) && (a->block[0] != 1 || a->view.dtype == DTYPE_U4))
        return error_set(error, STATUS_UNSUPPORTED, "a.block",
                         "with select, a block-scaled a must be of 8 bits, in blocks of one row");
    return STATUS_OK;
}

enum status grouping_check(const struct operation *gemm, struct error *error)
{
    const struct tensor *tensors = gemm->tensors;
    if (gemm->parameters.top_k)
        return error_set(error, STATUS_UNSUPPORTED, "top_k", "top_k does not combine with select");
    if (check_select(&tensors[ROLE_SELECT], error) || check_matrices(&tensors[ROLE_B].view, error))
        return error->status;
    return check_rows(&tensors[ROLE_A], &tensors[ROLE_SELECT].view, error);
}

enum status grouping_refuse_complex(struct error *error)
{
    return error_set(error, STATUS_UNSUPPORTED, "select", "select takes only real values");
}
