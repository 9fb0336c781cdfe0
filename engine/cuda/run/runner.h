/* A lane with the tasks that it is running, which end together. No call waits for the device. */
#ifndef ENGINE_CUDA_RUN_RUNNER_H
#define ENGINE_CUDA_RUN_RUNNER_H

#include "engine/cuda/run/cusolver.h"
#include "engine/cuda/run/graph_cache.h"
#include "engine/cuda/run/step.h"

/* What a runner usually has. */
#define SCRATCH_BYTES (32 << 20)

struct runner {
    struct lane lane;
    struct task *tasks;             /* linked by NEXT; NULL while the runner is free */
    struct graph_cache graph_cache; /* used only in an urgent runner */

    /* Used only in the others, which have one task at a time. */
    struct pipeline pipeline;
    struct step_work work;
    struct cusolver *solver; /* the device's, set by the owner; only OPERATION_LAPACK needs one */
    bool is_solving;         /* that has the task, which nothing may touch meanwhile */
    double uncounted_ns;     /* of what has been queued since the pipeline's last slice */
    bool starved;  /* a long step found too little memory to start, and waits for runner_retry */
    bool is_final; /* the step's try */
    int64_t starved_ns, tried_ns; /* when its first try failed, and its latest */
    TAILQ_ENTRY(runner) link;
};

/* An URGENT runner is for short tasks, and its kernels go before others'. RUNNER starts zeroed, and
 * needs runner_fini even if this fails. */
cudaError_t runner_init(struct runner *runner, const struct device *device, bool urgent,
                        int64_t scratch_bytes);
void runner_fini(struct runner *runner);

/* Give a free RUNNER a list of TASKS. It queues the steps from STEPS_DONE on of each that has no
 * error, so the caller may already have queued some on the lane. An urgent one does so at once. */
void runner_start(struct runner *runner, struct task *tasks);

/* Queue a little more, unless the task must stop. Returns whether the tasks have ended. The caller
 * then takes them. */
bool runner_tend(struct runner *runner);

/* Whether a long RUNNER can use the card: it waits neither for memory nor for the solver. */
bool runner_competes(const struct runner *runner);

/* Whether RUNNER holds memory that it will give back. */
bool runner_is_working(const struct runner *runner);

/* Let a starved RUNNER, which is not working, try again. If that IS_FINAL, it starves only to try
 * without residues. */
void runner_retry(struct runner *runner, bool is_final);

/* Describe FAILURE, of a call that queued work for TASK, in its error. */
void task_fail(struct task *task, cudaError_t failure);

#endif
