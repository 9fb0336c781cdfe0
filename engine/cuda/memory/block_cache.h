/* Small blocks of device memory that have been released, kept for the next buffer of their size.
 * A chain of small products then makes no call to CUDA's allocator. Any thread may make any call.
 */
#ifndef ENGINE_CUDA_MEMORY_BLOCK_CACHE_H
#define ENGINE_CUDA_MEMORY_BLOCK_CACHE_H

#include <pthread.h>
#include <stdint.h>

#define MOST_CACHED_BLOCKS 64
#define MOST_CACHED_BLOCK_BYTES (256 << 10)

struct block_cache {
    pthread_mutex_t lock;
    struct cached_block {
        void *storage;
        int64_t bytes;
    } blocks[MOST_CACHED_BLOCKS]; /* oldest first */
    int count;
};

/* A block of exactly BYTES, or NULL. */
void *block_cache_take(struct block_cache *block_cache, int64_t bytes);

/* Offer STORAGE. Returns what the caller must free: that, an older block, or NULL. */
void *block_cache_give(struct block_cache *block_cache, void *storage, int64_t bytes);

#endif
