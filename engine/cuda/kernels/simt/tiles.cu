/* The SIMT kernel's types and tiles. */
#include "engine/cuda/kernels/simt/kernel.cuh"

cudaError_t simt_f32_128x256(const tile_job *job, const target *target)
{
    return simt_launch<float, 128, 256, 8, 16>(job, target);
}

cudaError_t simt_f32_64x64(const tile_job *job, const target *target)
{
    return simt_launch<float, 64, 64, 4, 4>(job, target);
}

cudaError_t simt_f32_16x256(const tile_job *job, const target *target)
{
    return simt_launch<float, 16, 256, 4, 4>(job, target);
}

cudaError_t simt_f64_64x64(const tile_job *job, const target *target)
{
    return simt_launch<double, 64, 64, 4, 4>(job, target);
}

cudaError_t simt_i32_64x64(const tile_job *job, const target *target)
{
    return simt_launch<int32_t, 64, 64, 4, 4>(job, target);
}
