#include "client/blas/offload/parallel.h"

#include <signal.h>
#include <stddef.h>

#include "engine/base/arith.h"

#define MAX_THREADS 16
#define BYTES_PER_HELPER (INT64_C(4) << 20)
#define MIN_PIECE_BYTES (INT64_C(256) << 10)
#define PIECES_PER_THREAD 2

struct thread_pool *parallel_pool_new(int64_t bytes)
{
    if (bytes < BYTES_PER_HELPER)
        return NULL;
    /* The program's signals are not for these threads, but it may handle faults in its memory. */
    sigset_t blocked, before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    struct thread_pool *pool = NULL;
    const int64_t most = min_i64(MAX_THREADS, usable_processors());
    for (int64_t threads = min_i64(1 + bytes / BYTES_PER_HELPER, most); !pool && threads > 1;)
        pool = thread_pool_new((int)threads--, 0);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return pool;
}

void parallel_for(struct thread_pool *pool, loop_body body, const void *context, int64_t lines,
                  int64_t line_bytes)
{
    if (!pool) {
        body(context, 0, lines);
        return;
    }
    const int64_t pieces = (int64_t)thread_pool_threads(pool) * PIECES_PER_THREAD;
    const int64_t grain = max_i64(ceil_div(MIN_PIECE_BYTES, line_bytes), ceil_div(lines, pieces));
    thread_pool_share(pool, lines, grain, body, context);
}
