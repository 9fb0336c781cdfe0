/* The mma.sync kernel: f64 on cards with f64 tensor cores, and 16-bit types on Ampere and Ada.
 * cp.async keeps several stages in flight, and each of eight warps holds 64 x 32 of a block's
 * 128 x 128 sums. */
#include "engine/cuda/kernels/fragment.cuh"
#include "engine/cuda/kernels/mma/ptx.cuh"
#include "engine/cuda/kernels/tile_order.cuh"

constexpr int THREADS = 256, SIDE = 128, STAGES = 4;
constexpr int WARP_M = 64, WARP_N = 32, ROW_TILES = WARP_M / 16, COL_TILES = WARP_N / 8;

/* One operand's part of a stage keeps its major. The padding spreads lines over the banks. */
template <typename Mma, bool K_MAJOR>
struct Panel {
    using T = typename Mma::Element;
    static constexpr int LINES = K_MAJOR ? SIDE : Mma::STAGE_K;
    static constexpr int LENGTH = K_MAJOR ? Mma::STAGE_K : SIDE, PITCH = LENGTH + Mma::PADDING;
    static constexpr int CHUNK = 16 / sizeof(T), LINES_PER_PASS = THREADS / (LENGTH / CHUNK);

    const int line = threadIdx.x / (LENGTH / CHUNK), along = threadIdx.x % (LENGTH / CHUNK) * CHUNK;
    const T *next;
    int64_t stride;
    int side; /* how much of SIDE is inside the matrix */

    DEVICE Panel(const tile_operand &operand, const Tile &tile, int64_t position, int64_t size)
        : next(operand_at<T>(operand, tile, position) + line * operand.line_stride + along),
          stride(operand.line_stride), side((int)min_i64(size - position, SIDE))
    {
    }

    /* Start copying the next DEPTH steps of k to PANEL, with zeros past the edges. */
    DEVICE void fetch(T *panel, int depth)
    {
        const int lines = K_MAJOR ? side : depth, length = K_MAJOR ? depth : side;
        const int bytes = min(max(length - along, 0), CHUNK) * sizeof(T);
        const int64_t pass_stride = LINES_PER_PASS * unhoisted(stride);
        UNROLLED (p, LINES / LINES_PER_PASS) {
            const int own = line + p * LINES_PER_PASS;
            copy_async(panel + own * PITCH + along, next + p * pass_stride,
                       own < lines ? bytes : 0);
        }
        next += K_MAJOR ? Mma::STAGE_K : Mma::STAGE_K * stride;
    }

    static DEVICE const T *at(const T *panel, int position, int k)
    {
        return panel + (K_MAJOR ? position * PITCH + k : k * PITCH + position);
    }
};

template <typename Mma>
constexpr int PANEL_ELEMENTS = SIDE *(Mma::STAGE_K + Mma::PADDING); /* K-major is the larger */

/* Each type reads a 16-row slab of a panel into registers. A slab of B serves two instructions. */
struct MmaF64 {
    using Element = double;
    using Sum = double;
    using Slab = double[2];
    static constexpr int STAGE_K = 16, STEP_K = 4, PADDING = 4;

    template <bool K_MAJOR>
    static DEVICE void read(Slab &slab, const double *panel, int position, int k)
    {
        const int lane = threadIdx.x % WARP;
        UNROLLED (i, 2)
            slab[i] = *Panel<MmaF64, K_MAJOR>::at(panel, position + lane / 4 + 8 * i, k + lane % 4);
    }

    static DEVICE void multiply(double *sums, const Slab &a, const Slab &b, int half)
    {
        mma_f64(sums, a, b[half]);
    }
};

template <dtype DTYPE>
struct MmaHalf {
    using Element = uint16_t;
    using Sum = float;
    using Slab = uint32_t[4];
    static constexpr int STAGE_K = 32, STEP_K = 16, PADDING = 8;

    template <bool K_MAJOR>
    static DEVICE void read(Slab &slab, const uint16_t *panel, int position, int k)
    {
        const int lane = threadIdx.x % WARP;
        position += lane / 8 % 2 * 8 + (K_MAJOR ? lane % 8 : 0);
        k += lane / 16 * 8 + (K_MAJOR ? 0 : lane % 8);
        load_matrices<!K_MAJOR>(slab, Panel<MmaHalf, K_MAJOR>::at(panel, position, k));
    }

    static DEVICE void multiply(float *sums, const Slab &a, const Slab &b, int half)
    {
        mma_half<DTYPE>(sums, a, b[half], b[half + 2]);
    }
};

/* A warp's sums, in parts of 16 x 16. */
constexpr int PARTS_ACROSS = WARP_N / 16, PARTS = ROW_TILES * PARTS_ACROSS;
template <typename Mma>
using Sums = typename Mma::Sum[PARTS][8];

static DEVICE int warp_row()
{
    return threadIdx.x / WARP % (SIDE / WARP_M) * WARP_M;
}

static DEVICE int warp_col()
{
    return threadIdx.x / WARP / (SIDE / WARP_M) * WARP_N;
}

template <typename Mma, bool A_K_MAJOR, bool B_K_MAJOR>
static DEVICE void accumulate(const tile_job &job, const Tile &tile, Sums<Mma> &sums)
{
    extern __shared__ __align__(16) char shared[];
    const auto panel = [&](int stage, int operand) {
        return (typename Mma::Element *)shared +
               (stage % STAGES * 2 + operand) * PANEL_ELEMENTS<Mma>;
    };
    Panel<Mma, A_K_MAJOR> a(job.a, tile, tile.corner.row, job.product.m);
    Panel<Mma, B_K_MAJOR> b(job.b, tile, tile.corner.col, job.product.n);
    int unfetched = (int)tile.depth;
    const auto fetch = [&](int stage) {
        if (unfetched > 0) {
            a.fetch(panel(stage, 0), min(unfetched, Mma::STAGE_K));
            b.fetch(panel(stage, 1), min(unfetched, Mma::STAGE_K));
        }
        unfetched -= Mma::STAGE_K;
        copy_commit();
    };

    /* Registers are read a step ahead of their products, across stages too. */
    constexpr int STEPS = Mma::STAGE_K / Mma::STEP_K;
    typename Mma::Slab a_slabs[2][ROW_TILES], b_slabs[2][COL_TILES / 2];
    const auto read = [&](int stage, int step) {
        UNROLLED (i, ROW_TILES)
            Mma::template read<A_K_MAJOR>(a_slabs[step % 2][i], panel(stage, 0),
                                          warp_row() + 16 * i, step * Mma::STEP_K);
        UNROLLED (j, COL_TILES / 2)
            Mma::template read<B_K_MAJOR>(b_slabs[step % 2][j], panel(stage, 1),
                                          warp_col() + 16 * j, step * Mma::STEP_K);
    };

#pragma unroll 1
    for (int stage = 0; stage < STAGES - 1; stage++)
        fetch(stage);
    copy_wait<STAGES - 2>();
    __syncthreads();
    read(0, 0);
    const int stages = (int)ceil_div(tile.depth, Mma::STAGE_K);
#pragma unroll 1
    for (int stage = 0; stage < stages; stage++) {
        UNROLLED (step, STEPS) {
            if (step == STEPS - 1) {
                copy_wait<STAGES - 2>();
                __syncthreads();
            }
            read(stage + (step + 1) / STEPS, (step + 1) % STEPS);
            UNROLLED (i, ROW_TILES) {
                UNROLLED (j, COL_TILES)
                    Mma::multiply(&sums[i * PARTS_ACROSS + j / 2][j % 2 * 4], a_slabs[step % 2][i],
                                  b_slabs[step % 2][j / 2], j % 2);
            }
            if (step == 0)
                fetch(stage + STAGES - 1);
        }
    }
}

template <typename Mma>
static __global__ void __launch_bounds__(THREADS, 1)
    mma_kernel(const __grid_constant__ tile_job job, const TileOrder order)
{
    await_earlier_kernels();
    Sums<Mma> sums = {};
    const Tile tile = order.tile(job, order.first + blockIdx.x);
    with_majors(job, [&](auto a, auto b) { accumulate<Mma, a.value, b.value>(job, tile, sums); });

    const Place corner = tile.output(job);
#pragma unroll 1
    for (int i = 0; i < PARTS; i++) {
        Place first = mma_lane_place(corner);
        first.row += warp_row() + i / PARTS_ACROSS * 16;
        first.col += warp_col() + i % PARTS_ACROSS * 16;
        typename Mma::Sum part[8];
        select_part(sums, i, part);
        const MmaFragment<16> at(first, job.product.m, job.product.n);
        fragment_finish(at, job.product, part);
    }
}

template <typename Mma>
static cudaError_t mma_launch(const tile_job *job, const target *target)
{
    const TileOrder order(*job, SIDE, SIDE, target->device->multiprocessors);
    constexpr int BYTES = STAGES * 2 * PANEL_ELEMENTS<Mma> * sizeof(typename Mma::Element);
    return launch<mma_kernel<Mma>>(target, {order.end - order.first, THREADS, BYTES}, *job, order);
}

cudaError_t mma_f64_128x128(const tile_job *job, const target *target)
{
    return mma_launch<MmaF64>(job, target);
}

cudaError_t mma_half_128x128(const tile_job *job, const target *target)
{
    if (!is_among(job->a.dtype, {DTYPE_F16, DTYPE_BF16}))
        return cudaErrorInvalidValue;
    return job->a.dtype == DTYPE_F16 ? mma_launch<MmaHalf<DTYPE_F16>>(job, target)
                                     : mma_launch<MmaHalf<DTYPE_BF16>>(job, target);
}
