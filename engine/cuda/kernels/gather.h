/* Many small copies in one launch, which costs less than a call to the copy engine for each. */
#ifndef ENGINE_CUDA_KERNELS_GATHER_H
#define ENGINE_CUDA_KERNELS_GATHER_H

#include "engine/cuda/kernels/kernels.h"

BEGIN_C_DECLS

#define GATHER_MOST_SEGMENTS 64

/* Either end may be pinned host memory. TO is a multiple of LINE_ALIGNMENT, and is written in whole
 * chunks of that size. */
struct segment {
    const char *from;
    char *to;
    int64_t bytes;
};

struct gather {
    struct segment segments[GATHER_MOST_SEGMENTS];
    int count;
};

cudaError_t launch_gather(const struct gather *gather, const struct target *target);

END_C_DECLS

#endif
