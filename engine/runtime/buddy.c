#include "engine/runtime/buddy.h"

#include "engine/base/arith.h"

#define ROOT 1
#define FULL (BUDDY_LEVELS + 1) /* deeper than any piece */

/* The level of the tree, with the root's 0, whose pieces are the smallest to hold BYTES. */
static int level_for(int64_t bytes)
{
    int level = BUDDY_LEVELS;
    while (BUDDY_BYTES >> level < bytes)
        level--;
    return level;
}

static void mark(struct buddy *buddy, int64_t node, uint8_t depth)
{
    buddy->depth[node] = depth;
    for (; node > ROOT; node /= 2) {
        const uint8_t own = buddy->depth[node];
        const uint8_t other = buddy->depth[node ^ 1];
        buddy->depth[node / 2] =
            own == 0 && other == 0 ? 0 : (uint8_t)min_i64(min_i64(own, other) + 1, FULL);
    }
}

int64_t buddy_take(struct buddy *buddy, int64_t bytes)
{
    const int level = level_for(bytes);
    if (buddy->depth[ROOT] > level)
        return -1;
    int64_t node = ROOT;
    for (int below = level - 1; below >= 0; below--)
        node = 2 * node + (buddy->depth[2 * node] > below);
    mark(buddy, node, FULL);
    return (node - ((int64_t)1 << level)) * (BUDDY_BYTES >> level);
}

void buddy_give(struct buddy *buddy, int64_t offset, int64_t bytes)
{
    const int level = level_for(bytes);
    mark(buddy, ((int64_t)1 << level) + offset / (BUDDY_BYTES >> level), 0);
}

bool buddy_is_unused(const struct buddy *buddy)
{
    return buddy->depth[ROOT] == 0;
}
