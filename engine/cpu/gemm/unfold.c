#include "engine/cpu/gemm/unfold.h"

/* A column of A. */
struct column {
    int64_t tap[2], channel;
};

/* Where a pixel's window starts in X, which may be in the padding. */
struct corner {
    int64_t image, at[2];
};

static struct corner corner_of(const struct window *window, int64_t pixel)
{
    struct corner corner;
    for (int axis = 1; axis >= 0; axis--) {
        corner.at[axis] =
            pixel % window->pixels[axis] * window->conv.stride[axis] - window->conv.padding[axis];
        pixel /= window->pixels[axis];
    }
    corner.image = pixel;
    return corner;
}

/* Whether one stride leads through a tap's channels and on to those of the next tap across. */
static bool taps_adjoin(const struct window *window)
{
    return window->conv.dilation[1] == 1 &&
           window->strides[2] == window->shape[3] * window->strides[3];
}

static void load(const struct cpu_plan *plan, int64_t offset, int64_t count, char *out)
{
    const struct matrix *x = &plan->product.matrices[ROLE_A];
    const struct run run = {x->data + offset * dtype_bytes(x->dtype),
                            plan->product.window.strides[3], count, .dtype = x->dtype};
    plan->kernels->load(&run, out);
}

static void unfold_row(const struct cpu_plan *plan, struct corner corner, struct column column,
                       int64_t depth, char *out)
{
    const struct window *window = &plan->product.window;
    const int64_t *shape = window->shape;
    const int64_t *strides = window->strides;
    const bool adjoin = taps_adjoin(window);
    while (depth > 0) {
        const int64_t down = corner.at[0] + column.tap[0] * window->conv.dilation[0];
        const int64_t across = corner.at[1] + column.tap[1] * window->conv.dilation[1];
        const bool inside = down >= 0 && down < shape[1] && across >= 0 && across < shape[2];
        const int64_t taps =
            inside && adjoin ? min_i64(window->taps[1] - column.tap[1], shape[2] - across) : 1;
        const int64_t count = min_i64(depth, taps * shape[3] - column.channel);
        if (inside)
            load(plan,
                 corner.image * strides[0] + down * strides[1] + across * strides[2] +
                     column.channel * strides[3],
                 count, out);
        else
            memset(out, 0, (size_t)(count * plan->value_bytes));

        out += count * plan->value_bytes;
        depth -= count;
        column.channel = 0;
        column.tap[1] += taps;
        if (column.tap[1] == window->taps[1])
            column = (struct column){.tap = {column.tap[0] + 1, 0}};
    }
}

void unfold_rows(const struct cpu_plan *plan, const struct place *tile, int64_t first,
                 int64_t depth, char *out, int64_t row_bytes)
{
    const struct window *window = &plan->product.window;
    const int64_t tap = first / window->shape[3];
    const struct column column = {{tap / window->taps[1], tap % window->taps[1]},
                                  first % window->shape[3]};
    for (int64_t row = 0; row < tile->rows; row++) {
        const int64_t pixel =
            window->first_pixel + matrix_offset(&plan->product.matrices[ROLE_A], tile->outer,
                                                tile->inner, tile->row + row, 0);
        unfold_row(plan, corner_of(window, pixel), column, depth, out + row * row_bytes);
    }
}
