/* While the engine has a task with complex steps, real ones stand in their place. */
#ifndef ENGINE_LOWERING_H
#define ENGINE_LOWERING_H

#include "engine/runtime/buffer.h"
#include "engine/runtime/task.h"

/* Replace TASK's steps if any is complex. They are back when its DONE is called. If memory has run
 * out, TASK has an error. */
void lowering_begin(const struct allocator *allocator, struct task *task);

/* Bring them back sooner. */
void lowering_end(struct task *task);

#endif
