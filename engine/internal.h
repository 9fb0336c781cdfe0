/* The engine's state, which only the files of its core see. */
#ifndef ENGINE_INTERNAL_H
#define ENGINE_INTERNAL_H

#include "engine/runtime/pack_cache.h"
#include "engine/runtime/pool.h"

struct engine {
    const struct backend *backend; /* NULL until it is open */
    void *state;                   /* the back end's */
    struct engine_info info;
    struct queue *queue;
    struct housekeeper *housekeeper;
    struct pool *pool;
    struct pack_cache *pack_cache;
};

struct engine *buffer_engine(const struct buffer *buffer);
struct packed_copy_set *buffer_packed_copies(struct buffer *buffer);

#endif
