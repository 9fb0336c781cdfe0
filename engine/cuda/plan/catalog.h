/* The tile kernels: what each multiplies, where it runs and how fast. */
#ifndef ENGINE_CUDA_PLAN_CATALOG_H
#define ENGINE_CUDA_PLAN_CATALOG_H

#include "engine/cuda/kernels/kernels.h"

/* Ways to multiply, in order of preference. */
enum arithmetic {
    ARITHMETIC_SCALED,     /* f16 or bf16, and weights with block scales, on tensor cores */
    ARITHMETIC_SCALED_FP8, /* fp8 with block scales on both sides, likewise */
    ARITHMETIC_FP8,        /* e4m3 or e5m2 on tensor cores */
    ARITHMETIC_INT8,       /* i8 and u8 on tensor cores */
    ARITHMETIC_HALF,       /* f16 or bf16 on tensor cores */
    ARITHMETIC_TF32,       /* tf32 on tensor cores */
    ARITHMETIC_PIECES,     /* f32 as bf16 pieces on tensor cores */
    ARITHMETIC_F32,        /* chains of fused multiply-adds */
    ARITHMETIC_F64,
    ARITHMETIC_I32,
    ARITHMETIC_COUNT
};

enum family {
    FAMILY_SIMT,
    FAMILY_MMA,
    FAMILY_HOPPER
};

/* Kernels go through K in steps of this many bytes of A, or a fraction of it. */
#define STEP_BYTES 128

/* When memory keeps up. A tile of some fraction of the full width takes that fraction of STEP for
 * each step, or if it is more LEAST_STEP and that of NARROW_STEP. To start and finish it takes
 * LEAST_TILE and that fraction of TILE. Blocks on one multiprocessor overlap the LEAST parts. */
struct tile_clocks {
    double step, narrow_step, least_step, tile, least_tile;
};

struct tile_kernel {
    const char *name;
    tile_launcher *launch;
    enum family family;
    unsigned arithmetics; /* a bit for each */
    int m, n;
    int shared_bytes, most_resident; /* of a block, where a multiprocessor may hold several */
    struct tile_clocks clocks;
};

#define TILE_KERNEL_COUNT 30
extern const struct tile_kernel tile_kernels[TILE_KERNEL_COUNT];

bool family_runs_on(enum family family, const struct device *device);
bool kernel_runs_on(const struct tile_kernel *kernel, const struct device *device);

/* How many of KERNEL's blocks share a multiprocessor, given enough of them. */
int kernel_residents(const struct tile_kernel *kernel, const struct device *device);

#endif
