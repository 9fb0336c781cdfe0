/* OPERATION_COMBINE. */
#ifndef ENGINE_CPU_COMBINE_H
#define ENGINE_CPU_COMBINE_H

#include "engine/compute/product.h"
#include "engine/cpu/gemm/loop.h"

/* The loop that does PRODUCT, which is not empty. */
struct cpu_loop cpu_combine_loop(const struct product *product);

#endif
