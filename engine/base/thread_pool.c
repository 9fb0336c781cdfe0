#include "engine/base/thread_pool.h"

#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "engine/base/arith.h"
#include "engine/base/clock.h"

struct helper {
    struct worker worker;
    pthread_t thread;
};

struct thread_pool {
    pthread_mutex_t lock;
    pthread_cond_t help_wanted, help_done;
    TAILQ_HEAD(, loop) loops;
    atomic_bool has_loops; /* to be seen without the lock */
    bool stopping;
    int64_t workspace_bytes, busy_poll_ns;
    int helper_count;
    struct helper helpers[];
};

int usable_processors(void)
{
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        return CPU_COUNT(&allowed);
    return (int)max_i64(1, sysconf(_SC_NPROCESSORS_ONLN));
}

int worker_init(struct worker *worker, struct thread_pool *pool)
{
    *worker = (struct worker){pool, NULL};
    const size_t bytes = (size_t)pool->workspace_bytes;
    if (bytes == 0)
        return 0;
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return errno;
    worker->workspace = memory;
    /* Only advice: on huge pages, packed blocks cover the cache's sets evenly. */
    madvise(memory, bytes, MADV_HUGEPAGE);
    return 0;
}

void worker_fini(struct worker *worker)
{
    if (worker->workspace)
        munmap(worker->workspace, (size_t)worker->thread_pool->workspace_bytes);
}

bool worker_take_piece(const struct worker *worker, struct loop *loop)
{
    const int64_t begin = atomic_fetch_add(&loop->next_item, loop->grain);
    if (begin < loop->count)
        loop->body(loop->context, begin, min_i64(begin + loop->grain, loop->count),
                   worker->workspace);
    return begin < loop->count;
}

static void drain(const struct worker *worker, struct loop *loop)
{
    while (worker_take_piece(worker, loop))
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
    const struct worker *worker = argument;
    struct thread_pool *pool = worker->thread_pool;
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
        drain(worker, loop);
        pthread_mutex_lock(&pool->lock);
        if (--loop->helpers == 0)
            pthread_cond_broadcast(&pool->help_done);
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

void worker_post(const struct worker *worker, struct loop *loop)
{
    struct thread_pool *pool = worker->thread_pool;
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

void worker_complete(const struct worker *worker, struct loop *loop)
{
    struct thread_pool *pool = worker->thread_pool;
    drain(worker, loop);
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

void worker_share(const struct worker *worker, int64_t count, int64_t grain, loop_body body,
                  const void *context)
{
    struct loop loop = {.body = body, .context = context, .count = count, .grain = grain};
    worker_post(worker, &loop);
    worker_complete(worker, &loop);
}

static int add_helper(struct thread_pool *pool)
{
    struct helper *helper = &pool->helpers[pool->helper_count];
    int failure = worker_init(&helper->worker, pool);
    if (!failure)
        failure = pthread_create(&helper->thread, NULL, help, &helper->worker);
    if (failure)
        worker_fini(&helper->worker);
    else
        pool->helper_count++;
    return failure;
}

struct thread_pool *thread_pool_new(int threads, int64_t workspace_bytes, int64_t busy_poll_ns)
{
    struct thread_pool *pool =
        calloc(1, sizeof *pool + (size_t)(threads - 1) * sizeof(struct helper));
    if (!pool)
        return NULL;
    /* It is held for moments, and by threads that all arrive at once. */
    pool->lock = (pthread_mutex_t)PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
    pool->help_wanted = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    pool->help_done = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    TAILQ_INIT(&pool->loops);
    pool->workspace_bytes = workspace_bytes;
    pool->busy_poll_ns = busy_poll_ns;
    while (thread_pool_threads(pool) < threads) {
        const int failure = add_helper(pool);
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
    for (int i = 0; i < pool->helper_count; i++) {
        pthread_join(pool->helpers[i].thread, NULL);
        worker_fini(&pool->helpers[i].worker);
    }
    free(pool);
}

int thread_pool_threads(const struct thread_pool *pool)
{
    return pool->helper_count + 1;
}
