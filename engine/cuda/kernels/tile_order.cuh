/* The order in which blocks take tiles. Blocks that run together cover a squarish part of D, so
 * that they share their operands in L2, and each band of rows turns back where the last ended. */
#ifndef ENGINE_CUDA_KERNELS_TILE_ORDER_CUH
#define ENGINE_CUDA_KERNELS_TILE_ORDER_CUH

#include <type_traits>

#include "engine/cuda/kernels/sweep.cuh"

/* One tile of D and one slice of K. */
struct Tile {
    Place corner; /* with groups, its inner index is that of the tile's matrix */
    int64_t first_k, depth;
    int slice, slices;
    int width;
    uint32_t column; /* of tiles */
    uint32_t number; /* among the sliced tiles */

    /* The corner in D, where a slice that is not added has a batch of its own. */
    DEVICE Place output(const tile_job &job) const
    {
        return {(job.schedule.adds_slices ? 0 : slice) * job.product.batch[0] + corner.outer,
                job.schedule.groups ? 0 : corner.inner, corner.row, corner.col};
    }
};

/* Division of numbers below 2^31 by a multiplication, since the card has no instruction for it. */
struct Divisor {
    uint32_t value, multiplier, shift = 0;

    Divisor(int64_t divisor = 1) : value((uint32_t)min_i64(divisor, INT32_MAX))
    {
        while (1ULL << shift < value)
            shift++;
        multiplier = (uint32_t)((((1ULL << shift) - value) << 32) / value + 1);
    }

    DEVICE uint32_t divide(uint32_t number) const
    {
        return (__umulhi(number, multiplier) + number) >> shift;
    }

    /* Divide NUMBER and return the remainder. */
    DEVICE uint32_t take_from(uint32_t &number) const
    {
        const uint32_t whole = number;
        number = divide(whole);
        return whole - number * value;
    }
};

/* Make TILE the one of that INDEX among the groups', which form no clusters. It gets its matrix
 * and, if it gathers its rows, no more width than they need. */
static DEVICE void fit_to_group(const schedule &schedule, uint32_t index, Tile &tile)
{
    const group_tile group = schedule.groups[index];
    tile.corner.inner = group.matrix;
    if (schedule.gathers)
        tile.width = (group.rows + WIDTH_UNIT - 1) / WIDTH_UNIT * WIDTH_UNIT;
}

/* Numbers the units of work: the whole tiles, then each slice of the others in turn. Launches of
 * more than INT32_MAX are refused, so 32 bits hold every index here. */
struct TileOrder {
    static constexpr int BAND_ROWS = 2048;

    int tile_m, tile_n;
    int64_t down, across, tiles, whole;
    int64_t first, end;      /* the units of this launch */
    Divisor band, last_band; /* their heights in tiles */
    Divisor per_band, per_matrix, sliced, inners;

    /* Spans begin where rounds of AT_ONCE units do. */
    TileOrder(const tile_job &job, int tile_m, int tile_n, int at_once)
        : tile_m(tile_m), tile_n(tile_n), down(ceil_div(job.product.m, tile_m)),
          across(ceil_div(job.product.n, tile_n)),
          tiles(down * across * job.product.batch[0] * job.product.batch[1]),
          whole(job.schedule.slices > 1 ? job.schedule.whole_tiles : tiles),
          first(ceil_div(whole, at_once) * job.part.span / job.part.spans * at_once),
          end(job.part.span + 1 < job.part.spans
                  ? ceil_div(whole, at_once) * (job.part.span + 1) / job.part.spans * at_once
                  : whole + (tiles - whole) * job.schedule.slices),
          band(BAND_ROWS / tile_m), last_band((down - 1) % band.value + 1),
          per_band(band.value * across), per_matrix(down * across),
          sliced(max_i64(tiles - whole, 1)), inners(job.product.batch[1])
    {
    }

    /* For a unit beyond the whole tiles. */
    DEVICE uint32_t slice_of(uint32_t index) const
    {
        return sliced.divide(index - (uint32_t)whole);
    }

    DEVICE Tile tile(const tile_job &job, uint32_t index) const
    {
        Tile tile = {};
        tile.slices = 1;
        tile.width = job.schedule.width;
        if (index >= (uint32_t)whole) {
            uint32_t slice = index - (uint32_t)whole;
            tile.number = sliced.take_from(slice);
            tile.slice = slice;
            tile.slices = job.schedule.slices;
            index = (uint32_t)whole + tile.number;
        }
        /* With few steps to a tile, these divisions would take longer than its products. */
        uint32_t row = index;
        if ((uint32_t)tiles > per_matrix.value) {
            row = per_matrix.take_from(index);
            tile.corner.inner = inners.take_from(index);
            tile.corner.outer = index;
        }
        if ((uint32_t)across > 1) {
            uint32_t band_index = row, column = per_band.take_from(band_index);
            const uint32_t top = band_index * band.value;
            const Divisor height = top + band.value < (uint32_t)down ? band : last_band;
            row = top + height.take_from(column);
            tile.column = band_index % 2 ? (uint32_t)across - 1 - column : column;
        }
        if (__builtin_expect(job.schedule.groups != nullptr, 0))
            fit_to_group(job.schedule, job.schedule.groups_are_columns ? tile.column : row, tile);
        tile.corner.row = (uint64_t)row * (uint32_t)tile_m;
        tile.corner.col = (uint64_t)tile.column * (uint32_t)tile_n;
        tile.first_k = tile.slice * job.schedule.slice_k;
        tile.depth = tile.slices > 1 ? min_i64(job.schedule.slice_k, job.product.k - tile.first_k)
                                     : job.product.k;
        return tile;
    }
};

/* await_earlier_kernels() for a tile kernel. Returns whether its gate is open. */
static DEVICE bool await_gate(const tile_job &job)
{
    await_earlier_kernels();
    return !job.part.gate || *job.part.gate;
}

/* The element of OPERAND at the start of TILE's slice and at POSITION along M (for B, N). */
template <typename T>
static DEVICE const T *operand_at(const tile_operand &operand, const Tile &tile, int64_t position)
{
    const int64_t within = operand.k_major ? position * operand.line_stride + tile.first_k
                                           : tile.first_k * operand.line_stride + position;
    return (const T *)operand.data + tile.corner.outer * operand.batch_strides[0] +
           tile.corner.inner * operand.batch_strides[1] + within;
}

/* Call BODY with two compile-time booleans: whether A and B are K-major. */
template <typename Body>
static DEVICE void with_majors(const tile_job &job, Body body)
{
    if (job.a.k_major && job.b.k_major)
        body(std::true_type(), std::true_type());
    else if (job.a.k_major)
        body(std::true_type(), std::false_type());
    else if (job.b.k_major)
        body(std::false_type(), std::true_type());
    else
        body(std::false_type(), std::false_type());
}

#endif
