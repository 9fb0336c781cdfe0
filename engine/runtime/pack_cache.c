#include "engine/runtime/pack_cache.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* Bounds a search, however many ways a buffer is viewed. */
#define MAX_COPIES_PER_BUFFER 256

struct packed_copy {
    struct pack_cache *pack_cache;
    struct buffer *buffer;

    /* Under the lock. */
    int64_t users;
    bool published, dropped;
    LIST_ENTRY(packed_copy) in_set; /* until it is dropped */
    TAILQ_ENTRY(packed_copy)
    in_list; /* in KEPT until it is dropped, and in DEAD after its last user */

    size_t key_bytes;
    char key[];
};

TAILQ_HEAD(copy_list, packed_copy);

struct pack_cache {
    pthread_mutex_t lock;
    struct copy_list kept; /* the least recently used first */
    struct copy_list dead; /* empty whenever the lock is free */
    int64_t room_bytes, kept_bytes;
    struct pack_cache_stats stats;
};

struct pack_cache *pack_cache_new(void)
{
    struct pack_cache *pack_cache = calloc(1, sizeof *pack_cache);
    if (!pack_cache)
        return NULL;
    pack_cache->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    TAILQ_INIT(&pack_cache->kept);
    TAILQ_INIT(&pack_cache->dead);
    return pack_cache;
}

static struct pack_cache *lock(struct pack_cache *pack_cache)
{
    pthread_mutex_lock(&pack_cache->lock);
    return pack_cache;
}

/* The dead are freed only now, because releasing a buffer takes the lock. */
static void unlock(struct pack_cache *pack_cache)
{
    struct packed_copy *copy = TAILQ_FIRST(&pack_cache->dead);
    TAILQ_INIT(&pack_cache->dead);
    pthread_mutex_unlock(&pack_cache->lock);
    while (copy) {
        struct packed_copy *next = TAILQ_NEXT(copy, in_list);
        buffer_unref(copy->buffer);
        free(copy);
        copy = next;
    }
}

static void bury_if_unused(struct packed_copy *copy)
{
    if (!copy->dropped || copy->users > 0)
        return;
    copy->pack_cache->stats.bytes -= buffer_bytes(copy->buffer);
    TAILQ_INSERT_TAIL(&copy->pack_cache->dead, copy, in_list);
}

static void drop(struct packed_copy *copy)
{
    LIST_REMOVE(copy, in_set);
    TAILQ_REMOVE(&copy->pack_cache->kept, copy, in_list);
    copy->pack_cache->kept_bytes -= buffer_bytes(copy->buffer);
    copy->dropped = true;
    bury_if_unused(copy);
}

static void drop_all(struct packed_copy_set *set)
{
    while (!LIST_EMPTY(&set->members))
        drop(LIST_FIRST(&set->members));
}

static struct packed_copy *search(const struct packed_copy_set *set, const void *key,
                                  size_t key_bytes)
{
    struct packed_copy *copy = LIST_FIRST(&set->members);
    while (copy && (copy->key_bytes != key_bytes || memcmp(copy->key, key, key_bytes) != 0))
        copy = LIST_NEXT(copy, in_set);
    return copy;
}

static bool is_full(const struct packed_copy_set *set)
{
    int count = 0;
    for (const struct packed_copy *copy = LIST_FIRST(&set->members); copy;
         copy = LIST_NEXT(copy, in_set))
        count++;
    return count >= MAX_COPIES_PER_BUFFER;
}

struct packed_copy *pack_cache_find(struct buffer *source, const void *key, size_t key_bytes)
{
    struct pack_cache *pack_cache = lock(buffer_allocator(source)->pack_cache);
    struct packed_copy *copy = search(buffer_packed_copies(source), key, key_bytes);
    if (copy && copy->published) {
        copy->users++;
        TAILQ_REMOVE(&pack_cache->kept, copy, in_list);
        TAILQ_INSERT_TAIL(&pack_cache->kept, copy, in_list);
    } else {
        copy = NULL;
    }
    unlock(pack_cache);
    return copy;
}

static struct packed_copy *add(struct buffer *source, const void *key, size_t key_bytes,
                               int64_t bytes)
{
    const struct allocator *allocator = buffer_allocator(source);
    struct pack_cache *pack_cache = allocator->pack_cache;
    struct packed_copy *copy = malloc(sizeof *copy + key_bytes);
    struct buffer *buffer = copy ? allocate_device(allocator, bytes) : NULL;
    if (!buffer) {
        free(copy);
        return NULL;
    }
    *copy = (struct packed_copy){
        .pack_cache = pack_cache, .buffer = buffer, .users = 1, .key_bytes = key_bytes};
    memcpy(copy->key, key, key_bytes);
    LIST_INSERT_HEAD(&buffer_packed_copies(source)->members, copy, in_set);
    TAILQ_INSERT_TAIL(&pack_cache->kept, copy, in_list);
    pack_cache->kept_bytes += bytes;
    pack_cache->stats.bytes += bytes;
    return copy;
}

/* One copy never evicts another: operands used in rotation would then all be packed every time. */
struct packed_copy *pack_cache_reserve(struct buffer *source, const void *key, size_t key_bytes,
                                       int64_t bytes)
{
    if (buffer_is_host(source))
        return NULL;
    const struct packed_copy_set *set = buffer_packed_copies(source);
    struct pack_cache *pack_cache = lock(buffer_allocator(source)->pack_cache);
    const bool allowed = bytes <= pack_cache->room_bytes - pack_cache->stats.bytes &&
                         set->writers == 0 && !is_full(set) && !search(set, key, key_bytes);
    struct packed_copy *copy = allowed ? add(source, key, key_bytes, bytes) : NULL;
    unlock(pack_cache);
    return copy;
}

struct buffer *packed_copy_buffer(const struct packed_copy *copy)
{
    return copy->buffer;
}

void packed_copy_publish(struct packed_copy *copy)
{
    struct pack_cache *pack_cache = lock(copy->pack_cache);
    pack_cache->stats.made += !copy->published;
    copy->published = true;
    unlock(pack_cache);
}

void packed_copy_unref(struct packed_copy *copy)
{
    if (!copy)
        return;
    struct pack_cache *pack_cache = lock(copy->pack_cache);
    if (!copy->published && !copy->dropped)
        drop(copy);
    copy->users--;
    bury_if_unused(copy);
    unlock(pack_cache);
}

void pack_cache_forget(struct buffer *source)
{
    struct pack_cache *pack_cache = lock(buffer_allocator(source)->pack_cache);
    drop_all(buffer_packed_copies(source));
    unlock(pack_cache);
}

void pack_cache_count_writers(const struct task *task, int change)
{
    for (int i = 0; i < task->step_count; i++) {
        struct buffer *target = task->steps[i].operation.tensors[ROLE_D].buffer;
        if (!target || buffer_is_host(target))
            continue;
        struct pack_cache *pack_cache = lock(buffer_allocator(target)->pack_cache);
        buffer_packed_copies(target)->writers += change;
        drop_all(buffer_packed_copies(target));
        unlock(pack_cache);
    }
}

void pack_cache_set_room(struct pack_cache *pack_cache, int64_t bytes)
{
    lock(pack_cache);
    pack_cache->room_bytes = bytes;
    while (pack_cache->kept_bytes > bytes && !TAILQ_EMPTY(&pack_cache->kept))
        drop(TAILQ_FIRST(&pack_cache->kept));
    unlock(pack_cache);
}

struct pack_cache_stats pack_cache_stats(struct pack_cache *pack_cache)
{
    lock(pack_cache);
    const struct pack_cache_stats stats = pack_cache->stats;
    unlock(pack_cache);
    return stats;
}
