#include "engine/cuda/spares.h"

#include <string.h>

static void *remove_at(struct spares *spares, int index)
{
    void *storage = spares->blocks[index].storage;
    memmove(&spares->blocks[index], &spares->blocks[index + 1],
            (size_t)(--spares->count - index) * sizeof(struct spare));
    return storage;
}

void *spares_take(struct spares *spares, int64_t bytes)
{
    pthread_mutex_lock(&spares->lock);
    int index = spares->count - 1;
    while (index >= 0 && spares->blocks[index].bytes != bytes)
        index--;
    void *storage = index < 0 ? NULL : remove_at(spares, index);
    pthread_mutex_unlock(&spares->lock);
    return storage;
}

void *spares_give(struct spares *spares, void *storage, int64_t bytes)
{
    if (bytes > MOST_SPARE_BYTES)
        return storage;
    pthread_mutex_lock(&spares->lock);
    void *oldest = spares->count == MOST_SPARES ? remove_at(spares, 0) : NULL;
    spares->blocks[spares->count++] = (struct spare){storage, bytes};
    pthread_mutex_unlock(&spares->lock);
    return oldest;
}
