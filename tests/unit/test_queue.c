#include "engine/runtime/queue.h"

#include <pthread.h>

#include "tests/lib/unit.h"

/* Push a task for each letter of OWNERS. */
static struct queue *queue_of(const char *owners, struct task *tasks)
{
    struct queue *queue = queue_new();
    assert_non_null(queue);
    for (size_t i = 0; owners[i]; i++) {
        tasks[i] = (struct task){.owner = (uint64_t)owners[i]};
        queue_push(queue, &tasks[i]);
    }
    return queue;
}

static void owners_take_turns(void **state)
{
    (void)state;
    struct task tasks[7];
    struct queue *queue = queue_of("aaaabbc", tasks);
    const int order[] = {0, 4, 6, 1, 5, 2, 3};
    for (size_t i = 0; i < COUNT_OF(order); i++) {
        assert_false(queue_is_empty(queue));
        assert_ptr_equal(queue_take(queue, NULL, NULL), &tasks[order[i]]);
    }
    assert_true(queue_is_empty(queue));
    assert_null(queue_take(queue, NULL, NULL));
    free(queue);
}

static void only_a_waiting_task_can_be_removed(void **state)
{
    (void)state;
    struct task tasks[6];
    struct queue *queue = queue_of("aaaaab", tasks);
    assert_ptr_equal(queue_take(queue, NULL, NULL), &tasks[0]);
    assert_false(queue_remove(queue, &tasks[0]));
    const int removed[] = {4, 2, 1, 5};
    for (size_t i = 0; i < COUNT_OF(removed); i++) {
        assert_true(queue_remove(queue, &tasks[removed[i]]));
        assert_false(queue_remove(queue, &tasks[removed[i]]));
    }
    queue_push(queue, &tasks[0]);
    assert_ptr_equal(queue_take(queue, NULL, NULL), &tasks[3]);
    assert_true(queue_remove(queue, &tasks[0]));
    assert_true(queue_is_empty(queue));
    free(queue);
}

static bool is_task(const struct task *task, void *wanted)
{
    return task == wanted;
}

static void a_filter_passes_over_owners_but_not_their_tasks(void **state)
{
    (void)state;
    struct task tasks[3];
    struct queue *queue = queue_of("aab", tasks);
    assert_null(queue_take(queue, is_task, &tasks[1]));
    assert_ptr_equal(queue_take(queue, is_task, &tasks[2]), &tasks[2]);
    assert_ptr_equal(queue_take(queue, NULL, NULL), &tasks[0]);
    assert_ptr_equal(queue_take(queue, is_task, &tasks[1]), &tasks[1]);
    free(queue);
}

struct latecomer {
    struct queue *queue;
    struct task task;
};

/* Accepts only the latecomer, which it pushes when it is first asked. */
static bool push_meanwhile(const struct task *task, void *context)
{
    struct latecomer *latecomer = context;
    if (latecomer->task.submitted_ns == 0)
        queue_push(latecomer->queue, &latecomer->task);
    return task == &latecomer->task;
}

/* A filter runs under the lock, so a push that needed it would hang here. */
static void a_push_does_not_wait_for_a_worker(void **state)
{
    (void)state;
    struct task refused;
    struct latecomer latecomer = {queue_of("a", &refused), {.owner = 'a'}};
    assert_null(queue_take(latecomer.queue, push_meanwhile, &latecomer));
    assert_true(queue_remove(latecomer.queue, &latecomer.task));
    free(latecomer.queue);
}

/* This push finds no sleeper to wake. */
static void a_push_just_before_a_sleep_is_seen(void **state)
{
    (void)state;
    struct task refused;
    struct latecomer latecomer = {queue_of("a", &refused), {.owner = 'b'}};
    assert_ptr_equal(queue_await(latecomer.queue, push_meanwhile, &latecomer), &latecomer.task);
    free(latecomer.queue);
}

static void count_done(struct task *task)
{
    task->steps_done++;
}

static void a_late_task_fails_without_being_handed_out(void **state)
{
    (void)state;
    struct task tasks[3];
    struct queue *queue = queue_of("aab", tasks);
    tasks[0].deadline_ns = tasks[2].deadline_ns = clock_ns();
    tasks[0].done = tasks[2].done = count_done;
    tasks[1].deadline_ns = INT64_MAX;
    assert_ptr_equal(queue_take(queue, is_task, &tasks[1]), &tasks[1]);
    assert_true(queue_is_empty(queue));
    for (size_t i = 0; i < COUNT_OF(tasks); i++) {
        assert_int_equal(tasks[i].steps_done, i != 1);
        assert_int_equal(tasks[i].error.status, i == 1 ? STATUS_OK : STATUS_DEADLINE);
    }
    free(queue);
}

static void *work(void *queue)
{
    while (queue_wait(queue)) {
        struct task *task = queue_take(queue, NULL, NULL);
        if (task)
            task_finish(task);
    }
    return NULL;
}

static void workers_finish_each_task_once(void **state)
{
    (void)state;
    const int count = 20000;
    struct task *tasks = allocate(count, sizeof *tasks);
    struct queue *queue = queue_of("", tasks);
    pthread_t workers[3];
    for (size_t i = 0; i < COUNT_OF(workers); i++)
        assert_int_equal(pthread_create(&workers[i], NULL, work, queue), 0);
    for (int i = 0; i < count; i++) {
        tasks[i] = (struct task){
            .owner = (uint64_t)i % 3000, .done = count_done, .queue_ns = -1, .compute_ns = -1};
        queue_push(queue, &tasks[i]);
    }
    queue_close(queue);
    for (size_t i = 0; i < COUNT_OF(workers); i++)
        pthread_join(workers[i], NULL);
    for (int i = 0; i < count; i++) {
        assert_int_equal(tasks[i].steps_done, 1);
        assert_true(tasks[i].queue_ns >= 0 && tasks[i].compute_ns >= 0);
    }
    free(queue);
    free(tasks);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(owners_take_turns),
        cmocka_unit_test(a_filter_passes_over_owners_but_not_their_tasks),
        cmocka_unit_test(a_late_task_fails_without_being_handed_out),
        cmocka_unit_test(only_a_waiting_task_can_be_removed),
        cmocka_unit_test(a_push_does_not_wait_for_a_worker),
        cmocka_unit_test(a_push_just_before_a_sleep_is_seen),
        cmocka_unit_test(workers_finish_each_task_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
