/* All work runs in slices. A flood here would far outlast the test, so whatever ends beside it has
 * had its share, and a flood that ends has been stopped. */
#include <semaphore.h>
#include <unistd.h>

#include "tests/lib/describe.h"
#include "tests/lib/engines.h"

#define BF16(...) VIEW(DTYPE_BF16, __VA_ARGS__)
#define FLOOD_STEPS 2000
#define FLOOD_OWNERS 6

static sem_t ended;

static void post(struct task *task)
{
    (void)task;
    sem_post(&ended);
}

static struct tensor uniform(struct view view, uint64_t seed)
{
    return (struct tensor){.view = view,
                           .source = SOURCE_RANDOM,
                           .random = {.seed = seed, .min = -1, .max = 1, .int_scale = -1}};
}

static struct tensor room_for(struct engine *engine, struct view view, bool resident)
{
    return tensor_in(
        (resident ? buffer_new_device : buffer_new_host)(engine, view_span_bytes(&view)), view);
}

/* Give OPERATION its outputs. */
static struct step step_of(struct engine *engine, struct operation operation, bool resident)
{
    struct step step = {.operation = operation, .shape = shape_of(operation)};
    step.operation.tensors[ROLE_D] = room_for(engine, step.shape.result, resident);
    if (operation.parameters.top_k)
        step.operation.tensors[ROLE_INDICES] = room_for(engine, step.shape.extras[0], false);
    return step;
}

static void step_free(const struct step *step)
{
    for (enum role role = 0; role < ROLE_COUNT; role++)
        buffer_unref(step->operation.tensors[role].buffer);
}

static struct operation product_of(struct tensor a, struct tensor b, int64_t split_k, int64_t top_k)
{
    struct operation gemm = {.tensors = {a, b},
                             .parameters.gemm = {.alpha.re = 1, .split_k = split_k}};
    if (top_k)
        keep_top_k(&gemm, top_k);
    return gemm;
}

static struct operation convolution_of(struct tensor x, struct tensor w)
{
    struct operation conv = conv_of(x.view, w.view);
    conv.tensors[ROLE_A] = x;
    conv.tensors[ROLE_B] = w;
    conv.parameters.gemm.split_k = 1;
    return conv;
}

static struct operation grouping_of(struct tensor a, struct tensor b)
{
    struct operation gemm = product_of(a, b, 0, 0);
    struct tensor *select = &gemm.tensors[ROLE_SELECT];
    gemm.kind = OPERATION_GROUPED;
    *select = uniform(VIEW(DTYPE_I32, a.view.shape[0], 2), 3);
    select->random.min = 0;
    select->random.max = (double)b.view.shape[0] - 1;
    return gemm;
}

static struct operation ones(int64_t m, int64_t n, int64_t k, int64_t split_k, int64_t top_k)
{
    return product_of(filled(F32(m, k), 1), filled(F32(k, n), 1), split_k, top_k);
}

struct flood {
    struct engine *engine;
    struct task tasks[FLOOD_OWNERS];
};

/* Several owners of one tenant each do OPERATION so many times. */
static void flood_begin(struct flood *flood, struct engine *engine, struct operation operation,
                        int count)
{
    flood->engine = engine;
    for (int i = 0; i < FLOOD_OWNERS; i++) {
        struct step *steps = allocate(count, sizeof *steps);
        steps[0] = step_of(engine, operation, true);
        for (int j = 1; j < count; j++)
            steps[j] = steps[0];
        flood->tasks[i] = (struct task){
            .tenant = 1, .owner = (uint64_t)i, .steps = steps, .step_count = count, .done = post};
        engine_submit(engine, &flood->tasks[i]);
    }
}

static void flood_end(struct flood *flood)
{
    int stopped = 0;
    for (struct task *task = flood->tasks; task < flood->tasks + FLOOD_OWNERS; task++) {
        if (!engine_withdraw(flood->engine, task)) {
            engine_stop(flood->engine, task);
            sem_wait(&ended);
            assert_int_equal(task->error.status, STATUS_CANCELLED);
            assert_true(task->steps_done < task->step_count);
            stopped++;
        }
        step_free(task->steps);
        free(task->steps);
    }
    assert_true(stopped > 0);
}

static void assert_same_outputs(const struct step *step, const struct step *other)
{
    for (enum role role = ROLE_D; role < ROLE_COUNT && operation_has(&step->operation, role);
         role++) {
        const struct tensor *got = &step->operation.tensors[role];
        if (memcmp(buffer_data(got->buffer), buffer_data(other->operation.tensors[role].buffer),
                   (size_t)view_span_bytes(&got->view)) != 0)
            fail_msg("%s differs from %s", step->kernel, other->kernel);
    }
}

static void run_in_place(struct engine *engine, struct step *step)
{
    struct task task = {.steps = step, .step_count = 1};
    run_task(engine, &task, "a step");
    assert_int_equal(task.error.status, STATUS_OK);
}

static void another_tenant_passes_each_flood_and_the_flood_stops(void **state)
{
    (void)state;
    for (struct engine **engine = engines; *engine; engine++) {
        const int64_t scale = engine_is_gpu(*engine) ? 4 : 1;
        const struct {
            struct operation operation;
            int count;
        } floods[] = {
            {ones(1024, 1024, INT64_C(1) << 34, 0, 0), 1},
            {ones(1, 1, INT64_C(1) << 44, 0, 0), 1},
            {ones(3, 40, INT64_C(1) << 42, 1, 0), 1},
            {ones(64, 1 << 30, 4096, 0, 5), 1},
            {ones(2048 * scale, 2048 * scale, 0, 0, 0), FLOOD_STEPS * (int)scale},
            {product_of(uniform(F32(1, 1000 * scale), 1),
                        uniform(F32(1000 * scale, 4096 * scale), 2), 0, 0),
             FLOOD_STEPS},
        };
        const struct view square = F32(1100 * scale, 1100 * scale);
        for (size_t i = 0; i < COUNT_OF(floods); i++) {
            struct flood flood;
            struct step step =
                step_of(*engine, product_of(filled(square, 2), filled(square, 3), 0, 0), false);
            flood_begin(&flood, *engine, floods[i].operation, floods[i].count);
            run_in_place(*engine, &step);
            const float *sums = (const float *)buffer_data(step.operation.tensors[ROLE_D].buffer);
            assert_true(sums[0] == 6600.0F * (float)scale &&
                        sums[view_elements(&square) - 1] == sums[0]);
            step_free(&step);
            flood_end(&flood);
        }
    }
}

static void work_that_is_interrupted_keeps_its_bits(void **state)
{
    (void)state;
    const struct operation cases[] = {
        product_of(uniform(F32(700, 9000), 1), uniform(F32(9000, 900), 2), 0, 0),
        product_of(uniform(F32(3, 400001), 1), uniform(F32(400001, 37), 2), 1, 0),
        product_of(uniform(BF16(9000001), 1), uniform(BF16(9000001), 2), 1, 0),
        product_of(uniform(F32(2, 8), 1), uniform(F32(8, 1500000), 2), 0, 300000),
        convolution_of(uniform(F32(1, 30, 30, 900), 1), uniform(F32(300, 3, 3, 900), 2)),
        grouping_of(uniform(F32(500, 3000), 1), uniform(F32(5, 3000, 400), 2)),
    };
    for (struct engine **engine = engines; *engine; engine++) {
        for (size_t i = 0; i < COUNT_OF(cases); i++) {
            struct step alone = step_of(*engine, cases[i], false),
                        crowded = step_of(*engine, cases[i], false);
            struct flood flood;
            run_in_place(*engine, &alone);
            flood_begin(&flood, *engine, ones(512, 512, INT64_C(1) << 36, 0, 0), 1);
            run_in_place(*engine, &crowded);
            flood_end(&flood);
            assert_same_outputs(&crowded, &alone);
            step_free(&alone);
            step_free(&crowded);
        }
    }
}

static void a_step_that_runs_whole_is_never_left_half_done(void **state)
{
    (void)state;
    const struct view view = VIEW(DTYPE_U8, 400 << 20);
    for (struct engine **engine = engines; *engine; engine++) {
        const struct tensor d = room_for(*engine, view, false);
        volatile char *bytes = buffer_data(d.buffer);
        bytes[0] = bytes[view.shape[0] - 1] = 0;
        struct step steps[] = {copy_step(filled(view, 1), d),
                               step_of(*engine, ones(1, 1, INT64_C(1) << 44, 0, 0), true)};
        steps[0].runs_whole = true;
        struct task task = {.steps = steps, .step_count = 2, .done = post};
        engine_submit(*engine, &task);
        for (int polls = 0; !task.is_in_whole_step && polls < 20000; polls++)
            usleep(50);
        assert_false(engine_withdraw(*engine, &task));
        engine_stop(*engine, &task);
        sem_wait(&ended);
        assert_int_equal(task.error.status, STATUS_CANCELLED);
        assert_int_equal(task.steps_done, 1);
        assert_true(bytes[0] == 1 && bytes[view.shape[0] - 1] == 1);
        step_free(&steps[0]);
        step_free(&steps[1]);
    }
}

/* The sums must be exact, so that the back ends agree. */
static void assert_gpu_agrees(struct operation operation, const char *force, bool on_host)
{
    struct step steps[2];
    for (int i = 0; i < 2; i++) {
        steps[i] = step_of(engines[i], operation, false);
        steps[i].force = force;
        for (enum role role = ROLE_A; role <= ROLE_B && on_host; role++)
            steps[i].operation.tensors[role] = stored(engines[i], operation.tensors[role], false);
        run_in_place(engines[i], &steps[i]);
    }
    assert_same_outputs(&steps[1], &steps[0]);
    step_free(&steps[0]);
    step_free(&steps[1]);
}

static void blocks_of_k_add_up_on_a_gpu(void **state)
{
    (void)state;
    if (!engines[1])
        skip();
    const struct {
        enum dtype dtype;
        int64_t k;
        const char *force;
    } kinds[] = {{DTYPE_BF16, 400003, NULL},
                 {DTYPE_F16, 400000, "mma_64x64"},
                 {DTYPE_E4M3, 600000, NULL},
                 {DTYPE_F32, 100000, "hopper_f32_128x128"},
                 {DTYPE_F32, 100001, "mma_f32_32x32"},
                 {DTYPE_F32, 20001, "simt_f32_64x64"},
                 {DTYPE_F64, 40001, NULL}};
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        for (int variant = 0; variant < 4; variant++) {
            const int64_t k = kinds[i].k * (variant == 3 ? 2 : 1);
            struct operation gemm =
                product_of(coarse_random(VIEW(kinds[i].dtype, variant == 1 ? 1 : 35, k), 1),
                           coarse_random(VIEW(kinds[i].dtype, k, 40), 2), variant == 3 ? 2 : 1,
                           variant == 2 ? 3 : 0);
            view_pack(&gemm.tensors[ROLE_B].view, variant % 2 ? LAYOUT_COL : LAYOUT_ROW);
            gemm.tensors[ROLE_BIAS] = coarse_random(F32(40), 3);
            gemm.parameters.gemm.alpha.re = 2;
            gemm.parameters.gemm.activation = ACTIVATION_RELU;
            assert_gpu_agrees(gemm, kinds[i].force, variant == 2);
        }
    }
    assert_gpu_agrees(product_of(coarse_random(VIEW(DTYPE_F64, 2, 1500, 17000), 1),
                                 coarse_random(VIEW(DTYPE_F64, 17000, 300), 2), 1, 0),
                      "hopper_f64_64x128", true);
    assert_gpu_agrees(convolution_of(coarse_random(BF16(2, 12, 11, 3001), 1),
                                     coarse_random(BF16(33, 10, 10, 3001), 2)),
                      NULL, false);
}

static void large_passes_lose_no_element_on_a_gpu(void **state)
{
    (void)state;
    if (!engines[1])
        skip();
    const struct view rows = VIEW(DTYPE_I8, 3, 5001, 10007);
    struct view columns = rows, padded = rows;
    view_pack(&columns, LAYOUT_COL);
    padded.strides[0] = 5001 * (padded.strides[1] += 9);
    struct tensor random = uniform(rows, 1);
    random.random.min = -100;
    random.random.max = 100;
    struct buffer *wanted = fetch(engines[0], random, DTYPE_I8, ROUND_NEAREST);
    const struct tensor ways[] = {random,
                                  room_for(engines[1], rows, true),
                                  room_for(engines[1], rows, true),
                                  room_for(engines[1], columns, true),
                                  room_for(engines[1], padded, false),
                                  room_for(engines[1], BF16(3, 5001, 10007), true),
                                  room_for(engines[1], rows, false)};
    for (size_t i = 1; i < COUNT_OF(ways); i++)
        run_step(engines[1], copy_step(ways[i - 1], ways[i]));
    assert_int_equal(memcmp(buffer_data(ways[COUNT_OF(ways) - 1].buffer), buffer_data(wanted),
                            (size_t)view_span_bytes(&rows)),
                     0);
    for (size_t i = 1; i < COUNT_OF(ways); i++)
        buffer_unref(ways[i].buffer);
    buffer_unref(wanted);

    struct operation no_sums =
        product_of(filled(BF16(3, 5001, 0), 1), filled(BF16(0, 10007), 1), 0, 0);
    no_sums.tensors[ROLE_BIAS] = coarse_random(BF16(3, 5001, 10007), 1);
    assert_gpu_agrees(no_sums, NULL, false);
}

int main(void)
{
    alarm(300);
    sem_init(&ended, 0, 0);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(another_tenant_passes_each_flood_and_the_flood_stops),
        cmocka_unit_test(work_that_is_interrupted_keeps_its_bits),
        cmocka_unit_test(a_step_that_runs_whole_is_never_left_half_done),
        cmocka_unit_test(blocks_of_k_add_up_on_a_gpu),
        cmocka_unit_test(large_passes_lose_no_element_on_a_gpu),
    };
    return cmocka_run_group_tests(tests, engines_open, engines_close);
}
