/* Who gets a runner. A long task here holds its runner, in DONE, until the test lets it go. */
#include <semaphore.h>

#include "tests/lib/engines.h"
#include "tests/lib/unit.h"

#define LONG_TASKS 12
#define SIDE 2048

static sem_t holding, may_go;

static void hold_runner(struct task *task)
{
    (void)task;
    sem_post(&holding);
    sem_wait(&may_go);
}

static void a_short_task_passes_the_long_tasks_of_others(void **state)
{
    (void)state;
    struct engine *engine = engines[0];
    sem_init(&holding, 0, 0);
    sem_init(&may_go, 0, 0);

    /* An operand that was never written ends each long product before it has cost anything. */
    const struct view square = VIEW(DTYPE_F32, SIDE, SIDE);
    const struct tensor blank =
        tensor_in(buffer_new_device(engine, view_span_bytes(&square)), square);
    const struct tensor result =
        tensor_in(buffer_new_device(engine, view_span_bytes(&square)), square);
    struct step steps[LONG_TASKS];
    struct task tasks[LONG_TASKS];
    for (int i = 0; i < LONG_TASKS; i++) {
        steps[i] = product_step(blank, blank, result);
        tasks[i] = (struct task){
            .steps = &steps[i], .step_count = 1, .owner = 1 + i % 6, .done = hold_runner};
        engine_submit(engine, &tasks[i]);
    }

    const struct view small = VIEW(DTYPE_F32, 64, 64);
    struct buffer *sums = buffer_new_host(engine, view_span_bytes(&small));
    run_step(engine, product_step(filled(small, 2), filled(small, 3), tensor_in(sums, small)));
    assert_true(*(float *)buffer_data(sums) == 2 * 3 * 64);

    for (int i = 0; i < LONG_TASKS; i++) {
        sem_wait(&holding);
        sem_post(&may_go);
    }
    buffer_unref(sums);
    buffer_unref(result.buffer);
    buffer_unref(blank.buffer);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_short_task_passes_the_long_tasks_of_others),
    };
    return cmocka_run_group_tests(tests, engines_open, engines_close);
}
