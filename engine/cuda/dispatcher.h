/* Whose work the card gets next. Short tasks have lanes of high priority, so they wait for a slice
 * at most. Long tasks are fed in the order of their shares, each with what the needier leave of the
 * card and the bus. One thread makes all calls, and none waits for the device. */
#ifndef ENGINE_CUDA_DISPATCHER_H
#define ENGINE_CUDA_DISPATCHER_H

#include "engine/cuda/run/runner.h"
#include "engine/runtime/queue.h"

/* Of either kind. More for long tasks are made when fairness needs them. */
#define USUAL_RUNNERS 4

TAILQ_HEAD(runners, runner);

struct dispatcher {
    const struct device *device;
    struct queue *queue;
    struct block_cache *block_cache;
    struct cusolver *solver; /* may be NULL */

    struct runner urgent[USUAL_RUNNERS];
    int urgent_count;  /* that are busy */
    int64_t rested_ns; /* when they will have paused for as long as their last task took */

    struct runners busy; /* with long tasks, the neediest first */
    struct runners idle;
    int busy_count;
    int64_t charged_ns; /* up to when the card's time has been charged */
    /* Until then, the card waits for the next task of an owner that is owed time. */
    int64_t awaited_until_ns;
    uint64_t awaited_tenant, awaited_owner;
    int64_t next_look_ns[2]; /* for a long task, and a short one */
};

/* DISPATCHER starts zeroed but for its first four, and needs dispatcher_fini even if this fails.
 */
cudaError_t dispatcher_init(struct dispatcher *dispatcher);
void dispatcher_fini(struct dispatcher *dispatcher);

/* One look at every runner and at the queue. Returns whether there is still work. */
bool dispatcher_tend(struct dispatcher *dispatcher);

#endif
