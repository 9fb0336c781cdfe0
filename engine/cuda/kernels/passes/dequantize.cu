/* Writing out the values of a block-scaled matrix. Four threads take turns at runs of a row, so
 * that each seldom has to look up another block. */
#include "engine/compute/scaled.h"
#include "engine/cuda/kernels/fragment.cuh"

constexpr int RUN = 8, SHARERS = 4, TURNS = 4, TURN_COLS = SHARERS * RUN;

/* Whether each whole run is one aligned load, within one block, and aligned stores. */
static bool has_simple_runs(const scaled_matrix &from, const matrix &to, int64_t cols)
{
    const matrix &stored = from.stored;
    const scaling &scaling = from.scaling;
    const int64_t steps = stored.row_stride | stored.batch_strides[0] | stored.batch_strides[1] |
                          scaling.first[1] | to.row_stride | to.batch_strides[0] |
                          to.batch_strides[1];
    return stored.col_stride == 1 && to.col_stride == 1 && steps % RUN == 0 &&
           (uintptr_t)to.data % LINE_ALIGNMENT == 0 &&
           (uintptr_t)stored.data % dtype_bits(stored.dtype) == 0 &&
           (scaling.block[1] % RUN == 0 || scaling.block[1] >= scaling.first[1] + cols);
}

static DEVICE void decode_run(dtype stored, uint2 run, float *values)
{
    uint32_t bits[RUN];
    if (stored == DTYPE_U4) {
        UNROLLED (i, RUN)
            values[i] = f32_from_bits(f32_bits(0x1p23F) | run.x >> 4 * i & 15) - 0x1p23F;
        return;
    }
    UNROLLED (i, RUN)
        bits[i] = __byte_perm(i < 4 ? run.x : run.y, 0, 0x4440 + i % 4);
    WITH_CONSTANT_DTYPE(stored, decode_all<DTYPE, RUN>(bits, values))
}

template <dtype TO>
static DEVICE void store_run(char *to, const float *values)
{
    constexpr int WORDS = TO == DTYPE_F32 ? RUN : RUN / 2;
    Vector<uint32_t, WORDS> words;
    UNROLLED (i, WORDS) {
        if constexpr (TO == DTYPE_F32)
            words.at[i] = f32_bits(values[i]);
        else
            words.at[i] = encode_pair<TO>(values[2 * i], values[2 * i + 1]);
    }
    *(Vector<uint32_t, WORDS> *)to = words;
}

/* Write so many whole RUNS from AT on. */
template <dtype TO>
static DEVICE void write_simple_runs(const scaled_matrix &from, const matrix &to, Place at,
                                     int runs)
{
    const matrix &stored = from.stored;
    const int64_t *block = from.scaling.block;
    const Place first = {at.outer, at.inner, from.scaling.first[0] + at.row,
                         from.scaling.first[1] + at.col};
    const int64_t offset = offset_of(stored, first);
    uint2 loaded[TURNS] = {};
    UNROLLED (turn, TURNS) {
        if (turn < runs && stored.dtype == DTYPE_U4)
            loaded[turn].x = ((const uint32_t *)(stored.data + offset / 2))[turn * SHARERS];
    }
    UNROLLED (turn, TURNS) {
        if (turn < runs && stored.dtype != DTYPE_U4)
            loaded[turn] = ((const uint2 *)(stored.data + offset))[turn * SHARERS];
    }
    char *written = to.data + offset_of(to, at) * dtype_bytes(TO);
    float zero = 0, scale = 0;
    int64_t block_left = 0;
    UNROLLED (turn, TURNS) {
        if (turn >= runs)
            return;
        if (block_left <= 0) {
            Place part = first;
            part.col += turn * TURN_COLS;
            take_digit(part.row, block[0]);
            block_left = block[1] - take_digit(part.col, block[1]);
            zero = from.zeros.data ? part_value(&from.zeros, offset_of(from.zeros, part)) : 0;
            scale = part_value(&from.scales, offset_of(from.scales, part));
        }
        float values[RUN];
        decode_run(stored.dtype, loaded[turn], values);
        UNROLLED (i, RUN)
            values[i] = (values[i] - zero) * scale;
        store_run<TO>(written + turn * TURN_COLS * dtype_bytes(TO), values);
        block_left -= TURN_COLS;
    }
}

template <dtype TO>
static __global__ void __launch_bounds__(SWEEP_THREADS)
    dequantize_kernel(const __grid_constant__ scaled_matrix from, const matrix to, int64_t cols,
                      const Sweep sweep, bool is_simple)
{
    Place at = sweep.place(thread_number() / SHARERS);
    const int64_t end = min_i64(at.col + sweep.run, cols);
    at.col += threadIdx.x % SHARERS * RUN;
    await_earlier_kernels();
    if (thread_number() / SHARERS >= sweep.count)
        return;
    if (is_simple) {
        const int runs = ((int)(end - at.col) + TURN_COLS - RUN) / TURN_COLS;
        write_simple_runs<TO>(from, to, at, runs);
        at.col += runs * TURN_COLS;
    }
#pragma unroll 1
    for (; at.col < end; at.col += (at.col + 1) % RUN ? 1 : TURN_COLS - RUN + 1) {
        const float value = scaled_value(&from, at.outer, at.inner, at.row, at.col);
        fragment_store(Fragment<1>(at, sweep.rows, cols), to, &value);
    }
}

cudaError_t launch_dequantize(const scaled_matrix *from, const matrix *to,
                              const int64_t extent[MAX_RANK], const target *target)
{
    const Sweep sweep(extent, TURNS * TURN_COLS);
    const Grid grid = {ceil_div(sweep.count * SHARERS, SWEEP_THREADS), SWEEP_THREADS};
    const auto as = [&](auto dtype) {
        return launch<dequantize_kernel<dtype.value>>(target, grid, *from, *to, extent[3], sweep,
                                                      has_simple_runs(*from, *to, extent[3]));
    };
    if (to->dtype == DTYPE_BF16)
        return as(std::integral_constant<dtype, DTYPE_BF16>());
    if (to->dtype == DTYPE_F16)
        return as(std::integral_constant<dtype, DTYPE_F16>());
    return to->dtype == DTYPE_F32 ? as(std::integral_constant<dtype, DTYPE_F32>())
                                  : cudaErrorInvalidValue;
}
