/* A back end's tasks, from their submission to their end, in the order that their shares deserve.
 * Any thread may make any call. */
#ifndef ENGINE_RUNTIME_QUEUE_H
#define ENGINE_RUNTIME_QUEUE_H

#include "engine/runtime/share.h"

struct queue;

/* Sets a task's is_short, and its estimate_ns if the back end has a use for that. */
typedef void (*task_sizer)(struct task *task, const void *context);

/* NULL when memory has run out. */
struct queue *queue_new(void);
/* No task may be left. NULL does nothing. */
void queue_free(struct queue *queue);

/* Before the first push. */
void queue_set_sizer(struct queue *queue, task_sizer sizer, const void *context);

/* Takes the lock only to wake a sleeper, so a polling worker never holds the caller up. */
void queue_push(struct queue *queue, struct task *task);

/* Remove TASK if it has not begun, and say whether it did. */
bool queue_remove(struct queue *queue, struct task *task);

/* Set TASK's STOPS. While it must stop, queue_await offers it before all others. */
void queue_stop(struct queue *queue, struct task *task);

/* Begin the neediest waiting task that ACCEPT takes. NULL if there is none. Here and below, ACCEPT
 * runs under the queue's lock, and sees tasks as share_find does. */
struct task *queue_take(struct queue *queue, task_filter accept, void *context);

/* The same among begun tasks too, and sleeping until there is one; NULL once the queue is closed.
 * All callers must accept the same tasks. */
struct task *queue_await(struct queue *queue, task_filter accept, void *context);
/* Wake up to COUNT of those, who would now accept more. */
void queue_wake(struct queue *queue, int64_t count);

/* Count NS of the whole device against TASK, which has begun. A thread that alone does this may
 * compare such tasks' shares without the lock. */
void queue_charge(struct queue *queue, const struct task *task, int64_t ns);

/* Whether TASK is more than a turn ahead of one that ACCEPT takes. */
bool queue_is_overdue(struct queue *queue, const struct task *task, task_filter accept,
                      void *context);

/* Whether no task waits to begin. Takes no lock, so a polling worker may ask all the time, but it
 * can overlook tasks for a moment while another thread is in the queue. */
bool queue_is_empty(const struct queue *queue);

/* Sleep until a task waits (true) or the queue is closed (false). */
bool queue_wait(struct queue *queue);
void queue_close(struct queue *queue);

/* Record the times of a begun TASK and call its DONE. Its error and steps_done are set. */
void queue_finish(struct queue *queue, struct task *task);

#endif
