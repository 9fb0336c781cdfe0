/* What the kernels that read block-scaled operands as they are stored have in common. */
#ifndef ENGINE_CUDA_KERNELS_SCALING_CUH
#define ENGINE_CUDA_KERNELS_SCALING_CUH

#include "engine/cuda/kernels/fragment.cuh"
#include "engine/cuda/kernels/tile_order.cuh"

/* The lanes that share a row of the tensor cores' A. */
constexpr int QUAD = 4;

/* A byte in the low bits of a 16-bit float is a multiple of its least subnormal. So one fused
 * multiply-add takes two of them to a normal range, and subtracts their zero. */
template <dtype HALF>
struct Widening {
    static constexpr bool IS_BF16 = HALF == DTYPE_BF16;
    static constexpr uint32_t GREATEST_POWER = IS_BF16 ? 0x7f007f00 : 0x78007800;
    static constexpr uint32_t SIXTEENTH = IS_BF16 ? 0x7d007d00 : 0x68006800; /* of that */
    static constexpr uint32_t SIGNS = 0x80008000;
    static constexpr float SHRINKS_BY = IS_BF16 ? 64 : 512;
    static constexpr uint32_t RESTORER = IS_BF16 ? 0x42804280 : 0x60006000; /* a pair of that */

    static DEVICE uint32_t fma(uint32_t x, uint32_t y, uint32_t z)
    {
        if constexpr (IS_BF16)
            asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(x) : "r"(y), "r"(z));
        else
            asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(x) : "r"(y), "r"(z));
        return x;
    }

    /* For byte I of ZEROS. */
    static DEVICE uint32_t addend(uint32_t zeros, int i)
    {
        return fma(__byte_perm(zeros, 0, 0x4040 + 0x101 * i), GREATEST_POWER | SIGNS, 0);
    }
};

/* The T at AT. The rest of its cache line comes as far as L2. */
template <typename T>
static DEVICE uint32_t load_part(const T *at)
{
    uint32_t bits;
    if constexpr (sizeof(T) == 1)
        asm volatile("ld.global.L2::128B.u8 %0, [%1];" : "=r"(bits) : "l"(at));
    else if constexpr (sizeof(T) == 2)
        asm volatile("ld.global.L2::128B.u16 %0, [%1];" : "=r"(bits) : "l"(at));
    else
        asm volatile("ld.global.L2::128B.u32 %0, [%1];" : "=r"(bits) : "l"(at));
    return bits;
}

static DEVICE uint32_t block_side(const scaling &scaling, int axis)
{
    return min_i64(scaling.block[axis], INT32_MAX);
}

/* What makes four bytes of JOB's A, or of its zeros, unsigned. */
static DEVICE uint32_t sign_flip(const tile_job &job)
{
    return job.a.dtype == DTYPE_I8 ? 0x80808080 : 0;
}

static DEVICE float decode_scale(dtype dtype, uint32_t bits)
{
    return dtype == DTYPE_F16 ? __half2float(__ushort_as_half((uint16_t)bits))
                              : f32_from_bits(bits << (dtype == DTYPE_BF16 ? 16 : 0));
}

/* Add the TERMS of a warp's 16 rows and COLS columns to its SUMS, times the FACTORS of the lane's
 * two rows. Both hold the bits of f32. */
template <int COLS>
static DEVICE void add_scaled(uint32_t *sums, const uint32_t *terms, const float (&factors)[2])
{
    UNROLLED (i, COLS / 2)
        sums[i] =
            f32_bits(fmaf(f32_from_bits(terms[i]), factors[i / 2 % 2], f32_from_bits(sums[i])));
}

#endif
