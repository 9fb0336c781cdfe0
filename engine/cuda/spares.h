/* Small blocks of device memory that have been released, kept for the next buffer of their size.
 * A chain of small products then makes no call to CUDA's allocator. Any thread may make any call.
 */
#ifndef ENGINE_CUDA_SPARES_H
#define ENGINE_CUDA_SPARES_H

#include <pthread.h>
#include <stdint.h>

#define MOST_SPARES 64
#define MOST_SPARE_BYTES (256 << 10)

struct spares {
    pthread_mutex_t lock;
    struct spare {
        void *storage;
        int64_t bytes;
    } blocks[MOST_SPARES]; /* oldest first */
    int count;
};

/* A block of exactly BYTES, or NULL. */
void *spares_take(struct spares *spares, int64_t bytes);

/* Offer STORAGE. Returns what the caller must free: that, an older block, or NULL. */
void *spares_give(struct spares *spares, void *storage, int64_t bytes);

#endif
