/* A buddy allocator's bookkeeping. It deals in offsets and never touches the memory. */
#ifndef ENGINE_RUNTIME_BUDDY_H
#define ENGINE_RUNTIME_BUDDY_H

#include <stdbool.h>
#include <stdint.h>

#define BUDDY_LEVELS 16
#define BUDDY_UNIT_BYTES ((int64_t)256)
#define BUDDY_BYTES (BUDDY_UNIT_BYTES << BUDDY_LEVELS)

/* All zeros is all free. */
struct buddy {
    /* A binary tree whose node i has the children 2i and 2i + 1. Each node holds how many halvings
     * of its range give the largest free piece in it. */
    uint8_t depth[2 << BUDDY_LEVELS];
};

/* The offset of a piece of at least BYTES (at most BUDDY_BYTES), or -1 if none is free. */
int64_t buddy_take(struct buddy *buddy, int64_t bytes);

/* Free the piece that buddy_take gave for BYTES. */
void buddy_give(struct buddy *buddy, int64_t offset, int64_t bytes);

bool buddy_is_unused(const struct buddy *buddy);

#endif
