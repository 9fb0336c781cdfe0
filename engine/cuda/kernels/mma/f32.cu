/* The mma.sync kernel for f32, as three bf16 pieces. Both operands are split in registers, after
 * scaling up by PIECE_SCALE so that no bit of a tiny value is lost. Of the nine products of pieces,
 * the six that reach f32's last place are summed, smallest first, and then added in true f32. Sums
 * that do not come out finite are computed again, by multiply-adds. */
#include "engine/cuda/kernels/mma/kernel.cuh"

/* A slab holds 16 k. Each lane has every fourth, which suits mma.sync since A and B agree. */
struct Floats {
    using Element = float;
    using Slab = uint32_t[2][4];
    static constexpr int STEP = 16;
    static constexpr bool ROUNDS = false;

    template <typename Panel, bool>
    static DEVICE void read(Slab &slab, uint32_t at, int first, int position, int k)
    {
        UNROLLED (i, 2)
            Panel::template read_chunks<false>(slab[i], at, first, position, k + STEP / 2 * i);
    }

    /* The lane's value of that NUMBER, for its position in one HALF of the slab. */
    static DEVICE float value(const Slab &slab, int half, int number)
    {
        return f32_from_bits(slab[number / 2][2 * half + number % 2]);
    }
};

struct Pieces : Floats {
    using Split = uint32_t[F32_PIECES][4];

    template <bool IS_A>
    static DEVICE void split(Split &pieces, const Slab &slab)
    {
        UNROLLED (i, 4) {
            const int half = IS_A ? i % 2 : i / 2, pair = IS_A ? i / 2 : i % 2;
            float low = value(slab, half, 2 * pair) * PIECE_SCALE;
            float high = value(slab, half, 2 * pair + 1) * PIECE_SCALE;
            UNROLLED (piece, F32_PIECES) {
                const uint32_t bits = pieces[piece][i] = encode_pair<DTYPE_BF16>(low, high);
                low -= f32_from_bits(bits << 16);
                high -= f32_from_bits(bits & 0xffff0000);
            }
        }
    }

    template <int DOWN, int ACROSS, typename Used>
    static DEVICE void multiply(uint32_t (&sums)[DOWN][8 * ACROSS], Slab (&a)[DOWN],
                                Slab (&b)[ACROSS], Used used)
    {
        Split of_b[ACROSS];
        UNROLLED (j, ACROSS)
            split<false>(of_b[j], b[j]);
        UNROLLED (i, DOWN) {
            Split of_a;
            split<true>(of_a, a[i]);
            used(i);
            uint32_t partial[8 * ACROSS] = {};
            const auto add = [&](int x, int y) INLINED {
                UNROLLED (j, 2 * ACROSS)
                    mma<DTYPE_BF16>(&partial[4 * j], of_a[x], &of_b[j / 2][y][j % 2 * 2]);
            };
            add(2, 0);
            add(0, 2);
            add(1, 1);
            add(1, 0);
            add(0, 1);
            add(0, 0);
            UNROLLED (s, 8 * ACROSS)
                sums[i][s] =
                    f32_bits(fmaf(f32_from_bits(partial[s]), 1 / (PIECE_SCALE * PIECE_SCALE),
                                  f32_from_bits(sums[i][s])));
        }
    }
};

/* The lanes pass their values round. */
struct MultiplyAdds : Floats {
    template <int DOWN, int ACROSS, typename Used>
    static DEVICE void multiply(float (&sums)[DOWN][8 * ACROSS], Slab (&a)[DOWN], Slab (&b)[ACROSS],
                                Used used)
    {
        const int lane = threadIdx.x % WARP;
        UNROLLED (number, 4) {
#pragma unroll 1
            for (int holder = 0; holder < 4; holder++) {
                float x[2 * DOWN];
                UNROLLED (i, 2 * DOWN)
                    x[i] = __shfl_sync(~0U, value(a[i / 2], i % 2, number), holder, 4);
                UNROLLED (j, 4 * ACROSS) {
                    const float y = __shfl_sync(~0U, value(b[j / 4], j / 2 % 2, number),
                                                lane % 4 * 8 + j % 2 * 4 + holder);
                    UNROLLED (i, 2 * DOWN) {
                        float &sum = sums[i / 2][j / 2 * 4 + i % 2 * 2 + j % 2];
                        sum = fmaf(x[i], y, sum);
                    }
                }
            }
        }
        UNROLLED (i, DOWN)
            used(i);
    }
};

struct PiecesLoop {
    using Sum = uint32_t;
    static constexpr std::initializer_list<dtype> READS = {DTYPE_F32};

    template <typename Shape, int DOWN, int COUNT>
    static DEVICE void run(const tile_job &job, const Tile &tile, uint32_t (&sums)[DOWN][COUNT])
    {
        with_majors(job, [&](auto x, auto y) INLINED {
            accumulate<Shape, Pieces, x.value, y.value>(job, tile, sums);
        });
        bool finite = true;
        Place first = mma_lane_place(Shape::warp_corner(tile.corner));
        UNROLLED (i, DOWN) {
            finite &= is_finite_inside(MmaFragment<2 * COUNT>(first, job.product.m, job.product.n),
                                       sums[i]);
            first.row += SLAB;
        }
        if (__syncthreads_and(finite))
            return;
        float again[DOWN][COUNT] = {};
        with_majors(job, [&](auto x, auto y) INLINED {
            accumulate<Shape, MultiplyAdds, x.value, y.value>(job, tile, again);
        });
        UNROLLED (i, DOWN)
            keep_finite<COUNT>(sums[i], again[i]);
    }
};

MMA_LAUNCHER(mma_f32_64x64, PiecesLoop)
MMA_LAUNCHER(mma_f32_32x32, PiecesLoop)
MMA_LAUNCHER(mma_f32_16x64, PiecesLoop)
