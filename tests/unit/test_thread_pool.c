#include "engine/base/thread_pool.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "tests/lib/unit.h"

#define THREADS 4
#define ITEMS 101
#define PAGE_BYTES 4096

struct caller {
    struct worker worker;
    pthread_t thread;
    atomic_int visits[ITEMS];
};

static void visit(const void *context, int64_t begin, int64_t end, char *workspace)
{
    (void)workspace;
    for (int64_t i = begin; i < end; i++)
        ((struct caller *)context)->visits[i]++;
}

/* Item i is part of ITEMS - i of these loops. */
static void *run_loops(void *argument)
{
    struct caller *caller = argument;
    for (int count = 0; count <= ITEMS; count++)
        worker_share(&caller->worker, count, 1 + count % 13, visit, caller);
    return NULL;
}

static void simultaneous_loops_do_each_item_once(void **state)
{
    struct caller callers[3] = {0};
    for (size_t i = 0; i < COUNT_OF(callers); i++) {
        assert_int_equal(worker_init(&callers[i].worker, *state), 0);
        assert_int_equal(pthread_create(&callers[i].thread, NULL, run_loops, &callers[i]), 0);
    }
    for (size_t i = 0; i < COUNT_OF(callers); i++) {
        pthread_join(callers[i].thread, NULL);
        worker_fini(&callers[i].worker);
        for (int item = 0; item < ITEMS; item++)
            assert_int_equal(callers[i].visits[item], ITEMS - item);
    }
}

static char *workspaces[THREADS];

static void meet(const void *barrier, int64_t begin, int64_t end, char *workspace)
{
    (void)end;
    workspaces[begin] = workspace;
    pthread_barrier_wait((pthread_barrier_t *)barrier);
}

static void all_threads_join_in_with_their_own_workspace(void **state)
{
    struct worker worker;
    pthread_barrier_t barrier;
    assert_int_equal(worker_init(&worker, *state), 0);
    pthread_barrier_init(&barrier, NULL, THREADS);
    worker_share(&worker, THREADS, 1, meet, &barrier);
    for (int i = 0; i < THREADS; i++) {
        for (int j = 0; j < i; j++)
            assert_ptr_not_equal(workspaces[i], workspaces[j]);
    }
    pthread_barrier_destroy(&barrier);
    worker_fini(&worker);
}

static void a_team_without_memory_is_refused(void **state)
{
    (void)state;
    assert_null(thread_pool_new(THREADS, INT64_MAX / 2, 0));
    assert_int_equal(errno, ENOMEM);
}

static int start_with(void **state, int64_t busy_poll_ns)
{
    alarm(60); /* turns a lost wake-up into a failure */
    *state = thread_pool_new(THREADS, PAGE_BYTES, busy_poll_ns);
    return *state ? 0 : -1;
}

static int start(void **state)
{
    return start_with(state, 0);
}

/* So briefly that its threads both poll and sleep. */
static int start_polling(void **state)
{
    return start_with(state, 5000);
}

static int stop(void **state)
{
    thread_pool_free(*state);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(simultaneous_loops_do_each_item_once),
        cmocka_unit_test(all_threads_join_in_with_their_own_workspace),
        cmocka_unit_test(a_team_without_memory_is_refused),
    };
    return cmocka_run_group_tests_name("sleeping", tests, start, stop) +
           cmocka_run_group_tests_name("polling", tests, start_polling, stop);
}
