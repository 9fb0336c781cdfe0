/* The Hopper kernel's tiles for the types whose partial sums are added outside the tensor cores. */
#include "engine/cuda/kernels/hopper/kernel.cuh"

cudaError_t hopper_fp8_128x256(const tile_job *job, const target *target)
{
    return hopper_launch<Fp8Loop<128, 256>>(job, target);
}

cudaError_t hopper_fp8_128x128(const tile_job *job, const target *target)
{
    return hopper_launch<Fp8Loop<128, 128>>(job, target);
}

cudaError_t hopper_fp8_64x128(const tile_job *job, const target *target)
{
    return hopper_launch<Fp8Loop<64, 128>>(job, target);
}

cudaError_t hopper_f32_128x128(const tile_job *job, const target *target)
{
    return hopper_launch<PiecesLoop<128, 128>>(job, target);
}
