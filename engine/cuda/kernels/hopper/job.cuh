/* What a launch of the Hopper kernel is given, and each block's share of it. */
#ifndef ENGINE_CUDA_KERNELS_HOPPER_JOB_CUH
#define ENGINE_CUDA_KERNELS_HOPPER_JOB_CUH

#include "engine/cuda/kernels/hopper/maps.cuh"
#include "engine/cuda/kernels/tile_order.cuh"

/* For a convolution, TMA's im2col mode loads a tile of A straight from X: some channels under one
 * tap, for a run of the result's pixels, with zeros for the padding. So K's steps go through each
 * tap's channels in chunks, and the last chunk of a tap is filled up with zeros. */
struct WindowDivisors {
    Divisor chunks, taps_across, pixels_across, pixels_down;

    WindowDivisors(const window &window, int step_k)
        : chunks(max_i64(ceil_div(window.shape[3], step_k), 1)),
          taps_across(max_i64(window.taps[1], 1)), pixels_across(max_i64(window.pixels[1], 1)),
          pixels_down(max_i64(window.pixels[0], 1))
    {
    }

    /* Where in X the window of the tile at CORNER starts. */
    DEVICE Pixel start(const product &product, Place corner) const
    {
        const window &window = product.window;
        corner.row = corner.row < product.m ? corner.row : 0; /* its sums are never stored */
        uint32_t pixel = window.first_pixel + offset_of(product.matrices[ROLE_A], corner);
        const int q = pixels_across.take_from(pixel), p = pixels_down.take_from(pixel);
        return {q * (int)window.conv.stride[1] - (int)window.conv.padding[1],
                p * (int)window.conv.stride[0] - (int)window.conv.padding[0], (int)pixel};
    }
};

/* Each line of these that a block reads is a miss in the constant cache, so what all read lies
 * together. */
struct HopperJob {
    CUtensorMap a_map, b_map;
    Delivery delivery;
    tile_job job;
    TileOrder order; /* of whole clusters' tiles */
    Loading a, b;
    int cluster_shift, steps; /* a cluster has 1 << CLUSTER_SHIFT blocks */
    Divisor slices;
    RingLayout layout;
    int ahead; /* so many stages past the one being filled are brought to L2 */
    bool staggers, has_window;
    WindowDivisors windows;
};

/* This block's part of the unit of work with that INDEX. */
template <int M>
static DEVICE Tile own_tile(const HopperJob &p, uint32_t index)
{
    const cluster cluster = p.job.schedule.cluster;
    const Member member(cluster);
    Tile tile = p.order.tile(p.job, index);
    tile.number = tile.number * member.blocks + (blockIdx.x & (member.blocks - 1));
    tile.column = tile.column * cluster.across + member.across;
    tile.corner.row += member.down * M;
    tile.corner.col += member.across * p.job.schedule.width;
    return tile;
}

/* An instruction's width is part of its code, so BODY gets that of TILE as a constant, rounded up
 * to a multiple of UNIT. */
template <int MOST, int LEAST = WIDTH_UNIT, int UNIT = WIDTH_UNIT, typename Body>
static DEVICE void with_width(const Tile &tile, Body body)
{
    constexpr int MIDDLE = (LEAST + MOST) / (2 * UNIT) * UNIT;
    if constexpr (LEAST == MOST)
        body(std::integral_constant<int, MOST>());
    else if (tile.width <= MIDDLE)
        with_width<MIDDLE, LEAST, UNIT>(tile, body);
    else
        with_width<MOST, MIDDLE + UNIT, UNIT>(tile, body);
}

static DEVICE uint32_t first_unit(const HopperJob &p)
{
    return (uint32_t)p.order.first + (blockIdx.x >> p.cluster_shift);
}

/* In steps. Slices take them in turn, so that blocks which run together read neighbouring memory.
 */
static DEVICE int depth_of(const HopperJob &p, uint32_t index)
{
    if (index < (uint32_t)p.order.whole)
        return p.steps;
    return (int)p.slices.divide(p.steps - 1 - p.order.slice_of(index)) + 1;
}

/* Call VISIT with the index and the depth of each of this block's units. */
template <typename Visit>
static DEVICE void each_unit(const HopperJob &p, Visit visit)
{
    for (uint32_t i = first_unit(p); i < (uint32_t)p.order.end; i += gridDim.x >> p.cluster_shift)
        visit(i, depth_of(p, i));
}

#endif
