#include "engine/runtime/pool.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "engine/base/arith.h"
#include "engine/runtime/buddy.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(data, bytes) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(data, bytes) ((void)0)
#endif

#define HUGE_PAGE_BYTES ((int64_t)2 << 20)
#define LARGEST_SHARING_BYTES (BUDDY_BYTES / 4)
#define BULK_BYTES ((int64_t)64 << 20)
#define LARGEST_PIECE_BYTES ((int64_t)1 << 56) /* past any address space, and safe to round up */

enum pin_state {
    PIN_PENDING,
    PIN_DONE,
    PIN_REFUSED
};

struct pool_block {
    struct pool *pool;
    char *base;
    int64_t bytes;
    int64_t touched_bytes; /* from its start; the rest takes no memory unless it is pinned */
    struct buddy *buddy;   /* only while the block is shared */
    bool adopted;
    _Atomic enum pin_state pin_state;
    atomic_bool retired;
    struct chore pinning, unmapping;
    TAILQ_ENTRY(pool_block) link;
};

TAILQ_HEAD(blocks, pool_block);

struct pool {
    struct housekeeper *housekeeper;
    /* For adopted blocks and for large ones, so that they delay no other chore. */
    struct housekeeper *guest_keeper, *bulk_keeper;
    _Atomic int64_t backlog_bytes, backlog_count; /* adopted blocks that wait to be unmapped */
    const struct backend *backend;
    void *state;
    int64_t idle_limit_bytes;
    struct chore freeing;

    pthread_mutex_t lock;
    pthread_cond_t pin_tried;
    struct blocks shared; /* the first is never given up */
    struct blocks idle;   /* longest unused first */
    int64_t idle_bytes;
};

/* Fresh memory that starts on a huge page, or NULL. */
static char *map_huge(int64_t bytes)
{
    char *start = mmap(NULL, (size_t)(bytes + HUGE_PAGE_BYTES), PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED)
        return NULL;
    const size_t before = -(uintptr_t)start % HUGE_PAGE_BYTES;
    char *base = start + before;
    if (before)
        munmap(start, before);
    munmap(base + bytes, HUGE_PAGE_BYTES - before);
    madvise(base, (size_t)bytes, MADV_HUGEPAGE);
    return base;
}

static void pin_block(void *subject)
{
    struct pool_block *block = subject;
    struct pool *pool = block->pool;
    const bool pinned =
        !block->retired && pool->backend->pin(pool->state, block->base, block->bytes);

    pthread_mutex_lock(&pool->lock);
    block->pin_state = pinned ? PIN_DONE : PIN_REFUSED;
    pthread_cond_broadcast(&pool->pin_tried);
    pthread_mutex_unlock(&pool->lock);
}

static void unmap_block(void *subject)
{
    struct pool_block *block = subject;
    if (block->pin_state == PIN_DONE)
        block->pool->backend->unpin(block->pool->state, block->base);
    ASAN_UNPOISON_MEMORY_REGION(block->base, block->bytes);
    munmap(block->base, (size_t)block->bytes);
    if (block->adopted) {
        block->pool->backlog_bytes -= block->bytes;
        block->pool->backlog_count--;
    }
    free(block->buddy);
    free(block);
}

static struct housekeeper *keeper_of(const struct pool_block *block)
{
    if (block->adopted)
        return block->pool->guest_keeper;
    return block->bytes > BULK_BYTES ? block->pool->bulk_keeper : block->pool->housekeeper;
}

static void block_init(struct pool_block *block, struct pool *pool, void *base, int64_t bytes,
                       bool adopted)
{
    *block = (struct pool_block){.pool = pool,
                                 .base = base,
                                 .bytes = bytes,
                                 .adopted = adopted,
                                 .pin_state = pool->backend->pin ? PIN_PENDING : PIN_REFUSED};
    if (pool->backend->pin)
        housekeeper_post(keeper_of(block), &block->pinning, pin_block, block);
}

static struct pool_block *block_new(struct pool *pool, int64_t bytes)
{
    struct pool_block *block = malloc(sizeof *block);
    char *base = block ? map_huge(bytes) : NULL;
    if (!base) {
        free(block);
        return NULL;
    }
    ASAN_POISON_MEMORY_REGION(base, bytes);
    block_init(block, pool, base, bytes, false);
    return block;
}

/* The functions from here to pool_new need the lock. */

static void retire(struct pool_block *block)
{
    block->retired = true;
    if (block->adopted) {
        block->pool->backlog_bytes += block->bytes;
        block->pool->backlog_count++;
    }
    housekeeper_post(keeper_of(block), &block->unmapping, unmap_block, block);
}

static void leave_idle(struct pool *pool, struct pool_block *block)
{
    TAILQ_REMOVE(&pool->idle, block, link);
    pool->idle_bytes -= block->bytes;
}

static void trim_idle(struct pool *pool, int64_t limit_bytes)
{
    while (pool->idle_bytes > limit_bytes) {
        struct pool_block *oldest = TAILQ_FIRST(&pool->idle);
        leave_idle(pool, oldest);
        retire(oldest);
    }
}

static void give_block(struct pool *pool, struct pool_block *block)
{
    if (block->adopted || block->bytes > pool->idle_limit_bytes) {
        retire(block);
        return;
    }
    TAILQ_INSERT_TAIL(&pool->idle, block, link);
    pool->idle_bytes += block->bytes;
    trim_idle(pool, pool->idle_limit_bytes);
}

/* BYTES rounded up to one of eight sizes for each doubling, so that like requests share blocks. */
static int64_t size_class(int64_t bytes)
{
    int64_t step = HUGE_PAGE_BYTES;
    while (16 * step < bytes)
        step *= 2;
    return round_up(bytes, step);
}

/* A block that is not pinned gives back what earlier, larger pieces have touched beyond BYTES. */
static struct pool_block *fit_block(struct pool_block *block, int64_t bytes)
{
    bytes = round_up(bytes, HUGE_PAGE_BYTES);
    if (block->pin_state == PIN_REFUSED && block->touched_bytes > bytes)
        madvise(block->base + bytes, (size_t)(block->touched_bytes - bytes), MADV_DONTNEED);
    block->touched_bytes = bytes;
    return block;
}

/* The closest fit among idle blocks that are at most half too large, else a new block. */
static struct pool_block *take_block(struct pool *pool, int64_t piece_bytes)
{
    const int64_t bytes = size_class(piece_bytes);
    struct pool_block *best = NULL;
    for (struct pool_block *block = TAILQ_FIRST(&pool->idle); block;
         block = TAILQ_NEXT(block, link)) {
        if (block->bytes >= bytes && block->bytes <= (best ? best->bytes : bytes + bytes / 2))
            best = block;
    }
    if (best) {
        leave_idle(pool, best);
        return fit_block(best, piece_bytes);
    }
    struct pool_block *fresh = block_new(pool, bytes);
    if (!fresh)
        trim_idle(pool, 0); /* so that trying again can succeed */
    return fresh ? fit_block(fresh, piece_bytes) : NULL;
}

static struct pool_block *add_shared_block(struct pool *pool)
{
    struct buddy *buddy = calloc(1, sizeof *buddy);
    struct pool_block *block = buddy ? take_block(pool, BUDDY_BYTES) : NULL;
    if (!block) {
        free(buddy);
        return NULL;
    }
    block->buddy = buddy;
    TAILQ_INSERT_TAIL(&pool->shared, block, link);
    return block;
}

/* A shared block, in which BYTES at OFFSET are now taken. */
static struct pool_block *take_share(struct pool *pool, int64_t bytes, int64_t *offset)
{
    for (struct pool_block *block = TAILQ_FIRST(&pool->shared);; block = TAILQ_NEXT(block, link)) {
        if (!block)
            block = add_shared_block(pool);
        if (!block)
            return NULL;
        *offset = buddy_take(block->buddy, bytes);
        if (*offset >= 0)
            return block;
    }
}

static void give_share(struct pool *pool, const struct piece *piece)
{
    struct pool_block *block = piece->block;
    buddy_give(block->buddy, piece->data - block->base, piece->bytes);
    if (!buddy_is_unused(block->buddy) || block == TAILQ_FIRST(&pool->shared))
        return;
    TAILQ_REMOVE(&pool->shared, block, link);
    free(block->buddy);
    block->buddy = NULL;
    give_block(pool, block);
}

struct pool *pool_new(struct housekeeper *housekeeper, const struct backend *backend, void *state,
                      int64_t idle_limit_bytes)
{
    struct pool *pool = malloc(sizeof *pool);
    if (!pool)
        return NULL;
    *pool = (struct pool){.housekeeper = housekeeper,
                          .guest_keeper = housekeeper_new(),
                          .bulk_keeper = housekeeper_new(),
                          .backend = backend,
                          .state = state,
                          .idle_limit_bytes = idle_limit_bytes};
    pool->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    pool->pin_tried = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    TAILQ_INIT(&pool->shared);
    TAILQ_INIT(&pool->idle);

    struct piece first;
    if (!pool->guest_keeper || !pool->bulk_keeper || !pool_take(pool, 0, &first)) {
        pool_free(pool);
        return NULL;
    }
    pool_await_pin(&first);
    pool_give(&first);
    return pool;
}

void pool_free(struct pool *pool)
{
    if (!pool)
        return;
    housekeeper_free(pool->guest_keeper);
    pthread_mutex_lock(&pool->lock);
    trim_idle(pool, 0);
    if (!TAILQ_EMPTY(&pool->shared))
        retire(TAILQ_FIRST(&pool->shared));
    pthread_mutex_unlock(&pool->lock);
    housekeeper_free(pool->bulk_keeper);
    housekeeper_post(pool->housekeeper, &pool->freeing, free, pool);
}

bool pool_take(struct pool *pool, int64_t bytes, struct piece *piece)
{
    if (bytes > LARGEST_PIECE_BYTES)
        return false;
    int64_t offset = 0;
    pthread_mutex_lock(&pool->lock);
    struct pool_block *block =
        bytes <= LARGEST_SHARING_BYTES ? take_share(pool, bytes, &offset) : take_block(pool, bytes);
    pthread_mutex_unlock(&pool->lock);
    if (!block)
        return false;
    *piece = (struct piece){.data = block->base + offset, .bytes = bytes, .block = block};
    ASAN_UNPOISON_MEMORY_REGION(piece->data, bytes);
    return true;
}

void pool_give(const struct piece *piece)
{
    struct pool *pool = piece->block->pool;
    ASAN_POISON_MEMORY_REGION(piece->data, piece->bytes);
    pthread_mutex_lock(&pool->lock);
    if (piece->block->buddy)
        give_share(pool, piece);
    else
        give_block(pool, piece->block);
    pthread_mutex_unlock(&pool->lock);
}

bool pool_adopt(struct pool *pool, void *base, int64_t bytes, struct piece *piece)
{
    struct pool_block *block = malloc(sizeof *block);
    if (!block)
        return false;
    block_init(block, pool, base, bytes, true);
    *piece = (struct piece){.data = base, .bytes = bytes, .block = block};
    return true;
}

struct region_backlog pool_backlog(const struct pool *pool)
{
    return (struct region_backlog){.bytes = pool->backlog_bytes, .count = pool->backlog_count};
}

bool pool_is_pin_settled(const struct piece *piece)
{
    return piece->block->pin_state != PIN_PENDING;
}

bool pool_await_pin(const struct piece *piece)
{
    const struct pool_block *block = piece->block;
    if (block->pin_state == PIN_PENDING) {
        struct pool *pool = block->pool;
        pthread_mutex_lock(&pool->lock);
        while (block->pin_state == PIN_PENDING)
            pthread_cond_wait(&pool->pin_tried, &pool->lock);
        pthread_mutex_unlock(&pool->lock);
    }
    return block->pin_state == PIN_DONE;
}
