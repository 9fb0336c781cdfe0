#include "client/blas/team.h"

#include <sched.h>
#include <signal.h>

#include "engine/base/arith.h"

#define BYTES_PER_HELPER (INT64_C(4) << 20)
#define MIN_SHARE_BYTES (INT64_C(256) << 10)
#define SHARES_PER_THREAD 2

/* With the lock held, except during the work. */
static void work_while_any(struct team *team)
{
    while (team->unclaimed.count > 0) {
        const struct range lines = {team->unclaimed.begin,
                                    min_i64(team->share, team->unclaimed.count)};
        team->unclaimed.begin += lines.count;
        team->unclaimed.count -= lines.count;
        pthread_mutex_unlock(&team->lock);
        team->work(team->context, lines);
        pthread_mutex_lock(&team->lock);
        team->unfinished -= lines.count;
        if (team->unfinished == 0)
            pthread_cond_signal(&team->finished);
    }
}

static void *help(void *context)
{
    struct team *team = context;
    pthread_mutex_lock(&team->lock);
    while (!team->stopping) {
        if (team->unclaimed.count > 0)
            work_while_any(team);
        else
            pthread_cond_wait(&team->posted, &team->lock);
    }
    pthread_mutex_unlock(&team->lock);
    return NULL;
}

static int64_t count_processors(void)
{
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : CPU_SETSIZE;
}

void team_init(struct team *team, int64_t bytes)
{
    *team = (struct team){.lock = PTHREAD_MUTEX_INITIALIZER,
                          .posted = PTHREAD_COND_INITIALIZER,
                          .finished = PTHREAD_COND_INITIALIZER};
    if (bytes < BYTES_PER_HELPER)
        return;
    const int64_t wanted =
        min_i64(min_i64(bytes / BYTES_PER_HELPER, TEAM_MAX_HELPERS), count_processors() - 1);
    /* The program's signals are not for these threads, but it may handle faults in its memory. */
    sigset_t blocked, before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    pthread_sigmask(SIG_BLOCK, &blocked, &before);
    while (team->helper_count < wanted &&
           pthread_create(&team->helpers[team->helper_count], NULL, help, team) == 0)
        team->helper_count++;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void team_fini(struct team *team)
{
    pthread_mutex_lock(&team->lock);
    team->stopping = true;
    pthread_cond_broadcast(&team->posted);
    pthread_mutex_unlock(&team->lock);
    for (int i = 0; i < team->helper_count; i++)
        pthread_join(team->helpers[i], NULL);
    pthread_cond_destroy(&team->finished);
    pthread_cond_destroy(&team->posted);
    pthread_mutex_destroy(&team->lock);
}

void team_run(struct team *team, team_work *work, const void *context, int64_t lines,
              int64_t line_bytes)
{
    const int64_t threads = team->helper_count + 1;
    pthread_mutex_lock(&team->lock);
    team->work = work;
    team->context = context;
    team->unclaimed = (struct range){0, lines};
    team->unfinished = lines;
    team->share = max_i64(ceil_div(MIN_SHARE_BYTES, line_bytes),
                          ceil_div(lines, threads * SHARES_PER_THREAD));
    if (team->share < lines)
        pthread_cond_broadcast(&team->posted);
    work_while_any(team);
    while (team->unfinished > 0)
        pthread_cond_wait(&team->finished, &team->lock);
    pthread_mutex_unlock(&team->lock);
}
