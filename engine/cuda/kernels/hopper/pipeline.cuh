/* The ring of shared-memory stages between a block's producer and its consumers. A stage holds a
 * tile of A and one of B, SWIZZLE_BYTES deep. Its `full` barrier counts the bytes that land in it,
 * and its `empty` barrier the consumer warps, of the whole cluster, that have finished with it. */
#ifndef ENGINE_CUDA_KERNELS_HOPPER_PIPELINE_CUH
#define ENGINE_CUDA_KERNELS_HOPPER_PIPELINE_CUH

#include "engine/cuda/kernels/hopper/wgmma.cuh"

/* Results leave through two boxes, of a warp's 16 rows, for each consumer warp. */
constexpr int OUTBOX_BYTES = 16 * SWIZZLE_BYTES, OUTBOXES = 2;

/* A block's shared memory: the stages, the outboxes, then the barriers. A's tile may be shorter
 * than the rows that wgmma reads, which then come from B's tile and go to sums that nobody stores.
 */
struct RingLayout {
    int a_bytes, stage_bytes, stages;
    int barriers_at, bytes;

    RingLayout(int a_lines, int b_lines, int consumer_warps, int budget_bytes, int most_stages)
        : a_bytes(a_lines * SWIZZLE_BYTES), stage_bytes((a_lines + b_lines) * SWIZZLE_BYTES)
    {
        const int outbox_bytes = consumer_warps * OUTBOXES * OUTBOX_BYTES;
        stages = (int)min_i64((budget_bytes - outbox_bytes) / (stage_bytes + 16), most_stages);
        barriers_at = stages * stage_bytes + outbox_bytes;
        bytes = barriers_at + stages * 16;
    }
};

struct Ring : RingLayout {
    uint32_t base; /* of shared memory, a multiple of 1024 as the swizzle needs */
    int cluster;
    int stage = 0, phase = 0;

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
        return base + barriers_at + which * 16;
    }

    DEVICE uint32_t empty(int which) const
    {
        return full(which) + 8;
    }

    /* For every thread of the cluster. */
    DEVICE void init(int consumer_warps) const
    {
        if (threadIdx.x < stages) {
            barrier_init(full(threadIdx.x), 1);
            barrier_init(empty(threadIdx.x), consumer_warps * cluster);
        }
        __syncthreads();
        if (cluster > 1)
            cluster_publish_barriers();
    }

    DEVICE int advance()
    {
        const int taken = stage;
        if (++stage == stages) {
            stage = 0;
            phase ^= 1;
        }
        return taken;
    }

    /* Producer: wait for the next stage to be free. At first they all are. */
    DEVICE int await_empty()
    {
        barrier_wait(empty(stage), phase ^ 1);
        return advance();
    }

    /* Consumer: wait for the next stage's tiles. */
    DEVICE int await_full()
    {
        barrier_wait(full(stage), phase);
        return advance();
    }

    /* Consumer warp: tell every producer that writes to this stage. */
    DEVICE void release(int which) const
    {
        if (threadIdx.x % WARP < cluster)
            barrier_arrive(empty(which), threadIdx.x % WARP);
    }
};

#endif
