/* Writing out some rows of a convolution's A, for the kernels that cannot read X through its
 * window. Each thread fills one aligned chunk. */
#include "engine/cuda/kernels/fragment.cuh"

template <typename T>
static __global__ void __launch_bounds__(SWEEP_THREADS)
    unfold_kernel(const __grid_constant__ window window, const matrix a, const matrix to,
                  const Sweep sweep, int64_t k)
{
    constexpr int COUNT = LINE_ALIGNMENT / sizeof(T);
    const Place at = sweep.place(thread_number());
    await_earlier_kernels();
    if (thread_number() >= sweep.count)
        return;

    const int64_t pixel = window.first_pixel + offset_of(a, at);
    int64_t tap = window.first_col + at.col;
    int64_t channel = take_digit(tap, window.shape[3]);
    int64_t offset = window_offset(&window, pixel, tap);
    Vector<T, COUNT> chunk;
    UNROLLED (i, COUNT) {
        if (channel == window.shape[3]) {
            channel = 0;
            offset = window_offset(&window, pixel, ++tap);
        }
        const bool exists = offset >= 0 && at.col + i < k;
        chunk.at[i] = exists ? ((const T *)a.data)[offset + channel * window.strides[3]] : 0;
        channel++;
    }
    *(Vector<T, COUNT> *)((T *)to.data + offset_of(to, at)) = chunk;
}

cudaError_t launch_unfold(const product *product, const matrix *to, const target *target)
{
    const int64_t extent[] = {product->batch[0], product->batch[1], product->m, product->k};
    const Sweep sweep(extent, (int)array_length(to->dtype, LINE_ALIGNMENT));
    return with_bits(to->dtype, [&](auto zero) {
        return launch<unfold_kernel<decltype(zero)>>(target, sweep.grid(), product->window,
                                                     product->matrices[ROLE_A], *to, sweep,
                                                     product->k);
    });
}
