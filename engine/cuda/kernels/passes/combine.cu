/* OPERATION_COMBINE, an element to a thread. */
#include "engine/compute/combine.h"
#include "engine/cuda/kernels/sweep.cuh"

static __global__ void __launch_bounds__(SWEEP_THREADS)
    combine_kernel(const __grid_constant__ product product, const Sweep sweep)
{
    const Place place = sweep.place(thread_number());
    const int64_t at[] = {place.outer, place.inner, place.row, place.col};
    await_earlier_kernels();
    if (thread_number() < sweep.count)
        combine_element(&product, at);
}

cudaError_t launch_combine(const product *product, const target *target)
{
    const int64_t extent[] = {product->batch[0], product->batch[1], product->m, product->n};
    const Sweep sweep(extent, 1);
    return launch<combine_kernel>(target, sweep.grid(), *product, sweep);
}
