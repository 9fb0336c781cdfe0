/* The ring of shared-memory stages between a block's producer and its consumers. A stage holds a
 * tile of A and one of B, SWIZZLE_BYTES deep. Its `full` barrier counts the bytes that land in it,
 * and its `empty` barrier the consumer warps, of the whole cluster, that have finished with it. */
#ifndef ENGINE_CUDA_KERNELS_HOPPER_PIPELINE_CUH
#define ENGINE_CUDA_KERNELS_HOPPER_PIPELINE_CUH

#include "engine/cuda/kernels/hopper_wgmma.cuh"

constexpr int HOPPER_SHARED_BYTES = 227 * 1024;
/* Results leave through two boxes, of a warp's 16 rows, for each consumer warp. */
constexpr int OUTBOX_BYTES = 16 * SWIZZLE_BYTES, OUTBOXES = 2;

template <int M, int N>
struct Ring {
    static constexpr int CONSUMER_WARPS = M / 16;
    static constexpr int A_BYTES = M * SWIZZLE_BYTES, STAGE_BYTES = (M + N) * SWIZZLE_BYTES;
    static constexpr int ALL_OUTBOX_BYTES = CONSUMER_WARPS * OUTBOXES * OUTBOX_BYTES;
    static constexpr int STAGES = (HOPPER_SHARED_BYTES - ALL_OUTBOX_BYTES) / (STAGE_BYTES + 16);
    static constexpr int BARRIERS_AT = STAGES * STAGE_BYTES + ALL_OUTBOX_BYTES;
    static constexpr int SHARED_BYTES = BARRIERS_AT + STAGES * 16;

    uint32_t base; /* of shared memory, a multiple of 1024 as the swizzle needs */
    int cluster;
    int stage = 0, phase = 0;

    DEVICE uint32_t a_tile(int which) const
    {
        return base + which * STAGE_BYTES;
    }

    DEVICE uint32_t b_tile(int which) const
    {
        return a_tile(which) + A_BYTES;
    }

    DEVICE uint32_t outboxes(int warp) const
    {
        return a_tile(STAGES) + warp * OUTBOXES * OUTBOX_BYTES;
    }

    DEVICE uint32_t full(int which) const
    {
        return base + BARRIERS_AT + which * 16;
    }

    DEVICE uint32_t empty(int which) const
    {
        return full(which) + 8;
    }

    /* For every thread of the cluster. */
    DEVICE void init() const
    {
        if (threadIdx.x < STAGES) {
            barrier_init(full(threadIdx.x), 1);
            barrier_init(empty(threadIdx.x), CONSUMER_WARPS * cluster);
        }
        __syncthreads();
        if (cluster > 1)
            cluster_publish_barriers();
    }

    DEVICE int advance()
    {
        const int taken = stage;
        if (++stage == STAGES) {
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
