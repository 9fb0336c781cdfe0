/* The mma.sync kernel for an A of integers with block scales, against a narrow 16-bit B. Warps
 * widen A in registers, less its zeros, which is exact. A block's sums are multiplied by its scale
 * in f32.
 */
#include "engine/compute/scaled.h"
#include "engine/cuda/kernels/mma/kernel.cuh"

/* A lane has 8 adjacent k of a run, in ROWS rows of A that are 8 apart. */
constexpr int RUNS = SCALED_STEP / SCALED_RUN, ROWS = 4, QUAD = 4;

/* One of kernels.h's SHAPE_ macros. A has as many stages as its type leaves room for. */
template <int M, int N, int SHARED_BYTES, int RESIDENT>
struct ScaledShape : Shape<M, N, 8 * ROWS, N, 0, 1, RESIDENT> {
    static constexpr int STAGE_BYTES = SHARED_BYTES;
};

/* A thread's part in copying a step of COUNT lines, whose elements have so many BITS. */
template <int COUNT, int BITS, int THREADS>
struct Lines {
    static constexpr int BYTES = SCALED_STEP * BITS / 8, PASS = THREADS / (BYTES / CHUNK_BYTES);
    static constexpr int RUN_BYTES = BYTES / RUNS;
    static constexpr int PITCH = BYTES + RUN_BYTES; /* which spreads a run's rows over the banks */
    static_assert(COUNT % PASS == 0);

    const char *from;
    int64_t pass_bytes;
    int to, lines_left, bytes_left;

    DEVICE Lines(const tile_operand &operand, const Tile &tile, int64_t first, int64_t end)
    {
        const int line = threadIdx.x / (BYTES / CHUNK_BYTES);
        const int byte = threadIdx.x % (BYTES / CHUNK_BYTES) * CHUNK_BYTES;
        const int64_t offset = operand_at<char>(operand, tile, first + line) - operand.data;
        from = operand.data + offset * BITS / 8 + byte;
        pass_bytes = PASS * operand.line_stride * BITS / 8;
        to = line * PITCH + byte;
        lines_left = (int)min_i64(end - first, COUNT) - line;
        bytes_left = (int)ceil_div(tile.depth * BITS, 8) - byte;
    }

    DEVICE void fetch(uint32_t stage)
    {
        if (bytes_left >= CHUNK_BYTES) {
            UNROLLED (i, COUNT / PASS) {
                copy_async(stage + to + i * PASS * PITCH, from + i * pass_bytes,
                           i * PASS < lines_left);
            }
        } else {
#pragma unroll 1
            for (int i = 0; i * PASS < lines_left; i++)
                copy_async_part(stage + to + i * PASS * PITCH, from + i * pass_bytes,
                                max(bytes_left, 0));
        }
        from += BYTES;
        bytes_left -= BYTES;
    }

    /* Where the lane's part of the first run is, in the 8 lines from FIRST. */
    static DEVICE int place(int first)
    {
        return (first + threadIdx.x % WARP / QUAD) * PITCH + threadIdx.x % QUAD * RUN_BYTES / QUAD;
    }
};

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

    /* The PAIRS of the 8 elements AT. Those of u4 have elements i and i + 4. */
    template <int BITS>
    static DEVICE void read(uint32_t pairs[4], uint32_t at, uint32_t flip, uint32_t addend)
    {
        const auto words = shared_at<Vector<uint32_t, BITS / 4>>(at);
        UNROLLED (i, 4) {
            if constexpr (BITS == 4)
                pairs[i] = fma(words.at[0] >> i / 2 * 8 & 0x000f000f << i % 2 * 4,
                               i % 2 ? SIXTEENTH : GREATEST_POWER, addend);
            else
                pairs[i] = fma(__byte_perm(words.at[i / 2] ^ flip, 0, i % 2 ? 0x4342 : 0x4140),
                               GREATEST_POWER, addend);
        }
    }
};

/* The scales and zeros of a lane's rows. The lanes of a quad hold four blocks along k, and load the
 * next four meanwhile. */
struct Blocks {
    const matrix &all_scales, &all_zeros;
    const uint32_t flip; /* makes four signed bytes unsigned */
    const char *scale_at[ROWS], *zero_at[ROWS];
    uint32_t next_scales[ROWS][2], next_zeros[ROWS]; /* as they are stored, 16 bits at a time */
    float scales[ROWS];
    uint32_t zeros;
    int unloaded; /* blocks, from the lane's next on */
    uint32_t turn = QUAD - 1;
    int runs, runs_left; /* of a block, and of this one */

    DEVICE Blocks(const tile_job &job, const Tile &tile, int64_t first_row)
        : all_scales(job.product.matrices[ROLE_A_SCALES]),
          all_zeros(job.product.matrices[ROLE_A_ZEROS]),
          flip(job.a.dtype == DTYPE_I8 ? 0x80808080 : 0)
    {
        const scaling &scaling = job.product.scalings[ROLE_A];
        const uint32_t height = min_i64(scaling.block[0], INT32_MAX);
        const uint32_t depth = min_i64(scaling.block[1], INT32_MAX);
        const uint32_t k = scaling.first[1] + tile.first_k, own = k / depth + threadIdx.x % QUAD;
        unloaded = (int)((k + (uint32_t)tile.depth - 1) / depth + 1 - own);
        runs = (depth + SCALED_RUN - 1) / SCALED_RUN;
        runs_left = runs - k % depth / SCALED_RUN;
        UNROLLED (i, ROWS) {
            const int64_t row =
                min_i64(first_row + threadIdx.x % WARP / QUAD + 8 * i, job.product.m - 1);
            const Place at = {tile.corner.outer, tile.corner.inner,
                              (uint32_t)(scaling.first[0] + row) / height, own};
            scale_at[i] = all_scales.data + offset_of(all_scales, at) * scale_bytes();
            zero_at[i] = all_zeros.data + offset_of(all_zeros, at);
        }
        load();
    }

    DEVICE int scale_bytes() const
    {
        return all_scales.dtype == DTYPE_F32 ? 4 : 2;
    }

    /* Past the slice's end, scales are 0. */
    DEVICE void load()
    {
        UNROLLED (i, ROWS) {
            const uint16_t *scale = (const uint16_t *)scale_at[i];
            next_scales[i][0] = unloaded > 0 ? scale[0] : 0;
            next_scales[i][1] = unloaded > 0 && scale_bytes() == 4 ? scale[1] : 0;
            next_zeros[i] = unloaded > 0 && all_zeros.data ? *(const uint8_t *)zero_at[i] : 0;
            scale_at[i] += QUAD * all_scales.col_stride * scale_bytes();
            zero_at[i] += QUAD * all_zeros.col_stride;
        }
        unloaded -= QUAD;
    }

    /* Move to the next block, and return its zeros, a byte for each row. */
    DEVICE uint32_t advance()
    {
        turn = (turn + 1) % QUAD;
        if (turn == 0) {
            zeros = flip;
            UNROLLED (i, ROWS) {
                zeros ^= next_zeros[i] << 8 * i;
                const uint32_t bits = next_scales[i][0] | next_scales[i][1] << 16;
                scales[i] = all_scales.dtype == DTYPE_F16
                                ? __half2float(__ushort_as_half((uint16_t)bits))
                                : f32_from_bits(bits << (scale_bytes() == 2 ? 16 : 0));
            }
            load();
        }
        return __shfl_sync(~0U, zeros, turn, QUAD);
    }

    DEVICE float scale(int i) const
    {
        return __shfl_sync(~0U, scales[i], turn, QUAD);
    }
};

template <typename Shape, int BITS, dtype HALF, typename Sums>
static DEVICE void accumulate_scaled(const tile_job &job, const Tile &tile, Sums &sums)
{
    using A = Lines<Shape::M, BITS, Shape::THREADS>;
    using B = Lines<Shape::N, 16, Shape::THREADS>;
    using Math = Widening<HALF>;
    constexpr int B_AT = Shape::M * A::PITCH, STAGE_BYTES = B_AT + Shape::N * B::PITCH;
    constexpr int STAGES = Shape::STAGE_BYTES / STAGE_BYTES, COUNT = Shape::N / 2;
    static_assert(STAGES >= 2);

    const uint32_t base = shared_base();
    const auto advance = [&](uint32_t &stage) {
        stage = stage == base + (STAGES - 1) * STAGE_BYTES ? base : stage + STAGE_BYTES;
    };
    A a(job.a, tile, tile.corner.row, job.product.m);
    B b(job.b, tile, tile.corner.col, job.product.n);
    uint32_t filling = base, reading = base;
    const auto fetch = [&](int left) INLINED {
        if (left > 0) {
            a.fetch(filling);
            b.fetch(filling + B_AT);
        }
        advance(filling);
        copy_commit();
    };
#pragma unroll 1
    for (int stage = 0; stage < STAGES - 1; stage++)
        fetch((int)tile.depth - stage * SCALED_STEP);

    Blocks blocks(job, tile, tile.corner.row + Shape::warp_row());
    uint32_t addends[ROWS], unscaled[Shape::DOWN][COUNT];
    const auto begin_block = [&]() INLINED {
        const uint32_t zeros = blocks.advance();
        UNROLLED (i, ROWS)
            addends[i] = Math::addend(zeros, i);
        memset(unscaled, 0, sizeof unscaled);
    };
    const auto end_block = [&]() INLINED {
        UNROLLED (i, ROWS) {
            const float scale = blocks.scale(i);
            UNROLLED (j, COUNT / 2) {
                const int at = j / 2 * 4 + i % 2 * 2 + j % 2;
                uint32_t &sum = sums[i / 2][at];
                sum = f32_bits(fmaf(f32_from_bits(unscaled[i / 2][at]), scale, f32_from_bits(sum)));
            }
        }
    };
    /* Any order of k serves, as long as A and B have the same. */
    const auto multiply = [&](int run) INLINED {
        uint32_t rows[ROWS][4];
        UNROLLED (i, ROWS)
            Math::template read<BITS>(
                rows[i], reading + A::place(Shape::warp_row() + 8 * i) + run * A::RUN_BYTES,
                blocks.flip, addends[i]);
        UNROLLED (j, Shape::N / 8) {
            const auto given = shared_at<Vector<uint32_t, 4>>(reading + B_AT + B::place(8 * j) +
                                                              run * B::RUN_BYTES);
            uint32_t pairs[4];
            UNROLLED (i, 4)
                pairs[i] = BITS == 8 ? given.at[i]
                                     : __byte_perm(given.at[i / 2], given.at[i / 2 + 2],
                                                   i % 2 ? 0x7632 : 0x5410);
            UNROLLED (half, 2) {
                UNROLLED (i, Shape::DOWN) {
                    const uint32_t *upper = &rows[2 * i][2 * half],
                                   *lower = &rows[2 * i + 1][2 * half];
                    const uint32_t slab[] = {upper[0], lower[0], upper[1], lower[1]};
                    mma<HALF>(&unscaled[i][4 * j], slab, &pairs[2 * half]);
                }
            }
        }
    };

    begin_block();
#pragma unroll 1
    for (int left = (int)tile.depth; left > 0; left -= SCALED_STEP) {
        copy_wait<STAGES - 2>();
        __syncthreads();
        fetch(left - (STAGES - 1) * SCALED_STEP);
#pragma unroll 1
        for (int run = 0; run < RUNS;) {
            const int runs = run == 0 && blocks.runs_left >= RUNS ? RUNS : 1;
            if (runs == RUNS) {
                UNROLLED (i, RUNS)
                    multiply(i);
            } else {
                multiply(run);
            }
            run += runs;
            blocks.runs_left -= runs;
            if (blocks.runs_left == 0) {
                end_block();
                begin_block();
                blocks.runs_left = blocks.runs;
            }
        }
        advance(reading);
    }
    end_block();
    UNROLLED (i, Shape::DOWN * COUNT) {
        uint32_t &sum = sums[i / COUNT][i % COUNT];
        sum = f32_bits(f32_from_bits(sum) * Math::SHRINKS_BY);
    }
    __syncthreads(); /* which frees the stages for other uses */
}

struct ScaledLoop {
    using Sum = uint32_t;
    static constexpr std::initializer_list<dtype> READS = {DTYPE_U4, DTYPE_I8, DTYPE_U8, DTYPE_F16,
                                                           DTYPE_BF16};

    template <typename Shape, typename Sums>
    static DEVICE void run(const tile_job &job, const Tile &tile, Sums &sums)
    {
        const bool is_bf16 = job.b.dtype == DTYPE_BF16;
        if (job.a.dtype == DTYPE_U4)
            is_bf16 ? accumulate_scaled<Shape, 4, DTYPE_BF16>(job, tile, sums)
                    : accumulate_scaled<Shape, 4, DTYPE_F16>(job, tile, sums);
        else
            is_bf16 ? accumulate_scaled<Shape, 8, DTYPE_BF16>(job, tile, sums)
                    : accumulate_scaled<Shape, 8, DTYPE_F16>(job, tile, sums);
    }
};

#define SCALED_LAUNCHER(name)                                                                      \
    cudaError_t name(const tile_job *job, const target *target)                                    \
    {                                                                                              \
        return mma_launch<ScaledShape<SHAPE_##name>, ScaledLoop>(job, target);                     \
    }

SCALED_LAUNCHER(mma_scaled_128x64)
SCALED_LAUNCHER(mma_scaled_128x32)
SCALED_LAUNCHER(mma_scaled_64x16)
