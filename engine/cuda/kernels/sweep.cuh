/* How the memory-bound kernels share a batch of matrices: each thread takes runs of one row. */
#ifndef ENGINE_CUDA_KERNELS_SWEEP_CUH
#define ENGINE_CUDA_KERNELS_SWEEP_CUH

#include <algorithm>

#include "engine/cuda/kernels/launch.cuh"

constexpr int SWEEP_THREADS = 256;

/* A place in a batch of matrices. */
struct Place {
    int64_t outer, inner, row, col;
};

static DEVICE int64_t offset_of(const matrix &matrix, Place at)
{
    return matrix_offset(&matrix, at.outer, at.inner, at.row, at.col);
}

/* Take the lowest digit, in base RADIX, off INDEX. Dividing 64 bits is slow, and seldom needed. */
static DEVICE int64_t take_digit(int64_t &index, int64_t radix)
{
    const int64_t whole = index;
    if (whole < radix)
        index = 0;
    else
        index = whole >> 32 ? whole / radix : (uint32_t)whole / (uint32_t)radix;
    return whole - index * radix;
}

struct Sweep {
    int64_t inners, rows, runs_per_row, count;
    int run;

    Sweep(const int64_t extent[MAX_RANK], int run)
        : inners(extent[1]), rows(extent[2]), runs_per_row(ceil_div(extent[3], run)),
          count(extent[0] * inners * rows * runs_per_row), run(run)
    {
    }

    Grid grid() const
    {
        return {ceil_div(count, SWEEP_THREADS), SWEEP_THREADS};
    }

    /* Where the run of number INDEX starts. */
    DEVICE Place place(int64_t index) const
    {
        Place at;
        at.col = take_digit(index, runs_per_row) * run;
        at.row = take_digit(index, rows);
        at.inner = take_digit(index, inners);
        at.outer = index;
        return at;
    }
};

/* Kernels move elements as uint8_t, uint16_t or uint32_t, and take any wider one for a double. */
#define ASSERT_MOVABLE(unused, id, encoding, bits, ...)                                            \
    static_assert(bits == 8 || bits == 16 || bits == 32 || DTYPE_##id == DTYPE_F64);
REAL_DTYPES(ASSERT_MOVABLE, )

/* Device code tells apart only the types that its launcher has let through. */
static inline bool is_among(dtype given, std::initializer_list<dtype> listed)
{
    return std::count(listed.begin(), listed.end(), given) > 0;
}

/* Call BODY with a zero of the unsigned type that is as wide as DTYPE. */
template <typename Body>
static cudaError_t with_bits(dtype dtype, Body body)
{
    switch (dtype_bytes(dtype)) {
    case 8:
        return body(uint64_t());
    case 4:
        return body(uint32_t());
    case 2:
        return body(uint16_t());
    case 1:
        return body(uint8_t());
    }
    return cudaErrorInvalidValue;
}

static DEVICE int64_t thread_number()
{
    return (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
}

#endif
