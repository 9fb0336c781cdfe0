/* Finding out what a card is, and that it can serve. */
#ifndef ENGINE_CUDA_OPEN_H
#define ENGINE_CUDA_OPEN_H

#include <cuda_runtime_api.h>

#include "engine/cuda/card/device.h"

/* Make the device of that ORDINAL the calling thread's, run a kernel on it, and describe it: as
 * another card if GEMMD_CUDA_AS names one. PROPERTIES are the real ones. */
enum status device_open(int ordinal, struct device *device, struct cudaDeviceProp *properties,
                        struct error *error);

/* Let the pool keep freed memory: up to a quarter of the card's MEMORY_BYTES, or all while the card
 * IS_BUSY, since no kernel can be launched while it grows again. */
cudaError_t device_keep_memory(int ordinal, int64_t memory_bytes, bool is_busy);

#endif
