/* Dividing a long product into blocks of D: short enough for other lanes to get a turn between
 * them, and ordered so that work starts before all of A and B has arrived. Pure arithmetic. */
#ifndef ENGINE_CUDA_PLAN_PARTITION_H
#define ENGINE_CUDA_PLAN_PARTITION_H

#include "engine/cuda/plan/copy2d.h"
#include "engine/cuda/plan/plan.h"

/* A block is a group of whole matrices of the batch, a rectangle of one, or a run of tiles. */
struct partition {
    int64_t m, n;       /* of the whole */
    int64_t rows, cols; /* of each block but those at the far edges */
    int64_t batch[2], group[2];
    unsigned streamed; /* a bit for each role that crosses the bus block by block */
    int spans; /* unless 0, the one block is computed in so many launches: see struct tile_job */
};

/* Whether PRODUCT's ROLE is laid out so that it could be streamed. */
bool partition_can_stream(const struct product *product, enum role role);

/* PRODUCT as one block. */
struct partition partition_whole(const struct product *product);

/* Make each of PARTITION's blocks a group of at most so many MATRICES, and at least one. */
void partition_set_group(struct partition *partition, int64_t matrices);

/* Shrink the blocks to MOST_ROWS rows in all and MOST_ELEMENTS of D, as far as BLOCK_UNIT lets. */
void partition_bound(struct partition *partition, int64_t most_rows, int64_t most_elements);

/* Likewise to so many ROWS and COLS, which are whole or multiples of BLOCK_UNIT. */
void partition_bound_sides(struct partition *partition, int64_t rows, int64_t cols);

/* PRODUCT in blocks that a pass over D's elements does in a slice. */
struct partition partition_pass(const struct product *product);

/* In how many runs of its tiles PLAN should compute PRODUCT, or each of its blocks of K. */
int plan_spans(const struct device *device, const struct product *product, const struct plan *plan);

/* The blocks in which PLAN should compute PRODUCT. */
struct partition partition_product(const struct device *device, const struct product *product,
                                   const struct plan *plan, unsigned streamed);

bool partition_streams(const struct partition *partition, enum role role);

/* Whether PRODUCT's A or B should be prepared whole, ahead of the blocks, and not by each. */
bool partition_prepares_whole(const struct partition *partition, const struct product *product,
                              enum role role);

int64_t partition_blocks(const struct partition *partition);

/* A place in the order of blocks, which starts zeroed. The finished part of D is a rectangle that
 * grows by one strip at a time, so that each new panel of A or B meets all that came before. */
struct block_iter {
    int64_t index;
    int64_t outer, inner, row, col; /* where this block starts */
    int64_t last_row, last_col;     /* where the last block of this strip does */
};

void block_iter_next(struct block_iter *at, const struct partition *partition);

/* PRODUCT, narrowed to the block that is AT. */
struct product block_product(const struct block_iter *at, const struct partition *partition,
                             struct product product);

/* What the block that is AT is the first to touch of PRODUCT's ROLE. Empty unless that is
 * streamed. */
struct copy2d block_copy2d(const struct block_iter *at, const struct partition *partition,
                           const struct product *product, enum role role);

#endif
