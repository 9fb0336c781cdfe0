/* Which kernels can multiply block-scaled operands as they are stored. */
#ifndef ENGINE_CUDA_PLAN_STORED_H
#define ENGINE_CUDA_PLAN_STORED_H

#include "engine/cuda/plan/catalog.h"

/* B's stored type, and a bit for each family of such kernels; or zeros if the card has none. */
struct stored_reading {
    enum dtype dtype;
    unsigned families;
};

/* Looks at no address. */
struct stored_reading stored_reading_of(const struct device *device, const struct product *product);

#endif
