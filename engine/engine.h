/* The engine: tensors in, tensors out, on one device. It knows no sockets and no MessagePack.
 * Apart from opening and closing, no call blocks and any thread may make it. */
#ifndef ENGINE_ENGINE_H
#define ENGINE_ENGINE_H

#include "engine/runtime/buffer.h"
#include "engine/runtime/info.h"
#include "engine/runtime/task.h"

struct engine;

/* Start the back end. On failure ERROR says why, and no other back end is tried. */
enum status engine_open(const struct engine_options *options, struct engine **engine,
                        struct error *error);

/* Stop the back end. Every task must be done and every buffer released. NULL does nothing. */
void engine_close(struct engine *engine);

const struct engine_info *engine_info(const struct engine *engine);

/* Queue TASK. Its DONE runs exactly once, on one of the engine's threads, and must not block. The
 * caller keeps TASK, its steps and a reference to each of their buffers until then, and does not
 * look at them. */
void engine_submit(struct engine *engine, struct task *task);

/* Take back a submitted TASK if it has not started. Its DONE then never runs. */
bool engine_withdraw(struct engine *engine, struct task *task);

/* Ask a submitted TASK, which the caller has failed to withdraw and still keeps, to end within a
 * slice. Unless it finishes first, it fails with STATUS_CANCELLED: no step after steps[steps_done]
 * has begun, and that one may have written any part of its outputs, unless it runs whole. */
void engine_stop(struct engine *engine, struct task *task);

/* A back end may keep a repacked copy of a device buffer for later steps. Let such copies take
 * BYTES in all, and evict the least recently used until they do. At first there is no room. */
void engine_set_pack_cache_room(struct engine *engine, int64_t bytes);

struct pack_cache_stats engine_pack_cache_stats(struct engine *engine);

/* Pooled host memory that the device reads and writes quickly, aligned to 256 bytes, with
 * arbitrary contents and one reference. NULL when memory has run out. */
struct buffer *buffer_new_host(struct engine *engine, int64_t bytes);

/* A host buffer with one reference that takes over the mapping of BYTES at BASE. It is pinned, and
 * in the end unmapped, in the background. NULL, and the mapping stays, when memory has run out. */
struct buffer *buffer_new_region(struct engine *engine, void *base, int64_t bytes);

struct region_backlog engine_region_backlog(struct engine *engine);

/* Memory on the device, with one reference; only steps reach its contents. The first step that
 * writes it obtains the storage, and fails with STATUS_NO_MEMORY if there is none. */
struct buffer *buffer_new_device(struct engine *engine, int64_t bytes);

#endif
