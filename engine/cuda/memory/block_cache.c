#include "engine/cuda/memory/block_cache.h"

#include <string.h>

static void *remove_at(struct block_cache *block_cache, int index)
{
    void *storage = block_cache->blocks[index].storage;
    memmove(&block_cache->blocks[index], &block_cache->blocks[index + 1],
            (size_t)(--block_cache->count - index) * sizeof(struct cached_block));
    return storage;
}

void *block_cache_take(struct block_cache *block_cache, int64_t bytes)
{
    pthread_mutex_lock(&block_cache->lock);
    int index = block_cache->count - 1;
    while (index >= 0 && block_cache->blocks[index].bytes != bytes)
        index--;
    void *storage = index < 0 ? NULL : remove_at(block_cache, index);
    pthread_mutex_unlock(&block_cache->lock);
    return storage;
}

void *block_cache_give(struct block_cache *block_cache, void *storage, int64_t bytes)
{
    if (bytes > MOST_CACHED_BLOCK_BYTES)
        return storage;
    pthread_mutex_lock(&block_cache->lock);
    void *oldest = block_cache->count == MOST_CACHED_BLOCKS ? remove_at(block_cache, 0) : NULL;
    block_cache->blocks[block_cache->count++] = (struct cached_block){storage, bytes};
    pthread_mutex_unlock(&block_cache->lock);
    return oldest;
}
