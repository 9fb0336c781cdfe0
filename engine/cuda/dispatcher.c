#include "engine/cuda/dispatcher.h"

#include <stdlib.h>

#include "engine/cuda/run/merge.h"

#define EXTRA_SCRATCH_BYTES (1 << 20)
#define MOST_ALIKE 2 /* so that one multiplies while the other's rows cross the bus */
/* Long tasks that have begun. Each holds its operands on the card. */
#define MOST_OF_OWNER 3
#define MOST_OF_TENANT 64

#define CHARGE_NS 50000
#define MOST_BACK_OFF_NS 500000
#define AWAIT_NS 500000 /* about a round trip to a client */
#define STALL_NS 1000000
#define RETRY_NS 50000000

static cudaError_t add_runner(struct dispatcher *dispatcher, int64_t scratch_bytes)
{
    struct runner *runner = calloc(1, sizeof *runner);
    if (!runner)
        return cudaErrorMemoryAllocation;
    runner->lane.block_cache = dispatcher->block_cache;
    runner->solver = dispatcher->solver;
    const cudaError_t failure = runner_init(runner, dispatcher->device, false, scratch_bytes);
    if (failure == cudaSuccess) {
        TAILQ_INSERT_TAIL(&dispatcher->idle, runner, link);
    } else {
        runner_fini(runner);
        free(runner);
    }
    return failure;
}

cudaError_t dispatcher_init(struct dispatcher *dispatcher)
{
    TAILQ_INIT(&dispatcher->busy);
    TAILQ_INIT(&dispatcher->idle);
    queue_set_sizer(dispatcher->queue, cuda_size_task, dispatcher->device);
    for (int i = 0; i < USUAL_RUNNERS; i++) {
        dispatcher->urgent[i].lane.block_cache = dispatcher->block_cache;
        CUDA_TRY(runner_init(&dispatcher->urgent[i], dispatcher->device, true, SCRATCH_BYTES));
        CUDA_TRY(add_runner(dispatcher, SCRATCH_BYTES));
    }
    return cudaSuccess;
}

void dispatcher_fini(struct dispatcher *dispatcher)
{
    for (int i = 0; i < USUAL_RUNNERS; i++)
        runner_fini(&dispatcher->urgent[i]);
    for (struct runner *runner = TAILQ_FIRST(&dispatcher->idle), *next; runner; runner = next) {
        next = TAILQ_NEXT(runner, link);
        runner_fini(runner);
        free(runner);
    }
}

/* How much more TASK's share has used than that of the neediest long task that runs. */
static int64_t lead_over_running_ns(const struct dispatcher *dispatcher, const struct task *task)
{
    const struct runner *runner = TAILQ_FIRST(&dispatcher->busy);
    while (runner && !runner_competes(runner))
        runner = TAILQ_NEXT(runner, link);
    return runner ? share_lead_ns(task->share, runner->tasks->share) : INT64_MIN;
}

/* Short tasks that have had more than their share run one at a time, for half of the time. More
 * products on one B would only share the card, so they wait for each other and then merge. */
static bool may_begin_short(const struct task *task, void *context)
{
    const struct dispatcher *dispatcher = context;
    if (!task->is_short || (lead_over_running_ns(dispatcher, task) > TURN_NS &&
                            (dispatcher->urgent_count > 0 || clock_ns() < dispatcher->rested_ns)))
        return false;
    int alike = 0;
    for (int i = 0; i < USUAL_RUNNERS; i++)
        alike += merge_follows(&dispatcher->urgent[i].lane, task, dispatcher->urgent[i].tasks);
    return alike < MOST_ALIKE && task_is_ready(task);
}

static bool is_full(const struct dispatcher *dispatcher)
{
    int count = 0;
    for (const struct runner *each = TAILQ_FIRST(&dispatcher->busy); each && count < USUAL_RUNNERS;
         each = TAILQ_NEXT(each, link))
        count += runner_competes(each);
    return count == USUAL_RUNNERS;
}

/* Beyond the usual number, a task begins only once all that run are a turn ahead of it. A tenant
 * with a starved task begins no more, so that memory comes free. */
static bool may_begin_long(const struct task *task, void *context)
{
    const struct dispatcher *dispatcher = context;
    if (task->is_short ||
        (is_full(dispatcher) && lead_over_running_ns(dispatcher, task) >= -TURN_NS))
        return false;
    int of_tenant = 0, of_owner = 0;
    for (const struct runner *each = TAILQ_FIRST(&dispatcher->busy); each;
         each = TAILQ_NEXT(each, link)) {
        if (each->tasks->tenant != task->tenant)
            continue;
        if (each->starved)
            return false;
        of_tenant++;
        of_owner += each->tasks->owner == task->owner;
    }
    return of_owner < MOST_OF_OWNER && of_tenant < MOST_OF_TENANT && task_is_ready(task);
}

static struct task *take(struct dispatcher *dispatcher, bool is_short)
{
    if (queue_is_empty(dispatcher->queue))
        return NULL;
    const int64_t look_ns = clock_ns();
    if (look_ns < dispatcher->next_look_ns[is_short])
        return NULL;
    const bool has_runner = is_short || !TAILQ_EMPTY(&dispatcher->idle) ||
                            add_runner(dispatcher, EXTRA_SCRATCH_BYTES) == cudaSuccess;
    struct task *task =
        has_runner
            ? queue_take(dispatcher->queue, is_short ? may_begin_short : may_begin_long, dispatcher)
            : NULL;
    /* A search in vain visits every owner under the queue's lock, so back off. */
    if (!task)
        dispatcher->next_look_ns[is_short] =
            look_ns + min_i64(4 * (clock_ns() - look_ns), MOST_BACK_OFF_NS);
    return task;
}

static void begin_short(struct dispatcher *dispatcher)
{
    struct task *task = dispatcher->urgent_count < USUAL_RUNNERS ? take(dispatcher, true) : NULL;
    if (!task)
        return;
    struct runner *runner = dispatcher->urgent;
    while (runner->tasks)
        runner++;
    dispatcher->urgent_count++;
    merge_waiting(&runner->lane, dispatcher->queue, task);
    runner_start(runner, task);
}

static void begin_long(struct dispatcher *dispatcher)
{
    struct task *task = take(dispatcher, false);
    if (!task)
        return;
    struct runner *runner = TAILQ_FIRST(&dispatcher->idle);
    TAILQ_REMOVE(&dispatcher->idle, runner, link);
    TAILQ_INSERT_TAIL(&dispatcher->busy, runner, link);
    if (dispatcher->busy_count++ == 0)
        dispatcher->charged_ns = task->started_ns;
    if (task->tenant == dispatcher->awaited_tenant && task->owner == dispatcher->awaited_owner)
        dispatcher->awaited_until_ns = 0;
    runner_start(runner, task);
}

/* Lanes share the card, and may have waited for a slice, so their time alone would say too much. */
static void end_short(struct dispatcher *dispatcher, struct runner *runner)
{
    const int64_t now_ns = clock_ns();
    const int64_t ns = min_i64((now_ns - runner->tasks->started_ns) / dispatcher->urgent_count--,
                               2 * runner->tasks->estimate_ns);
    dispatcher->charged_ns = min_i64(dispatcher->charged_ns + ns, now_ns + TURN_NS);
    dispatcher->rested_ns = now_ns + ns;
    while (runner->tasks) {
        struct task *task = runner->tasks;
        runner->tasks = task->next;
        queue_charge(dispatcher->queue, task, ns / max_i64(task->merged, 1));
        queue_finish(dispatcher->queue, task);
    }
}

/* Were the card given away in each of an owner's pauses, it would wait for all those slices. */
static void end_long(struct dispatcher *dispatcher, struct runner *runner)
{
    struct task *task = runner->tasks;
    dispatcher->busy_count--;
    TAILQ_REMOVE(&dispatcher->busy, runner, link);
    if (dispatcher->busy_count > 0 && lead_over_running_ns(dispatcher, task) < -TURN_NS) {
        dispatcher->awaited_until_ns = clock_ns() + AWAIT_NS;
        dispatcher->awaited_tenant = task->tenant;
        dispatcher->awaited_owner = task->owner;
    }
    queue_finish(dispatcher->queue, task);
    runner->tasks = NULL;
    if (runner->lane.scratch_bytes == SCRATCH_BYTES)
        TAILQ_INSERT_HEAD(&dispatcher->idle, runner, link);
    else
        TAILQ_INSERT_TAIL(&dispatcher->idle, runner, link);
}

/* A task that found too little memory tries again now and then, and for the last time once those
 * that had begun by then have ended. */
static void nurse(const struct dispatcher *dispatcher, struct runner *runner)
{
    if (runner_is_working(runner))
        return;
    const struct runner *other = TAILQ_FIRST(&dispatcher->busy);
    while (other && (other->tasks->started_ns > runner->starved_ns || !runner_is_working(other)))
        other = TAILQ_NEXT(other, link);
    if (!other || clock_ns() - runner->tried_ns > RETRY_NS)
        runner_retry(runner, !other);
}

static bool goes_before(const struct runner *runner, const struct runner *other)
{
    const int64_t lead_ns = share_lead_ns(runner->tasks->share, other->tasks->share);
    return lead_ns < 0 || (lead_ns == 0 && runner->tasks->started_ns < other->tasks->started_ns);
}

static void sort_busy(struct dispatcher *dispatcher)
{
    for (struct runner *runner = TAILQ_FIRST(&dispatcher->busy), *next; runner; runner = next) {
        next = TAILQ_NEXT(runner, link);
        for (struct runner *before;
             (before = TAILQ_PREV(runner, runners, link)) && goes_before(runner, before);) {
            TAILQ_REMOVE(&dispatcher->busy, runner, link);
            TAILQ_INSERT_BEFORE(before, runner, link);
        }
    }
}

/* The card and each way of the bus serve slices roughly in order, so the time that short tasks have
 * left is that of whoever has the oldest there. */
static void charge_long(struct dispatcher *dispatcher)
{
    const int64_t ns = clock_ns() - dispatcher->charged_ns;
    if (ns < CHARGE_NS)
        return;
    dispatcher->charged_ns += ns;
    const struct task *solving = cusolver_user(dispatcher->solver);
    if (solving)
        queue_charge(dispatcher->queue, solving, ns);
    const struct runner *users[STAGE_COUNT] = {NULL};
    for (enum stage_kind kind = 0; kind < STAGE_COUNT; kind++) {
        int64_t oldest_ns = INT64_MAX;
        for (const struct runner *each = TAILQ_FIRST(&dispatcher->busy); each;
             each = TAILQ_NEXT(each, link)) {
            const int64_t queued_ns = stage_oldest_ns(&each->pipeline.stages[kind]);
            users[kind] = queued_ns < oldest_ns ? each : users[kind];
            oldest_ns = min_i64(oldest_ns, queued_ns);
        }
        bool is_due = users[kind] != NULL;
        for (enum stage_kind earlier = 0; earlier < kind; earlier++)
            is_due &= users[earlier] != users[kind];
        if (is_due)
            queue_charge(dispatcher->queue, users[kind]->tasks, ns);
    }
}

/* A call that maps a lot of memory stalls the card for everyone. */
static bool tend_and_charge(struct dispatcher *dispatcher, struct runner *runner)
{
    const int64_t before_ns = clock_ns();
    const bool has_ended = runner_tend(runner);
    const int64_t ns = clock_ns() - before_ns;
    if (ns > STALL_NS) {
        queue_charge(dispatcher->queue, runner->tasks, ns);
        dispatcher->charged_ns += ns;
    }
    return has_ended;
}

/* A task gets what the needier leave of each stage, or if it is a turn ahead of one that uses it,
 * nothing. */
static void tend_long(struct dispatcher *dispatcher)
{
    int64_t ahead[STAGE_COUNT] = {[STAGE_COMPUTE] =
                                      clock_ns() < dispatcher->awaited_until_ns ? STAGE_DEPTH : 0};
    const struct task *first[STAGE_COUNT] = {NULL};
    sort_busy(dispatcher);
    for (struct runner *runner = TAILQ_FIRST(&dispatcher->busy); runner;
         runner = TAILQ_NEXT(runner, link)) {
        struct pipeline_stage *stages = runner->pipeline.stages;
        for (enum stage_kind kind = 0; kind < STAGE_COUNT; kind++) {
            const bool is_shut =
                first[kind] && share_lead_ns(runner->tasks->share, first[kind]->share) > TURN_NS;
            stages[kind].ahead = is_shut ? STAGE_DEPTH : ahead[kind];
        }
        if (runner->starved)
            nurse(dispatcher, runner);
        if (tend_and_charge(dispatcher, runner)) {
            end_long(dispatcher, runner);
            return;
        }
        for (enum stage_kind kind = 0; kind < STAGE_COUNT; kind++) {
            ahead[kind] += stage_in_flight(&stages[kind]);
            first[kind] =
                first[kind] || !stage_in_flight(&stages[kind]) ? first[kind] : runner->tasks;
        }
    }
}

bool dispatcher_tend(struct dispatcher *dispatcher)
{
    for (int i = 0; i < USUAL_RUNNERS; i++) {
        if (dispatcher->urgent[i].tasks && runner_tend(&dispatcher->urgent[i]))
            end_short(dispatcher, &dispatcher->urgent[i]);
    }
    begin_short(dispatcher);
    begin_long(dispatcher);
    if (dispatcher->busy_count > 0) {
        tend_long(dispatcher);
        charge_long(dispatcher);
    }
    return dispatcher->urgent_count + dispatcher->busy_count > 0;
}
