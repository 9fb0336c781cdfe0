/* A pool of helper threads that share loops with whichever threads call on them. */
#ifndef ENGINE_BASE_THREAD_POOL_H
#define ENGINE_BASE_THREAD_POOL_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/queue.h>

struct thread_pool;

/* Does the items from BEGIN up to END of a loop. */
typedef void (*loop_body)(const void *context, int64_t begin, int64_t end);

/* How many this process may run on. */
int usable_processors(void);

/* Start THREADS - 1 helpers; a loop's caller is the last of its threads. A thread that has to wait
 * polls for BUSY_POLL_NS before it sleeps. NULL, with errno set, on failure. */
struct thread_pool *thread_pool_new(int threads, int64_t busy_poll_ns);
/* No loop may be running. NULL does nothing. */
void thread_pool_free(struct thread_pool *pool);

int thread_pool_threads(const struct thread_pool *pool);

/* Run BODY over COUNT items, in pieces of GRAIN, on this thread and any idle helpers, and return
 * when all are done. Several threads may do this at once; none waits for another's loop. */
void thread_pool_share(struct thread_pool *pool, int64_t count, int64_t grain, loop_body body,
                       const void *context);

/* The same in stages, for a caller with other work to do meanwhile. It fills in the first four. */
struct loop {
    loop_body body;
    const void *context;
    int64_t count, grain;

    _Atomic int64_t next_item;
    bool is_posted;
    /* Changed under the pool's lock. */
    int64_t vacancies; /* the loop is in the pool's list while there are any */
    atomic_int helpers;
    TAILQ_ENTRY(loop) link;
};

/* Invite helpers. Without this, the caller does all of LOOP itself. */
void thread_pool_post(struct thread_pool *pool, struct loop *loop);
/* Do the next piece that nobody has taken. False if there is none. */
bool loop_take_piece(struct loop *loop);
/* Return when all of LOOP is done, and no helper uses it. */
void thread_pool_complete(struct thread_pool *pool, struct loop *loop);

#endif
