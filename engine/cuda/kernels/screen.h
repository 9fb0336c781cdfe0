/* The check that precedes an eigensolver. */
#ifndef ENGINE_CUDA_KERNELS_SCREEN_H
#define ENGINE_CUDA_KERNELS_SCREEN_H

#include "engine/cuda/kernels/kernels.h"

BEGIN_C_DECLS

/* Write 1 to FOUND unless the lower triangle of the square matrix at DATA is finite. That is packed
 * by columns, and its parts are f32 or f64. */
cudaError_t launch_screen(const char *data, enum dtype dtype, int64_t side, int *found,
                          const struct target *target);

END_C_DECLS

#endif
