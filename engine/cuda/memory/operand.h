/* Moving matrices on the device, and making A and B readable by a tile kernel. */
#ifndef ENGINE_CUDA_MEMORY_OPERAND_H
#define ENGINE_CUDA_MEMORY_OPERAND_H

#include "engine/cuda/memory/lane.h"

/* Copy TRANSFER's elements: bit for bit when the dtypes agree, else converted by ROUNDING. */
cudaError_t transfer_run(struct lane *lane, struct transfer transfer, enum rounding rounding);

/* Place MATRIX, which has its dtype, in scratch: COPIES of PRODUCT's batch, one after another, with
 * m rows to a matrix. */
cudaError_t matrix_borrow(struct lane *lane, const struct product *product, int64_t row_stride,
                          int copies, struct matrix *matrix);

/* PRODUCT's A or B as an operand of DTYPE: in place if it is one already, else packed (see
 * packed.h). It keeps its major unless K_MAJOR_ONLY. */
cudaError_t operand_prepare(struct lane *lane, const struct product *product, enum role role,
                            enum dtype dtype, bool k_major_only, struct tile_operand *operand);

/* Likewise the stored elements of a ROLE that has block scales, with lines along K. */
cudaError_t operand_prepare_stored(struct lane *lane, const struct product *product, enum role role,
                                   struct tile_operand *operand);

/* Whether those leave ROLE in place. Of one with block scales only the second is meant. */
bool operand_is_ready(const struct product *product, enum role role, enum dtype dtype,
                      bool k_major_only);

/* Replace PRODUCT's A or B, which has block scales, by its values in scratch. */
cudaError_t operand_dequantize(struct lane *lane, struct product *product, enum role role);

/* As operand_prepare, the X or W of a PRODUCT with a window, with the channels as lines. */
cudaError_t operand_prepare_channels(struct lane *lane, const struct product *product,
                                     enum role role, enum dtype dtype,
                                     struct tile_operand *operand);

/* PRODUCT's A or B as bf16 pieces. *SPLIT_REPORT points into the device: see launch_split. */
cudaError_t operand_split(struct lane *lane, const struct product *product, enum role role,
                          struct tile_operand *operand, const struct split_report **split_report);

#endif
