#include "engine/cuda/plan/catalog.h"

#define ONLY(arithmetic) (1U << ARITHMETIC_##arithmetic)
#define DIRECT (ONLY(HALF) | ONLY(TF32) | ONLY(INT8))
#define KERNEL(launcher) #launcher, launcher

/* The clocks are fitted to timings on an H200. */
const struct tile_kernel tile_kernels[TILE_KERNEL_COUNT] = {
    {KERNEL(hopper_128x256), FAMILY_HOPPER, DIRECT, 128, 256, 990, 1950},
    {KERNEL(hopper_128x192), FAMILY_HOPPER, DIRECT, 128, 192, 765, 1550},
    {KERNEL(hopper_128x128), FAMILY_HOPPER, DIRECT, 128, 128, 527, 1750},
    {KERNEL(hopper_128x64), FAMILY_HOPPER, DIRECT, 128, 64, 351, 465},
    {KERNEL(hopper_64x128), FAMILY_HOPPER, DIRECT, 64, 128, 325, 945},
    {KERNEL(hopper_64x64), FAMILY_HOPPER, DIRECT, 64, 64, 185, 300},
    {KERNEL(hopper_fp8_128x256), FAMILY_HOPPER, ONLY(FP8), 128, 256, 1100, 2000},
    {KERNEL(hopper_fp8_128x128), FAMILY_HOPPER, ONLY(FP8), 128, 128, 640, 1750},
    {KERNEL(hopper_fp8_64x128), FAMILY_HOPPER, ONLY(FP8), 64, 128, 420, 945},
    {KERNEL(hopper_f32_128x128), FAMILY_HOPPER, ONLY(PIECES), 128, 128, 3100, 2000},
    {KERNEL(mma_half_128x128), FAMILY_MMA, ONLY(HALF), 128, 128, 1300, 5000},
    {KERNEL(mma_f64_128x128), FAMILY_MMA, ONLY(F64), 128, 128, 2300, 8000},
    {KERNEL(simt_f32_128x256), FAMILY_SIMT, ONLY(F32), 128, 256, 11000, 10000},
    {KERNEL(simt_f32_64x64), FAMILY_SIMT, ONLY(F32), 64, 64, 2000, 2000},
    {KERNEL(simt_f32_16x256), FAMILY_SIMT, ONLY(F32), 16, 256, 2400, 2000},
    {KERNEL(simt_f64_64x64), FAMILY_SIMT, ONLY(F64), 64, 64, 1800, 2000},
    {KERNEL(simt_i32_64x64), FAMILY_SIMT, ONLY(I32), 64, 64, 3000, 2000},
};

bool kernel_runs_on(const struct tile_kernel *kernel, const struct device *device)
{
    /* Cards with less shared memory than this also lack fast f64 tensor cores. */
    const int mma_f64_shared_bytes = 160 * 1024;

    if (kernel->family == FAMILY_HOPPER)
        return device->capability == 90;
    if (kernel->family == FAMILY_MMA)
        return device->capability >= 80 &&
               (kernel->arithmetics != ONLY(F64) || device->shared_bytes >= mma_f64_shared_bytes);
    return true;
}
