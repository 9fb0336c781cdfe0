#include "engine/runtime/share.h"

#include <stdlib.h>

#include "engine/base/arith.h"

#define MOST_IDLE_SHARES 4096

static void share_init(struct time_share *share)
{
    TAILQ_INIT(&share->busy);
    TAILQ_INIT(&share->tasks);
}

void shares_init(struct shares *shares)
{
    share_init(&shares->root);
    TAILQ_INIT(&shares->idle);
}

/* A share falls idle after its children, so the oldest has none. */
static void forget_idle(struct shares *shares, int64_t kept)
{
    for (struct time_share *share = TAILQ_FIRST(&shares->idle), *next; shares->idle_count > kept;
         share = next) {
        next = TAILQ_NEXT(share, link);
        TAILQ_REMOVE(&shares->idle, share, link);
        LIST_REMOVE(share, in_bucket);
        shares->idle_count--;
        free(share);
    }
}

void shares_fini(struct shares *shares)
{
    forget_idle(shares, 0);
}

static void cap_savings(struct time_share *share)
{
    share->used_ns = max_i64(share->used_ns, share->parent->clock_ns - 2L * TURN_NS);
}

/* Behind its equals. */
static void join_busy(struct time_share *share)
{
    struct share_list *busy = &share->parent->busy;
    struct time_share *before = TAILQ_LAST(busy, share_list);
    while (before && before->used_ns > share->used_ns)
        before = TAILQ_PREV(before, share_list, link);
    if (before)
        TAILQ_INSERT_AFTER(busy, before, share, link);
    else
        TAILQ_INSERT_HEAD(busy, share, link);
}

/* PARENT's child ID, which is busy from now on. NULL when memory has run out. */
static struct time_share *busy_child(struct shares *shares, struct time_share *parent, uint64_t id)
{
    struct share_bucket *bucket =
        &shares
             ->buckets[(id + (uintptr_t)parent) * 0x9e3779b97f4a7c15U >> (64 - SHARE_BUCKET_BITS)];
    struct time_share *share = LIST_FIRST(bucket);
    while (share && (share->parent != parent || share->id != id))
        share = LIST_NEXT(share, in_bucket);
    if (share && share->task_count > 0)
        return share;
    if (share) {
        TAILQ_REMOVE(&shares->idle, share, link);
        shares->idle_count--;
    } else {
        share = malloc(sizeof *share);
        if (!share)
            return NULL;
        *share = (struct time_share){parent, id, parent->depth + 1, .used_ns = INT64_MIN};
        share_init(share);
        LIST_INSERT_HEAD(bucket, share, in_bucket);
    }
    cap_savings(share);
    join_busy(share);
    parent->busy_count++;
    return share;
}

void shares_add(struct shares *shares, struct task *task)
{
    const uint64_t path[] = {task->tenant, task->owner, task->is_short};
    for (struct time_share *share = &shares->root; share;) {
        task->share = share;
        share->task_count++;
        share = share->depth < (int)COUNT_OF(path) ? busy_child(shares, share, path[share->depth])
                                                   : NULL;
    }
    TAILQ_INSERT_TAIL(&task->share->tasks, task, in_share);
}

void shares_remove(struct shares *shares, struct task *task)
{
    TAILQ_REMOVE(&task->share->tasks, task, in_share);
    for (struct time_share *share = task->share; share; share = share->parent) {
        if (--share->task_count > 0 || !share->parent)
            continue;
        TAILQ_REMOVE(&share->parent->busy, share, link);
        share->parent->busy_count--;
        TAILQ_INSERT_TAIL(&shares->idle, share, link);
        shares->idle_count++;
    }
    task->share = NULL;
    forget_idle(shares, MOST_IDLE_SHARES);
}

/* The share after this one, depth first. */
static const struct time_share *next_share(const struct time_share *share,
                                           const struct time_share *top)
{
    if (!TAILQ_EMPTY(&share->busy))
        return TAILQ_FIRST(&share->busy);
    while (share != top && !TAILQ_NEXT(share, link))
        share = share->parent;
    return share == top ? NULL : TAILQ_NEXT(share, link);
}

struct task *share_find(const struct time_share *share, task_filter accept, void *context)
{
    for (const struct time_share *each = share; each; each = next_share(each, share)) {
        for (struct task *task = TAILQ_FIRST(&each->tasks); task;
             task = task->has_begun ? TAILQ_NEXT(task, in_share) : NULL) {
            if (accept(task, context))
                return task;
        }
    }
    return NULL;
}

void share_charge(struct time_share *share, int64_t ns)
{
    for (struct time_share *parent; (parent = share->parent); share = parent) {
        cap_savings(share);
        /* The clock is slower than busy shares, so they use up their savings. It still runs while
         * only newcomers are served, or a stream of those would starve the rest. */
        parent->clock_ns =
            max_i64(parent->clock_ns, share->used_ns) + ns * 3 / 4 / parent->busy_count;
        share->used_ns += ns;
        const struct time_share *next = TAILQ_NEXT(share, link);
        if (next && next->used_ns <= share->used_ns) {
            TAILQ_REMOVE(&parent->busy, share, link);
            join_busy(share);
        }
    }
}

int64_t share_lead_ns(const struct time_share *share, const struct time_share *rival)
{
    while (share->parent != rival->parent) {
        if (share->depth > rival->depth)
            share = share->parent;
        else
            rival = rival->parent;
    }
    return share->used_ns - rival->used_ns;
}
