/* A product computed one block of D at a time, with what the blocks share. A convolution's blocks
 * unfold their own rows of A if the kernel cannot, and with top_k each block's scores live only
 * until they have been sifted. Everything is queued on the lane, and lasts until lane_recycle. */
#ifndef ENGINE_CUDA_RUN_BLOCKS_H
#define ENGINE_CUDA_RUN_BLOCKS_H

#include "engine/cuda/run/residues.h"

struct blocks {
    struct product product;
    struct plan plan; /* zeros if k is 0 */
    struct partition partition;
    struct factor factors[2]; /* A and B, where they are prepared whole */
    struct ranking ranking;   /* with top_k */
    struct residue_scratch residues;

    /* Of the block under way, which may take several slices. */
    struct slice slice; /* the next */
    struct lane_mark mark;
    struct multiplication current;
    struct matrix sums; /* of its blocks of K so far */
};

/* Given the product, its plan and a partition, make the blocks as small as their scratch requires,
 * and queue what comes before the first. */
cudaError_t blocks_begin(struct lane *lane, struct blocks *blocks);

/* Queue the next slice of the block that is AT. After its last, the slice's index is 0 again. */
cudaError_t blocks_queue(struct lane *lane, struct blocks *blocks, const struct block_iter *at);

/* Given the product and its plan, do the above at once, in as few blocks as may be. */
cudaError_t blocks_queue_all(struct lane *lane, struct blocks *blocks);

/* Queue what comes after the last. */
cudaError_t blocks_end(struct lane *lane, const struct blocks *blocks);

#endif
