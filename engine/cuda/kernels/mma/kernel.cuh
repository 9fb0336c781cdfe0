/* The mma.sync kernel, for Ampere and later. A block takes one tile, or one slice of it. Its
 * threads keep several stages on their way by cp.async, and each warp multiplies its part from
 * registers.
 */
#ifndef ENGINE_CUDA_KERNELS_MMA_KERNEL_CUH
#define ENGINE_CUDA_KERNELS_MMA_KERNEL_CUH

#include "engine/cuda/kernels/mma/panel.cuh"
#include "engine/cuda/kernels/slices.cuh"

/* One of kernels.h's SHAPE_ macros. */
template <int M_, int N_, int WARP_M_, int WARP_N_, int DEPTH_BYTES_, int STAGES_, int RESIDENT_>
struct Shape {
    static constexpr int M = M_, N = N_, WARP_M = WARP_M_, WARP_N = WARP_N_;
    static constexpr int DEPTH_BYTES = DEPTH_BYTES_, STAGES = STAGES_, RESIDENT = RESIDENT_;
    static constexpr int WARPS = M / WARP_M * (N / WARP_N), THREADS = WARPS * WARP;
    static constexpr int STAGE_BYTES = (M + N) * DEPTH_BYTES;
    static constexpr int DOWN = WARP_M / SLAB, ACROSS = WARP_N / SLAB;

    /* A warp's, as an MmaFragment for each slab of A. */
    template <typename Sum>
    using Sums = Sum[DOWN][WARP_N / 2];

    static DEVICE int warp_row()
    {
        return threadIdx.x / WARP % (M / WARP_M) * WARP_M;
    }

    static DEVICE int warp_col()
    {
        return threadIdx.x / WARP / (M / WARP_M) * WARP_N;
    }

    /* Where the warp's sums start, in the tile at CORNER. */
    static DEVICE Place warp_corner(Place corner)
    {
        corner.row += warp_row();
        corner.col += warp_col();
        return corner;
    }
};

static DEVICE uint32_t shared_base()
{
    extern __shared__ __align__(128) char shared[];
    return (uint32_t)__cvta_generic_to_shared(shared);
}

/* Add TILE's product to SUMS. Math has an Element, a Slab of registers for a STEP of k, and the
 * functions that read those from a panel and multiply a warp's. That calls USED for each of A's in
 * turn. If Math ROUNDS, each slab passes through its round first. */
template <typename Shape, typename Math, bool A_K_MAJOR = true, bool B_K_MAJOR = true,
          typename Sums>
static DEVICE void accumulate(const tile_job &job, const Tile &tile, Sums &sums)
{
    using T = typename Math::Element;
    constexpr int DEPTH = Shape::DEPTH_BYTES / sizeof(T), STEPS = DEPTH / Math::STEP;
    constexpr int STAGES = Shape::STAGES, DOWN = Shape::DOWN;
    /* Rounding leaves no time for a burst of copies. They then go between the products of a stage's
     * last step, into that stage itself. */
    constexpr bool SPREADS = Math::ROUNDS;
    constexpr int AHEAD = SPREADS ? STAGES : STAGES - 1;
    using A = Panel<T, Shape::M, DEPTH, Shape::THREADS, A_K_MAJOR>;
    using B = Panel<T, Shape::N, DEPTH, Shape::THREADS, B_K_MAJOR>;
    static_assert(STEPS % 2 == 0);

    const uint32_t base = shared_base();
    const auto advance = [&](uint32_t &stage) {
        stage =
            stage == base + (STAGES - 1) * Shape::STAGE_BYTES ? base : stage + Shape::STAGE_BYTES;
    };
    A a(job.a, tile, tile.corner.row, job.product.m);
    B b(job.b, tile, tile.corner.col, job.product.n);
    int left = (int)tile.depth;
    uint32_t filling = base, reading = base;
    /* The first half has no branch, so that its copies mingle with products. */
    const auto begin_fetch = [&]() INLINED {
        a.fetch(filling, left >= DEPTH);
        b.fetch(filling + A::BYTES, left >= DEPTH);
    };
    const auto end_fetch = [&]() INLINED {
        if (left > 0 && left < DEPTH) {
            a.fetch_last(filling, left);
            b.fetch_last(filling + A::BYTES, left);
        }
        a.advance();
        b.advance();
        left -= DEPTH;
        advance(filling);
        copy_commit();
    };

    /* Registers are read a step ahead of their products, across stages too: B's into a second set,
     * and each of A's as soon as the last has been used. */
    typename Math::Slab a_slabs[DOWN] = {}, b_slabs[2][Shape::ACROSS];
    const auto read_a = [&](int step, int i) INLINED {
        Math::template read<A, true>(a_slabs[i], reading, Shape::warp_row(), SLAB * i,
                                     step * Math::STEP);
    };
    const auto read_b = [&](int step) INLINED {
        UNROLLED (j, Shape::ACROSS)
            Math::template read<B, false>(b_slabs[step % 2][j], reading + A::BYTES,
                                          Shape::warp_col(), SLAB * j, step * Math::STEP);
    };

    /* When A's slab I has been used, the one before it has had time to arrive. */
    const auto round_some = [&](int step, int i) INLINED {
        if constexpr (Math::ROUNDS) {
            Math::round(a_slabs[(i + DOWN - 1) % DOWN]);
            UNROLLED (j, Shape::ACROSS) {
                if (j % DOWN == i)
                    Math::round(b_slabs[step % 2][j]);
            }
        }
    };

#pragma unroll 1
    for (int stage = 0; stage < AHEAD; stage++) {
        begin_fetch();
        end_fetch();
    }
    copy_wait<AHEAD - 1>();
    __syncthreads();
    read_b(0);
    UNROLLED (i, DOWN) {
        read_a(0, i);
        round_some(0, i);
    }
#pragma unroll 1
    do {
        UNROLLED (step, STEPS) {
            const int next = (step + 1) % STEPS;
            if (next == 0) {
                if (!SPREADS)
                    end_fetch();
                copy_wait<STAGES - 2>();
                __syncthreads();
                advance(reading);
            }
            read_b(next);
            if (!SPREADS && step == 0)
                begin_fetch();
            Math::multiply(sums, a_slabs, b_slabs[step % 2], [&](int i) INLINED {
                read_a(next, i);
                if (SPREADS && next == 0 && i == 0)
                    a.fetch(filling, left >= DEPTH);
                if (SPREADS && next == 0 && i == 1 % DOWN)
                    b.fetch(filling + A::BYTES, left >= DEPTH);
                round_some(next, i);
            });
        }
        if (SPREADS)
            end_fetch();
    } while (left > -AHEAD * DEPTH);
    __syncthreads(); /* which frees the stages for other uses */
}

/* Whether sums can go to D in aligned chunks, with no more than rounding. */
static bool stores_straight(const product &product)
{
    const matrix &d = product.matrices[ROLE_D];
    const int64_t steps = d.row_stride | d.batch_strides[0] | d.batch_strides[1] | product.n;
    return sums_are_results(product) && d.col_stride == 1 &&
           ((uintptr_t)d.data | steps * dtype_bytes(d.dtype)) % CHUNK_BYTES == 0 &&
           (d.dtype == product.accumulator || is_among(d.dtype, {DTYPE_F16, DTYPE_BF16}));
}

/* Write a warp's SUMS from CORNER on, as they are or else in the 16 bits of DTYPE. Each slab passes
 * through shared memory, so that stores are of whole lines. */
template <dtype DTYPE, typename Sum, int DOWN, int COUNT>
static DEVICE void store_straight(const product &product, Place corner,
                                  const Sum (&sums)[DOWN][COUNT])
{
    using T = std::conditional_t<DTYPE == DTYPE_NONE, Sum, uint16_t>;
    constexpr int COLS = 2 * COUNT, CHUNK = CHUNK_BYTES / sizeof(T),
                  PASS_ROWS = WARP / (COLS / CHUNK);
    constexpr int PITCH = (COLS + 8) * sizeof(T); /* which spreads rows over the banks */
    const matrix &d = product.matrices[ROLE_D];
    const int lane = threadIdx.x % WARP, row = lane / (COLS / CHUNK),
              col = lane % (COLS / CHUNK) * CHUNK;
    const uint32_t slab = shared_base() + threadIdx.x / WARP * SLAB * PITCH;
    corner.row += row;
    corner.col += col;
    const int rows = corner.col < product.n ? (int)(product.m - corner.row) : 0;
    T *to = (T *)d.data + offset_of(d, corner);
    UNROLLED (i, DOWN) {
        UNROLLED (pair, COUNT / 2) {
            const uint32_t at = slab + (lane / 4 + pair % 2 * 8) * PITCH +
                                (pair / 2 * 8 + lane % 4 * 2) * sizeof(T);
            const Sum low = sums[i][2 * pair], high = sums[i][2 * pair + 1];
            if constexpr (DTYPE == DTYPE_NONE)
                shared_at<Vector<Sum, 2>>(at) = {{low, high}};
            else
                shared_at<uint32_t>(at) =
                    encode_pair<DTYPE>(f32_from_bits(low), f32_from_bits(high));
        }
        __syncwarp();
        UNROLLED (pass, SLAB / PASS_ROWS) {
            const uint4 chunk =
                shared_at<uint4>(slab + (row + pass * PASS_ROWS) * PITCH + col * sizeof(T));
            if (i * SLAB + pass * PASS_ROWS < rows)
                *(uint4 *)to = chunk;
            to += PASS_ROWS * d.row_stride;
        }
        __syncwarp();
    }
}

struct MmaJob {
    tile_job job;
    TileOrder order;
    bool is_plain, is_straight;
};

template <typename Sum, int DOWN, int COUNT>
static DEVICE void finish(const MmaJob &p, Place corner, const Sum (&sums)[DOWN][COUNT])
{
    const product &product = p.job.product;
    const matrix &d = product.matrices[ROLE_D];
    if (p.is_straight) {
        if constexpr (std::is_same_v<Sum, uint32_t>) {
            if (d.dtype == DTYPE_BF16)
                return store_straight<DTYPE_BF16>(product, corner, sums);
            if (d.dtype == DTYPE_F16)
                return store_straight<DTYPE_F16>(product, corner, sums);
        }
        return store_straight<DTYPE_NONE>(product, corner, sums);
    }
    constexpr int ACROSS = COUNT * sizeof(Sum) > 64 ? 2 : 1, PART = COUNT / ACROSS;
#pragma unroll 1
    for (int i = 0; i < DOWN * ACROSS; i++) {
        Place own = mma_lane_place(corner);
        own.row += i / ACROSS * SLAB;
        own.col += i % ACROSS * 2 * PART;
        const MmaFragment<2 * PART> at(own, product.m, product.n);
        Sum part[PART];
        select_part((const Sum(&)[DOWN * ACROSS][PART]) sums, i, part);
        if constexpr (std::is_same_v<Sum, double>) {
            fragment_finish(at, product, part);
        } else {
            float values[PART];
            results_of(at, product, p.is_plain, part, values);
            fragment_store(at, d, values);
        }
    }
}

/* A Loop has the type of a Sum, the types that it READS, and run, which calls accumulate. */
template <typename Shape, typename Loop>
static __global__ void __launch_bounds__(Shape::THREADS, Shape::RESIDENT)
    mma_kernel(const __grid_constant__ MmaJob p)
{
    static_assert(Shape::WARPS <= ARRIVALS_PER_TILE);
    const tile_job &job = p.job;
    typename Shape::template Sums<typename Loop::Sum> sums = {};
    const Tile start = p.order.tile(job, p.order.first + blockIdx.x);
    if (!await_gate(job))
        return;
    Loop::template run<Shape>(job, start, sums);

    const Tile tile = p.order.tile(job, p.order.first + (uint32_t)unhoisted(blockIdx.x));
    constexpr int COUNT = sizeof sums / sizeof **sums;
    /* All of them. Were that known, so many loads would start at once that registers spilt. */
    const int in_use = COUNT * job.schedule.width / Shape::N;
    if (tile.slices == 1 || !job.schedule.adds_slices ||
        add_slices<COUNT>(job, tile, tile.number * Shape::WARPS + threadIdx.x / WARP, in_use,
                          sums[0]))
        finish(p, Shape::warp_corner(tile.output(job)), sums);
}

template <typename Shape, typename Loop>
static cudaError_t mma_launch(const tile_job *job, const target *target)
{
    if (!is_among(job->a.dtype, Loop::READS) || !is_among(job->b.dtype, Loop::READS))
        return cudaErrorInvalidValue;
    const TileOrder order(*job, Shape::M, Shape::N, target->device->multiprocessors);
    const Grid grid = {order.end - order.first, Shape::THREADS, Shape::STAGES * Shape::STAGE_BYTES};
    return launch<mma_kernel<Shape, Loop>>(
        target, grid,
        MmaJob{*job, order, sums_are_results(job->product), stores_straight(job->product)});
}

#define MMA_LAUNCHER(name, Loop)                                                                   \
    cudaError_t name(const tile_job *job, const target *target)                                    \
    {                                                                                              \
        return mma_launch<Shape<SHAPE_##name>, Loop>(job, target);                                 \
    }

#endif
