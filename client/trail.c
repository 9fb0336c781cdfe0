#include "client/trail.h"

#include <string.h>

/* The depth without the levels that have all their values. */
static int open_depth(const struct trail *trail)
{
    int depth = trail->depth;
    while (depth > 0 && trail->levels[depth - 1].begun == trail->levels[depth - 1].count)
        depth--;
    return depth;
}

bool trail_advance(struct trail *trail, const struct header *header, int64_t text_at)
{
    trail->depth = open_depth(trail);
    if (trail->depth > 0) {
        struct trail_level *level = &trail->levels[trail->depth - 1];
        if (level->begun++ % 2 == 0 && level->is_map) {
            level->key_at = text_at;
            level->key_bytes = header->kind == HEADER_TEXT ? header->size : 0;
        }
    }
    const bool is_map = header->kind == HEADER_MAP;
    if (!is_map && header->kind != HEADER_ARRAY)
        return true;
    if (trail->depth == SCAN_MAX_DEPTH)
        return false;
    trail->levels[trail->depth++] =
        (struct trail_level){.is_map = is_map, .count = is_map ? 2 * header->size : header->size};
    return true;
}

bool trail_has_ended(const struct trail *trail)
{
    return trail->depth > 0 && open_depth(trail) == 0;
}

bool trail_has_key(const struct trail *trail, int level, const char *text, const char *key)
{
    const struct trail_level *own = &trail->levels[level];
    return own->is_map && own->begun % 2 == 0 && own->key_bytes == (int64_t)strlen(key) &&
           memcmp(text + own->key_at, key, (size_t)own->key_bytes) == 0;
}

int64_t trail_index(const struct trail *trail, int level)
{
    return trail->levels[level].is_map ? -1 : trail->levels[level].begun - 1;
}
