/* Finding the elements of a convolution's A, which is never stored, in X. Row i of A is pixel i of
 * the result, counted over [n, p, q]. Its columns go by tap, counted over [r, s], then by channel.
 */
#ifndef ENGINE_COMPUTE_WINDOW_H
#define ENGINE_COMPUTE_WINDOW_H

#include "engine/base/portable.h"
#include "engine/model/conv.h"

struct window {
    struct conv conv;
    int64_t shape[MAX_RANK], strides[MAX_RANK]; /* X's; the stride is 0 along an axis of size 1 */
    int64_t taps[2];                            /* r, s; zeros in a product that has no window */
    int64_t pixels[2];                          /* p, q */
    int64_t first_pixel, first_col;             /* of A, in a product that has been narrowed */
};

/* 0 in a product that has no window. */
PORTABLE int64_t window_taps(const struct window *window)
{
    return window->taps[0] * window->taps[1];
}

/* The offset in X, in elements, of the first channel under TAP of PIXEL; -1 in the padding. */
PORTABLE int64_t window_offset(const struct window *window, int64_t pixel, int64_t tap)
{
    int64_t offset = 0;
    for (int axis = 1; axis >= 0; axis--) {
        const int64_t at = pixel % window->pixels[axis] * window->conv.stride[axis] +
                           tap % window->taps[axis] * window->conv.dilation[axis] -
                           window->conv.padding[axis];
        if (at < 0 || at >= window->shape[1 + axis])
            return -1;
        offset += at * window->strides[1 + axis];
        pixel /= window->pixels[axis];
        tap /= window->taps[axis];
    }
    return offset + pixel * window->strides[0];
}

#endif
