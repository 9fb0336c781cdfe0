/* Copies of device buffers in the form that a kernel wants, kept so that an operand is repacked
 * once. A copy is dropped when a task that writes its source is submitted, when its source is
 * released, or when its room is needed; whoever holds a reference can still use it.
 * Any thread may make any call. */
#ifndef ENGINE_COPIES_H
#define ENGINE_COPIES_H

#include <sys/queue.h>

#include "engine/engine.h"

struct copy;

/* For back ends. KEY says which part of SOURCE is copied and how. It is compared byte for byte, so
 * it must have no padding. Give up every reference before the task's task_finish. */

/* The published copy of SOURCE under KEY, with a new reference; NULL if there is none. */
struct copy *copy_find(struct buffer *source, const void *key, size_t key_bytes);

/* A copy for the caller to make, with one reference. NULL if there is no room, if KEY's copy exists
 * or is being made, or if SOURCE is host memory or is being written: pack into scratch then. */
struct copy *copy_reserve(struct buffer *source, const void *key, size_t key_bytes, int64_t bytes);

/* The device buffer that holds COPY, for as long as the caller's reference. Its maker gives it
 * storage, which comes back through backend.release. */
struct buffer *copy_buffer(const struct copy *copy);

/* Let others find a reserved COPY, once the work that fills it has ended. The reference stays. */
void copy_publish(struct copy *copy);

/* A copy that was never published is abandoned. NULL does nothing. */
void copy_unref(struct copy *copy);

/* For the engine. */

struct copies;

/* What a buffer knows of its copies. It starts as zeros, and only copies.c looks inside. */
struct copy_set {
    LIST_HEAD(, copy) members;
    int64_t writers; /* steps that have been submitted and whose tasks are not finished */
};

/* NULL when memory has run out. */
struct copies *copies_new(void);
/* No copy may be left. NULL does nothing. */
void copies_free(struct copies *copies);

/* Drop the copies of SOURCE, which is being released. */
void copies_forget(struct buffer *source);

/* Between these two, the buffers that TASK writes have no copies. */
void copies_begin_task(const struct task *task);
void copies_end_task(const struct task *task);

#endif
