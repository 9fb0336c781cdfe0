/* The Hopper kernel for an A with block scales, against a 16-bit B. Warps widen A in registers,
 * less its zeros, which is exact, while the tensor cores multiply what they widened last. After
 * each step its sums are multiplied by their scales in f32. */
#include "engine/cuda/kernels/hopper/kernel.cuh"

/* Reads a lane's share of half a step of A. wgmma wants two adjacent k of every eight in each lane
 * of a quad, so they all load the same words, and pick their own bytes. I8 also stands for U8. */
template <dtype STORED, dtype HALF>
struct Reader {
    using Math = Widening<HALF>;
    static constexpr int BITS = STORED == DTYPE_U4 ? 4 : 8, LINE_BYTES = SCALED_STEP * BITS / 8;
    static constexpr int CHUNKS = LINE_BYTES / 2 / LINE_ALIGNMENT;
    static constexpr bool IS_INTEGER = STORED == DTYPE_U4 || STORED == DTYPE_I8;

    const uint32_t first, pick;
    Vector<uint32_t, 4> chunks[2][CHUNKS]; /* of its two rows */

    DEVICE Reader(int warp)
        : first(swizzled<LINE_BYTES>((16 * warp + threadIdx.x % WARP / QUAD) * LINE_BYTES)),
          pick(BITS == 4    ? threadIdx.x % QUAD * 0x1111
               : IS_INTEGER ? threadIdx.x % QUAD * 0x2222 + 0x1100
                            : threadIdx.x % QUAD * 0x22 + 0x10)
    {
    }

    DEVICE void load(uint32_t tile, int half)
    {
        UNROLLED (i, CHUNKS) {
            const uint32_t at = tile + (first ^ (half * CHUNKS + i) * LINE_ALIGNMENT);
            UNROLLED (row, 2)
                chunks[row][i] = shared_at<Vector<uint32_t, 4>>(at + row * 8 * LINE_BYTES);
        }
    }

    static DEVICE uint32_t widen_fp8(uint16_t two)
    {
        uint32_t pair;
        if constexpr (STORED == DTYPE_E4M3)
            asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(two));
        else
            asm("cvt.rn.f16x2.e5m2x2 %0, %1;" : "=r"(pair) : "h"(two));
        const float2 values = __half22float2(*(const __half2 *)&pair);
        return HALF == DTYPE_F16 ? pair
                                 : __byte_perm(f32_bits(values.x), f32_bits(values.y), 0x7632);
    }

    /* Of ROW's eight k of that INDEX. */
    DEVICE uint32_t pair(int row, int index, uint32_t flip, uint32_t addend) const
    {
        const uint32_t *words = &chunks[row][index * BITS / 16].at[index * BITS / 4 % 4];
        uint32_t bytes;
        asm("prmt.b32 %0, %1, %2, %3;"
            : "=r"(bytes)
            : "r"(words[0]), "r"(words[BITS / 8]), "r"(pick));
        if constexpr (BITS == 4)
            return Math::fma(bytes & 0x00f0000f,
                             (Math::SIXTEENTH & 0xffff0000) | (Math::GREATEST_POWER & 0xffff),
                             addend);
        else if constexpr (IS_INTEGER)
            return Math::fma((bytes ^ flip) & 0x00ff00ff, Math::GREATEST_POWER, addend);
        else
            return widen_fp8((uint16_t)bytes);
    }

    DEVICE void widen(HeldA &held, uint32_t flip, uint32_t zeros) const
    {
        UNROLLED (i, 4 * WGMMA_STEPS)
            held[i / 4][i % 4] = pair(i % 2, i / 2, flip, Math::addend(zeros, i % 2));
        wgmma_pin<8 * WGMMA_STEPS>(held[0]);
    }
};

template <int M, int N>
struct ScaledLoop : WgmmaLoop<M, N> {
    static constexpr std::initializer_list<dtype> READS = {
        DTYPE_U4, DTYPE_I8, DTYPE_U8, DTYPE_E4M3, DTYPE_E5M2, DTYPE_F16, DTYPE_BF16};
    static constexpr int B_BOXES = 2;

    template <dtype STORED, dtype HALF, int WIDTH>
    static DEVICE void run_as(Ring &ring, Blocks<2> &blocks, int warp, int depth, uint32_t *sums)
    {
        Reader<STORED, HALF> a(warp);
        uint32_t partial[N / 2];
        HeldA held[B_BOXES];
        wgmma_forget<N>(partial);
        /* Queue a HALF of that STAGE, and load the other of the NEXT. Wide tiles have the time to
         * do that afterwards, and lack the registers to do it before. */
        const auto multiply = [&](int stage, int half, int next) INLINED {
            const uint32_t box = ring.b_tile(stage) + half * (ring.stage_bytes - ring.a_bytes) / 2;
            if (WIDTH <= N / 2)
                a.load(ring.a_tile(next), !half);
            wgmma_begin();
            wgmma_stage_held<HALF, true, WIDTH>(partial, held[half], box, half == 0);
            wgmma_commit();
            if (half == 1)
                wgmma_wait<1>();
            if (WIDTH > N / 2)
                a.load(ring.a_tile(next), !half);
        };
        int stage = ring.await_full();
        a.load(ring.a_tile(stage), 0);
        uint32_t zeros = blocks.advance();
        a.widen(held[0], blocks.flip, zeros);
#pragma unroll 1
        do {
            const int used = stage;
            multiply(used, 0, used);
            a.widen(held[1], blocks.flip, zeros);
            const float scales[] = {blocks.scale(0), blocks.scale(1)};
            zeros = blocks.advance();
            if (--depth > 0)
                stage = ring.await_full();
            multiply(used, 1, stage);
            a.widen(held[0], blocks.flip, zeros);
            wgmma_wait<0>();
            ring.release(used);
            wgmma_pin<WIDTH>(partial);
            add_scaled<WIDTH>(sums, partial, scales);
        } while (depth > 0);
        UNROLLED (i, a.IS_INTEGER ? WIDTH / 2 : 0)
            sums[i] = f32_bits(f32_from_bits(sums[i]) * Widening<HALF>::SHRINKS_BY);
    }

    static DEVICE void run(const tile_job &job, Ring &ring, const Tile &tile, int warp, int depth,
                           Part (&sums)[N / PART_COLS])
    {
        Blocks<2> blocks(job, tile, 16 * warp,
                         {first_scaled_step(job, tile), (uint32_t)tile.slices,
                          32U - __clz((block_side(job, 1) - 1) / SCALED_STEP), (uint32_t)depth});
        const auto as = [&](auto stored) INLINED {
            with_width<N>(job, [&](auto width) INLINED {
                if (job.b.dtype == DTYPE_BF16)
                    run_as<stored.value, DTYPE_BF16, width.value>(ring, blocks, warp, depth,
                                                                  sums[0]);
                else
                    run_as<stored.value, DTYPE_F16, width.value>(ring, blocks, warp, depth,
                                                                 sums[0]);
            });
        };
        clear(sums);
        if (job.a.dtype == DTYPE_U4)
            as(std::integral_constant<dtype, DTYPE_U4>());
        else if (job.a.dtype == DTYPE_E4M3)
            as(std::integral_constant<dtype, DTYPE_E4M3>());
        else if (job.a.dtype == DTYPE_E5M2)
            as(std::integral_constant<dtype, DTYPE_E5M2>());
        else
            as(std::integral_constant<dtype, DTYPE_I8>());
    }
};

cudaError_t hopper_scaled_128x128(const tile_job *job, const target *target)
{
    return hopper_launch<ScaledLoop<128, 128>>(job, target);
}
