/* The engine's state, which only engine.c and buffer.c see. */
#ifndef ENGINE_INTERNAL_H
#define ENGINE_INTERNAL_H

#include "engine/pool.h"

struct engine {
    const struct backend *backend; /* NULL until it is open */
    void *state;                   /* the back end's */
    struct engine_info info;
    struct queue *queue;
    struct housekeeper *housekeeper;
    struct pool *pool;
};

#endif
