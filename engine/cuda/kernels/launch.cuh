/* Launching a kernel so that, from Hopper on, its start overlaps the end of the one before it. */
#ifndef ENGINE_CUDA_KERNELS_LAUNCH_CUH
#define ENGINE_CUDA_KERNELS_LAUNCH_CUH

#include <atomic>

#include "engine/base/arith.h"
#include "engine/cuda/kernels/kernels.h"

#define DEVICE __device__ __forceinline__
#define UNROLLED(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

/* For large lambdas: a real call anywhere in a kernel serialises its wgmma. */
#define INLINED __attribute__((always_inline))

constexpr int WARP = 32;

template <typename T>
static DEVICE T &shared_at(uint32_t address)
{
    return *(T *)__cvta_shared_to_generic(address);
}

/* VALUE, made to look new at each use. Otherwise an epilogue's many addresses are computed ahead
 * of the main loop, and take the registers that it needs. */
static DEVICE int64_t unhoisted(int64_t value)
{
    asm volatile("" : "+l"(value));
    return value;
}

/* Every kernel calls this before it touches memory that earlier ones may use. */
static DEVICE void await_earlier_kernels()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

struct Grid {
    int64_t blocks;
    int threads;
    int shared_bytes = 0;
    int cluster = 1;
};

/* Let KERNEL have GRID's shared memory, and on a card that is held to another's, pad that. */
template <auto KERNEL>
static cudaError_t prepare_shared(const device *device, Grid &grid)
{
    const bool is_held = device->withheld_bytes > 0;
    static std::atomic_int static_bytes{-1}; /* a failure, such as a full card, is tried again */
    if ((grid.shared_bytes > 0 || is_held) && static_bytes < 0) {
        cudaFuncAttributes attributes = {};
        cudaError_t failure = is_held ? cudaFuncGetAttributes(&attributes, KERNEL) : cudaSuccess;
        if (failure == cudaSuccess)
            failure = cudaFuncSetAttribute(KERNEL, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                           device->shared_bytes + device->withheld_bytes -
                                               (int)attributes.sharedSizeBytes);
        if (failure != cudaSuccess)
            return failure;
        static_bytes = (int)attributes.sharedSizeBytes;
    }
    if (is_held)
        grid.shared_bytes = device_padded_bytes(device, static_bytes, grid.shared_bytes);
    return grid.shared_bytes < 0 ? cudaErrorLaunchOutOfResources : cudaSuccess;
}

template <auto KERNEL, typename... Arguments>
static cudaError_t launch(const target *target, Grid grid, const Arguments &...arguments)
{
    const cudaError_t failure = prepare_shared<KERNEL>(target->device, grid);
    if (failure != cudaSuccess)
        return failure;
    if (grid.blocks > INT32_MAX)
        return cudaErrorInvalidConfiguration;

    cudaLaunchAttribute attributes[2] = {};
    attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[0].val.programmaticStreamSerializationAllowed = 1;
    attributes[1].id = cudaLaunchAttributeClusterDimension;
    attributes[1].val.clusterDim = {(unsigned)grid.cluster, 1, 1};

    cudaLaunchConfig_t config = {};
    config.gridDim = (unsigned)grid.blocks;
    config.blockDim = grid.threads;
    config.dynamicSmemBytes = grid.shared_bytes;
    config.stream = target->stream;
    /* Code for an earlier card would not wait. */
    const bool overlaps = target->device->code_capability >= 90;
    config.attrs = attributes + !overlaps;
    config.numAttrs = overlaps + (grid.cluster > 1);
    return cudaLaunchKernelEx(&config, KERNEL, arguments...);
}

#endif
