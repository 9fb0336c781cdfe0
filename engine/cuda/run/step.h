/* Queueing one step of a task: its inputs go up, its kernels run and its result comes down. */
#ifndef ENGINE_CUDA_RUN_STEP_H
#define ENGINE_CUDA_RUN_STEP_H

#include "engine/cuda/run/grouped.h"
#include "engine/cuda/run/transfer_pipeline.h"
#include "engine/runtime/task.h"

bool cuda_supports(enum operation_kind kind);

/* The most that a task may take on an urgent lane, and a step if it is queued at once. */
#define SHORT_NS 300e3

double step_estimate_ns(const struct device *device, const struct step *step);

static inline bool step_is_short(const struct device *device, const struct step *step)
{
    return step_estimate_ns(device, step) <= SHORT_NS;
}

/* A task_sizer for the DEVICE. */
void cuda_size_task(struct task *task, const void *device);

/* Whether TASK can be queued without waiting for host memory to be pinned. */
bool task_is_ready(const struct task *task);

/* Queue all of STEP on LANE and name its kernel. After a failure, part of it may be queued, and
 * with CUDA_REFUSED the cause is in ERROR. */
cudaError_t step_queue(struct lane *lane, struct step *step, struct error *error);

/* A step on its way through a pipeline: a series of stages, each of which may leave that active. */
struct step_work {
    struct lane *lane;
    struct pipeline *pipeline; /* NULL if all is queued at once */
    struct step *step;
    struct error *error;
    cudaError_t (*next)(struct step_work *work); /* sets itself; NULL once nothing follows */
    enum role placed; /* how far a stage that goes through the roles has got */
    char *addresses[ROLE_COUNT], *hosts[ROLE_COUNT];
    double estimate_ns;      /* only after step_begin */
    bool has_written;        /* a product's D. Until then, beginning again is harmless */
    struct grouped *grouped; /* owned */

    /* Not zeroed. */
    struct product product;
    struct plan plan;
};

void step_begin(struct step_work *work, struct pipeline *pipeline, struct step *step,
                struct error *error);

/* Queue what has become possible, after a pipeline_retire. A failure abandons the step. */
cudaError_t step_advance(struct step_work *work);

static inline bool step_is_under_way(const struct step_work *work)
{
    return work->next || (work->pipeline && work->pipeline->active);
}

void step_abandon(struct step_work *work);

/* Say in STEP that PLAN computes it. */
void step_name_kernel(struct step *step, const struct plan *plan);

#endif
