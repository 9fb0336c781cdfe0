/* The Hopper kernel's tiles for the types whose sums stay in the tensor cores. */
#include "engine/cuda/kernels/hopper/kernel.cuh"

cudaError_t hopper_128x256(const tile_job *job, const target *target)
{
    return hopper_launch<DirectLoop<128, 256>>(job, target);
}

cudaError_t hopper_128x192(const tile_job *job, const target *target)
{
    return hopper_launch<DirectLoop<128, 192>>(job, target);
}

cudaError_t hopper_128x128(const tile_job *job, const target *target)
{
    return hopper_launch<DirectLoop<128, 128>>(job, target);
}

cudaError_t hopper_128x64(const tile_job *job, const target *target)
{
    return hopper_launch<DirectLoop<128, 64>>(job, target);
}

cudaError_t hopper_64x128(const tile_job *job, const target *target)
{
    return hopper_launch<DirectLoop<64, 128>>(job, target);
}

cudaError_t hopper_64x64(const tile_job *job, const target *target)
{
    return hopper_launch<DirectLoop<64, 64>>(job, target);
}
