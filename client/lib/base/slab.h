/* One mapping that a daemon can attach as a region, and the buffers that are allocated from it. Its
 * records lie outside the mapping, where the daemon cannot reach them. */
#ifndef CLIENT_LIB_BASE_SLAB_H
#define CLIENT_LIB_BASE_SLAB_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

#include "client/lib/base/descriptor.h"

#define SLAB_ALIGNMENT 256

/* A buffer, with the size that was asked for. */
struct slab_block {
    int64_t offset, bytes;
};

/* What the open connection makes of a slab. */
enum slab_state {
    SLAB_UNKNOWN,
    SLAB_ATTACHED,
    SLAB_REFUSED
};

struct slab {
    LIST_ENTRY(slab) entry;
    char *base;
    int64_t bytes;
    struct descriptor file; /* a sealed memfd, if the system gave one */
    pid_t owner;            /* the process that made it, which alone may allocate buffers from it */
    bool retired;           /* the daemon may still use it for a call that was given up */
    bool exclusive;         /* made for one huge buffer, whose memory no small one may keep alive */

    enum slab_state state;
    int64_t region; /* the daemon's id, while attached */

    struct slab_block *blocks; /* by offset */
    int64_t block_count, block_capacity;
    int64_t gap_bound; /* no gap before a block is larger */
};

/* NULL if there is no memory. BYTES is a whole number of pages. */
struct slab *slab_new(int64_t bytes);
void slab_free(struct slab *slab);

/* Whether new buffers may come from SLAB. */
bool slab_is_open(const struct slab *slab);

/* Allocate a buffer; NULL if there is no room, or no memory for its record. */
void *slab_take(struct slab *slab, int64_t bytes);

/* The buffer that holds the byte at DATA, or NULL. It lasts until SLAB next changes. */
struct slab_block *slab_find(const struct slab *slab, const void *data);

void slab_give_back(struct slab *slab, struct slab_block *block);

#endif
