/* A short task that keeps coming back, the same in all but its tensors' contents, is recorded as a
 * CUDA graph. One call then queues all its kernels, with nothing to plan. The graph holds only what
 * the steps would have launched, so the bits are the same. */
#ifndef ENGINE_CUDA_RUN_GRAPH_CACHE_H
#define ENGINE_CUDA_RUN_GRAPH_CACHE_H

#include "engine/cuda/memory/lane.h"
#include "engine/runtime/task.h"

#define KEPT_GRAPHS 32

struct captured_graph;

/* What one lane has seen lately. Starts zeroed. */
struct graph_cache {
    struct graph_entry {
        uint64_t hash; /* of the task's key */
        int credit;    /* it gains when the task comes, and loses when others do */
        bool is_unfit; /* the task does more than launch kernels */
        struct captured_graph *captured_graph; /* NULL until it has the credit */
    } entries[KEPT_GRAPHS];
    int hand;  /* the next to lose credit */
    void *key; /* room for one, once there has been a task */
};

/* The lane must have drained. */
void graph_cache_fini(struct graph_cache *graph_cache);

/* Queue all of TASK on LANE, which has drained, and mark it as replayed; or else queue none of it.
 */
void graph_cache_replay(struct graph_cache *graph_cache, struct lane *lane, struct task *task);

#endif
