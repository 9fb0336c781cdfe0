/* The ring of shared-memory stages between a block's producers and its consumers. A stage holds a
 * tile of A and one of B, as a rule SWIZZLE_BYTES deep. Its `full` barrier counts the bytes that
 * land in it, and its `empty` barrier the consumer warps that have finished with it, in all the
 * blocks that this one loads for. */
#ifndef ENGINE_CUDA_KERNELS_HOPPER_PIPELINE_CUH
#define ENGINE_CUDA_KERNELS_HOPPER_PIPELINE_CUH

#include "engine/cuda/kernels/hopper/wgmma.cuh"

/* One thread is too slow at issuing loads, so the warps of a warpgroup fill stages in turn. */
constexpr int PRODUCERS = WARPGROUP / WARP, LEAST_STAGES = PRODUCERS;
constexpr int BARRIER_BYTES = 8;

/* Results leave through two boxes, of a warp's 16 rows, for each consumer warp. */
constexpr int OUTBOX_BYTES = 16 * SWIZZLE_BYTES, OUTBOXES = 2;

/* A block's shared memory: the stages, the outboxes, then the barriers. A tile may be shorter than
 * the lines that a loop reads, which then come from what follows and go to sums that nobody stores.
 */
struct RingLayout {
    int a_bytes, stage_bytes, stages;
    int barriers_at, bytes;

    RingLayout() = default;

    RingLayout(int a_bytes, int b_bytes, int consumer_warps, int budget_bytes, int64_t most_stages)
        : a_bytes(a_bytes), stage_bytes(a_bytes + b_bytes)
    {
        const int outbox_bytes = consumer_warps * OUTBOXES * OUTBOX_BYTES;
        stages = (int)min_i64((budget_bytes - outbox_bytes - PRODUCERS * BARRIER_BYTES) /
                                  (stage_bytes + 2 * BARRIER_BYTES),
                              min_i64(max_i64(most_stages, LEAST_STAGES), WARP));
        barriers_at = stages * stage_bytes + outbox_bytes;
        bytes = barriers_at + stages * 2 * BARRIER_BYTES + PRODUCERS * BARRIER_BYTES;
    }
};

/* A block's place in its cluster, where ranks run down first. That has at most 4 down and 8 in all.
 */
struct Member {
    int blocks, down, across;
    uint32_t row_ranks, column_ranks; /* a bit for each block that has the same A, or the same B */

    DEVICE Member(cluster cluster) : blocks(cluster.down * cluster.across)
    {
        const int rank = blockIdx.x & (blocks - 1);
        down = rank & (cluster.down - 1);
        across = rank >> cluster.down / 2;
        const uint32_t top_ranks = cluster.down == 1 ? 0xff : cluster.down == 2 ? 0x55 : 0x11;
        row_ranks = (top_ranks & ((1 << blocks) - 1)) << down;
        column_ranks = ((1 << cluster.down) - 1) << (rank - down);
    }
};

struct Ring : RingLayout {
    uint32_t base;  /* of shared memory, a multiple of 1024 as the swizzle needs */
    uint32_t peers; /* a bit for each rank that shares loads with this block, and for itself */
    int arrivals;   /* that free a stage */
    bool staggers;  /* the consumer warpgroups have yet to get out of step, for several rounds */
    int stage = 0;
    uint32_t laps = 0;
    bool is_full = false; /* the next stage is known to be */

    DEVICE uint32_t a_tile(int which) const
    {
        return base + which * stage_bytes;
    }

    DEVICE uint32_t b_tile(int which) const
    {
        return a_tile(which) + a_bytes;
    }

    DEVICE uint32_t outboxes(int warp) const
    {
        return a_tile(stages) + warp * OUTBOXES * OUTBOX_BYTES;
    }

    DEVICE uint32_t full(int which) const
    {
        return base + barriers_at + which * 2 * BARRIER_BYTES;
    }

    DEVICE uint32_t empty(int which) const
    {
        return full(which) + BARRIER_BYTES;
    }

    /* Of the producer that fills this stage on the first lap. */
    DEVICE uint32_t turn(uint32_t which) const
    {
        return full(stages) + which % PRODUCERS * BARRIER_BYTES;
    }

    /* For every thread of the cluster. So many FILLERS arrive when a stage is full. */
    DEVICE void init(int warp, int consumer_warps, int fillers, bool is_clustered) const
    {
        if (warp < consumer_warps && elect_one()) {
#pragma unroll 1
            for (int which = warp; which < stages; which += consumer_warps) {
                barrier_init(full(which), fillers);
                barrier_init(empty(which), arrivals);
            }
            if (warp < PRODUCERS)
                barrier_init(turn(warp), 1);
        }
        __syncthreads();
        if (is_clustered)
            cluster_publish_barriers();
    }

    DEVICE int before(int which) const
    {
        return (which ? which : stages) - 1;
    }

    DEVICE int advance(int count)
    {
        const int taken = stage;
        stage += count;
        if (stage >= stages) {
            stage -= stages;
            laps++;
        }
        return taken;
    }

    /* Past so many that a Cursor has been through. */
    DEVICE void skip(uint32_t count)
    {
        laps += (stage + count) / stages;
        stage = (stage + count) % stages;
    }

    /* Producer: whether it has yet to fill a stage. */
    DEVICE bool is_first_turn() const
    {
        return laps == 0 && stage < PRODUCERS;
    }

    /* Producer: wait for its next stage to be free. At first they all are. */
    DEVICE int await_empty()
    {
        barrier_wait(empty(stage), ~laps & 1);
        return advance(PRODUCERS);
    }

    /* The same, to fill it. Taking the first lap's in order lets the first one's data arrive ahead
     * of the others'. */
    DEVICE int await_turn()
    {
        const uint32_t own = stage;
        if (laps == 0) {
            if (own > 0)
                barrier_wait(turn(own), (own - 1) / PRODUCERS & 1);
            barrier_arrive(turn(own + 1));
        }
        return await_empty();
    }

    /* Consumer: wait for the next stage's tiles. Asking takes time, so it asks a step ahead. */
    DEVICE int await_full()
    {
        if (!is_full)
            barrier_wait(full(stage), laps & 1);
        const int taken = advance(1);
        is_full = barrier_has_passed(full(stage), laps & 1);
        return taken;
    }

    /* Consumer warp: tell every producer that writes to this stage. */
    DEVICE void release(int which) const
    {
        arrive_at_peers(empty(which));
    }

    DEVICE void arrive_at_peers(uint32_t barrier) const
    {
        if (peers >> threadIdx.x % WARP & 1)
            barrier_arrive(barrier, threadIdx.x % WARP);
    }
};

/* Goes through a ring's stages in fewer instructions, for loops that are short of them. */
struct Cursor {
    const Ring &ring;
    uint32_t tile, full, parity;

    DEVICE Cursor(const Ring &ring)
        : ring(ring), tile(ring.a_tile(ring.stage)), full(ring.full(ring.stage)),
          parity(ring.laps & 1)
    {
    }

    DEVICE uint32_t empty() const
    {
        return full + BARRIER_BYTES;
    }

    DEVICE void release() const
    {
        ring.arrive_at_peers(empty());
    }

    DEVICE void advance()
    {
        const bool wraps = full == ring.full(ring.stages - 1);
        tile = wraps ? ring.a_tile(0) : tile + ring.stage_bytes;
        full = wraps ? ring.full(0) : full + 2 * BARRIER_BYTES;
        parity ^= wraps;
    }
};

#endif
