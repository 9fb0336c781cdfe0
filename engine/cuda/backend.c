/* The CUDA back end: one worker thread that starts tasks on free lanes and watches them end. It
 * polls while any is in flight, which answers sooner than any of CUDA's ways to sleep. */
#include "engine/backend.h"

#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/cuda/catalog.h"
#include "engine/cuda/step.h"

#define LANES 4
#define LANE_SCRATCH_BYTES (32 << 20)

struct cuda {
    int ordinal;
    struct device device;
    struct queue *queue;
    struct lane lanes[LANES];
    struct task *running[LANES];
    cudaStream_t housekeeping;
    pthread_t worker;
    const char *kernel_names[TILE_KERNEL_COUNT + 1];
};

static void describe(struct error *error, enum status status, cudaError_t failure)
{
    error_set(error, status, NULL, "CUDA: %s (%s)", cudaGetErrorString(failure),
              cudaGetErrorName(failure));
}

static void start(struct lane *lane, struct task *task)
{
    for (; task->steps_done < task->step_count; task->steps_done++) {
        const cudaError_t failure = step_queue(lane, &task->steps[task->steps_done]);
        if (failure == cudaSuccess)
            continue;
        if (failure == cudaErrorInvalidConfiguration)
            error_set(&task->error, STATUS_TOO_LARGE, NULL,
                      "the request has more than 2^31 tiles: send fewer matrices at a time");
        else
            describe(&task->error,
                     failure == cudaErrorMemoryAllocation ? STATUS_NO_MEMORY : STATUS_INTERNAL,
                     failure);
        return;
    }
}

/* Finish TASK if LANE has drained. An error that a stream reports is sticky: the context is gone.
 */
static bool try_finish(struct lane *lane, struct task *task)
{
    const cudaError_t state = cudaStreamQuery(lane->target.stream);
    if (state == cudaErrorNotReady)
        return false;
    if (state != cudaSuccess) {
        describe(&task->error, STATUS_DEVICE_LOST, state);
        task->steps_done = 0;
    }
    task_finish(task);
    return true;
}

/* One look at every lane. Returns whether any is still busy. */
static bool tend_lanes(struct cuda *cuda)
{
    bool busy = false;
    for (int i = 0; i < LANES; i++) {
        struct task **task = &cuda->running[i];
        if (*task && try_finish(&cuda->lanes[i], *task))
            *task = NULL;
        if (!*task && !queue_is_empty(cuda->queue)) {
            *task = queue_take(cuda->queue, NULL, NULL);
            if (*task)
                start(&cuda->lanes[i], *task);
        }
        busy |= *task != NULL;
    }
    return busy;
}

static void *work(void *state)
{
    struct cuda *cuda = state;
    cudaSetDevice(cuda->ordinal);
    while (queue_wait(cuda->queue)) {
        while (tend_lanes(cuda))
            sched_yield();
    }
    return NULL;
}

static cudaError_t open_device(struct cuda *cuda, struct engine_info *info)
{
    struct cudaDeviceProp properties;
    CUDA_TRY(device_open(cuda->ordinal, &cuda->device, &properties));
    if (cuda->device.capability < 75)
        return cudaErrorNoKernelImageForDevice;
    CUDA_TRY(cudaStreamCreateWithFlags(&cuda->housekeeping, cudaStreamNonBlocking));
    for (int i = 0; i < LANES; i++)
        CUDA_TRY(lane_init(&cuda->lanes[i], &cuda->device, LANE_SCRATCH_BYTES));

    for (int i = 0, named = 0; i < TILE_KERNEL_COUNT; i++) {
        if (kernel_runs_on(&tile_kernels[i], &cuda->device))
            cuda->kernel_names[named++] = tile_kernels[i].name;
    }
    info->backend = "cuda";
    snprintf(info->device_name, sizeof info->device_name, "%s", properties.name);
    info->memory_bytes = (int64_t)properties.totalGlobalMem;
    info->kernels = cuda->kernel_names;
    return cudaSuccess;
}

static void cuda_free(struct cuda *cuda)
{
    for (int i = 0; i < LANES; i++)
        lane_fini(&cuda->lanes[i]);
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
    cuda->queue = queue;

    const cudaError_t failure = open_device(cuda, info);
    if (failure != cudaSuccess) {
        describe(error, STATUS_UNSUPPORTED, failure);
    } else if (pthread_create(&cuda->worker, NULL, work, cuda) != 0) {
        error_set(error, STATUS_NO_MEMORY, NULL, "cannot start the CUDA worker thread");
    } else {
        *state = cuda;
        return STATUS_OK;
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
                                     .release = cuda_release,
                                     .pin = cuda_pin,
                                     .unpin = cuda_unpin};
