/* Tasks waiting for a back end. Owners take turns, so one deep backlog delays nobody else by more
 * than a task. Any thread may make any call. */
#ifndef ENGINE_RUNTIME_QUEUE_H
#define ENGINE_RUNTIME_QUEUE_H

#include "engine/runtime/task.h"

struct queue;

typedef bool (*task_filter)(const struct task *task, void *context);

/* NULL when memory has run out. It owns nothing, so free ends it. */
struct queue *queue_new(void);

/* Takes the lock only to wake a sleeper, so a polling worker never holds the caller up. */
void queue_push(struct queue *queue, struct task *task);

/* Remove TASK if it still waits, and say whether it did. */
bool queue_remove(struct queue *queue, struct task *task);

/* Take the oldest task of the first owner in turn whose oldest task ACCEPT takes (NULL takes any),
 * and send that owner to the back. NULL if there is none. ACCEPT runs under the queue's lock.
 * Tasks found past their deadline on the way are finished here, and ACCEPT never sees them. */
struct task *queue_take(struct queue *queue, task_filter accept, void *context);

/* The same, but sleep until there is such a task; NULL once the queue is closed. All callers must
 * accept the same tasks, and one that makes ACCEPT more willing must call again. */
struct task *queue_await(struct queue *queue, task_filter accept, void *context);

/* Whether nothing waits. Takes no lock, so a polling worker may ask all the time, but it can
 * overlook tasks for a moment while another thread is in the queue. */
bool queue_is_empty(const struct queue *queue);

/* Sleep until a task waits (true) or the queue is closed (false). */
bool queue_wait(struct queue *queue);
void queue_close(struct queue *queue);

/* Record the times of a task that was taken and call its DONE. Its error and steps_done are set. */
void task_finish(struct task *task);

#endif
