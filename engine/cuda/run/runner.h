/* A lane with the tasks that it is running, which finish together. No call waits for the device. */
#ifndef ENGINE_CUDA_RUN_RUNNER_H
#define ENGINE_CUDA_RUN_RUNNER_H

#include "engine/cuda/run/graph_cache.h"
#include "engine/cuda/run/transfer_pipeline.h"
#include "engine/runtime/task.h"

struct runner {
    struct lane lane;
    struct pipeline pipeline;       /* unused in an urgent runner */
    struct graph_cache graph_cache; /* used only in an urgent one */
    struct task *tasks;             /* linked by NEXT; NULL while the runner is free */
    struct task *queueing;          /* the first of them that may have steps left to queue */
    bool starved; /* a long step found too little memory to start, and waits for runner_retry */
};

/* An URGENT runner is for short tasks, and its kernels go before others'. RUNNER starts zeroed, and
 * needs runner_fini even if this fails. */
cudaError_t runner_init(struct runner *runner, const struct device *device, bool urgent);
void runner_fini(struct runner *runner);

/* Give a free RUNNER a list of TASKS. It queues the steps from STEPS_DONE on of each that has no
 * error, so the caller may already have queued some on the lane. */
void runner_start(struct runner *runner, struct task *tasks);

/* Queue a little more, or finish the tasks if all has run. */
void runner_tend(struct runner *runner);

/* Whether RUNNER holds memory that it will give back. */
bool runner_is_working(const struct runner *runner);

/* Give the step of a starved RUNNER, which is no longer working, its last try. */
void runner_retry(struct runner *runner);

/* Describe FAILURE, of a call that queued work for TASK, in its error. */
void task_fail(struct task *task, cudaError_t failure);

void error_from_cuda(struct error *error, enum status status, cudaError_t failure);

#endif
