#include "engine/cuda/run/runner.h"

#include "engine/cuda/memory/packed.h"

/* Short steps of a long task that are queued before the worker sees to others. */
#define STEPS_AT_ONCE 8

cudaError_t runner_init(struct runner *runner, const struct device *device, bool urgent,
                        int64_t scratch_bytes)
{
    runner->lane.urgent = urgent;
    CUDA_TRY(lane_init(&runner->lane, device, scratch_bytes));
    return urgent ? cudaSuccess : pipeline_init(&runner->pipeline, &runner->lane);
}

void runner_fini(struct runner *runner)
{
    graph_cache_fini(&runner->graph_cache);
    pipeline_fini(&runner->pipeline);
    lane_fini(&runner->lane);
}

void task_fail(struct task *task, cudaError_t failure)
{
    if (failure == CUDA_REFUSED)
        return;
    if (failure == cudaErrorInvalidConfiguration)
        error_set(&task->error, STATUS_TOO_LARGE, NULL,
                  "the request has more than 2^31 tiles: send fewer matrices at a time");
    else if (failure == cudaErrorMemoryAllocation)
        error_set(&task->error, STATUS_NO_MEMORY, NULL,
                  "the GPU has too little free memory for this request's tensors "
                  "(cudaErrorMemoryAllocation): free some, or send the work in parts");
    else
        error_from_cuda(&task->error, STATUS_INTERNAL, failure);
}

static bool has_steps_left(const struct task *task)
{
    return task->steps_done < task->step_count && task->error.status == STATUS_OK;
}

/* If even the whole card has no room for residues, the f64 units need none. */
static bool give_up_residues(struct step *step)
{
    enum precision *precision = &step->operation.parameters.gemm.precision;
    const bool may_use_them = step->shape.accumulator == DTYPE_F64 && *precision != PRECISION_IEEE;
    if (may_use_them)
        *precision = PRECISION_IEEE;
    return may_use_them;
}

/* Queue a short step, or more of a long one. */
static void queue_some(struct runner *runner)
{
    struct task *task = runner->tasks;
    struct step *step = &task->steps[task->steps_done];
    struct step_work *work = &runner->work;
    if (!step_is_under_way(work)) {
        task->is_in_whole_step = step->runs_whole;
        step_begin(work, &runner->pipeline, step, &task->error);
    }
    const cudaError_t failure = step_advance(work);
    if (step_is_under_way(work))
        return;
    task->is_in_whole_step = false;
    runner->uncounted_ns += work->estimate_ns;
    if (failure == cudaSuccess) {
        task->steps_done++;
        runner->is_final = false;
        runner->starved_ns = 0;
        return;
    }
    const bool may_repeat =
        failure == cudaErrorMemoryAllocation && work->pipeline && !work->has_written;
    runner->starved = may_repeat && (!runner->is_final || give_up_residues(step));
    runner->tried_ns = clock_ns();
    runner->starved_ns = runner->starved_ns ? runner->starved_ns : runner->tried_ns;
    if (!runner->starved)
        task_fail(task, failure);
}

static bool solves_next(const struct task *task)
{
    return has_steps_left(task) && task->steps[task->steps_done].operation.kind == OPERATION_LAPACK;
}

static bool may_queue(const struct runner *runner)
{
    const struct task *task = runner->tasks;
    if (!has_steps_left(task) || solves_next(task) || runner->starved ||
        runner->uncounted_ns > SHORT_NS)
        return false;
    /* A long step begins at once, so that its uploads overlap what others compute. */
    return step_is_under_way(&runner->work) || runner->uncounted_ns > 0 ||
           stage_has_room(&runner->pipeline.stages[STAGE_COMPUTE]) ||
           !step_is_short(runner->lane.target.device, &task->steps[task->steps_done]);
}

/* Several short steps make a slice. */
static cudaError_t feed(struct runner *runner)
{
    struct task *task = runner->tasks;
    struct pipeline_stage *stage = &runner->pipeline.stages[STAGE_COMPUTE];
    CUDA_TRY(pipeline_retire(&runner->pipeline));
    if (runner->uncounted_ns > (has_steps_left(task) ? SHORT_NS : 0)) {
        if (stage_in_flight(stage) == STAGE_DEPTH)
            return cudaSuccess;
        runner->uncounted_ns = 0;
        CUDA_TRY(stage_record(stage));
    }
    for (int i = 0; i < STEPS_AT_ONCE && may_queue(runner) && !task_must_stop(task); i++) {
        queue_some(runner);
        if (step_is_under_way(&runner->work))
            break;
    }
    return cudaSuccess;
}

/* Returns whether no more is to be queued. */
static bool tend_long(struct runner *runner)
{
    struct task *task = runner->tasks;
    if (runner->is_solving && !cusolver_collect(runner->solver)) {
        pipeline_retire(&runner->pipeline); /* a failure is sticky, and is found afterwards */
        return false;
    }
    if (has_steps_left(task) && task_must_stop(task))
        task_fail_stopped(task);
    const cudaError_t failure = feed(runner);
    if (failure != cudaSuccess)
        task_fail(task, failure);
    if (task->error.status != STATUS_OK) {
        if (step_is_under_way(&runner->work))
            step_abandon(&runner->work);
        runner->starved = false;
        runner->uncounted_ns = 0;
    }
    runner->is_solving = solves_next(task) && !cusolver_user(runner->solver) &&
                         cudaStreamQuery(runner->lane.target.stream) != cudaErrorNotReady &&
                         cusolver_offer(runner->solver, task);
    return !has_steps_left(task) && runner->uncounted_ns == 0;
}

void runner_start(struct runner *runner, struct task *tasks)
{
    runner->tasks = tasks;
    runner->is_final = false;
    runner->starved_ns = 0;
    if (!runner->lane.urgent)
        return;
    if (!tasks->next && has_steps_left(tasks))
        graph_cache_replay(&runner->graph_cache, &runner->lane, tasks);
    for (struct task *task = tasks; task; task = task->next) {
        while (has_steps_left(task)) {
            const cudaError_t failure =
                step_queue(&runner->lane, &task->steps[task->steps_done], &task->error);
            if (failure == cudaSuccess)
                task->steps_done++;
            else
                task_fail(task, failure);
        }
    }
}

/* An error that a stream reports is sticky: the context is gone. */
bool runner_tend(struct runner *runner)
{
    if (!runner->lane.urgent && !tend_long(runner))
        return false;
    const cudaError_t state = cudaStreamQuery(runner->lane.target.stream);
    if (state == cudaErrorNotReady)
        return false;
    bool succeeded = state == cudaSuccess;
    for (struct task *task = runner->tasks; task; task = task->next) {
        succeeded &= task->error.status == STATUS_OK;
        if (state != cudaSuccess) {
            error_from_cuda(&task->error, STATUS_DEVICE_LOST, state);
            task->steps_done = 0;
        }
    }
    packed_end(&runner->lane.packed, succeeded);
    return true;
}

bool runner_competes(const struct runner *runner)
{
    return solves_next(runner->tasks) ? cusolver_user(runner->solver) == runner->tasks
                                      : !runner->starved;
}

bool runner_is_working(const struct runner *runner)
{
    return !runner->starved || cudaStreamQuery(runner->lane.target.stream) == cudaErrorNotReady;
}

void runner_retry(struct runner *runner, bool is_final)
{
    packed_end(&runner->lane.packed, false);
    runner->starved = false;
    runner->is_final = is_final;
    if (is_final)
        lane_trim_pool(&runner->lane);
}
