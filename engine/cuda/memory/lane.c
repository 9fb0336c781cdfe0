#include "engine/cuda/memory/lane.h"

#include <assert.h>

#include "engine/cuda/plan/choice.h"

#define ALIGNMENT 256

cudaError_t lane_init(struct lane *lane, const struct device *device, int64_t scratch_bytes)
{
    lane->target.device = device;
    lane->scratch_bytes = scratch_bytes;

    int ordinal = 0;
    int same_addresses = 0;
    CUDA_TRY(cudaGetDevice(&ordinal));
    CUDA_TRY(cudaDeviceGetAttribute(&same_addresses, cudaDevAttrCanUseHostPointerForRegisteredMem,
                                    ordinal));
    lane->reaches_host = same_addresses;

    int lowest = 0;
    int highest = 0;
    CUDA_TRY(cudaDeviceGetStreamPriorityRange(&lowest, &highest));
    CUDA_TRY(cudaStreamCreateWithPriority(&lane->target.stream, cudaStreamNonBlocking,
                                          lane->urgent ? highest : lowest));
    const size_t arrival_bytes = sizeof *lane->arrivals * ARRIVALS_PER_TILE * MOST_ADDED_TILES;
    CUDA_TRY(cudaMalloc((void **)&lane->arrivals, arrival_bytes));
    CUDA_TRY(cudaMemsetAsync(lane->arrivals, 0, arrival_bytes, lane->target.stream));
    return cudaMalloc((void **)&lane->scratch, (size_t)scratch_bytes);
}

void lane_fini(struct lane *lane)
{
    if (!lane->target.stream)
        return;
    cudaFree(lane->scratch);
    cudaFree(lane->arrivals);
    cudaStreamDestroy(lane->target.stream);
}

cudaError_t lane_allocate(struct lane *lane, int64_t bytes, void **data)
{
    if (lane->is_capturing)
        return cudaErrorStreamCaptureUnsupported;
    if (bytes > INT64_MAX - ALIGNMENT)
        return cudaErrorMemoryAllocation;
    return cudaMallocAsync(data, (size_t)round_up(max_i64(bytes, 1), ALIGNMENT),
                           lane->target.stream);
}

cudaError_t lane_trim_pool(const struct lane *lane)
{
    int ordinal = 0;
    cudaMemPool_t pool = NULL;
    CUDA_TRY(cudaStreamSynchronize(lane->target.stream));
    CUDA_TRY(cudaGetDevice(&ordinal));
    CUDA_TRY(cudaDeviceGetMemPool(&pool, ordinal));
    return cudaMemPoolTrimTo(pool, 0);
}

cudaError_t lane_borrow(struct lane *lane, int64_t bytes, char **data)
{
    if (bytes <= lane->scratch_bytes - lane->scratch_used) {
        *data = lane->scratch + lane->scratch_used;
        lane->scratch_used += round_up(bytes, ALIGNMENT);
        return cudaSuccess;
    }
    assert(lane->loan_count < LANE_MOST_LOANS);
    CUDA_TRY(lane_allocate(lane, bytes, &lane->loans[lane->loan_count]));
    *data = lane->loans[lane->loan_count++];
    return cudaSuccess;
}

void lane_recycle(struct lane *lane)
{
    lane_rewind(lane, (struct lane_mark){0});
}

struct lane_mark lane_mark(const struct lane *lane)
{
    return (struct lane_mark){lane->scratch_used, lane->loan_count};
}

void lane_rewind(struct lane *lane, struct lane_mark mark)
{
    while (lane->loan_count > mark.loan_count)
        cudaFreeAsync(lane->loans[--lane->loan_count], lane->target.stream);
    lane->scratch_used = mark.scratch_used;
}
