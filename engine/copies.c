#include "engine/copies.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "engine/internal.h"

/* Bounds a search, however many ways a buffer is viewed. */
#define MAX_COPIES_PER_BUFFER 256

struct copy {
    struct copies *copies;
    struct buffer *buffer;

    /* Under the lock. */
    int64_t users;
    bool published, dropped;
    LIST_ENTRY(copy) in_set;   /* until it is dropped */
    TAILQ_ENTRY(copy) in_list; /* in KEPT until it is dropped, and in DEAD after its last user */

    size_t key_bytes;
    char key[];
};

TAILQ_HEAD(copy_list, copy);

struct copies {
    pthread_mutex_t lock;
    struct copy_list kept; /* the least recently used first */
    struct copy_list dead; /* empty whenever the lock is free */
    int64_t room_bytes, kept_bytes;
    struct copy_stats stats;
};

struct copies *copies_new(void)
{
    struct copies *copies = calloc(1, sizeof *copies);
    if (!copies)
        return NULL;
    pthread_mutex_init(&copies->lock, NULL);
    TAILQ_INIT(&copies->kept);
    TAILQ_INIT(&copies->dead);
    return copies;
}

void copies_free(struct copies *copies)
{
    if (!copies)
        return;
    pthread_mutex_destroy(&copies->lock);
    free(copies);
}

static struct copies *lock(struct copies *copies)
{
    pthread_mutex_lock(&copies->lock);
    return copies;
}

/* The dead are freed only now, because releasing a buffer takes the lock. */
static void unlock(struct copies *copies)
{
    struct copy *copy = TAILQ_FIRST(&copies->dead);
    TAILQ_INIT(&copies->dead);
    pthread_mutex_unlock(&copies->lock);
    while (copy) {
        struct copy *next = TAILQ_NEXT(copy, in_list);
        buffer_unref(copy->buffer);
        free(copy);
        copy = next;
    }
}

static void bury_if_unused(struct copy *copy)
{
    if (!copy->dropped || copy->users > 0)
        return;
    copy->copies->stats.bytes -= buffer_bytes(copy->buffer);
    TAILQ_INSERT_TAIL(&copy->copies->dead, copy, in_list);
}

static void drop(struct copy *copy)
{
    LIST_REMOVE(copy, in_set);
    TAILQ_REMOVE(&copy->copies->kept, copy, in_list);
    copy->copies->kept_bytes -= buffer_bytes(copy->buffer);
    copy->dropped = true;
    bury_if_unused(copy);
}

static void drop_all(struct copy_set *set)
{
    while (!LIST_EMPTY(&set->members))
        drop(LIST_FIRST(&set->members));
}

static struct copy *search(const struct copy_set *set, const void *key, size_t key_bytes)
{
    struct copy *copy = LIST_FIRST(&set->members);
    while (copy && (copy->key_bytes != key_bytes || memcmp(copy->key, key, key_bytes) != 0))
        copy = LIST_NEXT(copy, in_set);
    return copy;
}

static bool is_full(const struct copy_set *set)
{
    int count = 0;
    for (const struct copy *copy = LIST_FIRST(&set->members); copy; copy = LIST_NEXT(copy, in_set))
        count++;
    return count >= MAX_COPIES_PER_BUFFER;
}

struct copy *copy_find(struct buffer *source, const void *key, size_t key_bytes)
{
    struct copies *copies = lock(buffer_engine(source)->copies);
    struct copy *copy = search(buffer_copies(source), key, key_bytes);
    if (copy && copy->published) {
        copy->users++;
        TAILQ_REMOVE(&copies->kept, copy, in_list);
        TAILQ_INSERT_TAIL(&copies->kept, copy, in_list);
    } else {
        copy = NULL;
    }
    unlock(copies);
    return copy;
}

static struct copy *add(struct buffer *source, const void *key, size_t key_bytes, int64_t bytes)
{
    struct engine *engine = buffer_engine(source);
    struct copies *copies = engine->copies;
    struct copy *copy = malloc(sizeof *copy + key_bytes);
    struct buffer *buffer = copy ? buffer_new_device(engine, bytes) : NULL;
    if (!buffer) {
        free(copy);
        return NULL;
    }
    *copy = (struct copy){.copies = copies, .buffer = buffer, .users = 1, .key_bytes = key_bytes};
    memcpy(copy->key, key, key_bytes);
    LIST_INSERT_HEAD(&buffer_copies(source)->members, copy, in_set);
    TAILQ_INSERT_TAIL(&copies->kept, copy, in_list);
    copies->kept_bytes += bytes;
    copies->stats.bytes += bytes;
    return copy;
}

/* One copy never evicts another: operands used in rotation would then all be packed every time. */
struct copy *copy_reserve(struct buffer *source, const void *key, size_t key_bytes, int64_t bytes)
{
    if (buffer_is_host(source))
        return NULL;
    const struct copy_set *set = buffer_copies(source);
    struct copies *copies = lock(buffer_engine(source)->copies);
    const bool allowed = bytes <= copies->room_bytes - copies->stats.bytes && set->writers == 0 &&
                         !is_full(set) && !search(set, key, key_bytes);
    struct copy *copy = allowed ? add(source, key, key_bytes, bytes) : NULL;
    unlock(copies);
    return copy;
}

struct buffer *copy_buffer(const struct copy *copy)
{
    return copy->buffer;
}

void copy_publish(struct copy *copy)
{
    struct copies *copies = lock(copy->copies);
    copies->stats.made += !copy->published;
    copy->published = true;
    unlock(copies);
}

void copy_unref(struct copy *copy)
{
    if (!copy)
        return;
    struct copies *copies = lock(copy->copies);
    if (!copy->published && !copy->dropped)
        drop(copy);
    copy->users--;
    bury_if_unused(copy);
    unlock(copies);
}

void copies_forget(struct buffer *source)
{
    struct copies *copies = lock(buffer_engine(source)->copies);
    drop_all(buffer_copies(source));
    unlock(copies);
}

static void count_writers(const struct task *task, int change)
{
    for (int i = 0; i < task->step_count; i++) {
        struct buffer *target = task->steps[i].gemm.tensors[ROLE_D].buffer;
        if (!target || buffer_is_host(target))
            continue;
        struct copies *copies = lock(buffer_engine(target)->copies);
        buffer_copies(target)->writers += change;
        drop_all(buffer_copies(target));
        unlock(copies);
    }
}

void copies_begin_task(const struct task *task)
{
    count_writers(task, 1);
}

void copies_end_task(const struct task *task)
{
    count_writers(task, -1);
}

void engine_set_copy_room(struct engine *engine, int64_t bytes)
{
    struct copies *copies = lock(engine->copies);
    copies->room_bytes = bytes;
    while (copies->kept_bytes > bytes && !TAILQ_EMPTY(&copies->kept))
        drop(TAILQ_FIRST(&copies->kept));
    unlock(copies);
}

struct copy_stats engine_copy_stats(struct engine *engine)
{
    struct copies *copies = lock(engine->copies);
    const struct copy_stats stats = copies->stats;
    unlock(copies);
    return stats;
}
