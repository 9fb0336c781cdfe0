/* The Hopper kernel. One block stays on each multiprocessor and works through tiles. In it, one
 * producer thread keeps a ring of stages filled by TMA, and each consumer warpgroup multiplies 64
 * rows by wgmma and finishes them. The blocks of a cluster take tiles stacked along M; each loads a
 * share of their common tile of B and multicasts it. */
#ifndef ENGINE_CUDA_KERNELS_HOPPER_CUH
#define ENGINE_CUDA_KERNELS_HOPPER_CUH

#include "engine/cuda/kernels/hopper_loops.cuh"
#include "engine/cuda/kernels/hopper_maps.cuh"

struct HopperJob {
    CUtensorMap a_map, b_map, d_map;
    tile_job job;
    TileOrder order; /* of whole clusters' tiles */
    Divisor stage_k;
    Route route;
    bool plain; /* the sums are D's values already, or its bits */
};

/* Call VISIT for each of this block's tiles, with its depth in stages. */
template <int M, typename Visit>
static DEVICE void each_tile(const HopperJob &p, Visit visit)
{
    const uint32_t paired = p.job.cluster - 1; /* a cluster has one block or two */
    for (uint32_t i = blockIdx.x >> paired; i < (uint32_t)p.order.count; i += gridDim.x >> paired) {
        Tile tile = p.order.tile(p.job, i);
        tile.corner.row += (blockIdx.x & paired) * M;
        visit(tile, (int)p.stage_k.divide((uint32_t)tile.depth - 1) + 1);
    }
}

/* Load this block's share of the tile of OPERAND that spans SIDE from POSITION, at K. */
template <int SIDE>
static DEVICE void load_tile(uint32_t to, const CUtensorMap *map, const operand &operand, Box batch,
                             int position, int k, int sharers, uint32_t barrier)
{
    const int first_line = sharers == 1 ? 0 : blockIdx.x % 2 * (operand.k_major ? SIDE : 64) / 2;
    const auto load = [&](int block, int along, int line) {
        const Box box = {along, line + first_line, batch.inner, batch.outer, batch.piece};
        const uint32_t at = to + block * BLOCK_BYTES + first_line * SWIZZLE_BYTES;
        sharers == 1 ? tma_load(at, map, box, barrier) : tma_multicast(at, map, box, barrier, 2);
    };
    if (operand.k_major)
        return load(0, k, position);
    UNROLLED (block, SIDE / 64)
        load(block, position + 64 * block, k);
}

template <typename Loop>
static DEVICE void produce(const HopperJob &p, typename Loop::Stages ring)
{
    const tile_job &job = p.job;
    each_tile<Loop::M>(p, [&](const Tile &tile, int depth) {
        const auto batch_of = [&](const operand &operand, int piece) {
            return Box{0, 0, operand.batch_strides[1] ? (int)tile.corner.inner : 0,
                       operand.batch_strides[0] ? (int)tile.corner.outer : 0, piece};
        };
#pragma unroll 1
        for (int step = 0, k = (int)tile.first_k; step < depth; step++, k += p.stage_k.value) {
#pragma unroll 1
            for (int piece = Loop::PIECES - 1; piece >= 0; piece--) {
                const int stage = ring.await_empty();
                const uint32_t full = ring.full(stage);
                barrier_expect(full, ring.STAGE_BYTES);
                load_tile<Loop::N>(ring.b_tile(stage), &p.b_map, job.b, batch_of(job.b, piece),
                                   (int)tile.corner.col, k, job.cluster, full);
                load_tile<Loop::M>(ring.a_tile(stage), &p.a_map, job.a, batch_of(job.a, piece),
                                   (int)tile.corner.row, k, 1, full);
            }
        }
    });
    /* The block must outlive its peer's last arrivals on its barriers. */
    if (job.cluster > 1) {
        for (int i = 0; i < ring.STAGES; i++)
            ring.await_empty();
    }
}

template <typename Loop>
static DEVICE void consume(const HopperJob &p, typename Loop::Stages ring, int warp)
{
    Outbox outbox = {p.job.product, &p.d_map, p.route, ring.outboxes(warp)};
    each_tile<Loop::M>(p, [&](const Tile &tile, int depth) {
        Place corner = tile.output(p.job);
        corner.row += 16 * warp;
        if (!p.plain)
            outbox.warm_terms<Loop::N>(corner);
        typename Loop::Sums sums;
        Loop::run(p.job, ring, warp / 4 * BLOCK_BYTES, depth, sums);
        outbox.finish(corner, sums, p.plain);
    });
    tma_await_stores<0>();
}

template <typename Loop>
constexpr int HOPPER_THREADS = (Loop::M / WGMMA_M + 1) * WARPGROUP;

template <typename Loop>
static __global__ void __launch_bounds__(HOPPER_THREADS<Loop>, 1)
    hopper_kernel(const __grid_constant__ HopperJob p)
{
    extern __shared__ __align__(1024) char shared[];
    const typename Loop::Stages ring = {(uint32_t)__cvta_generic_to_shared(shared), p.job.cluster};
    /* The shuffle shows the compiler that a warp agrees on this. */
    const int warp = __shfl_sync(~0U, (int)threadIdx.x / WARP, 0);
    if (warp == 1 && elect_one()) {
        tma_prefetch_map(&p.a_map);
        tma_prefetch_map(&p.b_map);
        if (p.route == ROUTE_TMA)
            tma_prefetch_map(&p.d_map);
    }
    ring.init();
    await_earlier_kernels();
    if (gate_is_shut(p.job))
        return;

    /* Three warpgroups start with 168 registers a thread; the producer's go to the consumers. */
    constexpr bool CROWDED = Loop::M > WGMMA_M;
    if (warp < 4) {
        if constexpr (CROWDED)
            registers_shrink<40>();
        if (warp == 0 && elect_one())
            produce<Loop>(p, ring);
    } else {
        if constexpr (CROWDED)
            registers_grow<232>();
        consume<Loop>(p, ring, warp - 4);
    }
}

template <typename Loop>
static cudaError_t hopper_launch(const tile_job *job, const target *target)
{
    const product &product = job->product;
    HopperJob p = {{},
                   {},
                   {},
                   *job,
                   TileOrder(*job, Loop::M * job->cluster, Loop::N),
                   SWIZZLE_BYTES / dtype_bytes(job->a.dtype)};
    if (p.order.count > INT32_MAX || !map_operand(&p.a_map, *job, job->a, product.m, Loop::M, 1) ||
        !map_operand(&p.b_map, *job, job->b, product.n, Loop::N, job->cluster))
        return cudaErrorInvalidValue;
    p.route = map_result(&p.d_map, *job);
    p.plain = product_is_plain(&product) &&
              (product.accumulator == DTYPE_F32 || product.matrices[ROLE_D].dtype == DTYPE_I32);

    /* The fewest clusters that need no more rounds than all of them would. */
    const int64_t rounds = ceil_div(p.order.count, target->device->multiprocessors / job->cluster);
    const Grid grid = {ceil_div(p.order.count, rounds) * job->cluster, HOPPER_THREADS<Loop>,
                       Loop::Stages::SHARED_BYTES, job->cluster};
    return launch<hopper_kernel<Loop>>(target, grid, p);
}

#endif
