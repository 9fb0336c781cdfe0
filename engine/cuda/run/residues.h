/* An f64 product by residues, one block of D at a time. Nothing waits for the guard: the kernels of
 * both ways are queued, and its verdict opens the gates of one. */
#ifndef ENGINE_CUDA_RUN_RESIDUES_H
#define ENGINE_CUDA_RUN_RESIDUES_H

#include "engine/cuda/kernels/residues/residues.h"
#include "engine/cuda/plan/partition.h"
#include "engine/cuda/run/multiply.h"

/* What the blocks share. Where a panel has room for all of a matrix's lines, each is converted
 * once.
 */
struct residue_scratch {
    struct residue_panel panels[2]; /* A and B */
    bool is_whole[2];
    char *residue_sums, *sums; /* of a block */
    struct verdict *verdict;
};

/* Make PARTITION's blocks as small as the card's memory requires, and borrow SCRATCH for them. */
cudaError_t residues_begin(struct lane *lane, const struct product *product,
                           struct partition *partition, struct residue_scratch *scratch);

/* In how many slices BLOCK should be queued. */
int64_t residues_slices(const struct device *device, const struct product *block);

/* One of so many. */
struct slice {
    int64_t index, count;
};

/* Queue a SLICE of the BLOCK that is AT, whose A and B are FACTORS. */
cudaError_t residues_queue(struct lane *lane, const struct residue_scratch *scratch,
                           const struct product *block, const struct factor factors[2],
                           const struct block_iter *at, struct slice slice);

#endif
