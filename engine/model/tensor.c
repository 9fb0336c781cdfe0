#include "engine/model/tensor.h"

#include <inttypes.h>
#include <stdio.h>

#include "engine/base/arith.h"

void view_pack(struct view *view, enum layout layout)
{
    if (layout == LAYOUT_COL)
        view_transpose(view);
    int64_t stride = 1;
    for (int axis = view->rank - 1; axis >= 0; axis--) {
        view->strides[axis] = stride;
        stride = saturating_mul(stride, max_i64(view->shape[axis], 1));
        if (view->dtype == DTYPE_U4)
            stride = saturating_add(stride, stride % 2);
    }
    if (layout == LAYOUT_COL)
        view_transpose(view);
}

static void swap_pair(int64_t pair[2])
{
    const int64_t first = pair[0];
    pair[0] = pair[1];
    pair[1] = first;
}

void view_transpose(struct view *view)
{
    if (view->rank < 2)
        return;
    swap_pair(&view->shape[view->rank - 2]);
    swap_pair(&view->strides[view->rank - 2]);
}

int64_t view_elements(const struct view *view)
{
    int64_t elements = 1;
    for (int axis = 0; axis < view->rank; axis++)
        elements = saturating_mul(elements, view->shape[axis]);
    return elements;
}

int64_t view_numbers(const struct view *view)
{
    return saturating_mul(view_elements(view), dtype_parts(view->dtype));
}

int64_t view_span(const struct view *view)
{
    int64_t span = 1;
    for (int axis = 0; axis < view->rank; axis++) {
        if (view->shape[axis] == 0)
            return 0;
        span = saturating_add(span, saturating_mul(view->shape[axis] - 1, view->strides[axis]));
    }
    return span;
}

int64_t view_span_bytes(const struct view *view)
{
    const int64_t span = view_span(view);
    return view->dtype == DTYPE_U4 ? span / 2 + span % 2
                                   : saturating_mul(span, dtype_bytes(view->dtype));
}

bool view_is_packed(const struct view *view, enum layout layout)
{
    struct view packed = *view;
    view_pack(&packed, layout);
    for (int axis = 0; axis < view->rank; axis++) {
        if (view->shape[axis] != 1 && view->strides[axis] != packed.strides[axis])
            return view_elements(view) == 0;
    }
    return true;
}

const char *view_shape_text(const struct view *view, char text[SHAPE_TEXT_BYTES])
{
    (void)snprintf(text, SHAPE_TEXT_BYTES, "a scalar");
    int length = 0;
    for (int axis = 0; axis < view->rank; axis++) {
        length += snprintf(text + length, (size_t)(SHAPE_TEXT_BYTES - length), "%s%" PRId64,
                           axis ? "x" : "", view->shape[axis]);
    }
    return text;
}
