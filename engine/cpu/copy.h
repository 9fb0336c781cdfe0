/* Copies between tensors of one shape, with any strides and dtypes. */
#ifndef ENGINE_CPU_COPY_H
#define ENGINE_CPU_COPY_H

#include "engine/base/thread_pool.h"
#include "engine/cpu/loops/isa.h"

/* Copy GEMM's ROLE_A to its ROLE_D, which is not empty. Each starts at ADDRESSES[role]. */
void cpu_copy(const struct worker *worker, const struct isa *isa, const struct gemm *gemm,
              char *const addresses[ROLE_COUNT]);

#endif
