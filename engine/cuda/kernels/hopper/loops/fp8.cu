/* The Hopper kernel for fp8, with or without block scales on both operands. */
#include "engine/cuda/kernels/hopper/loops/blocks.cuh"

constexpr int MOST_COLS = 128;

/* What each half of a step's sums is multiplied by, in a lane's two rows. */
struct alignas(16) Factors {
    float of[2][2];
};

using Blocks = KeptBlocks<Factors>;

struct NoBlocks {
    int count;

    DEVICE Factors operator[](int) const
    {
        return {{{1, 1}, {1, 1}}};
    }
};

static DEVICE void fetch_blocks(const Blocks &blocks, int warp)
{
    const matrix *matrices = blocks.job.product.matrices;
    const Place &corner = blocks.tile.corner;
    uint32_t of_a[WARP_ROWS], of_b[2];
    blocks.load<ROLE_A, 1>(ROLE_A_SCALES, corner.row + WARP_ROWS * warp, of_a);
    blocks.load<ROLE_B, MOST_COLS>(ROLE_B_SCALES, corner.col, of_b);
    blocks.keep([&](int quad) INLINED {
        Factors factors;
        UNROLLED (i, 4)
            factors.of[i / 2][i % 2] =
                decode_scale(matrices[ROLE_B_SCALES].dtype, of_b[i / 2]) *
                decode_scale(matrices[ROLE_A_SCALES].dtype, of_a[quad + i % 2 * QUADS]);
        return factors;
    });
}

/* The tensor cores keep only 13 bits of a sum, so they get 128 products at a time, and at most
 * MOST_COLS at a time to leave registers for the real sums. While one warpgroup adds, the other
 * has the tensor cores. */
template <int M, int N, bool IS_SCALED>
struct Fp8Loop : WgmmaLoop<M, N, !IS_SCALED> {
    static constexpr std::initializer_list<dtype> READS = {DTYPE_E4M3, DTYPE_E5M2};

    template <typename In, int WIDTH, typename Blocks>
    static DEVICE void run_as(Ring &ring, Blocks blocks, int a_offset, uint32_t *sums)
    {
        constexpr int HALVES = WIDTH > MOST_COLS ? 2 : 1, COLS = WIDTH / HALVES;
        uint32_t partial[COLS / 2] = {};
#pragma unroll 1
        for (int step = 0; step < blocks.count; step++) {
            const int stage = ring.await_full();
            const Factors factors = blocks[step];
            UNROLLED (half, HALVES) {
                wgmma_begin();
                wgmma_stage<In, COLS>(partial, ring.a_tile(stage) + a_offset,
                                      ring.b_tile(stage) + half * COLS * SWIZZLE_BYTES, true);
                wgmma_commit();
                wgmma_wait<0>();
                if (half == HALVES - 1)
                    ring.release(stage);
                wgmma_pin<COLS>(partial);
                add_scaled<COLS>(sums + half * COLS / 2, partial, factors.of[half]);
            }
        }
    }

    static DEVICE void run(const tile_job &job, Ring &ring, const Tile &tile, int warp, int depth,
                           Part (&sums)[N / PART_COLS])
    {
        const auto run_through = [&](auto blocks) INLINED {
            with_width<N>(tile, [&](auto width) INLINED {
                const int a_offset = warp / 4 * BLOCK_BYTES;
                if constexpr (IS_SCALED && !IS_POWER_OF_TWO(width.value))
                    NEVER_ON_DEVICE();
                else if (job.a.dtype == DTYPE_E4M3)
                    run_as<Inputs<DTYPE_E4M3>, width.value>(ring, blocks, a_offset, sums[0]);
                else
                    run_as<Inputs<DTYPE_E5M2>, width.value>(ring, blocks, a_offset, sums[0]);
            });
        };
        clear(sums);
        if constexpr (IS_SCALED) {
#pragma unroll 1
            for (int first = 0; first < depth; first += WARP) {
                const Blocks blocks(job, tile, ring.outboxes(warp), SCALED_STEP, first, depth);
                fetch_blocks(blocks, warp);
                run_through(blocks);
            }
        } else {
            run_through(NoBlocks{depth});
        }
    }
};

cudaError_t hopper_fp8_128x256(const tile_job *job, const target *target)
{
    return hopper_launch<Fp8Loop<128, 256, false>>(job, target);
}

cudaError_t hopper_fp8_64x128(const tile_job *job, const target *target)
{
    return hopper_launch<Fp8Loop<64, 128, false>>(job, target);
}

cudaError_t hopper_scaled_fp8_128x256(const tile_job *job, const target *target)
{
    return hopper_launch<Fp8Loop<128, 256, true>>(job, target);
}

cudaError_t hopper_scaled_fp8_64x128(const tile_job *job, const target *target)
{
    return hopper_launch<Fp8Loop<64, 128, true>>(job, target);
}
