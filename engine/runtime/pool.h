/* Host memory, mapped in blocks and reused, because pinning is far slower than copying. Small
 * pieces share a block and a large one has its own. The housekeeper pins, unpins and unmaps, so
 * taking and giving never wait for the device. Any thread may make any call. */
#ifndef ENGINE_RUNTIME_POOL_H
#define ENGINE_RUNTIME_POOL_H

#include "engine/runtime/backend.h"
#include "engine/runtime/housekeeper.h"

struct pool;

struct piece {
    char *data; /* aligned to 256 bytes */
    int64_t bytes;
    struct pool_block *block;
};

/* A pool that keeps up to IDLE_LIMIT_BYTES of unused blocks, besides a first one for small pieces,
 * which is pinned on return. BACKEND's pin and unpin get STATE. NULL when memory has run out. */
struct pool *pool_new(struct housekeeper *housekeeper, const struct backend *backend, void *state,
                      int64_t idle_limit_bytes);

/* Every piece must be back. The housekeeper unpins and unmaps the blocks, then frees POOL. */
void pool_free(struct pool *pool);

/* False when memory has run out. */
bool pool_take(struct pool *pool, int64_t bytes, struct piece *piece);
void pool_give(const struct piece *piece);

/* Make PIECE of the caller's mapping, which is pinned like any block but never reused: giving it
 * back unmaps it. A thread of the pool's own does both, in order. False when memory has run out. */
bool pool_adopt(struct pool *pool, void *base, int64_t bytes, struct piece *piece);
/* The adopted pieces that are back but still mapped. */
struct region_backlog pool_backlog(const struct pool *pool);

/* Wait until pinning PIECE has been tried, and say whether it worked. */
bool pool_await_pin(const struct piece *piece);
bool pool_is_pin_settled(const struct piece *piece);

#endif
