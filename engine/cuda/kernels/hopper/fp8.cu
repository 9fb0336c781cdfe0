/* The Hopper kernel for fp8, with or without block scales on both operands. */
#include "engine/cuda/kernels/hopper/kernel.cuh"

constexpr int MOST_COLS = 128;

/* What each half of a step's sums is multiplied by, in a lane's two rows. */
using Factors = float[2][2];

struct Unscaled {
    DEVICE Unscaled(const tile_job &, const Tile &, int)
    {
    }

    DEVICE void advance(Factors &factors, bool)
    {
        UNROLLED (i, 4)
            factors[i / 2][i % 2] = 1;
    }
};

/* The f32 scales of those rows and halves, which are loaded a step ahead. */
struct Scaled {
    const matrix &a, &b;
    const int slices;
    const char *of_a[2], *of_b[2];
    float next_a[2], next_b[2];

    DEVICE Scaled(const tile_job &job, const Tile &tile, int warp)
        : a(job.product.matrices[ROLE_A_SCALES]), b(job.product.matrices[ROLE_B_SCALES]),
          slices(tile.slices)
    {
        const product &product = job.product;
        const Place corner = tile.corner;
        const uint32_t step = first_scaled_step(job, tile);
        UNROLLED (i, 2) {
            const uint32_t row =
                product.scalings[ROLE_A].first[0] +
                min_i64(mma_lane_place(corner).row + 16 * warp + 8 * i, product.m - 1);
            const uint32_t col = product.scalings[ROLE_B].first[1] +
                                 min_i64(corner.col + MOST_COLS * i, product.n - 1);
            of_a[i] =
                a.data + offset_of(a, {corner.outer, corner.inner, row, step}) * sizeof(float);
            of_b[i] = b.data + offset_of(b, {corner.outer, corner.inner, step, col / MOST_COLS}) *
                                   sizeof(float);
        }
        load();
    }

    DEVICE void load()
    {
        UNROLLED (i, 2) {
            next_a[i] = f32_from_bits(load_part<float>(of_a[i]));
            next_b[i] = f32_from_bits(load_part<float>(of_b[i]));
        }
    }

    DEVICE void advance(Factors &factors, bool is_last)
    {
        const int steps = is_last ? 0 : slices;
        UNROLLED (i, 4)
            factors[i / 2][i % 2] = next_b[i / 2] * next_a[i % 2];
        UNROLLED (i, 2) {
            of_a[i] += steps * a.col_stride * sizeof(float);
            of_b[i] += steps * b.row_stride * sizeof(float);
        }
        load();
    }
};

/* The tensor cores keep only 13 bits of a sum, so they get 128 products at a time, and at most
 * MOST_COLS at a time to leave registers for the real sums. While one warpgroup adds, the other
 * has the tensor cores. */
template <int M, int N, typename Scales>
struct Fp8Loop : WgmmaLoop<M, N> {
    static constexpr std::initializer_list<dtype> READS = {DTYPE_E4M3, DTYPE_E5M2};

    template <typename In, int WIDTH>
    static DEVICE void run_as(Ring &ring, Scales &scales, int a_offset, int depth, uint32_t *sums)
    {
        constexpr int HALVES = WIDTH > MOST_COLS ? 2 : 1, COLS = WIDTH / HALVES;
        uint32_t partial[COLS / 2] = {};
#pragma unroll 1
        for (int step = 0; step < depth; step++) {
            const int stage = ring.await_full();
            Factors factors;
            UNROLLED (half, HALVES) {
                wgmma_begin();
                wgmma_stage<In, COLS>(partial, ring.a_tile(stage) + a_offset,
                                      ring.b_tile(stage) + half * COLS * SWIZZLE_BYTES, true);
                wgmma_commit();
                if (half == 0)
                    scales.advance(factors, step + 1 == depth);
                wgmma_wait<0>();
                if (half == HALVES - 1)
                    ring.release(stage);
                wgmma_pin<COLS>(partial);
                add_scaled<COLS>(sums + half * COLS / 2, partial, factors[half]);
            }
        }
    }

    static DEVICE void run(const tile_job &job, Ring &ring, const Tile &tile, int warp, int depth,
                           Part (&sums)[N / PART_COLS])
    {
        Scales scales(job, tile, warp);
        clear(sums);
        with_width<N>(job, [&](auto width) INLINED {
            const int a_offset = warp / 4 * BLOCK_BYTES;
            if constexpr (std::is_same_v<Scales, Scaled> && !IS_POWER_OF_TWO(width.value))
                NEVER_ON_DEVICE();
            else if (job.a.dtype == DTYPE_E4M3)
                run_as<Inputs<DTYPE_E4M3>, width.value>(ring, scales, a_offset, depth, sums[0]);
            else
                run_as<Inputs<DTYPE_E5M2>, width.value>(ring, scales, a_offset, depth, sums[0]);
        });
    }
};

cudaError_t hopper_fp8_128x256(const tile_job *job, const target *target)
{
    return hopper_launch<Fp8Loop<128, 256, Unscaled>>(job, target);
}

cudaError_t hopper_fp8_64x128(const tile_job *job, const target *target)
{
    return hopper_launch<Fp8Loop<64, 128, Unscaled>>(job, target);
}

cudaError_t hopper_scaled_fp8_128x256(const tile_job *job, const target *target)
{
    return hopper_launch<Fp8Loop<128, 256, Scaled>>(job, target);
}

cudaError_t hopper_scaled_fp8_64x128(const tile_job *job, const target *target)
{
    return hopper_launch<Fp8Loop<64, 128, Scaled>>(job, target);
}
