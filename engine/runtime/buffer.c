#include "engine/runtime/buffer.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "engine/runtime/pool.h"

struct buffer {
    const struct allocator *allocator;
    _Atomic int64_t references;
    int64_t bytes;
    struct piece host; /* its data is NULL in a device buffer */
    bool is_region;
    void *storage;
    struct packed_copy_set copies;
    struct chore releasing;
};

struct buffer *allocate_device(const struct allocator *allocator, int64_t bytes)
{
    struct buffer *buffer = malloc(sizeof *buffer);
    if (buffer)
        *buffer = (struct buffer){.allocator = allocator, .references = 1, .bytes = bytes};
    return buffer;
}

struct buffer *allocate_host(const struct allocator *allocator, int64_t bytes)
{
    struct buffer *buffer = allocate_device(allocator, bytes);
    if (buffer && !pool_take(allocator->pool, bytes, &buffer->host)) {
        free(buffer);
        return NULL;
    }
    return buffer;
}

struct buffer *allocate_region(const struct allocator *allocator, void *base, int64_t bytes)
{
    struct buffer *buffer = allocate_device(allocator, bytes);
    if (!buffer || !pool_adopt(allocator->pool, base, bytes, &buffer->host)) {
        free(buffer);
        return NULL;
    }
    buffer->is_region = true;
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

bool tensor_is_in_region(const struct tensor *tensor)
{
    return tensor->source == SOURCE_BUFFER && tensor->buffer->is_region;
}

const struct allocator *buffer_allocator(const struct buffer *buffer)
{
    return buffer->allocator;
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
    buffer->allocator->backend->release(buffer->allocator->state, buffer->storage, buffer->bytes);
    free(buffer);
}

void buffer_unref(struct buffer *buffer)
{
    if (!buffer || atomic_fetch_sub_explicit(&buffer->references, 1, memory_order_acq_rel) > 1)
        return;
    const struct allocator *allocator = buffer->allocator;
    if (!buffer_is_host(buffer))
        allocator->on_release(buffer);
    if (buffer->storage && allocator->backend->keep)
        buffer->storage =
            allocator->backend->keep(allocator->state, buffer->storage, buffer->bytes);
    if (buffer->storage) {
        housekeeper_post(allocator->housekeeper, &buffer->releasing, release_storage, buffer);
        return;
    }
    if (buffer_is_host(buffer))
        pool_give(&buffer->host);
    free(buffer);
}
