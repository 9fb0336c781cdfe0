#include "engine/base/thread_pool.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <unistd.h>

#include "engine/base/arith.h"
#include "engine/base/clock.h"

struct thread_pool {
    pthread_mutex_t lock;
    pthread_cond_t help_wanted, help_done;
    TAILQ_HEAD(, loop) loops;
    atomic_bool has_loops; /* to be seen without the lock */
    bool stopping;
    int64_t busy_poll_ns;
    int helper_count;
    pthread_t helpers[];
};

int usable_processors(void)
{
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        return CPU_COUNT(&allowed);
    return (int)max_i64(1, sysconf(_SC_NPROCESSORS_ONLN));
}

bool loop_take_piece(struct loop *loop)
{
    const int64_t begin = atomic_fetch_add(&loop->next_item, loop->grain);
    if (begin < loop->count)
        loop->body(loop->context, begin, min_i64(begin + loop->grain, loop->count));
    return begin < loop->count;
}

static void drain(struct loop *loop)
{
    while (loop_take_piece(loop))
        continue;
}

static bool may_poll(const struct thread_pool *pool, int64_t since_ns)
{
    return clock_ns() - since_ns < pool->busy_poll_ns && sched_yield() == 0;
}

/* Under the lock, which it gives up meanwhile. May return early. */
static void await_loop(struct thread_pool *pool)
{
    const int64_t since_ns = clock_ns();
    bool is_woken = false;
    if (pool->busy_poll_ns > 0) {
        pthread_mutex_unlock(&pool->lock);
        while (!(is_woken = pool->has_loops) && may_poll(pool, since_ns))
            continue;
        pthread_mutex_lock(&pool->lock);
    }
    if (!is_woken && !pool->has_loops && !pool->stopping)
        pthread_cond_wait(&pool->help_wanted, &pool->lock);
}

static void unlist(struct thread_pool *pool, struct loop *loop)
{
    TAILQ_REMOVE(&pool->loops, loop, link);
    pool->has_loops = !TAILQ_EMPTY(&pool->loops);
}

static void *help(void *argument)
{
    struct thread_pool *pool = argument;
    pthread_mutex_lock(&pool->lock);
    while (!pool->stopping) {
        struct loop *loop = TAILQ_FIRST(&pool->loops);
        if (!loop) {
            await_loop(pool);
            continue;
        }
        if (--loop->vacancies == 0)
            unlist(pool, loop);
        loop->helpers++;
        pthread_mutex_unlock(&pool->lock);
        drain(loop);
        pthread_mutex_lock(&pool->lock);
        if (--loop->helpers == 0)
            pthread_cond_broadcast(&pool->help_done);
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

void thread_pool_post(struct thread_pool *pool, struct loop *loop)
{
    const int64_t wanted = min_i64(pool->helper_count, ceil_div(loop->count, loop->grain) - 1);
    if (wanted <= 0)
        return;
    loop->vacancies = wanted;
    loop->is_posted = true;
    pthread_mutex_lock(&pool->lock);
    TAILQ_INSERT_TAIL(&pool->loops, loop, link);
    pool->has_loops = true;
    pthread_mutex_unlock(&pool->lock);
    if (wanted == pool->helper_count) {
        pthread_cond_broadcast(&pool->help_wanted);
        return;
    }
    for (int64_t i = 0; i < wanted; i++)
        pthread_cond_signal(&pool->help_wanted);
}

void thread_pool_complete(struct thread_pool *pool, struct loop *loop)
{
    drain(loop);
    if (!loop->is_posted)
        return;
    for (const int64_t since_ns = clock_ns(); loop->helpers > 0 && may_poll(pool, since_ns);)
        continue;
    pthread_mutex_lock(&pool->lock);
    if (loop->vacancies > 0)
        unlist(pool, loop);
    while (loop->helpers > 0)
        pthread_cond_wait(&pool->help_done, &pool->lock);
    pthread_mutex_unlock(&pool->lock);
}

void thread_pool_share(struct thread_pool *pool, int64_t count, int64_t grain, loop_body body,
                       const void *context)
{
    struct loop loop = {.body = body, .context = context, .count = count, .grain = grain};
    thread_pool_post(pool, &loop);
    thread_pool_complete(pool, &loop);
}

struct thread_pool *thread_pool_new(int threads, int64_t busy_poll_ns)
{
    struct thread_pool *pool = calloc(1, sizeof *pool + (size_t)(threads - 1) * sizeof(pthread_t));
    if (!pool)
        return NULL;
    /* It is held for moments, and by threads that all arrive at once. */
    pool->lock = (pthread_mutex_t)PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
    pool->help_wanted = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    pool->help_done = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    TAILQ_INIT(&pool->loops);
    pool->busy_poll_ns = busy_poll_ns;
    for (; thread_pool_threads(pool) < threads; pool->helper_count++) {
        const int failure = pthread_create(&pool->helpers[pool->helper_count], NULL, help, pool);
        if (failure) {
            thread_pool_free(pool);
            errno = failure;
            return NULL;
        }
    }
    return pool;
}

void thread_pool_free(struct thread_pool *pool)
{
    if (!pool)
        return;
    pthread_mutex_lock(&pool->lock);
    pool->stopping = true;
    pthread_cond_broadcast(&pool->help_wanted);
    pthread_mutex_unlock(&pool->lock);
    for (int i = 0; i < pool->helper_count; i++)
        pthread_join(pool->helpers[i], NULL);
    free(pool);
}

int thread_pool_threads(const struct thread_pool *pool)
{
    return pool->helper_count + 1;
}
