#include "engine/cuda/plan/catalog.h"

#include "engine/base/arith.h"

#define ONLY(arithmetic) (1U << ARITHMETIC_##arithmetic)
#define DIRECT (ONLY(HALF) | ONLY(TF32) | ONLY(INT8))
#define KERNEL(launcher, family) #launcher, launcher, FAMILY_##family
#define HOPPER(launcher, arithmetics, m, n) KERNEL(launcher, HOPPER), arithmetics, m, n, 0, 1
#define SIMT(launcher, arithmetic, m, n, resident)                                                 \
    KERNEL(launcher, SIMT), ONLY(arithmetic), m, n, 0, resident
#define MMA(launcher, arithmetics) KERNEL(launcher, MMA), arithmetics, MMA_SHAPE(SHAPE_##launcher)
#define MMA_SHAPE(...) MMA_FIELDS(__VA_ARGS__)
#define MMA_FIELDS(m, n, warp_m, warp_n, depth, stages, resident)                                  \
    m, n, ((m) + (n)) * (depth) * (stages), resident
#define SCALED(launcher) KERNEL(launcher, MMA), ONLY(SCALED), SHAPE_##launcher

/* The clocks are from bench-fit, but for Hopper's kernels with block scales from their plans'
 * times. */
const struct tile_kernel tile_kernels[TILE_KERNEL_COUNT] = {
    {HOPPER(hopper_128x256, DIRECT, 128, 256), {1274, 224, 379, 121, 2058}},
    {HOPPER(hopper_64x128, DIRECT, 64, 128), {382, 19, 236, 654, 1278}},
    {HOPPER(hopper_fp8_128x256, ONLY(FP8), 128, 256), {1262, 824, 418, 414, 2395}},
    {HOPPER(hopper_fp8_64x128, ONLY(FP8), 64, 128), {570, 308, 199, 721, 982}},
    {HOPPER(hopper_scaled_128x256, ONLY(SCALED), 128, 256), {1330, 250, 950, 400, 7000}},
    {HOPPER(hopper_scaled_128x128, ONLY(SCALED), 128, 128), {1450, 900, 530, 400, 6000}},
    {HOPPER(hopper_scaled_fp8_128x256, ONLY(SCALED_FP8), 128, 256), {1262, 824, 418, 414, 2395}},
    {HOPPER(hopper_scaled_fp8_64x128, ONLY(SCALED_FP8), 64, 128), {570, 308, 199, 721, 982}},
    {HOPPER(hopper_f32_128x128, ONLY(PIECES), 128, 128), {4209, 2264, 1893, 518, 2588}},
    {HOPPER(hopper_f64_128x128, ONLY(F64), 128, 128), {2260, 970, 340, 3454, 1231}},
    {HOPPER(hopper_f64_64x128, ONLY(F64), 64, 128), {1249, 595, 201, 1350, 888}},
    {MMA(mma_128x256, DIRECT), {2150, 100, 100, 2791, 1860}},
    {MMA(mma_128x128, DIRECT), {999, 716, 726, 1075, 2150}},
    {MMA(mma_64x64, DIRECT), {484, 179, 447, 671, 968}},
    {MMA(mma_16x64, DIRECT), {281, 53, 385, 289, 586}},
    {MMA(mma_fp8_128x128, ONLY(FP8)), {2826, 100, 100, 1000, 2000}},
    {MMA(mma_fp8_16x64, ONLY(FP8)), {310, 112, 463, 200, 1036}},
    {MMA(mma_f32_64x64, ONLY(PIECES)), {900, 747, 1114, 467, 1871}},
    {MMA(mma_f32_32x32, ONLY(PIECES)), {607, 178, 581, 204, 1501}},
    {MMA(mma_f32_16x64, ONLY(PIECES)), {331, 234, 1043, 172, 1464}},
    {MMA(mma_f64_64x64, ONLY(F64)), {622, 477, 343, 664, 2777}},
    {MMA(mma_f64_32x32, ONLY(F64)), {180, 185, 221, 386, 675}},
    {SCALED(mma_scaled_128x64), {1953, 1213, 1500, 842, 1359}},
    {SCALED(mma_scaled_128x32), {1255, 435, 1725, 319, 843}},
    {SCALED(mma_scaled_64x16), {450, 158, 1192, 196, 2361}},
    {SIMT(simt_f32_128x256, F32, 128, 256, 1), {12225, 0, 0, 8079, 0}},
    {SIMT(simt_f32_64x64, F32, 64, 64, 2), {2343, 1556, 1446, 1500, 2000}},
    {SIMT(simt_f32_16x256, F32, 16, 256, 2), {2764, 1790, 1725, 1860, 2410}},
    {SIMT(simt_f64_64x64, F64, 64, 64, 2), {2414, 0, 0, 2386, 0}},
    {SIMT(simt_i32_64x64, I32, 64, 64, 2), {3000, 0, 0, 2000, 0}},
};

int kernel_residents(const struct tile_kernel *kernel, const struct device *device)
{
    const int reserved_bytes = device_reserved_bytes(device);
    return (int)min_i64(kernel->most_resident,
                        (device->shared_bytes + reserved_bytes) /
                            max_i64(kernel->shared_bytes + reserved_bytes, 1));
}

bool family_runs_on(enum family family, const struct device *device)
{
    if (family == FAMILY_HOPPER)
        return device->capability == 90;
    return family == FAMILY_SIMT || device->code_capability >= 80;
}

bool kernel_runs_on(const struct tile_kernel *kernel, const struct device *device)
{
    if (kernel->family == FAMILY_MMA && kernel->arithmetics == ONLY(FP8))
        return device->code_capability >= 89;
    return family_runs_on(kernel->family, device) &&
           (kernel->family != FAMILY_MMA || kernel->arithmetics != ONLY(F64) ||
            device_has_fast_f64(device));
}
