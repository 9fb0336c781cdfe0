/* The Hopper kernel for an A with block scales, against a narrow 16-bit B. Warps widen A less its
 * zeros, which is exact, and multiply each step's sums by their scales in f32. */
#include "engine/cuda/kernels/hopper/loops/widen.cuh"

constexpr int N = 128, HALVES = SCALED_STEP / HELD_K;

struct Exact {
    static DEVICE void decode(const tile_job &job, uint32_t scale, uint32_t zero, Block &block,
                              int row)
    {
        block.scales[row] = decode_scale(job.product.matrices[ROLE_A_SCALES].dtype, scale);
        block.addends[row] = exact_addend(job, zero);
    }

    /* While the tensor cores work, a warp loads the next step's A, or as much as its registers
     * hold. Left alone, the warpgroups may widen together and then multiply together, so in wide
     * tiles they take turns. */
    template <dtype STORED, dtype HALF, int WIDTH>
    static DEVICE void run_as(const Ring &ring, const Blocks &blocks, int warp, uint32_t *sums)
    {
        using A = Picker<STORED, SCALED_STEP>;
        constexpr int AHEAD = A::BITS == 4 || WIDTH <= N / 2 ? HALVES : WIDTH < N;
        constexpr bool TAKES_TURNS = WIDTH >= N / 2;
        const int own = warp / 4;
        if (TAKES_TURNS && own == 1)
            consumers_signal(0);
        A a[HALVES] = {{blocks.job, warp}, {blocks.job, warp}};
        const uint32_t box_bytes = (uint32_t)(ring.stage_bytes - ring.a_bytes) / HALVES;
        uint32_t partial[N / 2] = {};
        Cursor at(ring);
        const auto load_ahead = [&]() INLINED {
            barrier_wait(at.full, at.parity);
            UNROLLED (half, AHEAD)
                a[half].load(at.tile, half);
        };
        load_ahead();
        Block block = blocks[0];
#pragma unroll 1
        for (int next = 1; next <= blocks.count; next++) {
            HeldA held[HALVES];
            UNROLLED (half, HALVES) {
                if (half >= AHEAD)
                    a[half].load(at.tile, half);
                UNROLLED (i, A::PAIRS)
                    held[half][i / 4][i % 4] =
                        widen_exactly<STORED, HALF>(a[half].pick(i), block.addends[i % 2]);
                wgmma_pin<2 * A::PAIRS>(held[half][0]);
            }
            if (TAKES_TURNS)
                consumers_wait(own);
            wgmma_begin();
            UNROLLED (half, HALVES)
                wgmma_stage_held<HALF, true, WIDTH>(
                    partial, held[half], at.tile + ring.a_bytes + half * box_bytes, half == 0);
            wgmma_commit();
            if (TAKES_TURNS && (own == 0 || next < blocks.count))
                consumers_signal(1 - own);
            const Cursor used = at;
            const Block scaling = block;
            block = blocks[next];
            if (next < blocks.count)
                at.advance();
            load_ahead();
            wgmma_wait<0>();
            used.release();
            wgmma_pin<WIDTH>(partial);
            add_scaled<WIDTH>(sums, partial, scaling.scales);
        }
    }

    static DEVICE void end(const tile_job &job, uint32_t *sums)
    {
        const float factor = shrinking(job);
        UNROLLED (i, N / 2)
            sums[i] = f32_bits(f32_from_bits(sums[i]) * factor);
    }
};

cudaError_t hopper_scaled_128x128(const tile_job *job, const target *target)
{
    return hopper_launch<WideningLoop<Exact, 128, N, SCALED_STEP, WIDTH_UNIT>>(job, target);
}
