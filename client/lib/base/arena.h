/* All of a client's shared buffers. They are packed into slabs that grow with their number, because
 * a daemon attaches only so many. Nothing here talks to the daemon: share.c does. */
#ifndef CLIENT_LIB_BASE_ARENA_H
#define CLIENT_LIB_BASE_ARENA_H

#include "client/lib/base/slab.h"

/* A zeroed one is empty. It must not move. */
LIST_HEAD(arena, slab);

void arena_fini(struct arena *arena);

/* A buffer of BYTES, at least one; NULL if there is no memory. */
void *arena_take(struct arena *arena, int64_t bytes);

/* The slab and *BLOCK that hold the byte at DATA; NULL for any other memory. */
struct slab *arena_find(const struct arena *arena, const void *data, struct slab_block **block);

/* Unlink an empty slab that is not worth keeping, for the caller to free; NULL if there is none. */
struct slab *arena_shed(struct arena *arena);

/* The connection has ended, and its regions with it. ABANDONED says that a call which names one of
 * them went unanswered, so that the daemon may yet read or write it. */
void arena_disconnect(struct arena *arena, bool abandoned);

/* Let the slabs that the daemon refused be offered again. */
void arena_forget_refusals(struct arena *arena);

#endif
