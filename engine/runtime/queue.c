#include "engine/runtime/queue.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "engine/base/clock.h"
#include "engine/runtime/mpsc_list.h"
#include "engine/runtime/pack_cache.h"

#define BUCKET_BITS 10

/* One owner's waiting tasks, oldest first. A lane is never empty. */
struct owner_queue {
    uint64_t owner;
    struct task *first, *last;
    TAILQ_ENTRY(owner_queue) in_turn;
    LIST_ENTRY(owner_queue) in_bucket;
};

LIST_HEAD(bucket, owner_queue);

struct queue {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct mpsc_list arrivals; /* whoever next looks at the lanes sorts these into them */
    atomic_bool occupied;      /* a lane exists */
    atomic_int sleepers;
    bool closed;
    TAILQ_HEAD(, owner_queue) turns;
    struct bucket buckets[1 << BUCKET_BITS];
    /* Used first, and shared among owners when there is no memory for another lane. */
    struct owner_queue spare;
};

struct queue *queue_new(void)
{
    struct queue *queue = calloc(1, sizeof *queue);
    if (!queue)
        return NULL;
    queue->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    queue->changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    TAILQ_INIT(&queue->turns);
    return queue;
}

static struct bucket *bucket_of(struct queue *queue, uint64_t owner)
{
    return &queue->buckets[owner * 0x9e3779b97f4a7c15U >> (64 - BUCKET_BITS)];
}

static struct owner_queue *find_lane(struct queue *queue, uint64_t owner)
{
    struct owner_queue *lane = LIST_FIRST(bucket_of(queue, owner));
    while (lane && lane->owner != owner)
        lane = LIST_NEXT(lane, in_bucket);
    return lane;
}

/* OWNER's lane; a new one joins at the back. */
static struct owner_queue *lane_of(struct queue *queue, uint64_t owner)
{
    struct owner_queue *lane = find_lane(queue, owner);
    if (lane)
        return lane;
    lane = queue->spare.first ? calloc(1, sizeof *lane) : &queue->spare;
    if (!lane)
        return &queue->spare;
    lane->owner = owner;
    LIST_INSERT_HEAD(bucket_of(queue, owner), lane, in_bucket);
    TAILQ_INSERT_TAIL(&queue->turns, lane, in_turn);
    return lane;
}

void queue_push(struct queue *queue, struct task *task)
{
    task->submitted_ns = clock_ns();
    mpsc_list_push(&queue->arrivals, task);
    if (queue->sleepers == 0)
        return;
    pthread_mutex_lock(&queue->lock);
    pthread_cond_signal(&queue->changed);
    pthread_mutex_unlock(&queue->lock);
}

/* May return early. A sleeper is counted before it looks at the list, and a task is listed before
 * its pusher looks at the count, so one of the two sees the other. */
static void doze(struct queue *queue)
{
    queue->sleepers++;
    if (mpsc_list_is_empty(&queue->arrivals))
        pthread_cond_wait(&queue->changed, &queue->lock);
    queue->sleepers--;
}

static void sort_arrivals(struct queue *queue)
{
    for (struct task *task = mpsc_list_take_all(&queue->arrivals), *next; task; task = next) {
        next = task->next;
        task->next = NULL;
        struct owner_queue *lane = lane_of(queue, task->owner);
        *(lane->first ? &lane->last->next : &lane->first) = task;
        lane->last = task;
        queue->occupied = true;
    }
}

static struct task *take_turn(struct queue *queue, struct owner_queue *lane)
{
    struct task *task = lane->first;
    lane->first = task->next;
    task->next = NULL;
    TAILQ_REMOVE(&queue->turns, lane, in_turn);
    if (lane->first) {
        TAILQ_INSERT_TAIL(&queue->turns, lane, in_turn);
        return task;
    }
    LIST_REMOVE(lane, in_bucket);
    if (lane != &queue->spare)
        free(lane);
    queue->occupied = !TAILQ_EMPTY(&queue->turns);
    return task;
}

static bool remove_from(struct queue *queue, struct owner_queue *lane, struct task *task)
{
    if (lane->first == task) {
        take_turn(queue, lane);
        return true;
    }
    struct task *before = lane->first;
    while (before && before->next != task)
        before = before->next;
    if (!before)
        return false;
    before->next = task->next;
    if (lane->last == task)
        lane->last = before;
    return true;
}

bool queue_remove(struct queue *queue, struct task *task)
{
    pthread_mutex_lock(&queue->lock);
    sort_arrivals(queue);
    struct owner_queue *lane = find_lane(queue, task->owner);
    const bool removed = lane && remove_from(queue, lane, task);
    /* Sleepers have not been offered the task that was behind this one. */
    if (removed && queue->occupied)
        pthread_cond_signal(&queue->changed);
    pthread_mutex_unlock(&queue->lock);
    return removed;
}

/* Whether TASK is due to leave the queue: to run, or with its error set. */
static bool is_due(struct task *task, task_filter accept, void *context)
{
    return task_check_deadline(task, &task->error) != STATUS_OK || !accept || accept(task, context);
}

/* Under the lock, which it gives up while it finishes a late task. */
static struct task *take(struct queue *queue, task_filter accept, void *context)
{
    for (;;) {
        sort_arrivals(queue);
        struct owner_queue *lane = TAILQ_FIRST(&queue->turns);
        while (lane && !is_due(lane->first, accept, context))
            lane = TAILQ_NEXT(lane, in_turn);
        if (!lane)
            return NULL;
        struct task *task = take_turn(queue, lane);
        task->started_ns = clock_ns();
        if (task->error.status != STATUS_DEADLINE)
            return task;
        pthread_mutex_unlock(&queue->lock);
        task_finish(task);
        pthread_mutex_lock(&queue->lock);
    }
}

struct task *queue_take(struct queue *queue, task_filter accept, void *context)
{
    pthread_mutex_lock(&queue->lock);
    struct task *task = take(queue, accept, context);
    pthread_mutex_unlock(&queue->lock);
    return task;
}

struct task *queue_await(struct queue *queue, task_filter accept, void *context)
{
    pthread_mutex_lock(&queue->lock);
    struct task *task;
    while (!(task = take(queue, accept, context)) && !queue->closed)
        doze(queue);
    /* Sleepers have not been offered the task that was behind this one. */
    if (queue->occupied)
        pthread_cond_signal(&queue->changed);
    pthread_mutex_unlock(&queue->lock);
    return task;
}

bool queue_is_empty(const struct queue *queue)
{
    return mpsc_list_is_empty(&queue->arrivals) && !queue->occupied;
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
    pthread_cond_broadcast(&queue->changed);
    pthread_mutex_unlock(&queue->lock);
}

void task_finish(struct task *task)
{
    task->queue_ns = task->started_ns - task->submitted_ns;
    task->compute_ns = clock_ns() - task->started_ns;
    pack_cache_count_writers(task, -1);
    task->done(task);
}
