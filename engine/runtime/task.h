/* The engine's unit of work: a list of steps, each an operation over counted buffers. */
#ifndef ENGINE_RUNTIME_TASK_H
#define ENGINE_RUNTIME_TASK_H

#include <stdatomic.h>
#include <sys/queue.h>

#include "engine/base/clock.h"
#include "engine/model/operation.h"

#define KERNEL_NAME_BYTES 64

/* The operation has passed its row's infer, which gave SHAPE; a copy needs none. Each output is a
 * SOURCE_BUFFER of the shape inferred, and ROLE_D has any dtype and strides. It overlaps neither
 * itself nor an input, though it may be exactly C. Bytes between its elements are left alone. */
struct step {
    struct operation operation;
    struct shape shape;
    /* For tests and benchmarks: use this one of engine_info.kernels if it can serve the step. */
    const char *force;
    bool runs_whole;    /* once it has begun, engine_stop waits for its end */
    bool awaits_select; /* the back end's: ROLE_SELECT cannot be read before earlier steps end */
    char kernel[KERNEL_NAME_BYTES]; /* out: what ran */
    int info;                       /* out: LAPACK's */
};

/* Whether STEP reads or writes ROLE. */
static inline bool step_uses(const struct step *step, enum role role)
{
    const struct operation *operation = &step->operation;
    return role < ROLE_D ? operations[operation->kind].needs(operation, &step->shape, role)
                         : operation_has(operation, role);
}

/* This and a number may follow a forced GPU kernel's name. They pick one of its plans, counting
 * round and round, in the place of the fastest. */
#define FORCE_NUMBER "#"

/* Steps that run in order. Tasks are not ordered among themselves: submit one that depends on
 * another after that other is done. */
struct task {
    /* Tenants share the device's time equally, and so do the owners within each. One owner's tasks
     * start roughly in the order given. */
    uint64_t tenant, owner;
    void (*done)(struct task *task);
    struct step *steps;
    int step_count;

    /* Out. */
    int steps_done;
    int merged;         /* how many tasks shared its launch; 0 if it ran alone */
    struct error error; /* STATUS_OK, or why steps[steps_done] failed */
    int64_t queue_ns, compute_ns;
    bool replayed; /* its launches were those recorded from a task like it */

    /* The engine's own, until it calls DONE. */
    bool is_short, has_begun;
    atomic_bool stops, is_in_whole_step;
    struct task *next;
    struct lowering *lowering;
    struct time_share *share; /* whose time it uses */
    TAILQ_ENTRY(task) in_share;
    _Atomic(void *) progress; /* the back end's */
    int64_t estimate_ns, submitted_ns, started_ns;
};

static inline bool task_must_stop(const struct task *task)
{
    return task->stops && !task->is_in_whole_step;
}

static inline void task_fail_stopped(struct task *task)
{
    error_set(&task->error, STATUS_CANCELLED, NULL, "the work was stopped");
}

#endif
