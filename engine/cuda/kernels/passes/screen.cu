/* Looking for NaN and infinity in a triangle, a column to a block. */
#include "engine/cuda/kernels/screen.h"
#include "engine/cuda/kernels/sweep.cuh"

template <typename real>
static __global__ void __launch_bounds__(SWEEP_THREADS)
    screen_kernel(const real *numbers, int64_t side, int parts, int *found)
{
    const real *column = numbers + blockIdx.x * side * parts;
    await_earlier_kernels();
    for (int64_t i = (int64_t)blockIdx.x * parts + threadIdx.x; i < side * parts;
         i += SWEEP_THREADS) {
        if (!isfinite(column[i]))
            *found = 1;
    }
}

cudaError_t launch_screen(const char *data, dtype dtype, int64_t side, int *found,
                          const target *target)
{
    const Grid grid = {side, SWEEP_THREADS};
    const int parts = dtype_parts(dtype);
    if (dtype_part(dtype) == DTYPE_F64)
        return launch<screen_kernel<double>>(target, grid, (const double *)data, side, parts,
                                             found);
    return launch<screen_kernel<float>>(target, grid, (const float *)data, side, parts, found);
}
