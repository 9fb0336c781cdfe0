/* Counted references to host and device memory. Any thread may make any call. */
#ifndef ENGINE_RUNTIME_BUFFER_H
#define ENGINE_RUNTIME_BUFFER_H

#include <sys/queue.h>

#include "engine/model/tensor.h"

/* The contents of a host buffer. */
char *buffer_data(const struct buffer *buffer);
int64_t buffer_bytes(const struct buffer *buffer);

/* Returns BUFFER. */
struct buffer *buffer_ref(struct buffer *buffer);
/* The last reference frees it. NULL does nothing. */
void buffer_unref(struct buffer *buffer);

/* For back ends. */

bool buffer_is_host(const struct buffer *buffer);

static inline bool tensor_is_on_host(const struct tensor *tensor)
{
    return tensor->source == SOURCE_BUFFER && buffer_is_host(tensor->buffer);
}

static inline bool tensor_is_resident(const struct tensor *tensor)
{
    return tensor->source == SOURCE_BUFFER && !buffer_is_host(tensor->buffer);
}

bool tensor_is_in_region(const struct tensor *tensor);

static inline char *tensor_host_data(const struct tensor *tensor)
{
    return buffer_data(tensor->buffer) + tensor->offset;
}

/* A device buffer's storage, which is NULL until the back end sets it. */
char *buffer_storage(const struct buffer *buffer);
void buffer_set_storage(struct buffer *buffer, void *storage);

/* Wait until pinning a host buffer's memory has been tried, and say whether it worked. */
bool buffer_await_pin(struct buffer *buffer);
/* Whether that has been tried, so that buffer_await_pin returns at once. Never blocks. */
bool buffer_is_pin_settled(const struct buffer *buffer);

/* For the engine. */

/* Where one engine's buffers come from. */
struct allocator {
    const struct backend *backend;
    void *state; /* the back end's */
    struct housekeeper *housekeeper;
    struct pool *pool;
    struct pack_cache *pack_cache;
    void (*on_release)(struct buffer *buffer); /* of a device buffer, before its storage goes */
};

/* See engine.h's buffer_new_device, and so on. */
struct buffer *allocate_device(const struct allocator *allocator, int64_t bytes);
struct buffer *allocate_host(const struct allocator *allocator, int64_t bytes);
struct buffer *allocate_region(const struct allocator *allocator, void *base, int64_t bytes);

const struct allocator *buffer_allocator(const struct buffer *buffer);

/* What a buffer knows of its copies. It starts as zeros, and only pack_cache.c looks inside. */
struct packed_copy_set {
    LIST_HEAD(, packed_copy) members;
    int64_t writers; /* steps that have been submitted and whose tasks are not finished */
};

struct packed_copy_set *buffer_packed_copies(struct buffer *buffer);

#endif
