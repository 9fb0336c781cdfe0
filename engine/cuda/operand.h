/* Moving matrices on the device, and making A and B readable by a tile kernel. */
#ifndef ENGINE_CUDA_OPERAND_H
#define ENGINE_CUDA_OPERAND_H

#include "engine/cuda/lane.h"

/* Copy TRANSFER's elements: bit for bit when the dtypes agree, else converted by ROUNDING. */
cudaError_t transfer_run(struct lane *lane, struct transfer transfer, enum rounding rounding);

/* PRODUCT's A or B as an operand of DTYPE: in place if it is one already, else packed into the
 * lane's scratch. It keeps its major unless K_MAJOR_ONLY. */
cudaError_t operand_prepare(struct lane *lane, const struct product *product, enum role role,
                            enum dtype dtype, bool k_major_only, struct operand *operand);

/* Replace OPERAND, PRODUCT's A or B in f32, by its bf16 pieces. See launch_split for UNFIT. */
cudaError_t operand_split(struct lane *lane, const struct product *product, enum role role,
                          int *unfit, struct operand *operand);

#endif
