/* The Hopper kernel for an A with block scales, against a wide 16-bit B. Warps compute A's values
 * and round them to B's type, so the sums stay in the tensor cores. */
#include "engine/cuda/kernels/hopper/loops/widen.cuh"

struct Rounded {
    /* In f16, the last place of 1024 is 1. */
    static constexpr uint32_t BOTH_1024 = 0x64006400;

    template <dtype STORED>
    static constexpr uint32_t FACTORS =
        STORED == DTYPE_U4 ? 0x2c003c00 : 0x3c003c00; /* 1/16 or 1 */

    /* 16-bit scales take fewer instructions where nothing need pass through f32: if they are of B's
     * own type, or f16, which is the sum of two bf16. */
    static DEVICE bool has_own_scales(const tile_job &job)
    {
        return job.product.matrices[ROLE_A_SCALES].dtype == job.b.dtype;
    }

    static DEVICE bool splits_scales(const tile_job &job)
    {
        /* An infinite e5m2 times a piece of 0 would be NaN. */
        return job.product.matrices[ROLE_A_SCALES].dtype == DTYPE_F16 && job.a.dtype != DTYPE_E5M2;
    }

    static DEVICE void decode(const tile_job &job, uint32_t scale, uint32_t zero, Block &block,
                              int row)
    {
        const float value = decode_scale(job.product.matrices[ROLE_A_SCALES].dtype, scale);
        block.addends[row] = exact_addend(job, zero);
        if (has_own_scales(job)) {
            block.scales[row] = f32_from_bits(scale << 16 | scale);
        } else if (splits_scales(job)) {
            const float whole = value * shrinking(job),
                        high = f32_from_bits(encode_pair<DTYPE_BF16>(0, whole));
            block.scales[row] =
                f32_from_bits(encode_pair<DTYPE_BF16>(isfinite(whole) ? whole - high : 0, high));
        } else {
            const float upper = job.a.dtype == DTYPE_U4 ? 1024 / 16 : 1024;
            block.scales[row] = value;
            block.addends[row] = encode_pair<DTYPE_F16>(-1024 - (float)zero, -upper - (float)zero);
        }
    }

    template <dtype STORED, dtype HALF, bool SPLITS, typename A>
    static DEVICE void widen_by_halves(HeldA &held, const A &a, const Block &block)
    {
        using Math = Widening<HALF>;
        UNROLLED (i, A::PAIRS) {
            const uint32_t scale = f32_bits(block.scales[i % 2]);
            uint32_t &pair = held[i / 4][i % 4];
            pair = widen_exactly<STORED, HALF>(a.pick(i), block.addends[i % 2]);
            if (SPLITS)
                pair = Math::fma(pair, __byte_perm(scale, 0, 0x3232),
                                 Math::fma(pair, __byte_perm(scale, 0, 0x1010), Math::SIGNS));
            else
                pair =
                    Math::fma(A::IS_INTEGER ? Math::fma(pair, Math::RESTORER, Math::SIGNS) : pair,
                              scale, Math::SIGNS);
        }
    }

    template <dtype STORED, dtype HALF, typename A>
    static DEVICE void widen_by_f32(HeldA &held, const A &a, const Block &block)
    {
        UNROLLED (i, A::PAIRS) {
            const uint32_t picked = a.pick(i, BOTH_1024);
            const float2 pair =
                decode_f16_pair(A::IS_INTEGER ? Widening<DTYPE_F16>::fma(picked, FACTORS<STORED>,
                                                                         block.addends[i % 2])
                                              : widen_fp8<STORED>(picked));
            const float scale = block.scales[i % 2];
            held[i / 4][i % 4] = encode_pair<HALF>(pair.x * scale, pair.y * scale);
        }
    }

    /* A warp widens the next step's A while the tensor cores have its last. */
    template <dtype STORED, dtype HALF, int WIDTH>
    static DEVICE void run_as(const Ring &ring, const Blocks &blocks, int warp, uint32_t *sums)
    {
        Picker<STORED, HELD_K> a(blocks.job, warp);
        HeldA held[2] = {};
        Cursor at(ring);
        const auto prepare = [&](int step, HeldA &own) INLINED {
            const Block block = blocks[step];
            barrier_wait(at.full, at.parity);
            a.load(at.tile, 0);
            if (has_own_scales(blocks.job))
                widen_by_halves<STORED, HALF, false>(own, a, block);
            else if (HALF == DTYPE_BF16 && splits_scales(blocks.job))
                widen_by_halves<STORED, HALF, true>(own, a, block);
            else
                widen_by_f32<STORED, HALF>(own, a, block);
            wgmma_pin<2 * a.PAIRS>(own[0]);
        };
        int next = 1;
        const auto multiply = [&](int turn) INLINED {
            wgmma_begin();
            wgmma_stage_held<HALF, true, WIDTH>(sums, held[turn], at.tile + ring.a_bytes, false);
            wgmma_commit();
            const Cursor used = at;
            if (next < blocks.count) {
                at.advance();
                prepare(next, held[!turn]);
            }
            wgmma_wait<0>();
            used.release();
            return next++ < blocks.count;
        };
        prepare(0, held[0]);
        wgmma_pin<WIDTH>(sums);
#pragma unroll 1
        while (multiply(0) && multiply(1))
            ;
        wgmma_pin<WIDTH>(sums);
    }

    static DEVICE void end(const tile_job &, uint32_t *)
    {
    }
};

cudaError_t hopper_scaled_128x256(const tile_job *job, const target *target)
{
    return hopper_launch<WideningLoop<Rounded, 128, 256, HELD_K, ROUNDED_WIDTH_UNIT>>(job, target);
}
