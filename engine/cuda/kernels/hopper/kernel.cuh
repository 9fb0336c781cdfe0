/* The Hopper kernel. One block stays on each multiprocessor and works through tiles. In it, one
 * producer thread keeps a ring of stages filled by TMA, and each consumer warpgroup multiplies 64
 * rows by wgmma and finishes them. The blocks of a cluster take tiles stacked along M; each loads a
 * share of their common tile of B and multicasts it. */
#ifndef ENGINE_CUDA_KERNELS_HOPPER_KERNEL_CUH
#define ENGINE_CUDA_KERNELS_HOPPER_KERNEL_CUH

#include "engine/cuda/kernels/hopper/loops.cuh"
#include "engine/cuda/kernels/hopper/windows.cuh"

struct HopperJob {
    CUtensorMap a_map, b_map, d_map;
    tile_job job;
    TileOrder order; /* of whole clusters' tiles */
    int step_k, steps;
    RingLayout layout;
    WindowWalk windows;
    Route route;
    Form form;
};

/* Call VISIT for each of this block's tiles, with its depth in steps. Slices take K's steps in
 * turn, so that blocks which run together read neighbouring memory. */
template <int M, typename Visit>
static DEVICE void each_tile(const HopperJob &p, Visit visit)
{
    const uint32_t paired = p.job.cluster - 1; /* a cluster has one block or two */
    for (uint32_t i = blockIdx.x >> paired; i < (uint32_t)p.order.count; i += gridDim.x >> paired) {
        Tile tile = p.order.tile(p.job, i);
        tile.corner.row += (blockIdx.x & paired) * M;
        visit(tile, (int)p.order.slices.divide(p.steps - 1 - tile.slice) + 1);
    }
}

/* This block's share of the boxes of A, or of B, for one tile. */
template <int SIDE>
struct Boxes {
    bool k_major;
    int first_line, position, size, inner, outer;

    /* The tile spans SIDE from POSITION along an axis of SIZE, and SHARERS blocks load it. */
    DEVICE Boxes(const tile_operand &operand, const Tile &tile, int64_t position, int64_t size,
                 int sharers)
        : k_major(operand.k_major),
          first_line(sharers == 1 ? 0 : blockIdx.x % 2 * (k_major ? SIDE : 64) / 2),
          position((int)position + (k_major ? first_line : 0)), size((int)size),
          inner(operand.batch_strides[1] ? (int)tile.corner.inner : 0),
          outer(operand.batch_strides[0] ? (int)tile.corner.outer : 0)
    {
    }

    /* A box wholly past the edge loads very slowly. Its sums are never stored, so any other does.
     */
    DEVICE int inside(int start) const
    {
        return start < size ? start : 0;
    }

    /* Call LOAD(offset in the tile, box) for each box of the step that starts at K. */
    template <typename Load>
    DEVICE void each(int k, int piece, Load load) const
    {
        const int offset = first_line * SWIZZLE_BYTES;
        if (k_major)
            return load(offset, Box{k, inside(position), inner, outer, piece});
        UNROLLED (block, SIDE / 64)
            load(offset + block * BLOCK_BYTES,
                 Box{inside(position + 64 * block), k + first_line, inner, outer, piece});
    }
};

/* Fill the stages of TILE. LOAD_B is how this block loads its share of B. */
template <typename Loop, typename Load>
static DEVICE void fill_from_matrices(const HopperJob &p, Ring &ring, const Tile &tile, int depth,
                                      Load load_b)
{
    const tile_job &job = p.job;
    const Boxes<Loop::M> a(job.a, tile, tile.corner.row, job.product.m, 1);
    const Boxes<Loop::N> b(job.b, tile, tile.corner.col, job.product.n, job.cluster);
#pragma unroll 1
    for (int step = 0; step < depth; step++) {
        const int k = (step * job.slices + tile.slice) * p.step_k;
#pragma unroll 1
        for (int piece = Loop::PIECES - 1; piece >= 0; piece--) {
            const int stage = ring.await_empty();
            const uint32_t full = ring.full(stage);
            barrier_expect(full, ring.stage_bytes);
            b.each(k, piece, [&](int offset, Box box) {
                load_b(ring.b_tile(stage) + offset, &p.b_map, box, full);
            });
            a.each(k, piece, [&](int offset, Box box) {
                tma_load(ring.a_tile(stage) + offset, &p.a_map, box, full);
            });
        }
    }
}

template <typename Loop, typename Load>
static DEVICE void fill_from_image(const HopperJob &p, Ring &ring, const Tile &tile, int depth,
                                   Load load_b)
{
    const tile_job &job = p.job;
    const int64_t *dilation = job.product.window.conv.dilation;
    const Pixel start = p.windows.start(job.product, tile.corner);
    Boxes<Loop::N> b(job.b, tile, tile.corner.col, job.product.n, job.cluster);
    b.k_major = true;
#pragma unroll 1
    for (int step = 0; step < depth; step++) {
        uint32_t tap = step * job.slices + tile.slice;
        const int channel = p.windows.chunks.take_from(tap) * p.step_k;
        uint32_t down = tap;
        const int across = p.windows.taps_across.take_from(down);
        const int stage = ring.await_empty();
        const uint32_t full = ring.full(stage);
        barrier_expect(full, ring.stage_bytes);
        b.each(channel, tap, [&](int offset, Box box) {
            load_b(ring.b_tile(stage) + offset, &p.b_map, box, full);
        });
        tma_load_windows(ring.a_tile(stage), &p.a_map, channel, start, across * (int)dilation[1],
                         down * (int)dilation[0], full);
    }
}

template <typename Loop>
static DEVICE void produce(const HopperJob &p, Ring ring)
{
    const tile_job &job = p.job;
    each_tile<Loop::M>(p, [&](const Tile &tile, int depth) INLINED {
        const auto fill_stages = [&](auto load_b) INLINED {
            if (Loop::PIECES == 1 && product_has_window(&job.product))
                fill_from_image<Loop>(p, ring, tile, depth, load_b);
            else
                fill_from_matrices<Loop>(p, ring, tile, depth, load_b);
        };
        if (job.cluster > 1)
            fill_stages([](auto... where) { tma_multicast(where..., 2); });
        else
            fill_stages([](auto... where) { tma_load(where...); });
    });
    /* The block must outlive its peer's last arrivals on its barriers. */
    if (job.cluster > 1) {
        for (int i = 0; i < ring.stages; i++)
            ring.await_empty();
    }
}

template <typename Loop>
static DEVICE void consume(const HopperJob &p, Ring ring, int warp)
{
    Outbox outbox = {p.job.product, &p.d_map, p.route, p.form, ring.outboxes(warp)};
    each_tile<Loop::M>(p, [&](const Tile &tile, int depth) INLINED {
        Place corner = tile.output(p.job);
        corner.row += 16 * warp;
        ColumnBias<Loop::PARTS> bias;
        if (p.form == FORM_LAYER)
            bias.fetch(p.job.product, corner);
        typename Loop::Sums sums;
        Loop::run(p.job, ring, warp / 4 * BLOCK_BYTES, depth, sums);
        outbox.finish<std::is_same_v<Loop, DirectLoop<128, 256>>>(corner, sums, bias);
    });
    tma_await_stores<0>();
}

/* The consumers come first. Beside two of them the producer is a whole warpgroup, so that it can
 * give them its registers. */
template <typename Loop>
constexpr bool IS_TALL = Loop::M > WGMMA_M;
template <typename Loop>
constexpr int HOPPER_THREADS = IS_TALL<Loop> ? 3 * WARPGROUP : WARPGROUP + WARP;

template <typename Loop>
static __global__ void __launch_bounds__(HOPPER_THREADS<Loop>, 1)
    hopper_kernel(const __grid_constant__ HopperJob p)
{
    constexpr int CONSUMER_WARPS = Loop::M / 16;
    extern __shared__ __align__(1024) char shared[];
    const Ring ring = {p.layout, (uint32_t)__cvta_generic_to_shared(shared), p.job.cluster};
    /* The shuffle shows the compiler that a warp agrees on this. */
    const int warp = __shfl_sync(~0U, (int)threadIdx.x / WARP, 0);
    if (warp == CONSUMER_WARPS && elect_one()) {
        tma_prefetch_map(&p.a_map);
        tma_prefetch_map(&p.b_map);
        if (p.route == ROUTE_TMA)
            tma_prefetch_map(&p.d_map);
    }
    ring.init(CONSUMER_WARPS);

    await_earlier_kernels();
    if (gate_is_shut(p.job.gate))
        return;

    if (warp >= CONSUMER_WARPS) {
        if constexpr (IS_TALL<Loop>)
            registers_shrink<40>();
        if (warp == CONSUMER_WARPS && elect_one())
            produce<Loop>(p, ring);
    } else {
        if constexpr (IS_TALL<Loop>)
            registers_grow<232>();
        consume<Loop>(p, ring, warp);
    }
}

constexpr int64_t STREAMED_BYTES = 12 << 20;

template <typename Loop>
static cudaError_t hopper_launch(const tile_job *job, const target *target)
{
    const product &product = job->product;
    if (!is_among(job->a.dtype, Loop::READS) || !is_among(job->b.dtype, Loop::READS))
        return cudaErrorInvalidValue;
    /* TMA is slow at rows that are not there, so a short A gets a short box. */
    const int a_lines = job->a.k_major ? (int)min_i64(round_up(product.m, 8), Loop::M) : Loop::M;
    const int step_k = (int)array_length(job->a.dtype, SWIZZLE_BYTES);
    const TileOrder order(*job, Loop::M * job->cluster, Loop::N);
    /* The fewest clusters that need no more rounds than all of them would. */
    const int64_t rounds = ceil_div(order.count, target->device->multiprocessors / job->cluster);
    const int64_t blocks = ceil_div(order.count, rounds) * job->cluster;
    /* Memory delivers B, when it is read just once, fastest with a bounded amount on order. */
    const int most_stages =
        product.m > Loop::M
            ? INT32_MAX
            : (int)max_i64(STREAMED_BYTES / (blocks * Loop::N * SWIZZLE_BYTES), 2 * F32_PIECES);
    const RingLayout layout(a_lines, Loop::N, Loop::M / 16, target->device->shared_bytes,
                            most_stages);
    const WindowWalk windows(product.window, step_k);
    const int64_t taps = window_taps(&product.window);
    const int steps = (int)(taps ? taps * windows.chunks.value : ceil_div(product.k, step_k));
    HopperJob p = {{}, {}, {}, *job, order, step_k, steps, layout, windows};
    if (p.order.count > INT32_MAX)
        return cudaErrorInvalidConfiguration;
    const bool mapped =
        taps ? map_image(&p.a_map, *job, a_lines) &&
                   map_filters(&p.b_map, *job, Loop::N / job->cluster)
             : map_operand(&p.a_map, *job, job->a, product.m, a_lines, 1) &&
                   map_operand(&p.b_map, *job, job->b, product.n, Loop::N, job->cluster);
    if (!mapped)
        return cudaErrorInvalidValue;
    p.route = map_result(&p.d_map, *job);
    p.form = form_of(product);

    const Grid grid = {blocks, HOPPER_THREADS<Loop>, layout.bytes, job->cluster};
    return launch<hopper_kernel<Loop>>(target, grid, p);
}

#endif
