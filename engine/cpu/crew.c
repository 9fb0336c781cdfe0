#include "engine/cpu/crew.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "engine/cpu/step.h"

/* How often a thread looks for needier tasks. */
#define LOOK_NS 500000

/* A piece that a thread has left unfinished. */
struct parked {
    struct loop_piece piece;
    struct parked *next;
    char kept[];
};

/* A task's progress. */
struct shift {
    pthread_mutex_t lock;
    atomic_bool is_open; /* others may join. While it is not, the one thread in it needs no lock */
    int threads;
    _Atomic(struct parked *) parked;
    struct cpu_loop loop;
    _Atomic int64_t next_item;
    bool has_step;
    struct cpu_work work;
};

struct hand {
    struct crew *crew;
    pthread_t thread;
    char *workspace;
    bool is_on_long; /* it counts among the crew's long_threads */
    int64_t charged_ns;
};

struct crew {
    struct queue *queue;
    const struct processor *processor;
    int threads, started;
    atomic_int long_threads;
    _Atomic(const struct task *) solving; /* the one long task under way that cannot be sliced */
    struct hand hands[];
};

static bool takes_long(const struct task *task)
{
    return !task->is_short && !task_must_stop(task);
}

static bool solves_long(const struct task *task)
{
    bool solves = false;
    for (int i = 0; i < task->step_count && !task->is_short; i++)
        solves |= task->steps[i].operation.kind == OPERATION_LAPACK;
    return solves;
}

/* Whether TASK has a use for HAND, which then JOINS if it may. Under the queue's lock. */
static bool offer(struct hand *hand, const struct task *task, bool joins)
{
    struct crew *crew = hand->crew;
    struct shift *shift = task->progress;
    const bool is_long = takes_long(task);
    if (is_long && crew->long_threads - hand->is_on_long >= crew->threads)
        return false;
    bool is_wanted = !task->has_begun;
    if (is_wanted && solves_long(task)) {
        if (crew->solving)
            return false;
        crew->solving = joins ? task : NULL;
    }
    if (shift) {
        pthread_mutex_lock(&shift->lock);
        is_wanted = shift->is_open && shift->threads < crew->threads &&
                    (task_must_stop(task) ? shift->threads == 0
                                          : shift->parked || shift->next_item < shift->loop.count);
        shift->threads += is_wanted && joins;
        pthread_mutex_unlock(&shift->lock);
    }
    if (is_wanted && joins) {
        hand->is_on_long = is_long;
        crew->long_threads += is_long;
    }
    return is_wanted;
}

static bool wants(const struct task *task, void *hand)
{
    return offer(hand, task, false);
}

static bool gets(const struct task *task, void *hand)
{
    return offer(hand, task, true);
}

static void charge(struct hand *hand, const struct task *task, int64_t now_ns)
{
    queue_charge(hand->crew->queue, task, (now_ns - hand->charged_ns) / hand->crew->threads);
    hand->charged_ns = now_ns;
}

static bool should_go_over(struct hand *hand, const struct task *task)
{
    const int64_t now_ns = clock_ns();
    if (now_ns - hand->charged_ns < LOOK_NS)
        return false;
    charge(hand, task, now_ns);
    return queue_is_overdue(hand->crew->queue, task, wants, hand);
}

/* False when memory has run out. The thread then goes on itself. */
static bool park(struct shift *shift, const struct loop_piece *piece)
{
    struct parked *parked = malloc(sizeof *parked + (size_t)piece->kept_bytes);
    if (!parked)
        return false;
    parked->piece = *piece;
    memcpy(parked->kept, piece->workspace + piece->kept_offset, (size_t)piece->kept_bytes);
    pthread_mutex_lock(&shift->lock);
    parked->next = shift->parked;
    shift->parked = parked;
    pthread_mutex_unlock(&shift->lock);
    return true;
}

/* Parked pieces go first, so there are never more of them than threads. */
static bool take_piece(const struct hand *hand, struct shift *shift, struct loop_piece *piece)
{
    struct parked *parked = NULL;
    if (shift->parked) {
        pthread_mutex_lock(&shift->lock);
        parked = shift->parked;
        shift->parked = parked ? parked->next : NULL;
        pthread_mutex_unlock(&shift->lock);
    }
    if (parked) {
        *piece = parked->piece;
        piece->is_resumed = true;
        memcpy(hand->workspace + piece->kept_offset, parked->kept, (size_t)piece->kept_bytes);
        free(parked);
    } else {
        const int64_t begin = atomic_fetch_add(&shift->next_item, shift->loop.grain);
        *piece = (struct loop_piece){begin,
                                     .end = min_i64(begin + shift->loop.grain, shift->loop.count)};
    }
    piece->workspace = hand->workspace;
    return piece->begin < piece->end;
}

/* Do slices until the loop has no piece to give (true), or HAND should leave TASK (false). */
static bool work_on_loop(struct hand *hand, const struct task *task, struct shift *shift)
{
    for (struct loop_piece piece; take_piece(hand, shift, &piece);) {
        while (piece.begin < piece.end) {
            if (task_must_stop(task))
                return false;
            if (should_go_over(hand, task) && park(shift, &piece))
                return false;
            shift->loop.slice(shift->loop.context, &piece);
        }
    }
    return true;
}

/* Leave TASK's loop, unless HAND is the last in it and it is over: then close it, and say so. */
static bool closes_loop(struct hand *hand, const struct task *task, struct shift *shift,
                        bool is_drained)
{
    if (is_drained && !shift->is_open)
        return true;
    charge(hand, task, clock_ns());
    pthread_mutex_lock(&shift->lock);
    const bool closes =
        shift->threads == 1 && (task_must_stop(task) || (is_drained && !shift->parked));
    shift->is_open = !closes;
    shift->threads -= !closes;
    pthread_mutex_unlock(&shift->lock);
    return closes;
}

/* Begin the next loop of TASK, whose SHIFT is closed. False if the task has ended. */
static bool begin_loop(const struct crew *crew, struct task *task, struct shift *shift)
{
    while (task->error.status == STATUS_OK && task->steps_done < task->step_count) {
        struct step *step = &task->steps[task->steps_done];
        if (task_must_stop(task)) {
            task_fail_stopped(task);
            break;
        }
        if (!shift->has_step) {
            cpu_step_begin(&shift->work, crew->processor, crew->threads, step, &task->error);
            shift->has_step = true;
        }
        shift->loop = cpu_step_next(&shift->work);
        shift->next_item = 0;
        /* Only the last loop writes the result. */
        task->is_in_whole_step = step->runs_whole && !shift->work.next;
        if (shift->loop.count > 0)
            return true;
        cpu_step_end(&shift->work);
        shift->has_step = false;
        task->is_in_whole_step = false;
        task->steps_done += task->error.status == STATUS_OK;
    }
    return false;
}

static void invite(const struct crew *crew, struct shift *shift)
{
    const int64_t others =
        min_i64(ceil_div(shift->loop.count, shift->loop.grain), crew->threads) - 1;
    if (others == 0)
        return;
    pthread_mutex_lock(&shift->lock);
    shift->is_open = true;
    pthread_mutex_unlock(&shift->lock);
    queue_wake(crew->queue, others);
}

static struct shift *shift_new(struct task *task)
{
    struct shift *shift = malloc(sizeof *shift);
    if (!shift) {
        error_set(&task->error, STATUS_NO_MEMORY, NULL, "out of memory");
        return NULL;
    }
    memset(shift, 0, offsetof(struct shift, work));
    shift->lock = (pthread_mutex_t)PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
    shift->threads = 1;
    task->progress = shift;
    return shift;
}

static void finish(struct hand *hand, struct task *task, struct shift *shift)
{
    if (shift && shift->has_step)
        cpu_step_end(&shift->work);
    for (struct parked *parked = shift ? shift->parked : NULL, *next; parked; parked = next) {
        next = parked->next;
        free(parked);
    }
    charge(hand, task, clock_ns());
    if (hand->crew->solving == task)
        hand->crew->solving = NULL;
    queue_finish(hand->crew->queue, task);
    free(shift);
}

static void work_on(struct hand *hand, struct task *task)
{
    hand->charged_ns = clock_ns();
    struct shift *shift = task->progress ? task->progress : shift_new(task);
    while (shift) {
        if (shift->loop.count > 0 &&
            !closes_loop(hand, task, shift, work_on_loop(hand, task, shift)))
            return;
        if (!begin_loop(hand->crew, task, shift))
            break;
        invite(hand->crew, shift);
    }
    finish(hand, task, shift);
}

static void *work(void *argument)
{
    struct hand *hand = argument;
    for (struct task *task; (task = queue_await(hand->crew->queue, gets, hand));) {
        work_on(hand, task);
        hand->crew->long_threads -= hand->is_on_long;
        hand->is_on_long = false;
    }
    return NULL;
}

/* Returns 0 or an errno value. */
static int start_hand(struct crew *crew, struct hand *hand)
{
    hand->crew = crew;
    hand->workspace =
        mmap(NULL, WORKSPACE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (hand->workspace == MAP_FAILED)
        return errno;
    /* Only advice: on huge pages, packed blocks cover the cache's sets evenly. */
    madvise(hand->workspace, WORKSPACE_BYTES, MADV_HUGEPAGE);
    const int failure = pthread_create(&hand->thread, NULL, work, hand);
    if (failure)
        munmap(hand->workspace, WORKSPACE_BYTES);
    return failure;
}

struct crew *crew_new(struct queue *queue, const struct processor *processor, int threads)
{
    struct crew *crew = calloc(1, sizeof *crew + (size_t)(threads + 1) * sizeof(struct hand));
    if (!crew)
        return NULL;
    *crew = (struct crew){queue, processor, .threads = threads};
    for (; crew->started <= threads; crew->started++) {
        const int failure = start_hand(crew, &crew->hands[crew->started]);
        if (failure) {
            queue_close(queue);
            crew_free(crew);
            errno = failure;
            return NULL;
        }
    }
    return crew;
}

void crew_free(struct crew *crew)
{
    for (int i = 0; i < crew->started; i++) {
        pthread_join(crew->hands[i].thread, NULL);
        munmap(crew->hands[i].workspace, WORKSPACE_BYTES);
    }
    free(crew);
}
