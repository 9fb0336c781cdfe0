#include "tests/lib/engines.h"

#include <errno.h>
#include <semaphore.h>
#include <stdio.h>
#include <time.h>

#include "engine/base/memo.h"
#include "engine/model/gemm.h"
#include "tests/lib/unit.h"

#define PATIENCE_S 60

struct engine *engines[3];
static sem_t task_done;

int engines_open(void **state)
{
    (void)state;
    sem_init(&task_done, 0, 0);
    struct error error;
    /* More than one thread, and an odd number, whatever the machine. */
    const struct engine_options cpu = {.backend = BACKEND_CPU, .threads = 3};
    if (engine_open(&cpu, &engines[0], &error) != STATUS_OK) {
        print_error("no CPU back end: %s\n", error.message);
        return -1;
    }
    const struct engine_options gpu = {.backend = BACKEND_CUDA};
    if (engine_open(&gpu, &engines[1], &error) == STATUS_OK)
        return 0;
    print_message("no GPU: %s\n", error.message);
    const char *required = getenv("GEMMD_TEST_REQUIRE_GPU");
    return required && strcmp(required, "1") == 0 ? -1 : 0;
}

int engines_close(void **state)
{
    (void)state;
    engine_close(engines[1]);
    engine_close(engines[0]);
    return sem_destroy(&task_done);
}

bool engine_is_gpu(const struct engine *engine)
{
    return engine == engines[1];
}

static void wake(struct task *task)
{
    (void)task;
    sem_post(&task_done);
}

void run_task(struct engine *engine, struct task *task, const char *what)
{
    task->done = wake;
    engine_submit(engine, task);
    const struct timespec deadline = {.tv_sec = time(NULL) + PATIENCE_S};
    while (sem_timedwait(&task_done, &deadline) != 0) {
        if (errno != EINTR) {
            print_error("%s hangs on: %s\n", engine_info(engine)->backend, what);
            _Exit(EXIT_FAILURE);
        }
    }
}

void run_step(struct engine *engine, struct step step)
{
    struct task task = {.steps = &step, .step_count = 1};
    run_task(engine, &task, step.operation.kind == OPERATION_COPY ? "a copy" : "a product");
    if (task.error.status != STATUS_OK)
        fail_msg("%s: %s", engine_info(engine)->backend, task.error.message);
}

const char *force_name(const struct engine *engine, const char *kernel, const char *line)
{
    static char name[2 * KERNEL_NAME_BYTES];
    if (!kernel || !engine_is_gpu(engine))
        return kernel;
    const unsigned number = (unsigned)(memo_hash(line, strlen(line)) >> 40);
    (void)snprintf(name, sizeof name, "%s" FORCE_NUMBER "%u", kernel, number);
    return name;
}

struct tensor tensor_in(struct buffer *buffer, struct view view)
{
    assert_non_null(buffer);
    return (struct tensor){.view = view, .source = SOURCE_BUFFER, .buffer = buffer};
}

struct step copy_step(struct tensor from, struct tensor to)
{
    return (struct step){.operation.kind = OPERATION_COPY,
                         .operation.tensors = {[ROLE_A] = from, [ROLE_D] = to}};
}

struct tensor filled(struct view view, double fill)
{
    memset(view.strides, 0, sizeof view.strides);
    return (struct tensor){.view = view, .source = SOURCE_FILL, .fill.re = fill};
}

struct tensor coarse_random(struct view view, uint64_t seed)
{
    return (struct tensor){.view = view,
                           .source = SOURCE_RANDOM,
                           .random = {.seed = seed, .min = -2, .max = 2, .int_scale = 1}};
}

struct step product_step(struct tensor a, struct tensor b, struct tensor d)
{
    struct step step = {.operation = {.tensors = {[ROLE_A] = a, [ROLE_B] = b, [ROLE_D] = d},
                                      .parameters.gemm.alpha.re = 1}};
    struct error error;
    assert_int_equal(gemm_infer(&step.operation, &step.shape, &error), STATUS_OK);
    return step;
}

struct tensor stored(struct engine *engine, struct tensor from, bool resident)
{
    const struct view view = packed_view(from.view.dtype, from.view.shape, from.view.rank);
    const int64_t bytes = view_span_bytes(&view);
    const struct tensor to =
        tensor_in((resident ? buffer_new_device : buffer_new_host)(engine, bytes), view);
    run_step(engine, copy_step(from, to));
    return to;
}

struct buffer *fetch(struct engine *engine, struct tensor from, enum dtype dtype,
                     enum rounding rounding)
{
    const struct view view = packed_view(dtype, from.view.shape, from.view.rank);
    struct buffer *buffer = buffer_new_host(engine, view_span_bytes(&view));
    struct step step = copy_step(from, tensor_in(buffer, view));
    step.operation.parameters.copy_rounding = rounding;
    run_step(engine, step);
    return buffer;
}
