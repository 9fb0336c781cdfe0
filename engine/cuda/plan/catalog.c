#include "engine/cuda/plan/catalog.h"

#define ONLY(arithmetic) (1U << ARITHMETIC_##arithmetic)
#define DIRECT (ONLY(HALF) | ONLY(TF32) | ONLY(INT8))
#define KERNEL(launcher) #launcher, launcher

/* The clocks are from bench-fit, for the kernels that serve on Hopper. */
const struct tile_kernel tile_kernels[TILE_KERNEL_COUNT] = {
    {KERNEL(hopper_128x256), FAMILY_HOPPER, DIRECT, 128, 256, {1274, 198, 352, 104, 1843}},
    {KERNEL(hopper_64x128), FAMILY_HOPPER, DIRECT, 64, 128, {355, 14, 233, 659, 1278}},
    {KERNEL(hopper_fp8_128x256), FAMILY_HOPPER, ONLY(FP8), 128, 256, {1400, 503, 389, 414, 2095}},
    {KERNEL(hopper_fp8_64x128), FAMILY_HOPPER, ONLY(FP8), 64, 128, {764, 374, 137, 518, 890}},
    {KERNEL(hopper_f32_128x128),
     FAMILY_HOPPER,
     ONLY(PIECES),
     128,
     128,
     {4112, 2339, 1827, 477, 2106}},
    {KERNEL(hopper_f64_128x128), FAMILY_HOPPER, ONLY(F64), 128, 128, {2178, 1470, 340, 4276, 925}},
    {KERNEL(hopper_f64_64x128), FAMILY_HOPPER, ONLY(F64), 64, 128, {1296, 456, 194, 1336, 740}},
    {KERNEL(mma_half_128x128), FAMILY_MMA, ONLY(HALF), 128, 128, {1300, 0, 0, 5000, 0}},
    {KERNEL(mma_f64_128x128), FAMILY_MMA, ONLY(F64), 128, 128, {2300, 0, 0, 8000, 0}},
    {KERNEL(simt_f32_128x256), FAMILY_SIMT, ONLY(F32), 128, 256, {14856, 0, 0, 8079, 0}},
    {KERNEL(simt_f32_64x64), FAMILY_SIMT, ONLY(F32), 64, 64, {2779, 0, 0, 2766, 0}},
    {KERNEL(simt_f32_16x256), FAMILY_SIMT, ONLY(F32), 16, 256, {3179, 0, 0, 4292, 0}},
    {KERNEL(simt_f64_64x64), FAMILY_SIMT, ONLY(F64), 64, 64, {1800, 0, 0, 2000, 0}},
    {KERNEL(simt_i32_64x64), FAMILY_SIMT, ONLY(I32), 64, 64, {3000, 0, 0, 2000, 0}},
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
