/* The Hopper kernel for f32, as three bf16 pieces. B was split beforehand, and A is split here, in
 * registers. Of the nine products of pieces, the six that reach f32's last place are summed,
 * smallest first, since the tensor cores truncate. After each step that sum is added in true f32,
 * while the other warpgroup has the tensor cores.
 *
 * B's pieces are scaled, so that no bit of a tiny value is lost: see passes/split.cu. A row of A is
 * scaled the other way, except in a step where it has a tiny value itself: there it is scaled up,
 * and the sum down. Where that, or the product of a lesser piece, may have overflowed, sums that
 * are not finite are computed again, by multiply-adds. */
#include "engine/cuda/kernels/hopper/kernel.cuh"

constexpr int STEP_K = SWIZZLE_BYTES / sizeof(uint16_t), STAGE_K = SWIZZLE_BYTES / sizeof(float);
/* Scaled down, a value from here on still has its last bit within bf16's range. */
constexpr float LEAST_ORDINARY = 0x1p-94F;

/* Like HeldA, with both values of each register. */
using Values = float2[WGMMA_STEPS][4];

/* Read the two steps' worth that a stage holds, from the warp's rows of the TILE of A. */
static DEVICE void read_stage(float2 (*values)[4], uint32_t tile, bool k_major, int warp)
{
    const int row = 16 * warp + threadIdx.x % WARP / 4, k = threadIdx.x % 4 * 2;
    if (k_major) {
        const uint32_t first = unhoisted(swizzled(row * SWIZZLE_BYTES + k * sizeof(float)));
        UNROLLED (i, 8)
            values[i / 4][i % 4] =
                shared_at<float2>(tile + (first ^ i / 2 * 32) + i % 2 * 8 * SWIZZLE_BYTES);
        return;
    }
    const uint32_t first = unhoisted(
        swizzled((row / STAGE_K * STAGE_K + k) * SWIZZLE_BYTES + row % STAGE_K * sizeof(float)));
    UNROLLED (i, 8) {
        const uint32_t own = first ^ i % 2 * 32, base = tile + i / 2 * 8 * SWIZZLE_BYTES;
        values[i / 4][i % 4] = {shared_at<float>(base + own),
                                shared_at<float>(base + SWIZZLE_BYTES + (own ^ 16))};
    }
}

/* Whether the lane's row of that HALF has a tiny value, in any of the four lanes that share it. */
static DEVICE bool has_tiny(const Values &values, int half)
{
    /* Doubling drops the sign, and zero wraps round. */
    const auto key = [](float x) { return 2 * f32_bits(x) - 1; };
    uint32_t least = UINT32_MAX;
    UNROLLED (i, 2 * WGMMA_STEPS) {
        const float2 pair = values[i / 2][i % 2 * 2 + half];
        least = min(least, min(key(pair.x), key(pair.y)));
    }
    return __ballot_sync(~0U, least < key(LEAST_ORDINARY)) >> threadIdx.x % WARP / 4 * 4 & 15;
}

/* Take the leading bf16 off each of REST. Of an infinity that is a finite one, so the infinity ends
 * up in the last piece, which meets only B's first: see split_run. */
static DEVICE uint32_t take_piece(float2 &rest)
{
    uint32_t pair;
    asm("cvt.rn.satfinite.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(rest.y), "f"(rest.x));
    rest = {rest.x - f32_from_bits(pair << 16), rest.y - f32_from_bits(pair & 0xffff0000)};
    return pair;
}

template <int M, int N>
struct PiecesLoop : WgmmaLoop<M, N, false> {
    static constexpr std::initializer_list<dtype> READS = {DTYPE_F32, DTYPE_BF16};
    static constexpr int PIECES = F32_PIECES;

    /* A step's stages hold B's last piece, its second and its first. */
    template <bool B_K_MAJOR, int WIDTH>
    static DEVICE void add_step(const Ring &ring, const int (&stages)[PIECES], HeldA (&a)[PIECES],
                                const float (&factors)[2], uint32_t *sums)
    {
        uint32_t partial[N / 2];
        wgmma_forget<N>(partial);
        const auto multiply = [&](int of_a, int of_b, bool fresh = false) INLINED {
            wgmma_stage_held<DTYPE_BF16, B_K_MAJOR, WIDTH>(partial, a[of_a],
                                                           ring.b_tile(stages[2 - of_b]), fresh);
        };
        wgmma_begin();
        multiply(2, 0, true);
        multiply(0, 2);
        wgmma_commit();
        multiply(1, 1);
        multiply(1, 0);
        multiply(0, 1);
        wgmma_commit();
        multiply(0, 0);
        wgmma_commit();
        wgmma_wait<2>();
        ring.release(stages[0]);
        wgmma_wait<1>();
        ring.release(stages[1]);
        wgmma_wait<0>();
        ring.release(stages[2]);
        wgmma_pin<WIDTH>(partial);
        add_scaled<WIDTH>(sums, partial, factors);
    }

    /* The lane's row of A, in that HALF of its warp's. */
    static DEVICE const float *row_of_a(const tile_job &job, Tile tile, int warp, int half)
    {
        const int64_t row = mma_lane_place(tile.corner).row + 16 * warp + 8 * half;
        tile.first_k = 0;
        return operand_at<float>(job.a, tile, min_i64(row, job.product.m - 1));
    }

    /* Whether the lane's quarter of its rows has a tiny or a large value. */
    static DEVICE bool has_extremes(const tile_job &job, const Tile &tile, int warp, int depth)
    {
        const float *rows[] = {row_of_a(job, tile, warp, 0), row_of_a(job, tile, warp, 1)};
        const int64_t stride = job.a.k_major ? 1 : job.a.line_stride;
        bool found = false;
#pragma unroll 1
        for (int step = 0; step < depth; step++) {
            const int first = (step * tile.slices + tile.slice) * STEP_K + threadIdx.x % 4;
            float values[STEP_K / 2];
            UNROLLED (i, STEP_K / 2)
                values[i] = rows[i % 2][min(first + i / 2 * 4, (int)job.product.k - 1) * stride];
            UNROLLED (i, STEP_K / 2)
                found |=
                    is_large(values[i]) | ((values[i] != 0) & (fabsf(values[i]) < LEAST_ORDINARY));
        }
        return found;
    }

    /* The lanes load B's columns in turn, a few k at a time, and pass them round. */
    static DEVICE void redo(const tile_job &job, Tile tile, int warp, int depth, uint32_t *sums)
    {
        constexpr int TOGETHER = 4;
        const tile_operand &b = job.unsplit_b;
        const int lane = threadIdx.x % WARP, last_k = (int)job.product.k - 1;
        const int64_t a_stride = job.a.k_major ? 1 : job.a.line_stride;
        const int64_t b_stride = b.k_major ? 1 : b.line_stride;
        const float *rows[] = {row_of_a(job, tile, warp, 0), row_of_a(job, tile, warp, 1)};
        const float *cols[N / WARP];
        tile.first_k = 0;
        UNROLLED (r, N / WARP)
            cols[r] = operand_at<float>(
                b, tile, min_i64(tile.corner.col + r * WARP + lane, job.product.n - 1));
        float again[N / 2] = {};
#pragma unroll 1
        for (int i = 0; i < depth * STEP_K; i += TOGETHER) {
            const int first = (i / STEP_K * tile.slices + tile.slice) * STEP_K + i % STEP_K;
            float x[TOGETHER][2] = {}, y[TOGETHER][N / WARP] = {};
            UNROLLED (t, TOGETHER) {
                if (first + t > last_k)
                    continue;
                UNROLLED (half, 2)
                    x[t][half] = rows[half][(first + t) * a_stride];
                UNROLLED (r, N / WARP)
                    y[t][r] = cols[r][(first + t) * b_stride];
            }
            UNROLLED (t, TOGETHER) {
                UNROLLED (j, N / 4) {
                    const float own =
                        __shfl_sync(~0U, y[t][j / 8], j / 2 % 4 * 8 + lane % 4 * 2 + j % 2);
                    UNROLLED (half, 2) {
                        float &sum = again[j / 2 * 4 + 2 * half + j % 2];
                        sum = fmaf(x[t][half], own, sum);
                    }
                }
            }
        }
        keep_finite<N / 2>(sums, again);
    }

    /* Among ordinary values, an infinity or a NaN gives the right sum at once. */
    static DEVICE bool needs_redoing(const tile_job &job, const Tile &tile, int warp, int depth,
                                     const uint32_t *sums)
    {
        float zeros[4] = {};
        UNROLLED (i, N / 2)
            zeros[i % 4] = fmaf(f32_from_bits(sums[i]), 0, zeros[i % 4]);
        if (__all_sync(~0U, zeros[0] + zeros[1] + (zeros[2] + zeros[3]) == 0))
            return false;
        Place first = mma_lane_place(tile.corner);
        first.row += 16 * warp;
        if (__all_sync(~0U,
                       is_finite_inside(MmaFragment<N>(first, job.product.m, job.product.n), sums)))
            return false;
        bool suspect = false;
        UNROLLED (i, SPLIT_BLOCKS / WARP)
            suspect |= job.split_report->found[i * WARP + threadIdx.x % WARP];
        return __any_sync(~0U, suspect || has_extremes(job, tile, warp, depth));
    }

    static DEVICE void run(const tile_job &job, Ring &ring, const Tile &tile, int warp, int depth,
                           Part (&sums)[N / PART_COLS])
    {
        clear(sums);
        /* The reciprocal of a power of two. */
        const float unscale = f32_from_bits(2 * f32_bits(1) - f32_bits(job.split_report->scale));
#pragma unroll 1
        for (int step = 0, k = tile.slice * STEP_K; step < depth;
             step++, k += tile.slices * STEP_K) {
            int stages[PIECES];
            Values values = {};
            UNROLLED (i, 2) {
                stages[i] = ring.await_full();
                if (i == 0 || k + STAGE_K < (int)job.product.k)
                    read_stage(&values[2 * i], ring.a_tile(stages[i]), job.a.k_major, warp);
            }
            HeldA a[PIECES];
            float factors[2];
            UNROLLED (half, 2) {
                const bool tiny = has_tiny(values, half);
                const float scale = tiny ? PIECE_SCALE : unscale;
                factors[half] = tiny ? unscale / PIECE_SCALE : 1;
                UNROLLED (i, 2 * WGMMA_STEPS) {
                    const int j = i / 2, own = i % 2 * 2 + half;
                    float2 rest = {values[j][own].x * scale, values[j][own].y * scale};
                    a[0][j][own] = take_piece(rest);
                    a[1][j][own] = take_piece(rest);
                    a[2][j][own] = encode_pair<DTYPE_BF16>(rest.x, rest.y);
                }
            }
            stages[2] = ring.await_full();
            if (ring.staggers && warp >= 4)
                consumers_wait(1);
            with_width<N>(tile, [&](auto width) INLINED {
                if (job.b.k_major)
                    add_step<true, width.value>(ring, stages, a, factors, sums[0]);
                else
                    add_step<false, width.value>(ring, stages, a, factors, sums[0]);
            });
            if (ring.staggers && warp < 4)
                consumers_signal(1);
            ring.staggers = false;
        }
        if (needs_redoing(job, tile, warp, depth, sums[0]))
            redo(job, tile, warp, depth, sums[0]);
    }
};

cudaError_t hopper_f32_128x128(const tile_job *job, const target *target)
{
    return hopper_launch<PiecesLoop<128, 128>>(job, target);
}
