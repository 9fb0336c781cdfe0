/* Copies between tensors of one shape, with any strides and dtypes. */
#ifndef ENGINE_CPU_COPY_H
#define ENGINE_CPU_COPY_H

#include "engine/cpu/gemm/grid.h"
#include "engine/cpu/gemm/loop.h"

struct cpu_copy {
    struct scaled_matrix from; /* a plain one has no scales */
    struct matrix to;
    struct grid grid;
    const struct isa *isa;
    enum rounding rounding;
};

/* The loop that does it, which uses COPY. TO is not empty. */
struct cpu_loop cpu_copy_loop(struct cpu_copy *copy, const struct isa *isa, struct view from,
                              char *from_data, struct view to, char *to_data,
                              enum rounding rounding);

/* Likewise for an OPERATION_COPY whose source is block-scaled. */
struct cpu_loop cpu_scaled_copy_loop(struct cpu_copy *copy, const struct isa *isa,
                                     const struct operation *operation,
                                     char *const addresses[ROLE_COUNT]);

#endif
