#include "engine/base/thread_pool.h"

#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "tests/lib/unit.h"

#define THREADS 4
#define ITEMS 101

struct caller {
    struct thread_pool *pool;
    pthread_t thread;
    atomic_int visits[ITEMS];
};

static void visit(const void *context, int64_t begin, int64_t end)
{
    for (int64_t i = begin; i < end; i++)
        ((struct caller *)context)->visits[i]++;
}

/* Item i is part of ITEMS - i of these loops. */
static void *run_loops(void *argument)
{
    struct caller *caller = argument;
    for (int count = 0; count <= ITEMS; count++)
        thread_pool_share(caller->pool, count, 1 + count % 13, visit, caller);
    return NULL;
}

static void simultaneous_loops_do_each_item_once(void **state)
{
    struct caller callers[3] = {0};
    for (size_t i = 0; i < COUNT_OF(callers); i++) {
        callers[i].pool = *state;
        assert_int_equal(pthread_create(&callers[i].thread, NULL, run_loops, &callers[i]), 0);
    }
    for (size_t i = 0; i < COUNT_OF(callers); i++) {
        pthread_join(callers[i].thread, NULL);
        for (int item = 0; item < ITEMS; item++)
            assert_int_equal(callers[i].visits[item], ITEMS - item);
    }
}

static void meet(const void *barrier, int64_t begin, int64_t end)
{
    assert_int_equal(end, begin + 1);
    pthread_barrier_wait((pthread_barrier_t *)barrier);
}

static void all_threads_join_in(void **state)
{
    pthread_barrier_t barrier;
    pthread_barrier_init(&barrier, NULL, THREADS);
    thread_pool_share(*state, THREADS, 1, meet, &barrier);
    pthread_barrier_destroy(&barrier);
}

static int start_with(void **state, int64_t busy_poll_ns)
{
    alarm(60); /* turns a lost wake-up into a failure */
    *state = thread_pool_new(THREADS, busy_poll_ns);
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
        cmocka_unit_test(all_threads_join_in),
    };
    return cmocka_run_group_tests_name("sleeping", tests, start, stop) +
           cmocka_run_group_tests_name("polling", tests, start_polling, stop);
}
