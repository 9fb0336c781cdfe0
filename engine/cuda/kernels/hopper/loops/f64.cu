/* The Hopper kernel for f64, which has no wgmma: the consumers read the ring's stages into
 * registers for mma.sync. Their eight warps stand four deep and two abreast, and each of two takes
 * one half of every 16 columns. */
#include "engine/cuda/kernels/hopper/kernel.cuh"

/* Add a 16 x 8 by 8 x 8 product to four SUMS. */
static DEVICE void mma_f64(double *sums, const double (&a)[4], const double (&b)[2])
{
    asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64"
        " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+d"(sums[0]), "+d"(sums[1]), "+d"(sums[2]), "+d"(sums[3])
        : "d"(a[0]), "d"(a[1]), "d"(a[2]), "d"(a[3]), "d"(b[0]), "d"(b[1]));
}

/* In either major, 16 rows of A or columns of B are 16 lines of a stage. */
constexpr int SLAB_BYTES = 16 * SWIZZLE_BYTES;

/* Where in a slab a lane reads. In each of four turns, the four lanes of a row take those of the
 * stage's 16 k that keep all lanes in different banks, whichever the major. */
struct SlabReader {
    uint32_t first, turn_flip, half_flip;

    DEVICE SlabReader(bool k_major)
        : turn_flip(k_major ? 16 : 2 * (SWIZZLE_BYTES + 16)),
          half_flip(k_major ? 8 * SWIZZLE_BYTES : 64)
    {
        const int row = threadIdx.x % WARP / 4, lane = threadIdx.x % 4;
        const int k = lane % 2 + 2 * lane + lane / 2 * 8;
        first = swizzled((k_major ? 16 * row + k : 16 * k + row) * sizeof(double));
    }

    /* In the upper or lower HALF of the slab's rows. */
    DEVICE uint32_t offset(int half, int turn) const
    {
        return first ^ turn * turn_flip ^ half * half_flip;
    }
};

template <int M_, int N_>
struct F64Loop {
    static constexpr std::initializer_list<dtype> READS = {DTYPE_F64};
    static constexpr int M = M_, N = N_, WARPS = 8, PIECES = 1, A_LINE = 0, B_BOXES = 1;
    static constexpr bool GATHERS = false;
    static constexpr int SLABS = M / 4 / 16; /* of A, for each warp */
    /* A part has 16 rows and the warp's share of 32 columns. Those of one column are adjacent. */
    using Sums = double[N / 32 * SLABS][8];

    static DEVICE int sums_in_use(int width)
    {
        return (width + 16) / 32 * SLABS * 8;
    }

    static DEVICE int first_row(int warp)
    {
        return warp / 2 * SLABS * 16;
    }

    template <int WIDTH>
    static DEVICE void run_as(const tile_job &job, Ring &ring, int warp, int depth, Sums &sums)
    {
        SlabReader of_a(job.a.k_major), of_b(job.b.k_major);
        of_b.first = of_b.offset(warp % 2, 0);
#pragma unroll 1
        for (int step = 0; step < depth; step++) {
            const int stage = ring.await_full();
            /* An arrival can overtake loads. Those of the last step have been used, so have ended.
             */
            if (step > 0)
                ring.release(ring.before(stage));
            const uint32_t a_tile = ring.a_tile(stage) + first_row(warp) * SWIZZLE_BYTES;
            UNROLLED (round, 2) {
                double a[SLABS][4];
                UNROLLED (i, SLABS * 4)
                    a[i / 4][i % 4] = shared_at<double>(
                        a_tile + of_a.offset(i % 2, 2 * round + i / 2 % 2) + i / 4 * SLAB_BYTES);
                UNROLLED (j, WIDTH / 16) {
                    double b[2];
                    UNROLLED (i, 2)
                        b[i] = shared_at<double>(ring.b_tile(stage) +
                                                 of_b.offset(0, 2 * round + i) + j * SLAB_BYTES);
                    UNROLLED (slab, SLABS)
                        mma_f64(&sums[j / 2 * SLABS + slab][j % 2 * 4], a[slab], b);
                }
            }
        }
        ring.release(ring.before(ring.stage));
    }

    static DEVICE void run(const tile_job &job, Ring &ring, const Tile &tile, int warp, int depth,
                           Sums &sums)
    {
        clear(sums);
        with_width<N>(tile, [&](auto width)
                                INLINED { run_as<width.value>(job, ring, warp, depth, sums); });
    }

    struct Epilogue {
        const product &job;
        int warp;
        bool is_plain;

        DEVICE Epilogue(const product &job, const Delivery &delivery, uint32_t, int warp)
            : job(job), warp(warp), is_plain(delivery.form == FORM_PLAIN)
        {
        }

        DEVICE void begin(Place)
        {
        }

        DEVICE void finish(Place corner, int width, int, Sums &sums)
        {
            const matrix &d = job.matrices[ROLE_D];
            const int64_t end = min_i64(corner.col + width, job.n);
            const bool is_inside = corner.row + 16 * SLABS <= job.m && corner.col + width <= job.n;
            corner = mma_lane_place(corner);
            corner.col += warp % 2 * 8;
            double *first = (double *)d.data + offset_of(d, corner);
            if (is_plain && is_inside && d.col_stride == 1 &&
                __all_sync(~0U, (uintptr_t)first % sizeof(double2) == 0))
                return store_straight(first, d.row_stride, width, sums);
#pragma unroll 1
            for (int i = 0; i < sums_in_use(width) / 8; i++) {
                Place at = corner;
                at.row += i % SLABS * 16;
                at.col += i / SLABS * 32;
                double part[8];
                select_part(sums, i, part);
                const Fragment<2, 2, 2, 16> fragment(at, job.m, end);
                if (!is_plain)
                    epilogue_apply_f64(&job, &fragment, part);
                fragment.scatter<double>(d, part);
            }
        }

        static DEVICE void store_straight(double *first, int64_t row_stride, int width,
                                          const Sums &sums)
        {
            UNROLLED (row, 2 * SLABS) {
                UNROLLED (j, N / 16) {
                    const double *pair = &sums[j / 2 * SLABS + row / 2][j % 2 * 4 + row % 2 * 2];
                    if (16 * j < width)
                        *(double2 *)(first + 8 * row * row_stride + 16 * j) = {pair[0], pair[1]};
                }
            }
        }
    };
};

cudaError_t hopper_f64_128x128(const tile_job *job, const target *target)
{
    return hopper_launch<F64Loop<128, 128>>(job, target);
}

cudaError_t hopper_f64_64x128(const tile_job *job, const target *target)
{
    return hopper_launch<F64Loop<64, 128>>(job, target);
}
