#include "engine/engine.h"

#include <stdlib.h>

#include "engine/internal.h"

#define DEFAULT_POOL_BYTES ((int64_t)2 << 30)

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
    engine->queue = queue_new();
    engine->housekeeper = housekeeper_new();
    engine->pack_cache = pack_cache_new();
    if (!engine->queue || !engine->housekeeper || !engine->pack_cache)
        return lack_memory(error);

    const enum status status =
        backend->open(options, engine->queue, &engine->info, &engine->state, error);
    if (status != STATUS_OK)
        return status;
    engine->backend = backend;
    engine->pool = pool_new(engine->housekeeper, backend, engine->state,
                            options->pool_bytes ? options->pool_bytes : DEFAULT_POOL_BYTES);
    return engine->pool ? STATUS_OK : lack_memory(error);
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
    pool_free(engine->pool);
    housekeeper_free(engine->housekeeper);
    if (engine->backend) {
        queue_close(engine->queue);
        engine->backend->close(engine->state);
    }
    pack_cache_free(engine->pack_cache);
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
    pack_cache_begin_task(task);
    queue_push(engine->queue, task);
}

bool engine_withdraw(struct engine *engine, struct task *task)
{
    if (!queue_remove(engine->queue, task))
        return false;
    pack_cache_end_task(task);
    return true;
}

struct region_backlog engine_region_backlog(struct engine *engine)
{
    return pool_backlog(engine->pool);
}
