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
static DEVICE uint32_t load_part(const char *at)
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

/* Of the blocks of JOB's A, along that AXIS. */
static DEVICE uint32_t block_side(const tile_job &job, int axis)
{
    return min_i64(job.product.scalings[ROLE_A].block[axis], INT32_MAX);
}

/* COUNT turns along k, of which turn i lies in block (FIRST + i * STRIDE) >> SHIFT. */
struct Turns {
    uint32_t first, stride, shift, count;
};

/* The scales and zeros, turn by turn, of a lane's ROWS of A, which are 8 apart. The lanes of a quad
 * hold four turns, and load the next four meanwhile. */
template <int ROWS>
struct Blocks {
    const matrix &all_scales, &all_zeros;
    const Turns turns;
    const uint32_t flip;                             /* makes four signed bytes unsigned */
    const char *first_scale, *first_zero;            /* of the tile's matrix */
    uint32_t rows[ROWS];                             /* of those parts */
    uint32_t next_scales[ROWS][2], next_zeros[ROWS]; /* as they are stored, 16 bits at a time */
    float scales[ROWS];
    uint32_t zeros;
    uint32_t turn = ~0U;

    /* The warp's rows start so many BELOW the tile's. */
    DEVICE Blocks(const tile_job &job, const Tile &tile, int below, Turns turns)
        : all_scales(job.product.matrices[ROLE_A_SCALES]),
          all_zeros(job.product.matrices[ROLE_A_ZEROS]), turns(turns),
          flip(job.a.dtype == DTYPE_I8 ? 0x80808080 : 0)
    {
        const Place origin = {tile.corner.outer, tile.corner.inner};
        first_scale = all_scales.data + offset_of(all_scales, origin) * scale_bytes();
        /* Loading something in any case spares a wait. */
        first_zero = all_zeros.data ? all_zeros.data + offset_of(all_zeros, origin) : first_scale;
        UNROLLED (i, ROWS) {
            const uint32_t row =
                min_i64(mma_lane_place(tile.corner).row + below + 8 * i, job.product.m - 1);
            rows[i] = ((uint32_t)job.product.scalings[ROLE_A].first[0] + row) / block_side(job, 0);
        }
        load(0);
    }

    DEVICE int scale_bytes() const
    {
        return all_scales.dtype == DTYPE_F32 ? 4 : 2;
    }

    /* Those past the last turn repeat it. */
    DEVICE void load(uint32_t from)
    {
        const uint32_t own = min(from + threadIdx.x % QUAD, turns.count - 1);
        const uint32_t block = (turns.first + own * turns.stride) >> turns.shift;
        UNROLLED (i, ROWS) {
            const Place at = {0, 0, (uint32_t)unhoisted(rows[i]), block};
            const char *scale = first_scale + offset_of(all_scales, at) * scale_bytes();
            UNROLLED (half, 2)
                next_scales[i][half] = load_part<uint16_t>(scale + half * (scale_bytes() - 2));
            next_zeros[i] = load_part<uint8_t>(first_zero + offset_of(all_zeros, at));
        }
    }

    /* Move to the next turn, and return its zeros, a byte for each row. */
    DEVICE uint32_t advance()
    {
        if (++turn % QUAD == 0) {
            zeros = 0;
            UNROLLED (i, ROWS) {
                const uint32_t low = next_scales[i][0], high = next_scales[i][1];
                zeros |= next_zeros[i] << 8 * i;
                scales[i] = all_scales.dtype == DTYPE_F16
                                ? __half2float(__ushort_as_half((uint16_t)high))
                                : f32_from_bits(high << 16 | (scale_bytes() == 4 ? low : 0));
            }
            zeros = (all_zeros.data ? zeros : 0) ^ flip;
            load(turn + QUAD);
        }
        return __shfl_sync(~0U, zeros, turn, QUAD);
    }

    DEVICE float scale(int i) const
    {
        return __shfl_sync(~0U, scales[i], turn, QUAD);
    }
};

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
