#include "engine/runtime/queue.h"

#include <pthread.h>

#include "tests/lib/unit.h"

#define SLICE_NS (TURN_NS / 10)

static bool any(const struct task *task, void *context)
{
    (void)task;
    (void)context;
    return true;
}

static bool is_task(const struct task *task, void *wanted)
{
    return task == wanted;
}

static void count_done(struct task *task)
{
    task->steps_done++;
}

static void push(struct queue *queue, struct task *task, char tenant, uint64_t owner)
{
    *task = (struct task){.tenant = (uint64_t)tenant, .owner = owner, .done = count_done};
    queue_push(queue, task);
}

/* Push a task for each letter of OWNERS. */
static struct queue *queue_of(const char *owners, struct task *tasks)
{
    struct queue *queue = queue_new();
    assert_non_null(queue);
    for (size_t i = 0; owners[i]; i++)
        push(queue, &tasks[i], 't', (uint64_t)owners[i]);
    return queue;
}

static void empty_and_free(struct queue *queue)
{
    queue_close(queue);
    for (struct task *task; (task = queue_await(queue, any, NULL));)
        queue_finish(queue, task);
    queue_free(queue);
}

/* Give COUNT slices of ESTIMATE_NS, or of the usual length, and add each to its COMPUTE_NS. */
static void serve(struct queue *queue, int count)
{
    while (count-- > 0) {
        struct task *task = queue_await(queue, any, NULL);
        const int64_t ns = task->estimate_ns ? task->estimate_ns : SLICE_NS;
        task->compute_ns += ns;
        queue_charge(queue, task, ns);
    }
}

static void assert_near(int64_t ns, int64_t expected_ns)
{
    assert_true(llabs(ns - expected_ns) <= 3L * TURN_NS);
}

static void owners_of_equal_tasks_take_turns(void **state)
{
    (void)state;
    struct task tasks[7];
    struct queue *queue = queue_of("aaaabbc", tasks);
    const int order[] = {0, 4, 6, 1, 5, 2, 3};
    for (size_t i = 0; i < COUNT_OF(order); i++) {
        assert_false(queue_is_empty(queue));
        assert_ptr_equal(queue_take(queue, any, NULL), &tasks[order[i]]);
        queue_charge(queue, &tasks[order[i]], SLICE_NS);
    }
    assert_true(queue_is_empty(queue));
    assert_null(queue_take(queue, any, NULL));
    empty_and_free(queue);
}

static void tenants_share_time_and_then_their_owners(void **state)
{
    (void)state;
    struct task many[20], lone;
    struct queue *queue = queue_of("", NULL);
    for (size_t i = 0; i < COUNT_OF(many); i++) {
        push(queue, &many[i], 'm', i);
        many[i].estimate_ns = SLICE_NS * (1 + (int64_t)i % 4);
    }
    push(queue, &lone, 'l', 0);
    serve(queue, 20000);
    int64_t many_ns = 0;
    for (size_t i = 0; i < COUNT_OF(many); i++) {
        many_ns += many[i].compute_ns;
        assert_near(many[i].compute_ns, lone.compute_ns / 20);
    }
    assert_near(many_ns, lone.compute_ns);
    empty_and_free(queue);
}

static void a_newcomer_goes_first_but_has_saved_up_little(void **state)
{
    (void)state;
    struct task old, new;
    struct queue *queue = queue_of("a", &old);
    serve(queue, 1000);
    assert_false(queue_is_overdue(queue, &old, any, NULL));
    push(queue, &new, 'n', 0);
    assert_true(queue_is_overdue(queue, &old, any, NULL));
    assert_false(queue_is_overdue(queue, &old, is_task, &old));
    serve(queue, 1);
    assert_int_equal(new.compute_ns, SLICE_NS);
    old.compute_ns = 0;
    serve(queue, 1000);
    assert_near(new.compute_ns, old.compute_ns);
    empty_and_free(queue);
}

/* Even if it takes a new name for each task. */
static void an_owner_that_comes_and_goes_starves_nobody(void **state)
{
    (void)state;
    for (int renames = 0; renames < 2; renames++) {
        struct task steady, fickle;
        struct queue *queue = queue_of("a", &steady);
        const int tasks = 10000;
        for (int i = 0; i < tasks; i++) {
            push(queue, &fickle, 't', 1000 + (uint64_t)(i * renames));
            while (fickle.compute_ns == 0)
                serve(queue, 1);
            queue_finish(queue, &fickle);
        }
        assert_true(steady.compute_ns > (int64_t)tasks * SLICE_NS * (renames ? 4 : 9) / 10);
        empty_and_free(queue);
    }
}

static void only_a_waiting_task_can_be_removed(void **state)
{
    (void)state;
    struct task tasks[6];
    struct queue *queue = queue_of("aaaaab", tasks);
    assert_ptr_equal(queue_take(queue, any, NULL), &tasks[0]);
    assert_false(queue_remove(queue, &tasks[0]));
    const int removed[] = {4, 2, 1, 5};
    for (size_t i = 0; i < COUNT_OF(removed); i++) {
        assert_true(queue_remove(queue, &tasks[removed[i]]));
        assert_false(queue_remove(queue, &tasks[removed[i]]));
    }
    queue_finish(queue, &tasks[0]);
    assert_false(queue_remove(queue, &tasks[0]));
    queue_push(queue, &tasks[0]);
    assert_ptr_equal(queue_take(queue, any, NULL), &tasks[3]);
    assert_true(queue_remove(queue, &tasks[0]));
    assert_true(queue_is_empty(queue));
    empty_and_free(queue);
}

static void a_filter_passes_over_owners_but_not_their_tasks(void **state)
{
    (void)state;
    struct task tasks[3];
    struct queue *queue = queue_of("aab", tasks);
    assert_null(queue_take(queue, is_task, &tasks[1]));
    assert_ptr_equal(queue_take(queue, is_task, &tasks[2]), &tasks[2]);
    assert_ptr_equal(queue_take(queue, any, NULL), &tasks[0]);
    assert_ptr_equal(queue_take(queue, is_task, &tasks[1]), &tasks[1]);
    empty_and_free(queue);
}

static void a_task_that_must_stop_does_not_wait_its_turn(void **state)
{
    (void)state;
    struct task tasks[2];
    struct queue *queue = queue_of("ab", tasks);
    queue_charge(queue, queue_take(queue, is_task, &tasks[1]), 100L * TURN_NS);
    tasks[1].is_in_whole_step = true;
    queue_stop(queue, &tasks[1]);
    assert_ptr_equal(queue_await(queue, any, NULL), &tasks[0]);
    tasks[1].is_in_whole_step = false;
    assert_ptr_equal(queue_await(queue, any, NULL), &tasks[1]);
    empty_and_free(queue);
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
        push(latecomer->queue, &latecomer->task, 't', 'b');
    return task == &latecomer->task;
}

/* A filter runs under the lock, so a push that needed it would hang here. */
static void a_push_does_not_wait_for_a_worker(void **state)
{
    (void)state;
    struct task refused;
    struct latecomer latecomer = {.queue = queue_of("a", &refused)};
    assert_null(queue_take(latecomer.queue, push_meanwhile, &latecomer));
    assert_true(queue_remove(latecomer.queue, &latecomer.task));
    empty_and_free(latecomer.queue);
}

/* This push finds no sleeper to wake. */
static void a_push_just_before_a_sleep_is_seen(void **state)
{
    (void)state;
    struct task refused;
    struct latecomer latecomer = {.queue = queue_of("a", &refused)};
    assert_ptr_equal(queue_await(latecomer.queue, push_meanwhile, &latecomer), &latecomer.task);
    empty_and_free(latecomer.queue);
}

static void *work(void *queue)
{
    while (queue_wait(queue)) {
        struct task *task = queue_take(queue, any, NULL);
        if (task)
            queue_finish(queue, task);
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
        tasks[i] = (struct task){.tenant = (uint64_t)i % 7,
                                 .owner = (uint64_t)i % 3000,
                                 .done = count_done,
                                 .queue_ns = -1,
                                 .compute_ns = -1};
        queue_push(queue, &tasks[i]);
    }
    queue_close(queue);
    for (size_t i = 0; i < COUNT_OF(workers); i++)
        pthread_join(workers[i], NULL);
    for (int i = 0; i < count; i++) {
        assert_int_equal(tasks[i].steps_done, 1);
        assert_true(tasks[i].queue_ns >= 0 && tasks[i].compute_ns >= 0);
    }
    queue_free(queue);
    free(tasks);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(owners_of_equal_tasks_take_turns),
        cmocka_unit_test(tenants_share_time_and_then_their_owners),
        cmocka_unit_test(a_newcomer_goes_first_but_has_saved_up_little),
        cmocka_unit_test(an_owner_that_comes_and_goes_starves_nobody),
        cmocka_unit_test(a_filter_passes_over_owners_but_not_their_tasks),
        cmocka_unit_test(only_a_waiting_task_can_be_removed),
        cmocka_unit_test(a_task_that_must_stop_does_not_wait_its_turn),
        cmocka_unit_test(a_push_does_not_wait_for_a_worker),
        cmocka_unit_test(a_push_just_before_a_sleep_is_seen),
        cmocka_unit_test(workers_finish_each_task_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
