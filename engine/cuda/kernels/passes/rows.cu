/* Gathering the rows of a grouped product, and scattering those of its result. */
#include "engine/cuda/kernels/sweep.cuh"

constexpr int ITEMS = 4; /* for each thread */

/* Strides and columns count items of T. */
template <typename T>
static __global__ void __launch_bounds__(SWEEP_THREADS)
    rows_kernel(const row_transfer transfer, const Sweep sweep)
{
    const int64_t first = (int64_t)blockIdx.x * ITEMS * SWEEP_THREADS + threadIdx.x;
    T items[ITEMS] = {}, *to[ITEMS] = {};
    await_earlier_kernels();
    UNROLLED (i, ITEMS) {
        const Place at = sweep.place(min_i64(first + i * SWEEP_THREADS, sweep.count - 1));
        const int32_t row = transfer.order[at.row];
        T *sorted = (T *)transfer.sorted.data + at.row * transfer.sorted.row_stride + at.col;
        T *given = row == NO_ROW ? nullptr
                                 : (T *)transfer.given.data + at.col * transfer.given.col_stride +
                                       gathered_offset(&transfer.given, transfer.m, row);
        to[i] = transfer.scatters ? given : sorted;
        if (given)
            items[i] = *(transfer.scatters ? sorted : given);
    }
    UNROLLED (i, ITEMS) {
        if (to[i] && first + i * SWEEP_THREADS < sweep.count)
            *to[i] = items[i];
    }
}

cudaError_t launch_rows(const row_transfer *given, const target *target)
{
    row_transfer transfer = *given;
    const auto as = [&](auto item) {
        const int64_t extent[] = {1, 1, transfer.places, transfer.cols};
        const Sweep sweep(extent, 1);
        const Grid grid = {ceil_div(sweep.count, ITEMS * SWEEP_THREADS), SWEEP_THREADS};
        return launch<rows_kernel<decltype(item)>>(target, grid, transfer, sweep);
    };
    matrix &rows = transfer.given;
    const int64_t chunk = array_length(rows.dtype, sizeof(uint4));
    if (rows.col_stride != 1 || (uintptr_t)rows.data % sizeof(uint4) != 0 ||
        (rows.row_stride | rows.batch_strides[1] | transfer.cols) % chunk != 0)
        return with_bits(rows.dtype, as);
    for (int64_t *count :
         {&rows.row_stride, &rows.batch_strides[1], &transfer.sorted.row_stride, &transfer.cols})
        *count /= chunk;
    return as(uint4());
}
