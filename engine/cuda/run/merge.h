/* Small products that wait on the same resident B run as one: their rows are stacked, multiplied in
 * one launch and handed back. Nobody's bits change, because a skinny product's order of summation
 * does not depend on its rows. */
#ifndef ENGINE_CUDA_RUN_MERGE_H
#define ENGINE_CUDA_RUN_MERGE_H

#include "engine/cuda/memory/lane.h"
#include "engine/runtime/queue.h"

/* Take from QUEUE the tasks that can merge with FIRST, and link them after it. If there are any,
 * queue them all on LANE, leaving each with its step done or with an error. */
void merge_waiting(struct lane *lane, struct queue *queue, struct task *first);

/* Whether TASK and RUNNING, which may be NULL, are both of a kind that merges, and have one B. */
bool merge_follows(const struct lane *lane, const struct task *task, const struct task *running);

#endif
