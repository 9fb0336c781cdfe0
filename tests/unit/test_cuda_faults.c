/* A card that runs out of memory, and one whose context is lost. A small memory pool stands in for
 * a full card, which would disturb its other users. */
#include <cuda_runtime_api.h>
#include <semaphore.h>

#include "engine/cuda/plan/plan.h"
#include "tests/lib/describe.h"
#include "tests/lib/engines.h"

#define POOL_MIB 1024
#define TASKS 6
#define ROWS 256 /* 1024 columns of f32 are then a MiB */

static sem_t finished;

static void post(struct task *task)
{
    (void)task;
    sem_post(&finished);
}

static void limit_the_pool(void)
{
    const struct cudaMemPoolProps properties = {.allocType = cudaMemAllocationTypePinned,
                                                .location.type = cudaMemLocationTypeDevice,
                                                .maxSize = (size_t)POOL_MIB << 20};
    cudaMemPool_t pool = NULL;
    assert_int_equal(cudaMemPoolCreate(&pool, &properties), cudaSuccess);
    assert_int_equal(cudaDeviceSetMemPool(0, pool), cudaSuccess);
}

/* A product of ones whose B takes MIB of scratch, into a new host buffer. */
static struct step hungry_step(int64_t mib)
{
    const struct view d = F32(1, mib * 1024);
    struct tensor b = filled(F32(ROWS, mib * 1024), 0);
    b.source = SOURCE_RANDOM;
    b.random = (struct random_spec){.min = 1, .max = 1, .int_scale = -1};
    view_pack(&b.view, LAYOUT_ROW);
    return product_step(filled(F32(1, ROWS), 1), b,
                        tensor_in(buffer_new_host(engines[1], view_span_bytes(&d)), d));
}

static void expect_right_and_free(const struct task *task)
{
    const struct tensor *d = &task->steps->operation.tensors[ROLE_D];
    assert_int_equal(task->error.status, STATUS_OK);
    for (int64_t i = 0; i < d->view.shape[1]; i++)
        assert_true(((const float *)buffer_data(d->buffer))[i] == ROWS);
    buffer_unref(d->buffer);
}

static void test_tasks_that_fit_only_alone_take_turns(void **state)
{
    (void)state;
    if (!engines[1])
        skip();
    limit_the_pool();
    struct step steps[TASKS];
    struct task tasks[TASKS];
    sem_init(&finished, 0, 0);
    for (int i = 0; i < TASKS; i++) {
        steps[i] = hungry_step(POOL_MIB * 3 / 4);
        tasks[i] =
            (struct task){.steps = &steps[i], .step_count = 1, .owner = (uint64_t)i, .done = post};
        buffer_await_pin(steps[i].operation.tensors[ROLE_D].buffer);
    }
    for (int i = 0; i < TASKS; i++)
        engine_submit(engines[1], &tasks[i]);
    for (int i = 0; i < TASKS; i++)
        sem_wait(&finished);
    for (int i = 0; i < TASKS; i++)
        expect_right_and_free(&tasks[i]);
}

/* The residues of these operands alone would fill the pool, and the attempt leaves a new one in
 * pieces that do not suit the operands. */
static void test_f64_without_room_for_residues_takes_the_f64_units(void **state)
{
    (void)state;
    if (!engines[1])
        skip();
    limit_the_pool();
    const int64_t side = 4096, k = 10000;
    const struct view d = VIEW(DTYPE_F64, side, side);
    struct step step =
        product_step(filled(VIEW(DTYPE_F64, side, k), 1), filled(VIEW(DTYPE_F64, k, side), 1),
                     tensor_in(buffer_new_host(engines[1], view_span_bytes(&d)), d));
    step.force = RESIDUES_KERNEL;
    struct task task = {.steps = &step, .step_count = 1};
    run_task(engines[1], &task, "a product");
    assert_int_equal(task.error.status, STATUS_OK);
    assert_string_not_equal(step.kernel, RESIDUES_KERNEL);
    struct buffer *result = step.operation.tensors[ROLE_D].buffer;
    for (int64_t i = 0; i < side * side; i++)
        assert_true(((const double *)buffer_data(result))[i] == (double)k);
    buffer_unref(result);
}

static void test_a_task_that_never_fits_is_refused_and_the_next_runs(void **state)
{
    (void)state;
    if (!engines[1])
        skip();
    limit_the_pool();
    struct step step = hungry_step(2L * POOL_MIB);
    struct task task = {.steps = &step, .step_count = 1};
    run_task(engines[1], &task, "too much");
    assert_int_equal(task.error.status, STATUS_NO_MEMORY);
    buffer_unref(step.operation.tensors[ROLE_D].buffer);

    step = hungry_step(POOL_MIB / 2);
    task = (struct task){.steps = &step, .step_count = 1};
    run_task(engines[1], &task, "enough");
    expect_right_and_free(&task);
}

/* This comes last: nothing works afterwards. */
static void test_an_illegal_address_loses_the_device(void **state)
{
    (void)state;
    if (!engines[1])
        skip();
    struct buffer *wild = buffer_new_device(engines[1], 256);
    buffer_set_storage(wild, (void *)4096); /* NOLINT(performance-no-int-to-ptr) */
    struct step step = copy_step(filled(F32(8), 1), tensor_in(wild, F32(8)));
    for (int attempt = 0; attempt < 2; attempt++) {
        struct task task = {.steps = &step, .step_count = 1};
        run_task(engines[1], &task, "a wild store");
        assert_int_equal(task.error.status, STATUS_DEVICE_LOST);
        assert_non_null(strstr(task.error.message, "cudaErrorIllegalAddress"));
    }
    buffer_unref(wild);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_tasks_that_fit_only_alone_take_turns),
        cmocka_unit_test(test_f64_without_room_for_residues_takes_the_f64_units),
        cmocka_unit_test(test_a_task_that_never_fits_is_refused_and_the_next_runs),
        cmocka_unit_test(test_an_illegal_address_loses_the_device),
    };
    return cmocka_run_group_tests(tests, engines_open, engines_close);
}
