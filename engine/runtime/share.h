/* Who has had how much of the device. Shares form a tree: the root divides its time equally among
 * tenants, each of those among owners, and each owner between its short tasks and its long ones.
 * Whichever has used least is the neediest. No call takes a lock. */
#ifndef ENGINE_RUNTIME_SHARE_H
#define ENGINE_RUNTIME_SHARE_H

#include "engine/runtime/task.h"

/* Changing over costs something, so work that has the device may keep it until it is this far
 * ahead. A share saves up at most two turns. */
#define TURN_NS 5000000
#define SHARE_BUCKET_BITS 10

TAILQ_HEAD(share_list, time_share);

struct time_share {
    struct time_share *parent;
    uint64_t id;
    int depth;
    int64_t used_ns;  /* on its parent's clock */
    int64_t clock_ns; /* about what a child that is always busy has used */
    int64_t task_count, busy_count;
    struct share_list busy;       /* the children that have tasks, neediest first */
    TAILQ_HEAD(, task) tasks;     /* oldest first. Above the leaves, only for lack of memory */
    TAILQ_ENTRY(time_share) link; /* among the busy or the idle */
    LIST_ENTRY(time_share) in_bucket;
};

struct shares {
    struct time_share root;
    struct share_list idle; /* remembered, so that a pause clears no debt; oldest first */
    int64_t idle_count;
    LIST_HEAD(share_bucket, time_share) buckets[1 << SHARE_BUCKET_BITS];
};

typedef bool (*task_filter)(const struct task *task, void *context);

/* SHARES starts zeroed, and ends without tasks. */
void shares_init(struct shares *shares);
void shares_fini(struct shares *shares);

void shares_add(struct shares *shares, struct task *task);
void shares_remove(struct shares *shares, struct task *task);

/* The neediest task beneath SHARE that ACCEPT takes, or NULL. Of each leaf's tasks that have not
 * begun, it sees only the oldest. */
struct task *share_find(const struct time_share *share, task_filter accept, void *context);

void share_charge(struct time_share *share, int64_t ns);

/* How much more SHARE has used than RIVAL, where their branches part. */
int64_t share_lead_ns(const struct time_share *share, const struct time_share *rival);

#endif
