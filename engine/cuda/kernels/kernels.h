/* The kernels' launchers. Each queues work on a stream and returns at once. */
#ifndef ENGINE_CUDA_KERNELS_KERNELS_H
#define ENGINE_CUDA_KERNELS_KERNELS_H

#include <cuda_runtime_api.h>

#include "engine/compute/groups.h"
#include "engine/compute/scaled.h"
#include "engine/cuda/card/device.h"

BEGIN_C_DECLS

/* Every line of an operand starts on a multiple of this, as vector loads and TMA require. */
#define LINE_ALIGNMENT 16
/* An f32 is the exact sum of this many bf16 pieces. */
#define F32_PIECES 3
/* Of the products of two values' pieces, so many reach f32's last place. */
#define PIECE_PRODUCTS 6
/* Times this, the last bit of even the smallest f32 is within bf16's range. */
#define PIECE_SCALE 0x1p16F
/* The most blocks that split an operand. */
#define SPLIT_BLOCKS 1024
/* Without a batch and up to this many rows, the order of summation depends on n, k and the types
 * alone. */
#define SKINNY_ROWS 128
/* The width of a Hopper kernel's tiles is any multiple of this, up to the one in its name. */
#define WIDTH_UNIT 16
/* The kernels for block scales go through K in steps, and change blocks only between those or, on
 * mma.sync, between runs. With fp8 on both sides, A's blocks are a step of one row and B's are
 * square. The tiles' width is then a power of two, so that no half of one straddles two. */
#define SCALED_STEP 128
#define SCALED_RUN 32
/* The widest of them rounds the values. It takes half steps, and widths in units of this. */
#define ROUNDED_WIDTH_UNIT 64
#define IS_POWER_OF_TWO(size) (((size) & ((size)-1)) == 0)
/* The counters that a kernel needs for each tile whose slices it adds. */
#define ARRIVALS_PER_TILE 8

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

enum {
    FOUND_LARGE = 1, /* a finite value whose pieces' products might overflow */
    FOUND_HUGE = 2   /* one that has no room for PIECE_SCALE */
};

/* What splitting an operand leaves beside its pieces. */
struct split_report {
    int found[SPLIT_BLOCKS];
    float scale; /* of the values, in the pieces */
};

/* A Hopper kernel's blocks may form clusters, so many tiles DOWN and ACROSS: each a power of two.
 * They load equal shares of what they have in common. */
struct cluster {
    int down, across;
};

/* How a product is shared among blocks. A cluster's tiles count as one. */
struct schedule {
    int width;
    struct cluster cluster;
    /* Beyond the first WHOLE_TILES, each tile's K is shared among SLICES: in runs of SLICE_K,
     * except that Hopper's take K's steps in turn. Only a kernel that adds slices has both sorts.
     */
    int64_t whole_tiles, slice_k;
    int slices;
    bool adds_slices; /* else slice s of the batch's outer index o goes to D's s * batch[0] + o */
    /* Of a product with groups, and copied here since reading that far away would delay every
     * kernel: whether it has an order, and a group_tile for each row of tiles, or else each column.
     */
    bool gathers, groups_are_columns;
    const struct group_tile *groups;
};

struct launch_part {
    int span,
        spans; /* it does this one of so many runs of the tiles; the last has all the sliced */
    const int *gate; /* unless NULL, it does nothing if this holds 0 */
};

/* One launch of a tile kernel. The epilogue must be one that tiles_can_finish() accepts. Only
 * Hopper's kernels take a product with a window: the lines of A and B are then the channels of X
 * and W. No kernel wrote the schedule's groups or the product's order, so they may be read while
 * earlier kernels run. */
struct tile_job {
    struct product product; /* its A and B are superseded by the next two */
    struct tile_operand a, b;
    struct schedule schedule;
    struct launch_part part;

    /* To add slices: room for the sums of each, and counters that are zero before and after. */
    char *partials;
    unsigned *arrivals;
    /* Where B is in pieces: as it was, and how it was split. */
    struct tile_operand unsplit_b;
    const struct split_report *split_report;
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
tile_launcher mma_128x256, mma_128x128, mma_64x64, mma_16x64, mma_fp8_128x128, mma_fp8_16x64;
tile_launcher mma_f32_64x64, mma_f32_32x32, mma_f32_16x64, mma_f64_64x64, mma_f64_32x32;
tile_launcher mma_scaled_128x64, mma_scaled_128x32, mma_scaled_64x16;
tile_launcher hopper_128x256, hopper_64x128;
tile_launcher hopper_fp8_128x256, hopper_fp8_64x128;
tile_launcher hopper_scaled_128x256, hopper_scaled_128x128;
tile_launcher hopper_scaled_fp8_128x256, hopper_scaled_fp8_64x128;
tile_launcher hopper_f32_128x128, hopper_f64_128x128, hopper_f64_64x128;

/* The mma.sync kernels: the sides of a block's tile and of a warp's, a stage's depth in bytes, the
 * stages, and how many blocks a multiprocessor has registers for. */
#define SHAPE_mma_128x256 128, 256, 64, 64, 64, 4, 1
#define SHAPE_mma_128x128 128, 128, 64, 64, 128, 3, 2
#define SHAPE_mma_64x64 64, 64, 32, 32, 128, 3, 4
#define SHAPE_mma_16x64 16, 64, 16, 16, 128, 4, 5
#define SHAPE_mma_fp8_128x128 128, 128, 64, 32, 64, 4, 1
#define SHAPE_mma_fp8_16x64 16, 64, 16, 16, 128, 4, 4
#define SHAPE_mma_f32_64x64 64, 64, 32, 32, 128, 3, 2
#define SHAPE_mma_f32_32x32 32, 32, 16, 16, 128, 4, 4
#define SHAPE_mma_f32_16x64 16, 64, 16, 16, 128, 4, 4
#define SHAPE_mma_f64_64x64 64, 64, 32, 32, 128, 3, 3
#define SHAPE_mma_f64_32x32 32, 32, 16, 16, 128, 4, 5
/* These have the sides of the tile, its shared memory, and the blocks on a multiprocessor. */
#define SHAPE_mma_scaled_128x64 128, 64, 92160, 2
#define SHAPE_mma_scaled_128x32 128, 32, 92160, 2
#define SHAPE_mma_scaled_64x16 64, 16, 51200, 4

/* Add the SLICES of SUMS in order, laid out as for a tile_job's D, and apply any epilogue. */
cudaError_t launch_finish(const struct product *product, const struct matrix *sums, int slices,
                          const struct target *target);

/* PRODUCT combines. */
cudaError_t launch_combine(const struct product *product, const struct target *target);

/* A batch of matrices on its way from one place to another. */
struct transfer {
    struct matrix from, to;
    int64_t extent[MAX_RANK]; /* outer, inner, rows, columns */
};

static inline void transfer_transpose(struct transfer *transfer)
{
    const int64_t rows = transfer->extent[2];
    transfer->extent[2] = transfer->extent[3];
    transfer->extent[3] = rows;
    transfer->from = matrix_transposed(transfer->from);
    transfer->to = matrix_transposed(transfer->to);
}

/* Move bits between any strides. The dtypes agree. */
cudaError_t launch_copy(const struct transfer *transfer, const struct target *target);

/* The same, faster, from contiguous rows to aligned ones, whose padding it may overwrite. */
cudaError_t launch_realign(const struct transfer *transfer, const struct target *target);

/* Split f32 values into bf16 pieces, PIECE_STRIDE elements apart in TO. A value that the scale does
 * not suit becomes NaN. */
cudaError_t launch_split(const struct transfer *transfer, int64_t piece_stride,
                         struct split_report *report, const struct target *target);

/* Write the values of FROM, a batch of that EXTENT, as f32, f16 or bf16. Rows are best contiguous.
 */
cudaError_t launch_dequantize(const struct scaled_matrix *from, const struct matrix *to,
                              const int64_t extent[MAX_RANK], const struct target *target);

/* Write the rows of PRODUCT's A, which has a window, to the aligned rows of TO. */
cudaError_t launch_unfold(const struct product *product, const struct matrix *to,
                          const struct target *target);

/* The first COLS of the rows of a grouped product's role: see groups.h. */
struct row_transfer {
    struct matrix given, sorted;
    const int32_t *order;
    int64_t m, places, cols;
    bool scatters; /* else they are gathered, with zeros between groups */
};

cudaError_t launch_rows(const struct row_transfer *transfer, const struct target *target);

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

/* Of the flat array of a SOURCE_FILL or SOURCE_RANDOM tensor at DATA, write the elements from
 * BEGIN, a multiple of 4, up to END. */
cudaError_t launch_generate_part(const struct tensor *tensor, char *data, int64_t begin,
                                 int64_t end, const struct target *target);

static inline cudaError_t launch_generate(const struct tensor *tensor, char *data,
                                          const struct target *target)
{
    return launch_generate_part(tensor, data, 0, view_span(&tensor->view), target);
}

/* Write the CAPABILITY, such as 80, that the code which runs was compiled for. */
cudaError_t launch_probe(int *capability, const struct target *target);

END_C_DECLS

#endif
