/* Copies between tensors of one shape, with any strides and dtypes. */
#ifndef ENGINE_CPU_COPY_H
#define ENGINE_CPU_COPY_H

#include "engine/base/thread_pool.h"
#include "engine/cpu/loops/isa.h"

/* TO is not empty. */
void cpu_copy(const struct worker *worker, const struct isa *isa, struct view from, char *from_data,
              struct view to, char *to_data, enum rounding rounding);

#endif
