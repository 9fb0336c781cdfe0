#include "client/lib/base/arena.h"

#include <stddef.h>

#include "engine/base/arith.h"

/* A whole number of pages, whatever their size. */
#define MIN_SLAB_BYTES (INT64_C(2) << 20)
#define MAX_DOUBLINGS 11
/* One empty slab up to this size is kept, so that a loop of alloc and free attaches only once. */
#define MAX_IDLE_BYTES (INT64_C(64) << 20)

void arena_fini(struct arena *arena)
{
    struct slab *next = LIST_FIRST(arena);
    while (next) {
        struct slab *slab = next;
        next = LIST_NEXT(slab, entry);
        slab_free(slab);
    }
}

/* The usual size doubles with every second slab. A daemon with a GPU pins all of a slab, so faster
 * growth would waste real memory. */
static struct slab *new_slab(int64_t slab_count, int64_t bytes)
{
    const int64_t least_bytes = round_up(bytes, MIN_SLAB_BYTES);
    const int64_t usual_bytes = MIN_SLAB_BYTES << min_i64(slab_count / 2, MAX_DOUBLINGS);
    struct slab *slab = usual_bytes > least_bytes ? slab_new(usual_bytes) : NULL;
    if (slab)
        return slab;
    slab = slab_new(least_bytes);
    if (slab)
        slab->exclusive = least_bytes > MAX_IDLE_BYTES;
    return slab;
}

void *arena_take(struct arena *arena, int64_t bytes)
{
    int64_t slab_count = 0;
    for (struct slab *slab = LIST_FIRST(arena); slab; slab = LIST_NEXT(slab, entry)) {
        if (!slab_is_open(slab))
            continue;
        void *data = slab->exclusive ? NULL : slab_take(slab, bytes);
        if (data)
            return data;
        slab_count++;
    }
    struct slab *slab = new_slab(slab_count, bytes);
    if (!slab)
        return NULL;
    LIST_INSERT_HEAD(arena, slab, entry);
    return slab_take(slab, bytes);
}

struct slab *arena_find(const struct arena *arena, const void *data, struct slab_block **block)
{
    struct slab *slab = LIST_FIRST(arena);
    while (slab && !(*block = slab_find(slab, data)))
        slab = LIST_NEXT(slab, entry);
    return slab;
}

struct slab *arena_shed(struct arena *arena)
{
    bool has_idle = false;
    for (struct slab *slab = LIST_FIRST(arena); slab; slab = LIST_NEXT(slab, entry)) {
        if (slab->block_count > 0)
            continue;
        if (has_idle || slab->bytes > MAX_IDLE_BYTES || !slab_is_open(slab)) {
            LIST_REMOVE(slab, entry);
            return slab;
        }
        has_idle = true;
    }
    return NULL;
}

void arena_disconnect(struct arena *arena, bool abandoned)
{
    for (struct slab *slab = LIST_FIRST(arena); slab; slab = LIST_NEXT(slab, entry)) {
        if (abandoned && slab->state == SLAB_ATTACHED)
            slab->retired = true;
        slab->state = SLAB_UNKNOWN;
    }
}

void arena_forget_refusals(struct arena *arena)
{
    for (struct slab *slab = LIST_FIRST(arena); slab; slab = LIST_NEXT(slab, entry)) {
        if (slab->state == SLAB_REFUSED)
            slab->state = SLAB_UNKNOWN;
    }
}
