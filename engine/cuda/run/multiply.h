/* One product, from operands on the device to D on the device. */
#ifndef ENGINE_CUDA_RUN_MULTIPLY_H
#define ENGINE_CUDA_RUN_MULTIPLY_H

#include "engine/cuda/memory/lane.h"
#include "engine/cuda/plan/plan.h"

/* A or B in the forms that a plan's kernels read. Zeros mean that it is not prepared yet. */
struct factor {
    struct tile_operand whole;
    struct tile_operand pieces;              /* if the plan splits it */
    const struct split_report *split_report; /* likewise: see launch_split */
};

/* Queue whatever packing PLAN needs of PRODUCT's ROLE, which is A or B. */
cudaError_t factor_prepare(struct lane *lane, const struct product *product,
                           const struct plan *plan, enum role role, struct factor *factor);

/* The type in which PLAN reads ROLE, unless that is as it is stored with block scales. */
enum dtype dtype_read(const struct product *product, const struct plan *plan, enum role role);

/* Whether ROLE needs no packing, in a product without a window. */
bool factor_is_ready(const struct product *product, const struct plan *plan, enum role role);

/* Prepare those of A and B that are not prepared yet. */
cudaError_t factors_complete(struct lane *lane, const struct product *product,
                             const struct plan *plan, struct factor factors[2]);

/* The part of FACTOR from the batch's matrix (OUTER, INNER), from LINE along M or N, and from K. */
struct factor factor_from(struct factor factor, int64_t outer, int64_t inner, int64_t line,
                          int64_t k);

/* All that launches need, of a product whose k is not 0 and a plan that is not by residues. */
struct multiplication {
    struct product product;
    struct plan plan;
    struct factor factors[2]; /* A and B, where they are prepared already */
    bool keeps_slices; /* each slice of K has its own copy of C and D, as in struct schedule */
};

/* Narrow WHOLE to its block of K of this INDEX, if it has such blocks. They add up in SUMS, and the
 * epilogue is left out. */
struct multiplication k_block_of(struct multiplication whole, int64_t index,
                                 const struct matrix *sums);

/* Queue a PART of the tiles, or all if that has no spans: any packing, the tile kernel, and any
 * second pass. After a failure D may have been written. */
cudaError_t multiplication_queue(struct lane *lane, struct multiplication multiplication,
                                 struct launch_part part);

/* For a second pass, which goes along rows: transpose PRODUCT if D's columns are contiguous.
 * Returns whether it did. */
bool product_turn_to_rows(struct product *product);

/* PRODUCT without its epilogue, and with SUMS for D. */
struct product product_of_sums(struct product product, struct matrix sums);

#endif
