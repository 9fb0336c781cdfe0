/* The Hopper kernel's producers for a grouped product whose rows, the lines of B, are where they
 * were given. TMA cannot pick lines, so all the lanes copy them by cp.async. As in NVIDIA's own
 * kernels of this kind, only the stage's barrier lies between those copies and wgmma, and no proxy
 * fence. */
#ifndef ENGINE_CUDA_KERNELS_HOPPER_GATHER_CUH
#define ENGINE_CUDA_KERNELS_HOPPER_GATHER_CUH

#include "engine/cuda/kernels/copy.cuh"
#include "engine/cuda/kernels/hopper/produce.cuh"

template <typename Loop>
static DEVICE bool gathers(const HopperJob &p)
{
    return Loop::GATHERS && p.job.schedule.gathers;
}

/* A lane copies one chunk of one line in each WIDTH_UNIT of them. */
constexpr int SHARERS = SWIZZLE_BYTES / CHUNK_BYTES;
static_assert(WARPGROUP / SHARERS == WIDTH_UNIT);

static DEVICE uint32_t element_bytes(const HopperJob &p)
{
    return p.b.side == SWIZZLE_BYTES ? 1 : 2;
}

/* Where the lane's lines of TILE start, in bytes. Those who share them each work out some. */
template <int COUNT>
static DEVICE void find_lines(const HopperJob &p, const Tile &tile, uint32_t (&starts)[COUNT])
{
    const product &product = p.job.product;
    UNROLLED (i, COUNT / SHARERS) {
        const int unit = min(i * SHARERS + (int)threadIdx.x % SHARERS, tile.width / WIDTH_UNIT - 1);
        const int place = tile.corner.col + unit * WIDTH_UNIT + threadIdx.x % WARPGROUP / SHARERS;
        /* Between groups any row serves. */
        const uint32_t own =
            given_offset(p.delivery, product.matrices[ROLE_B], max(product.order[place], 0)) *
            element_bytes(p);
        UNROLLED (j, SHARERS)
            starts[i * SHARERS + j] = __shfl_sync(~0U, own, j, SHARERS);
    }
}

/* The lines are whole chunks of 8- or 16-bit elements. The warps take turns at A. */
template <typename Loop, int WIDTH>
static DEVICE void gather_tile(const HopperJob &p, Cursor &at, const Tile &tile, int depth,
                               int producer, const uint32_t *starts)
{
    const Boxes a = boxes_of_a(p, tile);
    const uint32_t to = p.layout.a_bytes + swizzled(threadIdx.x % WARPGROUP * CHUNK_BYTES);
    const uint32_t chunks = (uint32_t)p.job.product.k * element_bytes(p) / CHUNK_BYTES;
    uint32_t chunk = tile.slice * Loop::B_BOXES * SHARERS + threadIdx.x % SHARERS;
#pragma unroll 1
    for (int step = 0; step < depth; step++, chunk += tile.slices * Loop::B_BOXES * SHARERS) {
        barrier_wait(at.empty(), at.parity ^ 1);
        if ((step & (PRODUCERS - 1)) == producer && elect_one()) {
            barrier_expect(at.full, p.layout.a_bytes);
            a.load(at.tile, Contents<Loop>(p, tile, step).a_k, 0, at.full, p.a.line_bytes);
        }
        UNROLLED (box, Loop::B_BOXES) {
            const uint32_t own = chunk + box * SHARERS;
            const char *from =
                (const char *)unhoisted((int64_t)p.job.b.data + min(own, chunks - 1) * CHUNK_BYTES);
            UNROLLED (i, WIDTH / WIDTH_UNIT)
                copy_async_or_clear(at.tile + to +
                                        (box * p.b.lines + i * WIDTH_UNIT) * SWIZZLE_BYTES,
                                    from + starts[i], own >= chunks);
        }
        barrier_arrive_after_copies(at.full);
        at.advance();
    }
}

template <typename Loop>
static DEVICE void gather(const HopperJob &p, const Ring &ring, int producer)
{
    Cursor at(ring);
    each_unit(p, [&](uint32_t index, int depth) INLINED {
        const Tile tile = own_tile<Loop::M>(p, index);
        uint32_t starts[Loop::N / WIDTH_UNIT];
        find_lines(p, tile, starts);
        await_earlier_kernels();
        with_width<Loop::N>(tile, [&](auto width) INLINED {
            gather_tile<Loop, width.value>(p, at, tile, depth, producer, starts);
        });
    });
    copy_commit();
    copy_wait<0>();
}

#endif
