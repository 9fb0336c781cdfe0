#include "client/lib/reply/reply_path.h"

#include <string.h>

bool reply_path_has_key(const struct reply_path *path, int level, const char *text, const char *key)
{
    const struct reply_path_level *own = &path->levels[level];
    return own->is_map && own->begun % 2 == 0 && own->key_bytes == (int64_t)strlen(key) &&
           memcmp(text + own->key_at, key, (size_t)own->key_bytes) == 0;
}

int64_t reply_path_index(const struct reply_path *path, int level)
{
    return path->levels[level].is_map ? -1 : path->levels[level].begun - 1;
}
