/* Counted references to host and device memory. engine.h and backend.h declare these functions. */
#include <stdatomic.h>
#include <stdlib.h>

#include "engine/internal.h"

struct buffer {
    struct engine *engine;
    _Atomic int64_t references;
    int64_t bytes;
    struct piece host; /* its data is NULL in a device buffer */
    void *storage;
    struct packed_copy_set copies;
    struct chore releasing;
};

struct buffer *buffer_new_device(struct engine *engine, int64_t bytes)
{
    struct buffer *buffer = malloc(sizeof *buffer);
    if (buffer)
        *buffer = (struct buffer){.engine = engine, .references = 1, .bytes = bytes};
    return buffer;
}

struct buffer *buffer_new_host(struct engine *engine, int64_t bytes)
{
    struct buffer *buffer = buffer_new_device(engine, bytes);
    if (buffer && !pool_take(engine->pool, bytes, &buffer->host)) {
        free(buffer);
        return NULL;
    }
    return buffer;
}

struct buffer *buffer_new_region(struct engine *engine, void *base, int64_t bytes)
{
    struct buffer *buffer = buffer_new_device(engine, bytes);
    if (buffer && !pool_adopt(engine->pool, base, bytes, &buffer->host)) {
        free(buffer);
        return NULL;
    }
    return buffer;
}

char *buffer_data(const struct buffer *buffer)
{
    return buffer->host.data;
}

int64_t buffer_bytes(const struct buffer *buffer)
{
    return buffer->bytes;
}

bool buffer_is_host(const struct buffer *buffer)
{
    return buffer->host.data != NULL;
}

struct engine *buffer_engine(const struct buffer *buffer)
{
    return buffer->engine;
}

struct packed_copy_set *buffer_packed_copies(struct buffer *buffer)
{
    return &buffer->copies;
}

char *buffer_storage(const struct buffer *buffer)
{
    return buffer->storage;
}

void buffer_set_storage(struct buffer *buffer, void *storage)
{
    buffer->storage = storage;
}

bool buffer_await_pin(struct buffer *buffer)
{
    return pool_await_pin(&buffer->host);
}

bool buffer_is_pin_settled(const struct buffer *buffer)
{
    return !buffer_is_host(buffer) || pool_is_pin_settled(&buffer->host);
}

struct buffer *buffer_ref(struct buffer *buffer)
{
    atomic_fetch_add_explicit(&buffer->references, 1, memory_order_relaxed);
    return buffer;
}

static void release_storage(void *subject)
{
    struct buffer *buffer = subject;
    buffer->engine->backend->release(buffer->engine->state, buffer->storage, buffer->bytes);
    free(buffer);
}

void buffer_unref(struct buffer *buffer)
{
    if (!buffer || atomic_fetch_sub_explicit(&buffer->references, 1, memory_order_acq_rel) > 1)
        return;
    if (!buffer_is_host(buffer))
        pack_cache_forget(buffer);
    const struct backend *backend = buffer->engine->backend;
    if (buffer->storage && backend->keep)
        buffer->storage = backend->keep(buffer->engine->state, buffer->storage, buffer->bytes);
    if (buffer->storage) {
        housekeeper_post(buffer->engine->housekeeper, &buffer->releasing, release_storage, buffer);
        return;
    }
    if (buffer_is_host(buffer))
        pool_give(&buffer->host);
    free(buffer);
}
