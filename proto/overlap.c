#include "proto/overlap.h"

#include <string.h>

#include "engine/base/arith.h"

#define SEARCH_STEPS 4096

struct axis {
    int64_t stride_bytes, last_index;
};

struct axes {
    int count;
    struct axis at[2 * MAX_RANK];
};

/* Append the axes of VIEW that have more than one index. */
static void add_axes(struct axes *axes, const struct view *view)
{
    for (int axis = 0; axis < view->rank; axis++)
        if (view->shape[axis] > 1)
            axes->at[axes->count++] = (struct axis){view->strides[axis] * dtype_bytes(view->dtype),
                                                    view->shape[axis] - 1};
}

/* By insertion, which for so few is quicker than a call of qsort. */
static void sort_axes(struct axes *axes)
{
    for (int i = 1; i < axes->count; i++) {
        const struct axis axis = axes->at[i];
        int at = i;
        for (; at > 0 && axes->at[at - 1].stride_bytes > axis.stride_bytes; at--)
            axes->at[at] = axes->at[at - 1];
        axes->at[at] = axis;
    }
}

bool overlap_within(const struct view *view)
{
    if (view_elements(view) == 0)
        return false;
    struct axes axes = {0};
    add_axes(&axes, view);
    sort_axes(&axes);
    int64_t span_bytes = dtype_bytes(view->dtype);
    for (int i = 0; i < axes.count; i++) {
        if (axes.at[i].stride_bytes < span_bytes)
            return true;
        span_bytes += axes.at[i].stride_bytes * axes.at[i].last_index;
    }
    return false;
}

/* Sorted axes with distinct strides above 0, which reach the same offsets as AXES. */
static struct axes merge_axes(struct axes *axes)
{
    struct axes merged = {0};
    sort_axes(axes);
    for (int i = 0; i < axes->count; i++) {
        const struct axis *axis = &axes->at[i];
        if (merged.count > 0 && merged.at[merged.count - 1].stride_bytes == axis->stride_bytes)
            merged.at[merged.count - 1].last_index += axis->last_index;
        else if (axis->stride_bytes > 0)
            merged.at[merged.count++] = *axis;
    }
    return merged;
}

/* Whether the first COUNT of AXES reach an offset from LOW to HIGH, or STEPS run out. */
/* NOLINTNEXTLINE(misc-no-recursion): one level for each axis */
static bool reaches(const struct axis *axes, int count, int64_t low, int64_t high, int *steps)
{
    if (count == 0 || high < 0)
        return low <= 0 && high >= 0;
    const struct axis *widest = &axes[count - 1];
    int64_t rest_bytes = 0;
    for (int i = 0; i < count - 1; i++)
        rest_bytes += axes[i].stride_bytes * axes[i].last_index;
    const int64_t first = ceil_div(max_i64(low - rest_bytes, 0), widest->stride_bytes);
    const int64_t last = min_i64(high / widest->stride_bytes, widest->last_index);
    for (int64_t index = first; index <= last; index++) {
        const int64_t offset = index * widest->stride_bytes;
        if (--*steps < 0 || reaches(axes, count - 1, low - offset, high - offset, steps))
            return true;
    }
    return false;
}

/* Walking forwards from A's first element and backwards from B's last, the two meet when the sum
 * of both walks covers the distance between those, give or take an element. */
bool overlap_between(const struct tensor *a, const struct tensor *b)
{
    if (view_elements(&a->view) == 0 || view_elements(&b->view) == 0)
        return false;
    struct axes axes = {0};
    add_axes(&axes, &a->view);
    add_axes(&axes, &b->view);
    const struct axes merged = merge_axes(&axes);
    const int64_t high = b->offset + view_span_bytes(&b->view) - 1 - a->offset;
    const int64_t low = high - (dtype_bytes(a->view.dtype) - 1) - (dtype_bytes(b->view.dtype) - 1);
    int steps = SEARCH_STEPS;
    return reaches(merged.at, merged.count, low, high, &steps);
}

bool overlap_is_exact(const struct tensor *a, const struct tensor *b)
{
    struct axes first = {0}, second = {0};
    add_axes(&first, &a->view);
    add_axes(&second, &b->view);
    return a->offset == b->offset && a->view.dtype == b->view.dtype &&
           first.count == second.count && memcmp(first.at, second.at, sizeof first.at) == 0;
}
