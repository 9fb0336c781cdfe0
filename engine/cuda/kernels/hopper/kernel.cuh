/* The Hopper kernel. One block stays on each multiprocessor and works through tiles. In it, the
 * producer warps keep a ring of stages filled by TMA, and the consumer warps run a Loop over them
 * and finish its sums. The blocks of a cluster multicast their shares of what they have in common.
 */
#ifndef ENGINE_CUDA_KERNELS_HOPPER_KERNEL_CUH
#define ENGINE_CUDA_KERNELS_HOPPER_KERNEL_CUH

#include "engine/cuda/kernels/hopper/gather.cuh"
#include "engine/cuda/kernels/scaling.cuh"
#include "engine/cuda/kernels/slices.cuh"

/* What the kernel asks of a Loop, besides READS and run, which sums DEPTH steps of K for one warp.
 * On wgmma each warp holds 16 whole rows. */
template <int M_, int N_, bool GATHERS_ = true>
struct WgmmaLoop {
    static constexpr int M = M_, N = N_, WARPS = M / 16;
    static constexpr int PIECES = 1;          /* stages for each step along K */
    static constexpr int A_LINE = 0;          /* unless 0, the length of A's lines */
    static constexpr int B_BOXES = 1;         /* along K, in a stage */
    static constexpr bool GATHERS = GATHERS_; /* it takes a product with an order */
    using Sums = Part[N / PART_COLS];
    using Epilogue = Outbox<N / PART_COLS, GATHERS>;

    /* How many of a thread's sums a tile of WIDTH uses, and the first row of WARP's. */
    static DEVICE int sums_in_use(int width)
    {
        return width / 2;
    }

    static DEVICE int first_row(int warp)
    {
        return 16 * warp;
    }
};

template <typename T, int PARTS, int COUNT>
static DEVICE void clear(T (&sums)[PARTS][COUNT])
{
    UNROLLED (i, PARTS * COUNT)
        sums[i / COUNT][i % COUNT] = 0;
}

template <typename Loop>
static DEVICE void consume(const HopperJob &p, Ring ring, int warp)
{
    const tile_job &job = p.job;
    typename Loop::Epilogue epilogue(job.product, p.delivery, ring.outboxes(warp), warp);
    const auto own_corner = [&](const Tile &tile) INLINED {
        Place corner = tile.output(job);
        corner.row += Loop::first_row(warp);
        return corner;
    };
    each_unit(p, [&](uint32_t index, int depth) INLINED {
        const Tile tile = own_tile<Loop::M>(p, index);
        await_earlier_kernels();
        epilogue.begin(own_corner(tile));
        typename Loop::Sums sums;
        Loop::run(job, ring, tile, warp, depth, sums);

        const Place corner = own_corner(tile);
        if (corner.row >= job.product.m || corner.col >= job.product.n)
            return;
        if (tile.slices > 1 && job.schedule.adds_slices &&
            !add_slices<sizeof sums / sizeof **sums>(job, tile, tile.number * Loop::WARPS + warp,
                                                     Loop::sums_in_use(job.schedule.width),
                                                     sums[0]))
            return;
        epilogue.finish(corner, tile.width, tile.column, sums);
    });
    tma_await_stores<0>();
}

/* The consumers come first, and get most of the producers' registers. */
template <typename Loop>
constexpr int HOPPER_THREADS = (Loop::WARPS + PRODUCERS) * WARP;
template <typename Loop>
constexpr bool IS_FULL = HOPPER_THREADS<Loop> > 2 * WARPGROUP;

template <typename Loop>
static __global__ void __launch_bounds__(HOPPER_THREADS<Loop>, IS_FULL<Loop> ? 1 : 2)
    hopper_kernel(const __grid_constant__ HopperJob p)
{
    static_assert(Loop::WARPS <= ARRIVALS_PER_TILE);
    extern __shared__ __align__(1024) char shared[];
    const Member member(p.job.schedule.cluster);
    const Ring ring = {p.layout, (uint32_t)__cvta_generic_to_shared(shared),
                       member.row_ranks | member.column_ranks,
                       Loop::WARPS * (p.a.sharers + p.b.sharers - 1), p.staggers};
    /* The shuffle shows the compiler that a warp agrees on this. */
    const int warp = __shfl_sync(~0U, (int)threadIdx.x / WARP, 0), producer = warp - Loop::WARPS;
    if (producer >= 0 && elect_one()) {
        const CUtensorMap *maps[PRODUCERS] = {&p.a_map, &p.b_map, &p.delivery.map,
                                              &p.delivery.tile_map};
        UNROLLED (i, PRODUCERS) {
            if (i == producer && i < 2 + p.delivery.maps && (i != 1 || !gathers<Loop>(p)))
                tma_prefetch_map(maps[i]);
        }
    }
    ring.init(warp, Loop::WARPS, 1 + gathers<Loop>(p) * WARPGROUP, p.cluster_shift);
    /* Without a gate, each warp finds its first tile while earlier kernels end. */
    if (p.job.part.gate && !await_gate(p.job))
        return;

    if (producer >= 0) {
        registers_shrink<40>();
        if (gathers<Loop>(p))
            gather<Loop>(p, ring, producer);
        else if (elect_one())
            produce<Loop>(p, ring, producer);
    } else {
        registers_grow<IS_FULL<Loop> ? 232 : 216>();
        consume<Loop>(p, ring, warp);
    }
}

/* Memory delivers fastest with about so much on order. */
constexpr int64_t ORDERED_BYTES = 12 << 20;
constexpr int LEAST_STREAMED_STEPS = 6, MOST_AHEAD = 64;

/* Size the ring for BLOCKS that make so many ROUNDS, and say what is prefetched and what stays. */
template <typename Loop>
static void plan_ring(HopperJob &p, int64_t blocks, int64_t rounds, int shared_bytes)
{
    const TileOrder &order = p.order;
    const int64_t per_tile = (int64_t)p.steps * Loop::PIECES;
    const auto lay_out = [&](int64_t most_stages) {
        p.layout = {p.a.bytes, p.b.bytes, Loop::WARPS, shared_bytes, most_stages};
    };
    /* A ring that is no larger than it must be may leave room for the next kernel to start. */
    int64_t most_stages = rounds * per_tile;
    if (order.down == 1 || order.across == 1) {
        const int64_t bytes = blocks * (order.down == 1 ? p.b.bytes : p.a.bytes);
        /* Block scales would wait behind all of it. */
        const int64_t ordered = Loop::A_LINE ? ORDERED_BYTES / 2 : ORDERED_BYTES;
        most_stages =
            min_i64(most_stages, Loop::PIECES * max_i64(ordered / bytes, LEAST_STREAMED_STEPS));
    }
    lay_out(most_stages);

    /* Every block reading one small operand for every tile would queue at a few slices of L2. */
    const int64_t whole_stages = p.layout.stages / per_tile * per_tile;
    if (!p.has_window && p.cluster_shift == 0 && p.slices.value == 1 &&
        whole_stages >= LEAST_STAGES) {
        p.a.stays = order.down == 1 && !p.job.a.batch_strides[0] && !p.job.a.batch_strides[1];
        p.b.stays = order.across == 1 && !p.job.b.batch_strides[0] && !p.job.b.batch_strides[1];
        if (p.a.stays || p.b.stays)
            lay_out(whole_stages);
    }

    /* Where blocks read the same lines, their rings hold too few that differ. Over several rounds,
     * the blocks that prefetch would fall behind. */
    const int64_t distinct_bytes =
        blocks * p.a.bytes / min_i64(order.across * p.a.sharers, blocks) +
        blocks * p.b.bytes / min_i64(order.down * p.b.sharers, blocks);
    const int64_t ahead = min_i64(ORDERED_BYTES / distinct_bytes, MOST_AHEAD);
    p.ahead = rounds == 1 && !Loop::A_LINE && ahead > p.layout.stages + PRODUCERS ? (int)ahead : 0;
}

template <typename Loop>
static cudaError_t hopper_launch(const tile_job *job, const target *target)
{
    const product &product = job->product;
    const schedule &schedule = job->schedule;
    if (!is_among(job->a.dtype, Loop::READS) || !is_among(job->b.dtype, Loop::READS))
        return cudaErrorInvalidValue;
    const Loading a(job->a, product.m, Loop::M, schedule.cluster.across,
                    Loop::A_LINE ? (int)array_bytes(job->a.dtype, Loop::A_LINE) : SWIZZLE_BYTES, 1);
    const Loading b(job->b, product.n, schedule.width, schedule.cluster.down, SWIZZLE_BYTES,
                    Loop::B_BOXES);
    const int cluster = a.sharers * b.sharers, at_once = clusters_at_once(target->device, cluster);
    const TileOrder order(*job, Loop::M * b.sharers, schedule.width * a.sharers, at_once);
    if (order.end > INT32_MAX)
        return cudaErrorInvalidConfiguration;
    /* The fewest clusters that need no more rounds than all of them would. */
    const int64_t units = order.end - order.first, rounds = ceil_div(units, at_once);
    const bool is_mixed = order.first < order.whole && order.whole < order.end;
    const int64_t blocks = (is_mixed ? min_i64(units, at_once) : ceil_div(units, rounds)) * cluster;

    const WindowDivisors windows(product.window, b.side);
    const int64_t taps = window_taps(&product.window);
    const int steps =
        (int)(taps ? taps * windows.chunks.value : ceil_div(product.k, b.side * Loop::B_BOXES));
    HopperJob p = {.job = *job,
                   .order = order,
                   .a = a,
                   .b = b,
                   .cluster_shift = __builtin_ctz(cluster),
                   .steps = steps,
                   .slices = schedule.slices,
                   .staggers = rounds > 1,
                   .has_window = taps > 0,
                   .windows = windows};
    plan_ring<Loop>(p, blocks, rounds, target->device->shared_bytes);
    const bool mapped =
        taps ? map_image(&p.a_map, *job, a.lines) && map_filters(&p.b_map, *job, b.box_lines)
             : map_operand(&p.a_map, product, job->a, a, Loop::PIECES == 1) &&
                   (product.order || map_operand(&p.b_map, product, job->b, b, true));
    if (!mapped || (product.order && !Loop::GATHERS))
        return cudaErrorInvalidValue;
    p.delivery.route = choose_route(p.delivery, *job);
    p.delivery.form = form_of(product);
    return launch<hopper_kernel<Loop>>(target,
                                       {blocks, HOPPER_THREADS<Loop>, p.layout.bytes, cluster}, p);
}

#endif
