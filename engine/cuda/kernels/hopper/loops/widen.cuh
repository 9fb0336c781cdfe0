/* Widening a block-scaled A in registers, from a stage to what wgmma takes. */
#ifndef ENGINE_CUDA_KERNELS_HOPPER_LOOPS_WIDEN_CUH
#define ENGINE_CUDA_KERNELS_HOPPER_LOOPS_WIDEN_CUH

#include "engine/cuda/kernels/hopper/loops/blocks.cuh"

/* What one HeldA spans, and one box of B. */
constexpr int HELD_K = SWIZZLE_BYTES / sizeof(uint16_t);

/* What a step's block has for a lane's two rows. */
struct alignas(16) Block {
    float scales[2];
    uint32_t addends[2];
};

using Blocks = KeptBlocks<Block>;

template <typename Main>
static DEVICE void fetch_blocks(const Blocks &blocks, int warp)
{
    const matrix *matrices = blocks.job.product.matrices;
    const uint32_t first = blocks.tile.corner.row + WARP_ROWS * warp;
    uint32_t scales[WARP_ROWS], zeros[WARP_ROWS] = {};
    if (matrices[ROLE_A_ZEROS].data)
        blocks.load<ROLE_A, 1>(ROLE_A_ZEROS, first, zeros);
    blocks.load<ROLE_A, 1>(ROLE_A_SCALES, first, scales);
    blocks.keep([&](int quad) INLINED {
        Block block;
        UNROLLED (i, 2)
            Main::decode(blocks.job, scales[quad + i * QUADS],
                         (zeros[quad + i * QUADS] ^ sign_flip(blocks.job)) & 0xff, block, i);
        return block;
    });
}

/* A lane's share of HELD_K of A, whose lines are STEP_K long. wgmma wants two adjacent k of every
 * eight in each lane of a quad, so they all load the same words, and pick their own bytes. I8 also
 * stands for U8. */
template <dtype STORED, int STEP_K>
struct Picker {
    static constexpr int BITS = STORED == DTYPE_U4 ? 4 : 8, LINE_BYTES = STEP_K * BITS / 8;
    static constexpr int CHUNKS = HELD_K * BITS / 8 / CHUNK_BYTES, PAIRS = 4 * WGMMA_STEPS;
    static constexpr bool IS_INTEGER = STORED == DTYPE_U4 || STORED == DTYPE_I8;

    const uint32_t first, selector, flip;
    Vector<uint32_t, 4> chunks[2][CHUNKS]; /* of its two rows */

    DEVICE Picker(const tile_job &job, int warp, uint32_t lane = unhoisted(threadIdx.x % WARP))
        : first(swizzled<LINE_BYTES>((WARP_ROWS * warp + lane / QUAD) * LINE_BYTES)),
          selector(BITS == 4    ? lane % QUAD * 0x1111
                   : IS_INTEGER ? lane % QUAD * 0x2222 + 0x1100
                                : lane % QUAD * 0x22 + 0x10),
          flip(sign_flip(job) & 0x00ff00ff)
    {
    }

    /* That PART of the lines of A's TILE. */
    DEVICE void load(uint32_t tile, int part)
    {
        UNROLLED (i, CHUNKS) {
            const uint32_t at = tile + (first ^ (part * CHUNKS + i) * CHUNK_BYTES);
            UNROLLED (row, 2)
                chunks[row][i] = shared_at<Vector<uint32_t, 4>>(at + row * QUADS * LINE_BYTES);
        }
    }

    /* The elements for register I of a HeldA. Integers are unsigned and have a half each, among the
     * bits of ONES; a u4 in the upper half is sixteen times its value. fp8 has the lower half. */
    DEVICE uint32_t pick(int i, uint32_t ones = 0) const
    {
        const uint32_t *words = &chunks[i % 2][i / 2 * BITS / 16].at[i / 2 * BITS / 4 % 4];
        uint32_t bytes;
        asm volatile("prmt.b32 %0, %1, %2, %3;"
                     : "=r"(bytes)
                     : "r"(words[0]), "r"(words[BITS / 8]), "r"(selector));
        if constexpr (IS_INTEGER)
            asm("lop3.b32 %0, %0, %1, %2, (0xf0 & 0xcc) ^ 0xaa;"
                : "+r"(bytes)
                : "r"(BITS == 4 ? 0x00f0000f : 0x00ff00ff), "r"(BITS == 4 ? ones : flip | ones));
        return bytes;
    }
};

/* A pair of f16, from what was PICKED of fp8. */
template <dtype STORED>
static DEVICE uint32_t widen_fp8(uint32_t picked)
{
    uint32_t pair;
    if constexpr (STORED == DTYPE_E4M3)
        asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"((uint16_t)picked));
    else
        asm("cvt.rn.f16x2.e5m2x2 %0, %1;" : "=r"(pair) : "h"((uint16_t)picked));
    return pair;
}

static DEVICE float2 decode_f16_pair(uint32_t pair)
{
    return {__half2float(__ushort_as_half((uint16_t)pair)),
            __half2float(__ushort_as_half((uint16_t)(pair >> 16)))};
}

static DEVICE uint32_t exact_addend(const tile_job &job, uint32_t zero)
{
    return job.b.dtype == DTYPE_BF16 ? Widening<DTYPE_BF16>::addend(zero, 0)
                                     : Widening<DTYPE_F16>::addend(zero, 0);
}

/* By what widen_exactly divides JOB's elements. */
static DEVICE float shrinking(const tile_job &job)
{
    if (job.a.dtype == DTYPE_E4M3 || job.a.dtype == DTYPE_E5M2)
        return 1;
    return job.b.dtype == DTYPE_BF16 ? Widening<DTYPE_BF16>::SHRINKS_BY
                                     : Widening<DTYPE_F16>::SHRINKS_BY;
}

/* A pair of HALF. Integers have that ADDEND's zero taken off, and shrink as in Widening. */
template <dtype STORED, dtype HALF>
static DEVICE uint32_t widen_exactly(uint32_t picked, uint32_t addend)
{
    using Math = Widening<HALF>;
    if constexpr (STORED == DTYPE_U4)
        return Math::fma(picked, (Math::SIXTEENTH & 0xffff0000) | (Math::GREATEST_POWER & 0xffff),
                         addend);
    if constexpr (STORED == DTYPE_I8)
        return Math::fma(picked, Math::GREATEST_POWER, addend);
    const uint32_t pair = widen_fp8<STORED>(picked);
    const float2 values = decode_f16_pair(pair);
    return HALF == DTYPE_F16 ? pair : __byte_perm(f32_bits(values.x), f32_bits(values.y), 0x7632);
}

/* A Loop on such an A. Main has decode, for a row of a Block; run_as, which adds some steps to the
 * sums in a width that is a multiple of UNIT; and end. */
template <typename Main, int M, int N, int STEP_K, int UNIT>
struct WideningLoop : WgmmaLoop<M, N> {
    static constexpr std::initializer_list<dtype> READS = {
        DTYPE_U4, DTYPE_I8, DTYPE_U8, DTYPE_E4M3, DTYPE_E5M2, DTYPE_F16, DTYPE_BF16};
    static constexpr int A_LINE = STEP_K, B_BOXES = STEP_K / HELD_K;

    template <dtype STORED, int WIDTH>
    static DEVICE void run_as(const Ring &ring, const Blocks &blocks, int warp, uint32_t *sums)
    {
        if (blocks.job.b.dtype == DTYPE_BF16)
            Main::template run_as<STORED, DTYPE_BF16, WIDTH>(ring, blocks, warp, sums);
        else
            Main::template run_as<STORED, DTYPE_F16, WIDTH>(ring, blocks, warp, sums);
    }

    /* The narrowest tiles take so little time that each jump to cold code shows, so they come
     * first. */
    template <dtype STORED>
    static DEVICE void run_on(const Ring &ring, const Blocks &blocks, int warp, uint32_t *sums)
    {
        if (__builtin_expect(blocks.tile.width <= UNIT, 1))
            return run_as<STORED, UNIT>(ring, blocks, warp, sums);
        with_width<N, 2 * UNIT, UNIT>(blocks.tile, [&](auto width) INLINED {
            run_as<STORED, width.value>(ring, blocks, warp, sums);
        });
    }

    static DEVICE void run(const tile_job &job, Ring &ring, const Tile &tile, int warp, int depth,
                           Part (&sums)[N / PART_COLS])
    {
        clear(sums);
#pragma unroll 1
        for (int first = 0; first < depth;) {
            const Blocks blocks(job, tile, ring.outboxes(warp), STEP_K, first, depth);
            fetch_blocks<Main>(blocks, warp);
            if (__builtin_expect(job.a.dtype == DTYPE_U4, 1))
                run_on<DTYPE_U4>(ring, blocks, warp, sums[0]);
            else if (job.a.dtype == DTYPE_E4M3)
                run_on<DTYPE_E4M3>(ring, blocks, warp, sums[0]);
            else if (job.a.dtype == DTYPE_E5M2)
                run_on<DTYPE_E5M2>(ring, blocks, warp, sums[0]);
            else
                run_on<DTYPE_I8>(ring, blocks, warp, sums[0]);
            ring.skip(blocks.count);
            first += blocks.count;
        }
        Main::end(job, sums[0]);
    }
};

#endif
