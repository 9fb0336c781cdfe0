#include "engine/runtime/queue.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>

#include "engine/runtime/mpsc_list.h"
#include "engine/runtime/pack_cache.h"

struct sleeper {
    sem_t alarm;
    struct sleeper *next;
};

struct queue {
    pthread_mutex_t lock;
    struct mpsc_list arrivals; /* whoever next looks at the shares adds these to them */
    _Atomic int64_t waiting_count;
    int64_t stopping_count;
    _Atomic(struct sleeper *) sleepers; /* the latest first, whose cache is warm */
    bool closed;
    task_sizer sizer;
    const void *sizer_context;
    struct shares shares;
};

struct queue *queue_new(void)
{
    struct queue *queue = calloc(1, sizeof *queue);
    if (!queue)
        return NULL;
    /* It is held for moments, and by threads that all arrive at once. */
    queue->lock = (pthread_mutex_t)PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
    shares_init(&queue->shares);
    return queue;
}

void queue_free(struct queue *queue)
{
    if (queue)
        shares_fini(&queue->shares);
    free(queue);
}

void queue_set_sizer(struct queue *queue, task_sizer sizer, const void *context)
{
    queue->sizer = sizer;
    queue->sizer_context = context;
}

static void unlock_and_wake(struct queue *queue, int64_t count)
{
    struct sleeper *sleeper = queue->sleepers;
    int64_t woken = 0;
    for (; woken < count && queue->sleepers; woken++)
        queue->sleepers = queue->sleepers->next;
    pthread_mutex_unlock(&queue->lock);
    for (struct sleeper *next; woken-- > 0; sleeper = next) {
        next = sleeper->next;
        sem_post(&sleeper->alarm);
    }
}

void queue_wake(struct queue *queue, int64_t count)
{
    pthread_mutex_lock(&queue->lock);
    unlock_and_wake(queue, count);
}

void queue_push(struct queue *queue, struct task *task)
{
    task->submitted_ns = clock_ns();
    task->has_begun = false;
    atomic_init(&task->stops, false);
    atomic_init(&task->is_in_whole_step, false);
    atomic_init(&task->progress, NULL);
    mpsc_list_push(&queue->arrivals, task);
    if (queue->sleepers)
        queue_wake(queue, 1);
}

/* A sleeper is listed before it looks at the arrivals, and a task before its pusher looks at the
 * sleepers, so one of the two sees the other. */
static void doze(struct queue *queue)
{
    struct sleeper self = {.next = queue->sleepers};
    sem_init(&self.alarm, 0, 0);
    queue->sleepers = &self;
    if (mpsc_list_is_empty(&queue->arrivals)) {
        pthread_mutex_unlock(&queue->lock);
        while (sem_wait(&self.alarm) != 0)
            continue;
        pthread_mutex_lock(&queue->lock);
    } else {
        queue->sleepers = self.next;
    }
    sem_destroy(&self.alarm);
} /* NOLINT(clang-analyzer-core.StackAddressEscape): whoever woke it has unlisted it */

static void sort_arrivals(struct queue *queue)
{
    for (struct task *task = mpsc_list_take_all(&queue->arrivals), *next; task; task = next) {
        next = task->next;
        task->next = NULL;
        if (queue->sizer)
            queue->sizer(task, queue->sizer_context);
        shares_add(&queue->shares, task);
        queue->waiting_count++;
    }
}

static void enter(struct queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    sort_arrivals(queue);
}

static void drop(struct queue *queue, struct task *task)
{
    queue->stopping_count -= task->stops;
    shares_remove(&queue->shares, task);
}

bool queue_remove(struct queue *queue, struct task *task)
{
    enter(queue);
    const bool waits = task->share && !task->has_begun;
    if (waits) {
        drop(queue, task);
        queue->waiting_count--;
    }
    /* Sleepers have not been offered the task that was behind this one. */
    unlock_and_wake(queue, queue->waiting_count > 0);
    return waits;
}

void queue_stop(struct queue *queue, struct task *task)
{
    enter(queue);
    queue->stopping_count += task->share && !atomic_exchange(&task->stops, true);
    unlock_and_wake(queue, 1);
}

/* A filter, for only those tasks that meet a condition. */
struct narrowed {
    bool (*condition)(const struct task *task);
    task_filter accept;
    void *context;
};

static bool accept_narrowed(const struct task *task, void *context)
{
    const struct narrowed *narrowed = context;
    return narrowed->condition(task) && narrowed->accept(task, narrowed->context);
}

static bool is_waiting(const struct task *task)
{
    return !task->has_begun;
}

static struct task *take(struct queue *queue, task_filter accept, void *context)
{
    struct task *task = share_find(&queue->shares.root, accept, context);
    if (task && !task->has_begun) {
        task->has_begun = true;
        task->started_ns = clock_ns();
        queue->waiting_count--;
    }
    return task;
}

struct task *queue_take(struct queue *queue, task_filter accept, void *context)
{
    enter(queue);
    struct task *task =
        take(queue, accept_narrowed, &(struct narrowed){is_waiting, accept, context});
    pthread_mutex_unlock(&queue->lock);
    return task;
}

struct task *queue_await(struct queue *queue, task_filter accept, void *context)
{
    struct task *task = NULL;
    for (enter(queue);; doze(queue), sort_arrivals(queue)) {
        if (queue->stopping_count > 0)
            task =
                take(queue, accept_narrowed, &(struct narrowed){task_must_stop, accept, context});
        if (task || (task = take(queue, accept, context)) || queue->closed)
            break;
    }
    /* Sleepers have not been offered what this thread passed over, or has left. */
    unlock_and_wake(queue, queue->shares.root.task_count > 1);
    return task;
}

void queue_charge(struct queue *queue, const struct task *task, int64_t ns)
{
    enter(queue);
    share_charge(task->share, ns);
    pthread_mutex_unlock(&queue->lock);
}

bool queue_is_overdue(struct queue *queue, const struct task *task, task_filter accept,
                      void *context)
{
    enter(queue);
    const struct task *rival = share_find(&queue->shares.root, accept, context);
    const bool is_overdue = rival && share_lead_ns(task->share, rival->share) > TURN_NS;
    pthread_mutex_unlock(&queue->lock);
    return is_overdue;
}

bool queue_is_empty(const struct queue *queue)
{
    return mpsc_list_is_empty(&queue->arrivals) && queue->waiting_count == 0;
}

bool queue_wait(struct queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    while (queue_is_empty(queue) && !queue->closed)
        doze(queue);
    const bool occupied = !queue_is_empty(queue);
    pthread_mutex_unlock(&queue->lock);
    return occupied;
}

void queue_close(struct queue *queue)
{
    pthread_mutex_lock(&queue->lock);
    queue->closed = true;
    unlock_and_wake(queue, INT64_MAX);
}

void queue_finish(struct queue *queue, struct task *task)
{
    pthread_mutex_lock(&queue->lock);
    drop(queue, task);
    pthread_mutex_unlock(&queue->lock);
    task->queue_ns = task->started_ns - task->submitted_ns;
    task->compute_ns = clock_ns() - task->started_ns;
    pack_cache_count_writers(task, -1);
    task->done(task);
}
