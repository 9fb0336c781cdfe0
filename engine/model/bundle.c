#include "engine/model/bundle.h"

#define ALIGNMENT 256

const char *const part_names[PART_COUNT + 1] = {
    [PART_STORED] = "stored",
    [PART_SCALES] = "scales",
    [PART_ZEROS] = "zeros",
};

static int64_t end_of(const struct tensor *tensor)
{
    return saturating_add(tensor->offset, view_span_bytes(&tensor->view));
}

struct tensor bundle_part(const struct bundle *bundle, enum bundle_part part, struct buffer *buffer)
{
    struct tensor tensor = {bundle->view, SOURCE_BUFFER, .buffer = buffer};
    for (enum bundle_part next = PART_SCALES; next <= part; next++) {
        const enum dtype dtype = next == PART_SCALES ? bundle->scales : bundle->zeros;
        if (dtype == DTYPE_NONE)
            return (struct tensor){0};
        const int64_t end = end_of(&tensor);
        tensor.offset = saturating_add(end, (ALIGNMENT - end % ALIGNMENT) % ALIGNMENT);
        tensor.view = scaling_part_view(&bundle->view, bundle->block, dtype);
    }
    return tensor;
}

int64_t bundle_bytes(const struct bundle *bundle)
{
    if (!bundle_is_scaled(bundle))
        return view_span_bytes(&bundle->view);
    const struct tensor last =
        bundle_part(bundle, bundle->zeros == DTYPE_NONE ? PART_SCALES : PART_ZEROS, NULL);
    return end_of(&last);
}

struct tensor tensor_in_bytes(struct tensor tensor)
{
    struct view *view = &tensor.view;
    if (view->dtype != DTYPE_U4)
        return tensor;
    view->dtype = DTYPE_U8;
    view->shape[view->rank - 1] = ceil_div(view->shape[view->rank - 1], 2);
    for (int axis = 0; axis < view->rank - 1; axis++)
        view->strides[axis] /= 2;
    tensor.fill.re *= 0x11;
    return tensor;
}
