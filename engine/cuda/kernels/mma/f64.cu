/* The mma.sync kernel for f64. */
#include "engine/cuda/kernels/mma/kernel.cuh"

struct F64Loop {
    using Sum = double;
    using Element = double;
    using Slab = double[2];
    static constexpr int STEP = 4;
    static constexpr bool ROUNDS = false;
    static constexpr std::initializer_list<dtype> READS = {DTYPE_F64};

    template <typename Panel, bool>
    static DEVICE void read(Slab &slab, uint32_t at, int first, int position, int k)
    {
        UNROLLED (half, 2)
            slab[half] = Panel::template read<double>(at, first, position + 8 * half, k);
    }

    template <int DOWN, int ACROSS, typename Used>
    static DEVICE void multiply(double (&sums)[DOWN][8 * ACROSS], Slab (&a)[DOWN],
                                Slab (&b)[ACROSS], Used used)
    {
        UNROLLED (i, DOWN) {
            UNROLLED (j, 2 * ACROSS)
                mma_f64(&sums[i][4 * j], a[i], b[j / 2][j % 2]);
            used(i);
        }
    }

    template <typename Shape, typename Sums>
    static DEVICE void run(const tile_job &job, const Tile &tile, Sums &sums)
    {
        with_majors(job, [&](auto x, auto y) INLINED {
            accumulate<Shape, F64Loop, x.value, y.value>(job, tile, sums);
        });
    }
};

MMA_LAUNCHER(mma_f64_64x64, F64Loop)
MMA_LAUNCHER(mma_f64_32x32, F64Loop)
