/* Tensor maps: how the copy engine finds the boxes of A, B and D. Boxes that reach past an edge
 * load zeros and store nothing. */
#ifndef ENGINE_CUDA_KERNELS_HOPPER_MAPS_CUH
#define ENGINE_CUDA_KERNELS_HOPPER_MAPS_CUH

#include <cudaTypedefs.h>

#include "engine/cuda/kernels/hopper/store.cuh"

/* Asking the runtime for the driver's function avoids linking the driver. */
static void *driver_function(const char *name)
{
    void *function = nullptr;
#if CUDART_VERSION >= 12050
    cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault);
#else
    cudaGetDriverEntryPoint(name, &function, cudaEnableDefault);
#endif
    return function;
}

static CUtensorMapDataType map_type(int bytes, bool round_to_tf32)
{
    return bytes == 1      ? CU_TENSOR_MAP_DATA_TYPE_UINT8
           : bytes == 2    ? CU_TENSOR_MAP_DATA_TYPE_UINT16
           : bytes == 8    ? CU_TENSOR_MAP_DATA_TYPE_UINT64
           : round_to_tf32 ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32
                           : CU_TENSOR_MAP_DATA_TYPE_UINT32;
}

struct BoxShape {
    int lines, line_bytes = SWIZZLE_BYTES;
    bool rounds_to_tf32 = false;
};

/* Map EXTENT (outer, inner, lines, length) in boxes of swizzled lines. An axis with no stride is
 * broadcast: it gets size 1, and its coordinate must be 0. */
static bool map_lines(CUtensorMap *map, const tile_operand &lines,
                      const int64_t (&extent)[MAX_RANK], BoxShape shape,
                      int64_t pieces = F32_PIECES)
{
    static const auto encode =
        (PFN_cuTensorMapEncodeTiled_v12000)driver_function("cuTensorMapEncodeTiled");
    const int bytes = dtype_bytes(lines.dtype);
    constexpr int AXES = 5;
    const int64_t counts[] = {extent[2], extent[1], extent[0], pieces};
    const int64_t steps[] = {lines.line_stride, lines.batch_strides[1], lines.batch_strides[0],
                             lines.piece_stride};
    cuuint64_t sizes[AXES] = {(cuuint64_t)extent[3]}, strides[AXES - 1];
    for (int i = 0; i < AXES - 1; i++) {
        sizes[i + 1] = steps[i] ? counts[i] : 1;
        strides[i] = steps[i] ? steps[i] * bytes : LINE_ALIGNMENT;
    }
    const cuuint32_t box[] = {(cuuint32_t)(shape.line_bytes / bytes), (cuuint32_t)shape.lines, 1, 1,
                              1};
    const cuuint32_t dense[] = {1, 1, 1, 1, 1};
    const CUtensorMapSwizzle swizzle = shape.line_bytes == 32   ? CU_TENSOR_MAP_SWIZZLE_32B
                                       : shape.line_bytes == 64 ? CU_TENSOR_MAP_SWIZZLE_64B
                                                                : CU_TENSOR_MAP_SWIZZLE_128B;
    return encode && encode(map, map_type(bytes, shape.rounds_to_tf32), AXES, (void *)lines.data,
                            sizes, strides, box, dense, CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle,
                            CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                            CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) == CUDA_SUCCESS;
}

/* How A or B fills its part of a stage: a K-major one in one box, or a few along K, and another in
 * square ones. Each of the blocks that share it loads a share of every box's lines. */
struct Loading {
    int size;             /* of the operand, along M or N */
    int line_bytes, side; /* and the elements in a line */
    int sharers, lines, box_lines;
    int bytes;          /* in a stage */
    bool stays = false; /* each stage gets the same boxes on every lap of the ring */

    /* TMA is slow at lines that are not there, so a short operand gets a short box. */
    Loading(const tile_operand &operand, int64_t size, int tile_size, int sharers, int line_bytes,
            int boxes)
        : size((int)size), line_bytes(line_bytes),
          side((int)array_length(operand.dtype, line_bytes)), sharers(sharers),
          lines((int)round_up(min_i64(size, tile_size),
                              operand.k_major ? SWIZZLE_REPEAT / line_bytes * sharers : side)),
          box_lines((operand.k_major ? lines : side) / sharers), bytes(boxes * lines * line_bytes)
    {
    }
};

/* u4 is mapped as bytes. */
static bool map_operand(CUtensorMap *map, const product &product, tile_operand operand,
                        const Loading &loading, bool round_to_tf32)
{
    const int64_t lines = operand.k_major ? loading.size : product.k;
    int64_t length = operand.k_major ? product.k : loading.size;
    if (operand.dtype == DTYPE_U4) {
        operand.dtype = DTYPE_U8;
        for (int64_t *count :
             {&length, &operand.line_stride, operand.batch_strides, operand.batch_strides + 1})
            *count = ceil_div(*count, 2);
    }
    return map_lines(map, operand,
                     {product.batch[0], max_i64(product.batch[1], product.groups), lines, length},
                     {loading.box_lines, loading.line_bytes, round_to_tf32});
}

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
    return map_lines(map, job.b, {1, 1, job.product.n, window.shape[3]},
                     {box_lines, SWIZZLE_BYTES, true}, window_taps(&window));
}

/* Map D, whose lines are its rows or its columns, if TMA can write it. */
static bool map_result(Delivery &delivery, const tile_job &job, bool by_columns)
{
    const product &product = job.product;
    const matrix &given = product.matrices[ROLE_D];
    const matrix d = by_columns ? matrix_transposed(given) : given;
    const int bytes = dtype_bytes(d.dtype), width = job.schedule.width;
    int64_t extent[] = {product.batch[0] * (job.schedule.adds_slices ? 1 : job.schedule.slices),
                        product.batch[1], by_columns ? product.n : product.m,
                        by_columns ? product.m : product.n};
    /* A store clips to whole 16-byte chunks, so a line must also end on one. */
    const int64_t steps = d.row_stride | d.batch_strides[0] | d.batch_strides[1] | extent[3];
    const BoxShape box = by_columns ? BoxShape{SWIZZLE_BYTES / bytes, 16 * bytes} : BoxShape{16};
    tile_operand lines = {
        d.data, {d.batch_strides[0], d.batch_strides[1]}, d.row_stride, 0, d.dtype};
    if (d.col_stride != 1 || ((uintptr_t)d.data | steps * bytes) % LINE_ALIGNMENT != 0 ||
        !map_lines(&delivery.map, lines, extent, box))
        return false;
    delivery.maps = width % PART_COLS == 0 || width >= product.n ? 1 : 2;
    if (delivery.maps == 1)
        return true;
    lines.piece_stride = width * given.col_stride;
    extent[by_columns ? 2 : 3] = width;
    return map_lines(&delivery.tile_map, lines, extent, box, product.n / width);
}

static Route choose_route(Delivery &delivery, const tile_job &job)
{
    const matrix &d = job.product.matrices[ROLE_D];
    if (!is_among(d.dtype, {DTYPE_F16, DTYPE_BF16, DTYPE_F32, DTYPE_I32}))
        return ROUTE_FRAGMENTS;
    if (job.product.order) {
        delivery.given_m = job.product.given_m;
        return ROUTE_ORDER;
    }
    if (map_result(delivery, job, false))
        return ROUTE_TMA;
    if (map_result(delivery, job, true))
        return ROUTE_TMA_COLUMNS;
    return dtype_bytes(d.dtype) == 2 && d.col_stride == 1 ? ROUTE_LINES : ROUTE_FRAGMENTS;
}

#endif
