#include "engine/cuda/runner.h"

#include "engine/cuda/step.h"
#include "engine/queue.h"

#define SCRATCH_BYTES (32 << 20)

cudaError_t runner_init(struct runner *runner, const struct device *device, bool urgent)
{
    runner->lane.urgent = urgent;
    CUDA_TRY(lane_init(&runner->lane, device, SCRATCH_BYTES));
    return urgent ? cudaSuccess : flow_init(&runner->flow, &runner->lane);
}

void runner_fini(struct runner *runner)
{
    flow_fini(&runner->flow);
    lane_fini(&runner->lane);
}

void error_from_cuda(struct error *error, enum status status, cudaError_t failure)
{
    error_set(error, status, NULL, "CUDA: %s (%s)", cudaGetErrorString(failure),
              cudaGetErrorName(failure));
}

void task_fail(struct task *task, cudaError_t failure)
{
    if (failure == cudaErrorInvalidConfiguration)
        error_set(&task->error, STATUS_TOO_LARGE, NULL,
                  "the request has more than 2^31 tiles: send fewer matrices at a time");
    else
        error_from_cuda(&task->error,
                        failure == cudaErrorMemoryAllocation ? STATUS_NO_MEMORY : STATUS_INTERNAL,
                        failure);
}

static bool has_steps_left(const struct task *task)
{
    return task->steps_done < task->step_count && task->error.status == STATUS_OK;
}

/* Queue one step of TASK, or more of a long one. */
static void queue_some(struct runner *runner, struct task *task)
{
    const cudaError_t failure = step_queue(
        &runner->lane, runner->lane.urgent ? NULL : &runner->flow, &task->steps[task->steps_done]);
    if (failure != cudaSuccess)
        task_fail(task, failure);
    else if (!runner->flow.active)
        task->steps_done++;
}

/* An error that a stream reports is sticky: the context is gone. */
static void finish_if_drained(struct runner *runner)
{
    const cudaError_t state = cudaStreamQuery(runner->lane.target.stream);
    if (state == cudaErrorNotReady)
        return;
    bool succeeded = state == cudaSuccess;
    for (const struct task *task = runner->tasks; task; task = task->next)
        succeeded &= task->error.status == STATUS_OK;
    packed_end(&runner->lane.packed, succeeded);

    while (runner->tasks) {
        struct task *task = runner->tasks;
        runner->tasks = task->next;
        if (state != cudaSuccess) {
            error_from_cuda(&task->error, STATUS_DEVICE_LOST, state);
            task->steps_done = 0;
        }
        task_finish(task);
    }
}

void runner_start(struct runner *runner, struct task *tasks)
{
    runner->tasks = runner->queueing = tasks;
    runner_tend(runner);
}

void runner_tend(struct runner *runner)
{
    while (runner->queueing && !has_steps_left(runner->queueing))
        runner->queueing = runner->queueing->next;
    if (runner->queueing)
        queue_some(runner, runner->queueing);
    else if (runner->tasks)
        finish_if_drained(runner);
}
