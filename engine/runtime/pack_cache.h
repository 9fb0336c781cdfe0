/* Copies of device buffers in the form that a kernel wants, kept so that an operand is repacked
 * once. A copy is dropped when a task that writes its source is submitted, when its source is
 * released, or when its room is needed; whoever holds a reference can still use it.
 * Any thread may make any call. */
#ifndef ENGINE_RUNTIME_PACK_CACHE_H
#define ENGINE_RUNTIME_PACK_CACHE_H

#include "engine/runtime/buffer.h"
#include "engine/runtime/info.h"
#include "engine/runtime/task.h"

struct packed_copy;

/* For back ends. KEY says which part of SOURCE is copied and how. It is compared byte for byte, so
 * it must have no padding. Give up every reference before the task's queue_finish. */

/* The published copy of SOURCE under KEY, with a new reference; NULL if there is none. */
struct packed_copy *pack_cache_find(struct buffer *source, const void *key, size_t key_bytes);

/* A copy for the caller to make, with one reference. NULL if there is no room, if KEY's copy exists
 * or is being made, or if SOURCE is host memory or is being written: pack into scratch then. */
struct packed_copy *pack_cache_reserve(struct buffer *source, const void *key, size_t key_bytes,
                                       int64_t bytes);

/* The device buffer that holds COPY, for as long as the caller's reference. Its maker gives it
 * storage, which comes back through backend.release. */
struct buffer *packed_copy_buffer(const struct packed_copy *copy);

/* Let others find a reserved COPY, once the work that fills it has ended. The reference stays. */
void packed_copy_publish(struct packed_copy *copy);

/* A copy that was never published is abandoned. NULL does nothing. */
void packed_copy_unref(struct packed_copy *copy);

/* For the engine. */

/* NULL when memory has run out. Once no copy is left, free ends it. */
struct pack_cache *pack_cache_new(void);

void pack_cache_set_room(struct pack_cache *pack_cache, int64_t bytes);
struct pack_cache_stats pack_cache_stats(struct pack_cache *pack_cache);

/* Drop the copies of SOURCE, which is being released. */
void pack_cache_forget(struct buffer *source);

/* From a CHANGE of 1 until one of -1, the buffers that TASK writes have no copies. */
void pack_cache_count_writers(const struct task *task, int change);

#endif
