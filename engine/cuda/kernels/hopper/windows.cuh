/* A convolution on the Hopper kernel. TMA's im2col mode loads a tile of A straight from X: some
 * channels under one tap, for a run of the result's pixels, with zeros for the padding. So K's
 * steps go through each tap's channels in chunks, and the last chunk of a tap is filled up with
 * zeros. */
#ifndef ENGINE_CUDA_KERNELS_HOPPER_WINDOWS_CUH
#define ENGINE_CUDA_KERNELS_HOPPER_WINDOWS_CUH

#include "engine/cuda/kernels/hopper/maps.cuh"
#include "engine/cuda/kernels/tile_order.cuh"

struct WindowWalk {
    Divisor chunks, taps_across, pixels_across, pixels_down;

    WindowWalk(const window &window, int step_k)
        : chunks(max_i64(ceil_div(window.shape[3], step_k), 1)),
          taps_across(max_i64(window.taps[1], 1)), pixels_across(max_i64(window.pixels[1], 1)),
          pixels_down(max_i64(window.pixels[0], 1))
    {
    }

    /* Where in X the window of the tile at CORNER starts. */
    DEVICE Pixel start(const product &product, Place corner) const
    {
        const window &window = product.window;
        corner.row = corner.row < product.m ? corner.row : 0; /* its sums are never stored */
        uint32_t pixel = window.first_pixel + offset_of(product.matrices[ROLE_A], corner);
        const int q = pixels_across.take_from(pixel), p = pixels_down.take_from(pixel);
        return {q * (int)window.conv.stride[1] - (int)window.conv.padding[1],
                p * (int)window.conv.stride[0] - (int)window.conv.padding[0], (int)pixel};
    }
};

/* Map X, which is JOB's A, in boxes of PIXELS swizzled lines. The corners bound the places at which
 * a window may start, as offsets from X's own. */
static bool map_image(CUtensorMap *map, const tile_job &job, int pixels)
{
    static const auto encode =
        (PFN_cuTensorMapEncodeIm2col_v12000)driver_function("cuTensorMapEncodeIm2col");
    const window &window = job.product.window;
    const conv &conv = window.conv;
    const int bytes = dtype_bytes(job.a.dtype);
    const int64_t steps[] = {job.a.line_stride, job.a.batch_strides[1], job.a.batch_strides[0]};
    cuuint64_t sizes[MAX_RANK], strides[MAX_RANK - 1];
    for (int i = 0; i < MAX_RANK; i++)
        sizes[i] = window.shape[MAX_RANK - 1 - i];
    for (int i = 0; i < MAX_RANK - 1; i++)
        strides[i] = steps[i] ? steps[i] * bytes : LINE_ALIGNMENT;
    int lower[2], upper[2];
    for (int axis = 0; axis < 2; axis++) {
        lower[1 - axis] = (int)-conv.padding[axis];
        upper[1 - axis] = (int)(conv.padding[axis] - (window.taps[axis] - 1) * conv.dilation[axis]);
    }
    const cuuint32_t traversal[] = {1, (cuuint32_t)conv.stride[1], (cuuint32_t)conv.stride[0], 1};
    return encode &&
           encode(map, map_type(bytes, true), MAX_RANK, (void *)job.a.data, sizes, strides, lower,
                  upper, SWIZZLE_BYTES / bytes, pixels, traversal, CU_TENSOR_MAP_INTERLEAVE_NONE,
                  CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                  CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) == CUDA_SUCCESS;
}

/* Map W, which is JOB's B, with its taps in the place of pieces. */
static bool map_filters(CUtensorMap *map, const tile_job &job, int box_lines)
{
    const window &window = job.product.window;
    return map_lines(map, job.b, {1, 1, job.product.n, window.shape[3]}, box_lines, true,
                     window_taps(&window));
}

#endif
