#include "engine/cuda/open.h"

#include <stdlib.h>
#include <string.h>

#include "engine/base/arith.h"
#include "engine/cuda/memory/lane.h"

#define LEAST_CAPABILITY 75

struct attributes {
    int clock_khz, memory_khz, f64_ratio, has_pools;
};

static cudaError_t ask(int ordinal, struct cudaDeviceProp *properties, struct attributes *card)
{
    CUDA_TRY(cudaSetDevice(ordinal));
    CUDA_TRY(cudaGetDeviceProperties(properties, ordinal));
    CUDA_TRY(cudaDeviceGetAttribute(&card->clock_khz, cudaDevAttrClockRate, ordinal));
    CUDA_TRY(cudaDeviceGetAttribute(&card->memory_khz, cudaDevAttrMemoryClockRate, ordinal));
    CUDA_TRY(cudaDeviceGetAttribute(&card->f64_ratio, cudaDevAttrSingleToDoublePrecisionPerfRatio,
                                    ordinal));
    return cudaDeviceGetAttribute(&card->has_pools, cudaDevAttrMemoryPoolsSupported, ordinal);
}

cudaError_t device_keep_memory(int ordinal, int64_t memory_bytes, bool is_busy)
{
    cudaMemPool_t pool = NULL;
    uint64_t bytes = is_busy ? UINT64_MAX : (uint64_t)memory_bytes / 4;
    CUDA_TRY(cudaDeviceGetDefaultMemPool(&pool, ordinal));
    return cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &bytes);
}

/* The driver loads code, and compiles PTX, only when a kernel is first launched. */
static cudaError_t probe(struct device *device)
{
    int *answer = NULL;
    CUDA_TRY(cudaMalloc((void **)&answer, sizeof *answer));
    cudaError_t failure = launch_probe(answer, &(struct target){.device = device});
    if (failure == cudaSuccess)
        failure =
            cudaMemcpy(&device->code_capability, answer, sizeof *answer, cudaMemcpyDeviceToHost);
    cudaFree(answer);
    return failure;
}

static const char *remedy(cudaError_t failure)
{
    if (failure == cudaErrorUnsupportedPtxVersion)
        return ": update the driver, or build for this card";
    return failure == cudaErrorNoKernelImageForDevice ? ": build for this card" : "";
}

enum status device_open(int ordinal, struct device *device, struct cudaDeviceProp *properties,
                        struct error *error)
{
    struct attributes card = {0};
    cudaError_t failure = ask(ordinal, properties, &card);
    if (failure == cudaSuccess && card.has_pools)
        failure = device_keep_memory(ordinal, (int64_t)properties->totalGlobalMem, false);
    if (failure != cudaSuccess)
        return error_from_cuda(error, STATUS_UNSUPPORTED, failure);
    const int64_t memory_rate = 2L * card.memory_khz * properties->memoryBusWidth / 8;
    const int clock_khz = (int)max_i64(card.clock_khz, 1);
    *device = (struct device){.capability = 10 * properties->major + properties->minor,
                              .multiprocessors = properties->multiProcessorCount,
                              .shared_bytes = (int)properties->sharedMemPerBlockOptin,
                              .memory_bytes_per_clock = (int)max_i64(memory_rate / clock_khz, 1),
                              .clock_khz = clock_khz,
                              .memory_mib = (int)(properties->totalGlobalMem >> 20)};

    const char *name = properties->name;
    if (device->capability < LEAST_CAPABILITY)
        return error_set(error, STATUS_UNSUPPORTED, NULL,
                         "CUDA: %s is sm_%d, and the kernels need sm_%d or later", name,
                         device->capability, LEAST_CAPABILITY);
    if (!card.has_pools)
        return error_set(error, STATUS_UNSUPPORTED, NULL,
                         "CUDA: the driver has no memory pools (cudaMallocAsync) for %s", name);
    failure = probe(device);
    if (failure != cudaSuccess)
        return error_set(error, STATUS_UNSUPPORTED, NULL,
                         "CUDA: cannot run a kernel on %s (sm_%d): %s (%s)%s", name,
                         device->capability, cudaGetErrorString(failure), cudaGetErrorName(failure),
                         remedy(failure));
    device_set_rates(device, card.f64_ratio, strstr(name, "GeForce") != NULL);

    const char *other = getenv("GEMMD_CUDA_AS");
    struct error refusal;
    if (other && *other && device_hold_to(device, other, &refusal) != STATUS_OK)
        return error_set(error, refusal.status, NULL, "GEMMD_CUDA_AS: %s", refusal.message);
    return STATUS_OK;
}
