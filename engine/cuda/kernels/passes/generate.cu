/* Tensors made on the device: constants, and cuRAND's Philox stream. */
#include <curand_kernel.h>

#include "engine/compute/random.h"
#include "engine/cuda/kernels/fragment.cuh"

using Run = Fragment<4>;

/* The draws for the four elements from FIRST. Each call of the generator takes four words. */
static DEVICE void draw(const tensor &tensor, int64_t first, double draws[Run::COUNT])
{
    const bool uniform = tensor.random.distribution == DIST_UNIFORM;
    curandStatePhilox4_32_10_t state;
    curand_init(tensor.random.seed, 0, first / random_draws_per_call(tensor.view.dtype) * 4,
                &state);
    if (tensor.view.dtype != DTYPE_F64) {
        const float4 four = uniform ? curand_uniform4(&state) : curand_normal4(&state);
        draws[0] = four.x, draws[1] = four.y, draws[2] = four.z, draws[3] = four.w;
        return;
    }
    UNROLLED (call, 2) {
        const double2 two =
            uniform ? curand_uniform2_double(&state) : curand_normal2_double(&state);
        draws[2 * call] = two.x, draws[2 * call + 1] = two.y;
    }
}

static __global__ void __launch_bounds__(SWEEP_THREADS)
    generate_kernel(const __grid_constant__ tensor tensor, const matrix to, int64_t begin,
                    int64_t end, const Vector<uint64_t, 2> fill)
{
    const int64_t first = begin + thread_number() * Run::COUNT;
    await_earlier_kernels();
    if (first >= end)
        return;
    uint64_t bits[Run::COUNT] = {fill.at[0], fill.at[1], fill.at[0], fill.at[1]};
    if (tensor.source == SOURCE_RANDOM) {
        double draws[Run::COUNT];
        draw(tensor, first, draws);
        UNROLLED (i, Run::COUNT)
            bits[i] = random_element(&tensor.random, to.dtype, draws[i]);
    }
    fragment_store_bits(Run({0, 0, 0, first}, 1, end), to, bits);
}

cudaError_t launch_generate_part(const tensor *given, char *data, int64_t begin, int64_t end,
                                 const target *target)
{
    const int parts = dtype_parts(given->view.dtype);
    const matrix to = {data, {0, 0}, 0, 1, dtype_part(given->view.dtype)};
    tensor real = *given;
    real.view.dtype = to.dtype;
    const Vector<uint64_t, 2> fill = {
        {encode_f64(to.dtype, ROUND_NEAREST, real.fill.re),
         encode_f64(to.dtype, ROUND_NEAREST, parts == 2 ? real.fill.im : real.fill.re)}};
    const Grid grid = {ceil_div((end - begin) * parts, Run::COUNT * SWEEP_THREADS), SWEEP_THREADS};
    return launch<generate_kernel>(target, grid, real, to, begin * parts, end * parts, fill);
}
