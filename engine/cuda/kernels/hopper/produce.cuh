/* The Hopper kernel's producers: one thread in each of their warps, which fills stages by TMA. */
#ifndef ENGINE_CUDA_KERNELS_HOPPER_PRODUCE_CUH
#define ENGINE_CUDA_KERNELS_HOPPER_PRODUCE_CUH

#include "engine/cuda/kernels/hopper/job.cuh"

/* This block's share of the boxes of A, or of B, for one tile. */
struct Boxes {
    const CUtensorMap *map;
    const Loading &loading;
    bool k_major;
    uint32_t ranks;
    int first_line, position, inner, outer;

    DEVICE Boxes(const CUtensorMap *map, const Loading &loading, const tile_operand &operand,
                 const Tile &tile, int64_t position, int share, uint32_t ranks)
        : map(map), loading(loading), k_major(operand.k_major), ranks(ranks),
          first_line(share * loading.box_lines),
          position((int)position + (k_major ? first_line : 0)),
          inner(operand.batch_strides[1] ? (int)tile.corner.inner : 0),
          outer(operand.batch_strides[0] ? (int)tile.corner.outer : 0)
    {
    }

    /* A box wholly past the edge loads very slowly. Its sums are never stored, so any other does.
     */
    DEVICE int inside(int start) const
    {
        return start < loading.size ? start : 0;
    }

    /* Call VISIT with each box from K on, and its line in the stage's tile. */
    template <typename Visit>
    DEVICE void each(int k, int piece, Visit visit) const
    {
        if (k_major)
            return visit({k, inside(position), inner, outer, piece}, first_line);
#pragma unroll 1
        for (int line = 0; line < loading.lines; line += loading.side)
            visit({inside(position + line), k + first_line, inner, outer, piece},
                  line + first_line);
    }

    DEVICE void load(uint32_t to, int k, int piece, uint32_t barrier,
                     int line_bytes = SWIZZLE_BYTES) const
    {
        if (loading.sharers > 1)
            each(k, piece, [&](Box box, int line) INLINED {
                tma_multicast(to + line * line_bytes, map, box, barrier, ranks);
            });
        else
            each(k, piece, [&](Box box, int line) INLINED {
                tma_load(to + line * line_bytes, map, box, barrier);
            });
    }

    DEVICE void prefetch(int k, int piece) const
    {
        each(k, piece, [&](Box box, int) INLINED { tma_prefetch(map, box); });
    }
};

static DEVICE Boxes boxes_of_a(const HopperJob &p, const Tile &tile)
{
    const Member member(p.job.schedule.cluster);
    return {&p.a_map, p.a, p.job.a, tile, tile.corner.row, member.across, member.row_ranks};
}

static DEVICE Boxes boxes_of_b(const HopperJob &p, const Tile &tile)
{
    const Member member(p.job.schedule.cluster);
    return {&p.b_map, p.b, p.job.b, tile, tile.corner.col, member.down, member.column_ranks};
}

/* What the stage of some NUMBER in a tile holds. A step of f32 is as deep as a line of B's pieces,
 * and so two lines of A. u4 is counted in bytes. */
template <typename Loop>
struct Contents {
    static constexpr int PIECES = Loop::PIECES;
    int a_k, b_k, piece;
    bool has_a;

    DEVICE Contents(const HopperJob &p, const Tile &tile, uint32_t number)
    {
        const int part = number % PIECES;
        b_k = (number / PIECES * tile.slices + tile.slice) * p.b.side * Loop::B_BOXES;
        a_k = Loop::A_LINE ? b_k >> (p.job.a.dtype == DTYPE_U4) : b_k + part * p.a.side;
        piece = PIECES - 1 - part;
        has_a = part == 0 || (part == 1 && a_k < (int)p.job.product.k);
    }
};

/* Bring a stage as far as L2. Of the blocks that read a box, one does. */
template <typename Loop>
static DEVICE void prefetch_stage(const HopperJob &p, const Tile &tile, const Boxes &a,
                                  const Boxes &b, int number)
{
    const Contents<Loop> contents(p, tile, number);
    if (contents.has_a && tile.corner.col < p.order.tile_n)
        a.prefetch(contents.a_k, 0);
    if (tile.corner.row < p.order.tile_m) {
        UNROLLED (box, Loop::B_BOXES)
            b.prefetch(contents.b_k + box * p.b.side, contents.piece);
    }
}

/* These fill a producer's turns among the COUNT stages of a tile, starting with the NEXT. */
template <typename Loop>
static DEVICE void fill_from_matrices(const HopperJob &p, Ring &ring, const Tile &tile, int &next,
                                      int count)
{
    const Boxes a = boxes_of_a(p, tile), b = boxes_of_b(p, tile);
    int ahead = next + ring.stages / PRODUCERS * PRODUCERS;
    if (ring.is_first_turn()) {
        /* What earlier kernels have yet to write lands in L2 too. */
        prefetch_stage<Loop>(p, tile, a, b, next);
        await_earlier_kernels();
    }
#pragma unroll 1
    for (; next < count; next += PRODUCERS) {
        const Contents<Loop> contents(p, tile, next);
        const bool is_fresh = ring.laps == 0;
        const int stage = ring.await_turn();
        const uint32_t full = ring.full(stage);
        const bool loads_a = contents.has_a && (is_fresh || !p.a.stays);
        const bool loads_b = is_fresh || !p.b.stays;
        barrier_expect(full, (loads_a ? ring.a_bytes : 0) +
                                 (loads_b ? ring.stage_bytes - ring.a_bytes : 0));
        if (loads_a)
            a.load(ring.a_tile(stage), contents.a_k, 0, full,
                   Loop::A_LINE ? p.a.line_bytes : SWIZZLE_BYTES);
        if (loads_b) {
            UNROLLED (box, Loop::B_BOXES)
                b.load(ring.b_tile(stage) + box * p.b.lines * SWIZZLE_BYTES,
                       contents.b_k + box * p.b.side, contents.piece, full);
        }
#pragma unroll 1
        for (int i = 0; i < 2 && ahead < min(next + p.ahead, count); i++, ahead += PRODUCERS)
            prefetch_stage<Loop>(p, tile, a, b, ahead);
    }
}

static DEVICE void fill_from_image(const HopperJob &p, Ring &ring, const Tile &tile, int &next,
                                   int count)
{
    const tile_job &job = p.job;
    const int64_t *dilation = job.product.window.conv.dilation;
    const Pixel start = p.windows.start(job.product, tile.corner);
    Boxes b = boxes_of_b(p, tile);
    b.k_major = true;
    await_earlier_kernels();
#pragma unroll 1
    for (; next < count; next += PRODUCERS) {
        uint32_t tap = next * tile.slices + tile.slice;
        const int channel = p.windows.chunks.take_from(tap) * p.b.side;
        uint32_t down = tap;
        const int across = p.windows.taps_across.take_from(down);
        const int stage = ring.await_turn();
        const uint32_t full = ring.full(stage);
        barrier_expect(full, ring.stage_bytes);
        b.load(ring.b_tile(stage), channel, tap, full);
        tma_load_windows(ring.a_tile(stage), &p.a_map, channel, start, across * (int)dilation[1],
                         down * (int)dilation[0], full);
    }
}

template <typename Loop>
static DEVICE void produce(const HopperJob &p, Ring ring, int producer)
{
    int next = ring.stage = producer;
    each_unit(p, [&](uint32_t index, int depth) INLINED {
        const int count = depth * Loop::PIECES;
        if (next < count) {
            const Tile tile = own_tile<Loop::M>(p, index);
            if (Loop::PIECES == 1 && !Loop::A_LINE && p.has_window)
                fill_from_image(p, ring, tile, next, count);
            else
                fill_from_matrices<Loop>(p, ring, tile, next, count);
        }
        next -= count;
    });
    /* The block must outlive its peers' last arrivals on its barriers. That wait is bounded, so
     * even a producer that had no turn first waits for earlier kernels. */
    await_earlier_kernels();
#pragma unroll 1
    for (; p.cluster_shift && next < ring.stages; next += PRODUCERS)
        ring.await_empty();
}

#endif
