/* For small tables that remember a result under a key. */
#ifndef ENGINE_BASE_MEMO_H
#define ENGINE_BASE_MEMO_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define MEMO_SLOTS 128

/* Quick, and easy to make collide: a match proves nothing. */
static inline uint64_t memo_hash(const void *key, size_t bytes)
{
    uint64_t hash = 0;
    for (size_t at = 0; at < bytes; at += sizeof hash) {
        uint64_t word = 0;
        if (bytes - at >= sizeof word)
            memcpy(&word, (const char *)key + at, sizeof word);
        else
            memcpy(&word, (const char *)key + at, bytes - at);
        hash = ((hash ^ hash >> 32) + word) * UINT64_C(0x9e3779b97f4a7c15);
    }
    return hash;
}

static inline size_t memo_slot(const void *key, size_t bytes)
{
    return (memo_hash(key, bytes) >> 32) % MEMO_SLOTS;
}

/* Make a slot's KEPT key equal KEY. If it did not already, the caller must fill in the result. */
static inline bool memo_claim(void *kept, const void *key, size_t bytes)
{
    const bool is_new = memcmp(kept, key, bytes) != 0;
    if (is_new)
        memcpy(kept, key, bytes);
    return is_new;
}

#endif
