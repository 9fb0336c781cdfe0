/* The second half of a split-K product: add the slices in order, then apply the epilogue. With one
 * slice it also serves the epilogues that tile kernels leave out, and conversions. */
#include "engine/cuda/kernels/fragment.cuh"

using Run = Fragment<4>;

/* Floats add in their own type. Integers add exactly, in f64. */
template <typename Sum, typename real>
static DEVICE void add_slices(Run at, const matrix &sums, int slices, int64_t outers, real *values)
{
    constexpr int TOGETHER = 4; /* slices whose loads are in flight at once */
    using Total = std::conditional_t<std::is_same_v<Sum, float>, float, double>;
    Total total[Run::COUNT] = {};
    for (int first = 0; first < slices; first += TOGETHER) {
        Total parts[TOGETHER][Run::COUNT] = {};
        UNROLLED (s, TOGETHER) {
            if (first + s < slices)
                at.gather<Sum>(sums, parts[s]);
            at.first.outer += outers;
        }
        UNROLLED (s, TOGETHER) {
            UNROLLED (i, Run::COUNT)
                total[i] += parts[s][i];
        }
    }
    UNROLLED (i, Run::COUNT)
        values[i] = (real)total[i];
}

template <typename real>
static __global__ void __launch_bounds__(SWEEP_THREADS)
    finish_kernel(const __grid_constant__ product product, const matrix sums, int slices,
                  const Sweep sweep)
{
    const Run at(sweep.place(thread_number()), product.m, product.n);
    await_earlier_kernels();
    if (thread_number() >= sweep.count)
        return;

    real values[Run::COUNT] = {};
    if (slices == 1)
        fragment_load(at, sums, values);
    else if (sums.dtype == DTYPE_F32)
        add_slices<float>(at, sums, slices, product.batch[0], values);
    else if (sums.dtype == DTYPE_I32)
        add_slices<int32_t>(at, sums, slices, product.batch[0], values);
    else
        add_slices<double>(at, sums, slices, product.batch[0], values);

    const matrix &d = product.matrices[ROLE_D];
    if constexpr (std::is_same_v<real, double>) {
        epilogue_apply_f64(&product, &at, values);
    } else {
        epilogue_apply_f32(&product, &at, values);
        if (product.options.rounding == ROUND_NEAREST)
            return fragment_store(at, d, values);
    }
    uint64_t bits[Run::COUNT];
    UNROLLED (i, Run::COUNT)
        bits[i] = encode_f64(d.dtype, product.options.rounding, values[i]);
    fragment_store_bits(at, d, bits);
}

cudaError_t launch_finish(const product *product, const matrix *sums, int slices,
                          const target *target)
{
    const int64_t extent[] = {product->batch[0], product->batch[1], product->m, product->n};
    const Sweep sweep(extent, Run::COUNT);
    if (product_is_wide(product))
        return launch<finish_kernel<double>>(target, sweep.grid(), *product, *sums, slices, sweep);
    return launch<finish_kernel<float>>(target, sweep.grid(), *product, *sums, slices, sweep);
}
