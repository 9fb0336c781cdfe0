/* The CUDA back end: one worker thread that starts tasks and watches them end. It polls while any
 * is in flight, which answers sooner than any of CUDA's ways to sleep. */
#include "engine/runtime/backend.h"

#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "engine/cuda/dispatcher.h"
#include "engine/cuda/open.h"
#include "engine/cuda/plan/catalog.h"
#include "engine/cuda/plan/estimate.h"

/* At once. Meanwhile no other thread can map memory. */
#define POPULATED_BYTES (2 << 20)

struct cuda {
    int ordinal;
    struct device device;
    struct block_cache block_cache;
    struct dispatcher dispatcher;
    cudaStream_t housekeeping;
    pthread_t worker;
    const char *kernel_names[TILE_KERNEL_COUNT + 2];
};

static void *work(void *state)
{
    struct cuda *cuda = state;
    cudaSetDevice(cuda->ordinal);
    while (queue_wait(cuda->dispatcher.queue)) {
        bool keeps_all = false;
        for (int64_t idle_ns = clock_ns();; sched_yield()) {
            if (keeps_all != (cuda->dispatcher.busy_count > 0)) {
                keeps_all = !keeps_all;
                device_keep_memory(cuda->ordinal, (int64_t)cuda->device.memory_mib << 20,
                                   keeps_all);
            }
            if (dispatcher_tend(&cuda->dispatcher))
                idle_ns = clock_ns();
            else if (clock_ns() - idle_ns > BUSY_POLL_NS)
                break;
        }
    }
    return NULL;
}

static cudaError_t open_runners(struct cuda *cuda)
{
    CUDA_TRY(cudaStreamCreateWithFlags(&cuda->housekeeping, cudaStreamNonBlocking));
    return dispatcher_init(&cuda->dispatcher);
}

static enum status open_device(struct cuda *cuda, struct engine_info *info, struct error *error)
{
    struct cudaDeviceProp properties;
    if (device_open(cuda->ordinal, &cuda->device, &properties, error) != STATUS_OK)
        return error->status;
    const cudaError_t failure = open_runners(cuda);
    if (failure != cudaSuccess)
        return error_from_cuda(error, STATUS_UNSUPPORTED, failure);

    int named = 0;
    for (int i = 0; i < TILE_KERNEL_COUNT; i++) {
        if (kernel_runs_on(&tile_kernels[i], &cuda->device))
            cuda->kernel_names[named++] = tile_kernels[i].name;
    }
    if (cuda->device.rates.int8)
        cuda->kernel_names[named] = RESIDUES_KERNEL;
    for (enum operation_kind kind = 0; kind < OPERATION_COUNT; kind++)
        info->supports[kind] = cuda_supports(kind);
    info->supports[OPERATION_LAPACK] = cuda->dispatcher.solver != NULL;
    info->backend = "cuda";
    snprintf(info->device_name, sizeof info->device_name, "%s", properties.name);
    info->memory_bytes = (int64_t)properties.totalGlobalMem;
    info->kernels = cuda->kernel_names;
    for (enum rate_kind kind = 0; kind < RATE_COUNT; kind++)
        info->rates[kind] = peak_flops_per_s(&cuda->device, kind);
    return STATUS_OK;
}

static void cuda_free(struct cuda *cuda)
{
    cusolver_free(cuda->dispatcher.solver);
    dispatcher_fini(&cuda->dispatcher);
    for (int i = 0; i < cuda->block_cache.count; i++)
        cudaFree(cuda->block_cache.blocks[i].storage);
    pthread_mutex_destroy(&cuda->block_cache.lock);
    if (cuda->housekeeping)
        cudaStreamDestroy(cuda->housekeeping);
    free(cuda);
}

static enum status cuda_open(const struct engine_options *options, struct queue *queue,
                             struct engine_info *info, void **state, struct error *error)
{
    struct cuda *cuda = calloc(1, sizeof *cuda);
    if (!cuda)
        return error_set(error, STATUS_NO_MEMORY, NULL, "out of memory");
    cuda->ordinal = options->device;
    cuda->dispatcher.device = &cuda->device;
    cuda->dispatcher.queue = queue;
    cuda->dispatcher.block_cache = &cuda->block_cache;
    cuda->dispatcher.solver = cusolver_new(cuda->ordinal, &cuda->device, options->lapack_library);
    pthread_mutex_init(&cuda->block_cache.lock, NULL);

    if (open_device(cuda, info, error) == STATUS_OK) {
        if (pthread_create(&cuda->worker, NULL, work, cuda) == 0) {
            *state = cuda;
            return STATUS_OK;
        }
        error_set(error, STATUS_NO_MEMORY, NULL, "cannot start the CUDA worker thread");
    }
    cuda_free(cuda);
    return error->status;
}

static void cuda_close(void *state)
{
    struct cuda *cuda = state;
    pthread_join(cuda->worker, NULL);
    cuda_free(cuda);
}

static void *cuda_keep(void *state, void *storage, int64_t bytes)
{
    struct cuda *cuda = state;
    return block_cache_give(&cuda->block_cache, storage, bytes);
}

static void cuda_release(void *state, void *storage, int64_t bytes)
{
    const struct cuda *cuda = state;
    (void)bytes;
    cudaSetDevice(cuda->ordinal);
    cudaFreeAsync(storage, cuda->housekeeping);
    /* The pool returns what it holds above its threshold only when a stream is synchronised. */
    cudaStreamSynchronize(cuda->housekeeping);
}

static bool cuda_pin(void *state, void *base, int64_t bytes)
{
    const struct cuda *cuda = state;
    /* No kernel can be launched while the driver pins, so it should find the pages there. */
    for (int64_t done = 0; done < bytes; done += POPULATED_BYTES)
        madvise((char *)base + done, (size_t)min_i64(POPULATED_BYTES, bytes - done),
                MADV_POPULATE_WRITE);
    return cudaSetDevice(cuda->ordinal) == cudaSuccess &&
           cudaHostRegister(base, (size_t)bytes, cudaHostRegisterDefault) == cudaSuccess;
}

static void cuda_unpin(void *state, void *base)
{
    const struct cuda *cuda = state;
    cudaSetDevice(cuda->ordinal);
    cudaHostUnregister(base);
}

const struct backend cuda_backend = {.open = cuda_open,
                                     .close = cuda_close,
                                     .keep = cuda_keep,
                                     .release = cuda_release,
                                     .pin = cuda_pin,
                                     .unpin = cuda_unpin};
