/* The place that a stream of MessagePack has reached: which keys and indices lead to its latest
 * value. It sees one header at a time, and allocates nothing. */
#ifndef CLIENT_LIB_REPLY_REPLY_PATH_H
#define CLIENT_LIB_REPLY_REPLY_PATH_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "proto/wire/header.h"
#include "proto/wire/scan.h"

/* Start from zero. */
struct reply_path {
    int depth;
    int64_t awaited; /* values that its levels have yet to begin */
    struct reply_path_level {
        bool is_map;
        int64_t count, begun;      /* values, keys included */
        int64_t key_at, key_bytes; /* a map's latest key; of no bytes unless it is text */
    } levels[SCAN_MAX_DEPTH];
};

/* Step onto the value that HEADER starts. If that is text, the caller keeps its bytes at TEXT_AT.
 * PATH must not have ended. False if the value nests too deeply. */
static inline bool reply_path_advance(struct reply_path *path, const struct header *header,
                                      int64_t text_at)
{
    if (path->depth > 0) {
        struct reply_path_level *level = &path->levels[path->depth - 1];
        for (; level->begun == level->count; level--)
            path->depth--;
        path->awaited--;
        if (level->begun++ % 2 == 0 && level->is_map) {
            level->key_at = text_at;
            level->key_bytes = header->kind == HEADER_TEXT ? header->size : 0;
        }
    }
    const bool is_map = header->kind == HEADER_MAP;
    if (!is_map && header->kind != HEADER_ARRAY)
        return true;
    if (path->depth == SCAN_MAX_DEPTH)
        return false;
    const int64_t count = is_map ? 2 * header->size : header->size;
    path->levels[path->depth++] = (struct reply_path_level){.is_map = is_map, .count = count};
    path->awaited += count;
    return true;
}

/* Whether the outermost array or map has all its values. */
static inline bool reply_path_has_ended(const struct reply_path *path)
{
    return path->awaited == 0 && path->depth > 0;
}

/* Whether the way leads through the value of KEY at LEVEL. TEXT is where keys were kept. */
static inline bool reply_path_has_key(const struct reply_path *path, int level, const char *text,
                                      const char *key)
{
    const struct reply_path_level *own = &path->levels[level];
    return own->is_map && own->begun % 2 == 0 && own->key_bytes == (int64_t)strlen(key) &&
           memcmp(text + own->key_at, key, (size_t)own->key_bytes) == 0;
}

/* The index that the way takes at LEVEL, or -1 if that is no array. */
static inline int64_t reply_path_index(const struct reply_path *path, int level)
{
    return path->levels[level].is_map ? -1 : path->levels[level].begun - 1;
}

#endif
