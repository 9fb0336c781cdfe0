/* The engine's state, which only the files of its core see. */
#ifndef ENGINE_INTERNAL_H
#define ENGINE_INTERNAL_H

#include "engine/copies.h"
#include "engine/pool.h"

struct engine {
    const struct backend *backend; /* NULL until it is open */
    void *state;                   /* the back end's */
    struct engine_info info;
    struct queue *queue;
    struct housekeeper *housekeeper;
    struct pool *pool;
    struct copies *copies;
};

struct engine *buffer_engine(const struct buffer *buffer);
struct copy_set *buffer_copies(struct buffer *buffer);

#endif
