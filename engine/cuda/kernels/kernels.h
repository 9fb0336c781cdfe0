/* The kernels' launchers. Each queues work on a stream and returns at once. */
#ifndef ENGINE_CUDA_KERNELS_KERNELS_H
#define ENGINE_CUDA_KERNELS_KERNELS_H

#include <cuda_runtime_api.h>

#include "engine/compute/product.h"

BEGIN_C_DECLS

/* Every line of an operand starts on a multiple of this, as vector loads and TMA require. */
#define LINE_ALIGNMENT 16
/* An f32 is the exact sum of this many bf16 pieces. */
#define F32_PIECES 3

struct device {
    int capability; /* 90 for Hopper */
    int multiprocessors;
    int shared_bytes; /* the most that one block may have */
};

/* Where work goes. */
struct target {
    const struct device *device;
    cudaStream_t stream;
};

/* A or B as tile kernels read it: aligned lines, which run along K or else along M (for B, N). */
struct tile_operand {
    const char *data;
    int64_t batch_strides[2];
    int64_t line_stride;
    int64_t piece_stride; /* between the bf16 pieces of an f32 operand, or W's taps; else 0 */
    enum dtype dtype;
    bool k_major;
};

/* Given two FLAGS on the device, a kernel does nothing unless their OR equals OPEN. */
struct gate {
    const int *flags[2];
    int open;
};

/* One launch of a tile kernel. K is shared among SLICES: in runs of SLICE_K, except that Hopper's
 * take K's steps in turn. Slice s of the batch's outer index o goes to D's outer index
 * s * batch[0] + o. The epilogue must be one that tiles_can_finish() accepts. Only Hopper's kernels
 * take a product with a window: the lines of A and B are then the channels of X and W. */
struct tile_job {
    struct product product; /* its A and B are superseded by the next two */
    struct tile_operand a, b;
    int64_t slice_k;
    int slices;
    int cluster; /* Hopper: how many blocks, stacked along M, share each tile of B */
    struct gate gate;
};

/* Tile kernels round to nearest, and compute the epilogue in the precision of their sums. */
PORTABLE bool tiles_can_finish(const struct product *product)
{
    const enum dtype result = product->matrices[ROLE_D].dtype;
    if (result == product->accumulator && product_is_plain(product))
        return true;
    if (product->accumulator == DTYPE_F64)
        return result == DTYPE_F64;
    return !product_is_wide(product) && product->options.rounding == ROUND_NEAREST;
}

typedef cudaError_t tile_launcher(const struct tile_job *job, const struct target *target);

tile_launcher simt_f32_128x256, simt_f32_64x64, simt_f32_16x256, simt_f64_64x64, simt_i32_64x64;
tile_launcher mma_f64_128x128, mma_half_128x128;
tile_launcher hopper_128x256, hopper_128x192, hopper_128x128, hopper_128x64;
tile_launcher hopper_64x128, hopper_64x64;
tile_launcher hopper_fp8_128x256, hopper_fp8_128x128, hopper_fp8_64x128;
tile_launcher hopper_f32_128x128;

/* Add the SLICES of SUMS in order, laid out as for a tile_job's D, and apply any epilogue. */
cudaError_t launch_finish(const struct product *product, const struct matrix *sums, int slices,
                          struct gate gate, const struct target *target);

/* A batch of matrices on its way from one place to another. */
struct transfer {
    struct matrix from, to;
    int64_t extent[MAX_RANK]; /* outer, inner, rows, columns */
};

/* Move bits between any strides. The dtypes agree. */
cudaError_t launch_copy(const struct transfer *transfer, const struct target *target);

/* The same, faster, from contiguous rows to aligned ones, whose padding it may overwrite. */
cudaError_t launch_realign(const struct transfer *transfer, const struct target *target);

/* Split values, as f32, into bf16 pieces, PIECE_STRIDE elements apart in TO. Sets *UNFIT to 1 if a
 * value lies outside the range in which products of pieces are as good as f32's. */
cudaError_t launch_split(const struct transfer *transfer, int64_t piece_stride, int *unfit,
                         const struct target *target);

/* Write the rows of PRODUCT's A, which has a window, to the aligned rows of TO. */
cudaError_t launch_unfold(const struct product *product, const struct matrix *to,
                          const struct target *target);

/* The search for each row's best values, in a product with top_k. */
struct ranking {
    struct matrix values; /* the product's D */
    enum dtype score_dtype;
    enum rounding rounding; /* from the best scores to the values */
    int64_t rows, top_k;
    int64_t lists_per_row, list_length;
    int64_t crowd; /* a list is sorted again when it has more entries than this */
    char *lists;   /* at first, every byte is RANKING_EMPTY_BYTE */
    char *indices; /* i32, arranged like the values */
};

#define RANKING_EMPTY_BYTE 0xff

/* Fill in all but the last two, for blocks of BLOCK_COLS, and return the bytes that LISTS needs. */
int64_t ranking_init(struct ranking *ranking, const struct product *product, int64_t block_cols,
                     const struct device *device);

/* Take in a block's SCORES, from FIRST_COL on. Their TO is the block's D, which is not written. */
cudaError_t launch_sift(const struct ranking *ranking, const struct transfer *scores,
                        int64_t first_col, const struct target *target);

/* Write the values and their indices. */
cudaError_t launch_rank(const struct ranking *ranking, const struct target *target);

/* Write the flat array of a SOURCE_FILL or SOURCE_RANDOM tensor to DATA. */
cudaError_t launch_generate(const struct tensor *tensor, char *data, const struct target *target);

END_C_DECLS

#endif
