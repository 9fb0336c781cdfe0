/* One product, from operands on the device to D on the device. */
#ifndef ENGINE_CUDA_MULTIPLY_H
#define ENGINE_CUDA_MULTIPLY_H

#include "engine/cuda/lane.h"
#include "engine/cuda/plan.h"

/* Queue PRODUCT, whose k is not 0, on LANE as PLAN says: any packing, the tile kernel, and any
 * second pass. After a failure D may have been written. */
cudaError_t multiply(struct lane *lane, struct product product, const struct plan *plan);

#endif
