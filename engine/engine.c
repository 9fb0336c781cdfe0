#include "engine/engine.h"

#include <stdlib.h>

#include "engine/lowering.h"
#include "engine/runtime/pack_cache.h"
#include "engine/runtime/pool.h"
#include "engine/runtime/queue.h"

#define DEFAULT_POOL_BYTES ((int64_t)2 << 30)

struct engine {
    struct allocator allocator; /* its back end is NULL until that is open */
    struct engine_info info;
    struct queue *queue;
};

static const struct backend *const backends[] = {
#ifdef HAVE_CUDA
    [BACKEND_CUDA] = &cuda_backend,
#endif
    [BACKEND_CPU] = &cpu_backend,
};

static enum status lack_memory(struct error *error)
{
    return error_set(error, STATUS_NO_MEMORY, NULL, "no memory or thread to start the engine");
}

/* engine_close undoes whatever part of this succeeded. */
static enum status start(struct engine *engine, const struct engine_options *options,
                         struct error *error)
{
    const struct backend *backend = backends[options->backend];
    if (!backend)
        return error_set(error, STATUS_UNSUPPORTED, NULL,
                         "this build has no CUDA back end: configure it --with-cuda");
    struct allocator *allocator = &engine->allocator;
    allocator->on_release = pack_cache_forget;
    engine->queue = queue_new();
    allocator->housekeeper = housekeeper_new();
    allocator->pack_cache = pack_cache_new();
    if (!engine->queue || !allocator->housekeeper || !allocator->pack_cache)
        return lack_memory(error);

    const enum status status =
        backend->open(options, engine->queue, &engine->info, &allocator->state, error);
    if (status != STATUS_OK)
        return status;
    allocator->backend = backend;
    allocator->pool = pool_new(allocator->housekeeper, backend, allocator->state,
                               options->pool_bytes ? options->pool_bytes : DEFAULT_POOL_BYTES);
    return allocator->pool ? STATUS_OK : lack_memory(error);
}

enum status engine_open(const struct engine_options *options, struct engine **engine,
                        struct error *error)
{
    *engine = calloc(1, sizeof **engine);
    const enum status status = *engine ? start(*engine, options, error) : lack_memory(error);
    if (status != STATUS_OK) {
        engine_close(*engine);
        *engine = NULL;
    }
    return status;
}

void engine_close(struct engine *engine)
{
    if (!engine)
        return;
    const struct allocator *allocator = &engine->allocator;
    pool_free(allocator->pool);
    housekeeper_free(allocator->housekeeper);
    if (allocator->backend) {
        queue_close(engine->queue);
        allocator->backend->close(allocator->state);
    }
    free(allocator->pack_cache);
    queue_free(engine->queue);
    free(engine);
}

const struct engine_info *engine_info(const struct engine *engine)
{
    return &engine->info;
}

void engine_submit(struct engine *engine, struct task *task)
{
    task->steps_done = 0;
    task->replayed = false;
    task->error = (struct error){.status = STATUS_OK};
    lowering_begin(&engine->allocator, task);
    pack_cache_count_writers(task, 1);
    queue_push(engine->queue, task);
}

bool engine_withdraw(struct engine *engine, struct task *task)
{
    if (!queue_remove(engine->queue, task))
        return false;
    pack_cache_count_writers(task, -1);
    lowering_end(task);
    return true;
}

void engine_stop(struct engine *engine, struct task *task)
{
    queue_stop(engine->queue, task);
}

struct region_backlog engine_region_backlog(struct engine *engine)
{
    return pool_backlog(engine->allocator.pool);
}

void engine_set_pack_cache_room(struct engine *engine, int64_t bytes)
{
    pack_cache_set_room(engine->allocator.pack_cache, bytes);
}

struct pack_cache_stats engine_pack_cache_stats(struct engine *engine)
{
    return pack_cache_stats(engine->allocator.pack_cache);
}

struct buffer *buffer_new_host(struct engine *engine, int64_t bytes)
{
    return allocate_host(&engine->allocator, bytes);
}

struct buffer *buffer_new_region(struct engine *engine, void *base, int64_t bytes)
{
    return allocate_region(&engine->allocator, base, bytes);
}

struct buffer *buffer_new_device(struct engine *engine, int64_t bytes)
{
    return allocate_device(&engine->allocator, bytes);
}
