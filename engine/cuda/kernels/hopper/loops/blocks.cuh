/* The block scales of a tile's steps. Loads within a loop of wgmma would hold it up, so each warp
 * fetches those of many steps at once, one for each lane, and keeps them in its outboxes, which are
 * idle meanwhile. */
#ifndef ENGINE_CUDA_KERNELS_HOPPER_LOOPS_BLOCKS_CUH
#define ENGINE_CUDA_KERNELS_HOPPER_LOOPS_BLOCKS_CUH

#include "engine/cuda/kernels/hopper/kernel.cuh"

/* A warp's rows, and its quads, each of which has two of those. */
constexpr int WARP_ROWS = 16, QUADS = WARP / QUAD;

/* For a SIDE that is a power of two, or that no index reaches. */
static DEVICE int shift_of(uint32_t side)
{
    return 32 - __clz(side - 1);
}

/* A Block is what the lanes of a quad need for a step. */
template <typename Block>
struct KeptBlocks {
    static_assert(QUADS * WARP * sizeof(Block) <= OUTBOXES * OUTBOX_BYTES);

    const tile_job &job;
    const Tile &tile;
    const uint32_t outboxes;
    const int step_k;
    const int shift;        /* two adjacent steps that make one SCALED_STEP share a lane */
    const int first, count; /* among the tile's DEPTH steps */

    DEVICE KeptBlocks(const tile_job &job, const Tile &tile, uint32_t outboxes, int step_k,
                      int first, int depth)
        : job(job), tile(tile), outboxes(outboxes), step_k(step_k),
          shift(step_k < SCALED_STEP && tile.slices == 1), first(first),
          count(min(depth - first, WARP << shift))
    {
    }

    /* Begin to load the lane's BITS from a PART of ROLE, for COUNT lines that are APART from LINE
     * on. Each is in a block of its own, or all are in one. */
    template <role ROLE, int APART, int COUNT>
    DEVICE void load(role role, uint32_t line, uint32_t (&bits)[COUNT]) const
    {
        const product &product = job.product;
        const matrix part =
            ROLE == ROLE_A ? product.matrices[role] : matrix_transposed(product.matrices[role]);
        const scaling scaling =
            ROLE == ROLE_A ? product.scalings[ROLE] : scaling_transposed(product.scalings[ROLE]);
        const uint32_t step =
            (first + min((int)threadIdx.x % WARP << shift, count - 1)) * tile.slices + tile.slice;
        const uint32_t block =
            ((uint32_t)scaling.first[1] + step * step_k) >> shift_of(block_side(scaling, 1));
        const int64_t size = ROLE == ROLE_A ? product.m : product.n;
        const uint32_t side = block_side(scaling, 0), own = min_i64(line, size - 1);
        const Place start = {tile.corner.outer, tile.corner.inner,
                             ((uint32_t)scaling.first[0] + own) >> shift_of(side), block};
        const int lines_left = (int)(size - own);
        const auto as = [&](auto type) INLINED {
            const auto *next = (const decltype(type) *)part.data + offset_of(part, start);
            const int64_t stride = side == APART ? part.row_stride : 0;
            UNROLLED (i, COUNT) {
                bits[i] = APART * i < lines_left ? load_part(next) : 0;
                next += stride;
            }
        };
        const int bytes = dtype_bytes(part.dtype);
        bytes == 4 ? as(uint32_t()) : bytes == 2 ? as(uint16_t()) : as(uint8_t());
    }

    /* Spread over the banks. */
    DEVICE Block &at(uint32_t quad, uint32_t step) const
    {
        return shared_at<Block>((outboxes + quad * (WARP + 1) * (uint32_t)sizeof(Block)) ^
                                step * (uint32_t)sizeof(Block));
    }

    /* Keep what MAKE gives for each quad, in the lane's step. */
    template <typename Make>
    DEVICE void keep(Make make) const
    {
        tma_await_stores<0>();
        __syncwarp();
        UNROLLED (quad, QUADS)
            at(quad, unhoisted(threadIdx.x % WARP)) = make(quad);
        __syncwarp();
    }

    /* The one past the last may be asked for, in vain. */
    DEVICE const Block &operator[](int step) const
    {
        return at(threadIdx.x % WARP / QUAD, (uint32_t)step >> shift & (WARP - 1));
    }
};

#endif
