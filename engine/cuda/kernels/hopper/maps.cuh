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
    cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault);
    return function;
}

static CUtensorMapDataType map_type(int bytes, bool round_to_tf32)
{
    return bytes == 1      ? CU_TENSOR_MAP_DATA_TYPE_UINT8
           : bytes == 2    ? CU_TENSOR_MAP_DATA_TYPE_UINT16
           : round_to_tf32 ? CU_TENSOR_MAP_DATA_TYPE_TFLOAT32
                           : CU_TENSOR_MAP_DATA_TYPE_UINT32;
}

/* Map EXTENT (outer, inner, lines, length) in boxes of BOX_LINES swizzled lines. An axis with no
 * stride is broadcast: it gets size 1, and its coordinate must be 0. */
static bool map_lines(CUtensorMap *map, const tile_operand &lines,
                      const int64_t (&extent)[MAX_RANK], int box_lines, bool round_to_tf32,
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
    const cuuint32_t box[] = {(cuuint32_t)(SWIZZLE_BYTES / bytes), (cuuint32_t)box_lines, 1, 1, 1};
    const cuuint32_t dense[] = {1, 1, 1, 1, 1};
    return encode && encode(map, map_type(bytes, round_to_tf32), AXES, (void *)lines.data, sizes,
                            strides, box, dense, CU_TENSOR_MAP_INTERLEAVE_NONE,
                            CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                            CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) == CUDA_SUCCESS;
}

/* Map A or B, of SIZE along M or N, for tiles of SIDE whose lines SHARERS blocks load in shares. */
static bool map_operand(CUtensorMap *map, const tile_job &job, const tile_operand &operand,
                        int64_t size, int side, int sharers)
{
    const product &product = job.product;
    const int64_t lines = operand.k_major ? size : product.k;
    const int64_t length = operand.k_major ? product.k : size;
    const int box_lines = operand.k_major ? side : BLOCK_BYTES / SWIZZLE_BYTES;
    return map_lines(map, operand, {product.batch[0], product.batch[1], lines, length},
                     box_lines / sharers, true);
}

/* Choose how results reach D, and map it if that is by TMA. */
static Route map_result(CUtensorMap *map, const tile_job &job)
{
    const product &product = job.product;
    const matrix &d = product.matrices[ROLE_D];
    const int bytes = dtype_bytes(d.dtype);
    if (!is_among(d.dtype, {DTYPE_F16, DTYPE_BF16, DTYPE_F32, DTYPE_I32}) || d.col_stride != 1)
        return ROUTE_FRAGMENTS;
    /* A store clips to whole 16-byte chunks, so a row must also end on one. */
    const int64_t steps = d.row_stride | d.batch_strides[0] | d.batch_strides[1] | product.n;
    const tile_operand lines = {
        d.data, {d.batch_strides[0], d.batch_strides[1]}, d.row_stride, 0, d.dtype};
    if (((uintptr_t)d.data | steps * bytes) % LINE_ALIGNMENT == 0 &&
        map_lines(map, lines,
                  {product.batch[0] * job.slices, product.batch[1], product.m, product.n}, 16,
                  false))
        return ROUTE_TMA;
    return bytes == 2 ? ROUTE_LINES : ROUTE_FRAGMENTS;
}

#endif
