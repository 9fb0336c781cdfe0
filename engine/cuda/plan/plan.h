/* Choosing how to compute a product: the kernel, its tile, and the slices of K. The choice depends
 * on the product's sizes, types and options and on the card, never on addresses or load. */
#ifndef ENGINE_CUDA_PLAN_PLAN_H
#define ENGINE_CUDA_PLAN_PLAN_H

#include "engine/cuda/plan/catalog.h"

/* Up to this many rows, the order of summation depends on n, k and the types alone. */
#define SKINNY_ROWS 128

struct plan {
    const struct tile_kernel *kernel;
    enum arithmetic arithmetic;
    enum dtype dtype; /* in which the kernel reads A, and B unless both are 8-bit integers */
    bool transposed;  /* the kernel computes D' = B' * A' */
    bool implicit;    /* the kernel reads a convolution's X through its window */
    int cluster;
    int slices;
    int64_t slice_k;
    /* With ARITHMETIC_PIECES: the choices of PRECISION_IEEE, for operands that do not split well.
     */
    const struct tile_kernel *fallback_kernel;
    int fallback_slices;
    int64_t fallback_slice_k;
};

/* Plan PRODUCT, whose k is not 0. If the kernel that FORCE names, as in task.h, can serve it,
 * that one does, with as many slices as split_k allows. FORCE may be NULL. */
struct plan plan_product(const struct device *device, const struct product *product,
                         const char *force);

/* The plan that takes over from PLAN, whose arithmetic is ARITHMETIC_PIECES. */
struct plan plan_fallback(const struct plan *plan);

/* Whether PLAN's kernel reads only operands whose lines run along K. */
bool plan_needs_k_major(const struct plan *plan);

/* Each ROWS x COLS piece of D, whole or not, takes so many TILES: a cluster's, of all slices. */
struct gpu_tiling {
    int64_t rows, cols, tiles;
};

struct gpu_tiling plan_tiling(const struct plan *plan);

/* The tiles of one ROWS x COLS matrix of D. */
static inline int64_t tiling_count(struct gpu_tiling tiling, int64_t rows, int64_t cols)
{
    return ceil_div(rows, tiling.rows) * ceil_div(cols, tiling.cols) * tiling.tiles;
}

#endif
