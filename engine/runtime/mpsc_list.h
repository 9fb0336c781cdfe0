/* Tasks on their way between threads. Neither side takes a lock, so neither can put the other to
 * sleep. A list starts zeroed, and links its tasks by their NEXT. */
#ifndef ENGINE_RUNTIME_MPSC_LIST_H
#define ENGINE_RUNTIME_MPSC_LIST_H

#include <stdatomic.h>

#include "engine/runtime/task.h"

struct mpsc_list {
    _Atomic(struct task *) latest;
};

static inline bool mpsc_list_is_empty(const struct mpsc_list *list)
{
    return !list->latest;
}

static inline void mpsc_list_push(struct mpsc_list *list, struct task *task)
{
    task->next = list->latest;
    while (!atomic_compare_exchange_weak(&list->latest, &task->next, task))
        continue;
}

/* Take all the tasks of LIST, linked oldest first. */
static inline struct task *mpsc_list_take_all(struct mpsc_list *list)
{
    struct task *oldest = NULL;
    struct task *task = mpsc_list_is_empty(list) ? NULL : atomic_exchange(&list->latest, NULL);
    while (task) {
        struct task *earlier = task->next;
        task->next = oldest;
        oldest = task;
        task = earlier;
    }
    return oldest;
}

#endif
