/* Tasks on their way between threads. Neither side takes a lock, so neither can put the other to
 * sleep. A pile starts zeroed, and links its tasks by their NEXT. */
#ifndef ENGINE_RUNTIME_MPSC_LIST_H
#define ENGINE_RUNTIME_MPSC_LIST_H

#include <stdatomic.h>

#include "engine/runtime/task.h"

struct mpsc_list {
    _Atomic(struct task *) latest;
};

static inline bool mpsc_list_is_empty(const struct mpsc_list *mpsc_list)
{
    return !mpsc_list->latest;
}

static inline void mpsc_list_push(struct mpsc_list *mpsc_list, struct task *task)
{
    task->next = mpsc_list->latest;
    while (!atomic_compare_exchange_weak(&mpsc_list->latest, &task->next, task))
        continue;
}

/* Empty MPSC_LIST into a list, oldest first. */
static inline struct task *mpsc_list_take_all(struct mpsc_list *mpsc_list)
{
    struct task *oldest = NULL;
    struct task *task =
        mpsc_list_is_empty(mpsc_list) ? NULL : atomic_exchange(&mpsc_list->latest, NULL);
    while (task) {
        struct task *earlier = task->next;
        task->next = oldest;
        oldest = task;
        task = earlier;
    }
    return oldest;
}

#endif
