/* The mma.sync kernel for an A of integers with block scales, against a narrow 16-bit B. Warps
 * widen A in registers, less its zeros, which is exact. A block's sums are multiplied by its scale
 * in f32.
 */
#include "engine/cuda/kernels/mma/kernel.cuh"
#include "engine/cuda/kernels/scaling.cuh"

/* A lane has 8 adjacent k of a run, in ROWS rows of A that are 8 apart. */
constexpr int RUNS = SCALED_STEP / SCALED_RUN, ROWS = 4;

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

/* Widen the 8 elements AT to PAIRS. Those of u4 have elements i and i + 4. */
template <typename Math, int BITS>
static DEVICE void read_pairs(uint32_t pairs[4], uint32_t at, uint32_t flip, uint32_t addend)
{
    const auto words = shared_at<Vector<uint32_t, BITS / 4>>(at);
    UNROLLED (i, 4) {
        if constexpr (BITS == 4)
            pairs[i] = Math::fma(words.at[0] >> i / 2 * 8 & 0x000f000f << i % 2 * 4,
                                 i % 2 ? Math::SIXTEENTH : Math::GREATEST_POWER, addend);
        else
            pairs[i] = Math::fma(__byte_perm(words.at[i / 2] ^ flip, 0, i % 2 ? 0x4342 : 0x4140),
                                 Math::GREATEST_POWER, addend);
    }
}

/* The scales and zeros of a lane's rows. The lanes of a quad hold four blocks along k, and load the
 * next four meanwhile. */
struct Blocks {
    const tile_job &job;
    const matrix &all_scales, &all_zeros;
    const char *first_scale, *first_zero;            /* of the tile's matrix */
    uint32_t rows[ROWS];                             /* of those parts */
    uint32_t next_scales[ROWS][2], next_zeros[ROWS]; /* as they are stored, 16 bits at a time */
    float scales[ROWS];
    uint32_t zeros;
    uint32_t unloaded, last; /* the lane's next block, and the slice's last */
    uint32_t turn = QUAD - 1;
    int runs, runs_left; /* of a block, and of this one */

    /* The warp's rows start so many BELOW the tile's. */
    DEVICE Blocks(const tile_job &job, const Tile &tile, int below)
        : job(job), all_scales(job.product.matrices[ROLE_A_SCALES]),
          all_zeros(job.product.matrices[ROLE_A_ZEROS])
    {
        const scaling &scaling = job.product.scalings[ROLE_A];
        const uint32_t depth = block_side(scaling, 1), k = scaling.first[1] + tile.first_k;
        unloaded = k / depth + threadIdx.x % QUAD;
        last = (k + (uint32_t)tile.depth - 1) / depth;
        runs = (depth + SCALED_RUN - 1) / SCALED_RUN;
        runs_left = runs - k % depth / SCALED_RUN;
        const Place origin = {tile.corner.outer, tile.corner.inner};
        first_scale = all_scales.data + offset_of(all_scales, origin) * scale_bytes();
        /* Loading something in any case spares a wait. */
        first_zero = all_zeros.data ? all_zeros.data + offset_of(all_zeros, origin) : first_scale;
        UNROLLED (i, ROWS) {
            const int64_t row =
                min_i64(mma_lane_place(tile.corner).row + below + 8 * i, job.product.m - 1);
            rows[i] = (uint32_t)(scaling.first[0] + row) / block_side(scaling, 0);
        }
        load();
    }

    DEVICE int scale_bytes() const
    {
        return all_scales.dtype == DTYPE_F32 ? 4 : 2;
    }

    DEVICE void load()
    {
        UNROLLED (i, ROWS) {
            const Place at = {0, 0, (uint32_t)unhoisted(rows[i]), min(unloaded, last)};
            const char *scale = first_scale + offset_of(all_scales, at) * scale_bytes();
            UNROLLED (half, 2)
                next_scales[i][half] =
                    load_part((const uint16_t *)(scale + half * (scale_bytes() - 2)));
            next_zeros[i] = load_part(first_zero + offset_of(all_zeros, at));
        }
        unloaded += QUAD;
    }

    /* Move to the next block, and return its zeros, a byte for each row. */
    DEVICE uint32_t advance()
    {
        turn = (turn + 1) % QUAD;
        if (turn == 0) {
            zeros = 0;
            UNROLLED (i, ROWS) {
                zeros |= next_zeros[i] << 8 * i;
                scales[i] =
                    decode_scale(all_scales.dtype, next_scales[i][0] | next_scales[i][1] << 16);
            }
            zeros = (all_zeros.data ? zeros : 0) ^ sign_flip(job);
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

    Blocks blocks(job, tile, Shape::warp_row());
    uint32_t addends[ROWS], unscaled[Shape::DOWN][COUNT];
    const auto begin_block = [&]() INLINED {
        const uint32_t zeros = blocks.advance();
        UNROLLED (i, ROWS)
            addends[i] = Math::addend(zeros, i);
        memset(unscaled, 0, sizeof unscaled);
    };
    const auto end_block = [&]() INLINED {
        UNROLLED (i, Shape::DOWN)
            add_scaled<Shape::N>(sums[i], unscaled[i],
                                 {blocks.scale(2 * i), blocks.scale(2 * i + 1)});
    };
    /* Any order of k serves, as long as A and B have the same. */
    const auto multiply = [&](int run) INLINED {
        uint32_t rows[ROWS][4];
        UNROLLED (i, ROWS)
            read_pairs<Math, BITS>(
                rows[i], reading + A::place(Shape::warp_row() + 8 * i) + run * A::RUN_BYTES,
                sign_flip(job), addends[i]);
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
