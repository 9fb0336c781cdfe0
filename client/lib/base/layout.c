#include "client/lib/base/layout.h"
#include "engine/model/bundle.h"
#include "proto/overlap.h"

#include <stdio.h>

int layout_refuse(struct error *error, int code, const char *owner, const char *key,
                  const char *cause)
{
    char field[sizeof error->field];
    (void)snprintf(field, sizeof field, "%s.%s", owner, key);
    return FAIL(error, code, field, "%s %s", field, cause);
}

static bool copy_sizes(int64_t *to, const int64_t *from, int rank)
{
    for (int axis = 0; axis < rank; axis++) {
        if (!from || from[axis] < 0)
            return false;
        to[axis] = from[axis];
    }
    return true;
}

int layout_view(struct arrangement given, const char *owner, struct view *view, struct error *error)
{
    *view = (struct view){0};
    if (given.dtype >= DTYPE_COUNT)
        return layout_refuse(error, GEMMD_EINVALID, owner, "dtype", "is no enum gemmd_dtype");
    if (given.rank > MAX_RANK)
        return layout_refuse(error, GEMMD_EINVALID, owner, "shape", "has more than 4 axes");
    if (given.layout >= LAYOUT_COUNT)
        return layout_refuse(error, GEMMD_EINVALID, owner, "layout", "is no enum gemmd_layout");
    if (given.layout == LAYOUT_NHWC && given.rank != 4)
        return layout_refuse(error, GEMMD_EINVALID, owner, "layout", "nhwc needs 4 axes");
    if (given.dtype == DTYPE_U4 && (given.strides || given.layout == LAYOUT_COL))
        return layout_refuse(error, GEMMD_EINVALID, owner, given.strides ? "strides" : "layout",
                             "is given, but u4 is always packed and row-major");
    view->dtype = (enum dtype)given.dtype;
    view->rank = (int)given.rank;
    if (!copy_sizes(view->shape, given.shape, view->rank))
        return layout_refuse(error, GEMMD_EINVALID, owner, "shape", "has a negative size");
    if (!given.strides)
        view_pack(view, (enum layout)given.layout);
    else if (!copy_sizes(view->strides, given.strides, view->rank))
        return layout_refuse(error, GEMMD_EINVALID, owner, "strides", "has a negative stride");
    if (max_i64(view_span(view), view_span_bytes(view)) >=
        PTRDIFF_MAX) /* the type may be unknown */
        return layout_refuse(error, GEMMD_ETOO_LARGE, owner, "shape", "is past any address");
    return GEMMD_OK;
}

struct view layout_addressed(const struct view *view)
{
    if (view->dtype == DTYPE_U4 && view->rank == 0)
        return (struct view){.dtype = DTYPE_U8};
    return tensor_in_bytes((struct tensor){.view = *view}).view;
}

void layout_order(const struct view *view, int order[MAX_RANK])
{
    for (int axis = 0; axis < view->rank; axis++) {
        int at = axis;
        for (; at > 0 && view->strides[order[at - 1]] < view->strides[axis]; at--)
            order[at] = order[at - 1];
        order[at] = axis;
    }
}

/* A view of one-byte elements, for the helpers that count in elements and report no text. */
static int plain_view(uint32_t layout, uint32_t rank, const int64_t *shape, const int64_t *strides,
                      struct view *view)
{
    struct error unused;
    return layout_view((struct arrangement){DTYPE_U8, rank, layout, shape, strides}, "", view,
                       &unused);
}

size_t gemmd_dtype_bytes(uint32_t dtype)
{
    return dtype == DTYPE_NONE || dtype >= DTYPE_COUNT ? 0 : (size_t)dtype_bytes((enum dtype)dtype);
}

int gemmd_packed_strides(uint32_t layout, uint32_t rank, const int64_t *shape, int64_t *strides)
{
    struct view view;
    const int code = plain_view(layout, rank, shape, NULL, &view);
    if (code == GEMMD_OK)
        copy_sizes(strides, view.strides, view.rank);
    return code;
}

int64_t gemmd_capacity(uint32_t rank, const int64_t *shape, const int64_t *strides)
{
    struct view view;
    return plain_view(LAYOUT_ROW, rank, shape, strides, &view) ? -1 : view_span(&view);
}

int64_t gemmd_offset(uint32_t rank, const int64_t *shape, const int64_t *strides,
                     const int64_t *coordinate)
{
    struct view view;
    if (plain_view(LAYOUT_ROW, rank, shape, strides, &view) || view_elements(&view) == 0)
        return -1;
    int64_t offset = 0;
    for (int axis = 0; axis < view.rank; axis++) {
        if (coordinate[axis] < 0 || coordinate[axis] >= view.shape[axis])
            return -1;
        offset += coordinate[axis] * view.strides[axis];
    }
    return offset;
}

int gemmd_coordinate(uint32_t rank, const int64_t *shape, const int64_t *strides, int64_t offset,
                     int64_t *coordinate)
{
    struct view view;
    const int code = plain_view(LAYOUT_ROW, rank, shape, strides, &view);
    if (code)
        return code;
    if (overlap_within(&view))
        return GEMMD_EINVALID;
    if (offset < 0 || offset >= view_span(&view))
        return GEMMD_ENOT_FOUND;
    int order[MAX_RANK] = {0};
    int64_t found[MAX_RANK] = {0};
    layout_order(&view, order);
    for (int i = 0; i < view.rank; i++) {
        const int axis = order[i];
        if (view.shape[axis] == 1)
            continue;
        found[axis] = offset / view.strides[axis];
        offset %= view.strides[axis];
        if (found[axis] >= view.shape[axis])
            return GEMMD_ENOT_FOUND;
    }
    if (offset != 0)
        return GEMMD_ENOT_FOUND;
    copy_sizes(coordinate, found, view.rank);
    return GEMMD_OK;
}
