/* The CPU back end. A few runners each take a task and work through it, sharing its large loops
 * with one team of helpers. Long tasks may occupy all the runners but one, so a short task never
 * waits for a long one of another owner. */
#include "engine/runtime/backend.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/cpu/gemm/plan.h"
#include "engine/cpu/step.h"
#include "engine/runtime/queue.h"

#define MAX_LONG_TASKS 4
#define MAX_RUNNERS (MAX_LONG_TASKS + 1)
#define MAX_THREADS 1024

/* The most that a short task costs: a few hundredths of a second on one core. */
#define SHORT_COST (INT64_C(1) << 30)

struct cpu_runner {
    struct cpu *cpu;
    struct worker worker;
    pthread_t thread;
    bool has_long_task;
};

struct cpu {
    struct processor processor;
    const char *kernel_names[MAX_ISAS + 1];
    struct queue *queue;
    struct thread_pool *thread_pool;
    struct cpu_runner runners[MAX_RUNNERS];
    int runner_count;
    atomic_int long_vacancies; /* how many more long tasks may start */
};

static void run_task(const struct cpu_runner *runner, struct task *task)
{
    while (task->steps_done < task->step_count &&
           cpu_run_step(&runner->cpu->processor, &runner->worker, &task->steps[task->steps_done],
                        &task->error) == STATUS_OK)
        task->steps_done++;
    task_finish(task);
}

static bool is_long(const struct task *task)
{
    int64_t cost = 0;
    for (int i = 0; i < task->step_count; i++)
        cost = saturating_add(cost, cpu_step_cost(&task->steps[i]));
    return cost > SHORT_COST;
}

/* A task_filter. The queue's lock keeps two runners from filling one vacancy. */
static bool admit(const struct task *task, void *context)
{
    struct cpu_runner *runner = context;
    if (!is_long(task))
        return true;
    if (runner->cpu->long_vacancies == 0)
        return false;
    runner->cpu->long_vacancies--;
    runner->has_long_task = true;
    return true;
}

static void *run_tasks(void *argument)
{
    struct cpu_runner *runner = argument;
    struct task *task;
    while ((task = queue_await(runner->cpu->queue, admit, runner))) {
        run_task(runner, task);
        if (runner->has_long_task)
            runner->cpu->long_vacancies++;
        runner->has_long_task = false;
    }
    return NULL;
}

/* Returns 0 or an errno value. */
static int start_threads(struct cpu *cpu, int threads)
{
    cpu->thread_pool = thread_pool_new(threads, WORKSPACE_BYTES, 0);
    if (!cpu->thread_pool)
        return errno;
    const int long_tasks = (int)min_i64(threads, MAX_LONG_TASKS);
    cpu->long_vacancies = long_tasks;
    for (; cpu->runner_count < long_tasks + 1; cpu->runner_count++) {
        struct cpu_runner *runner = &cpu->runners[cpu->runner_count];
        runner->cpu = cpu;
        int failure = worker_init(&runner->worker, cpu->thread_pool);
        if (!failure)
            failure = pthread_create(&runner->thread, NULL, run_tasks, runner);
        if (failure)
            return failure;
    }
    return 0;
}

static void cpu_close(void *state)
{
    struct cpu *cpu = state;
    for (int i = 0; i < cpu->runner_count; i++)
        pthread_join(cpu->runners[i].thread, NULL);
    for (int i = 0; i < MAX_RUNNERS; i++)
        worker_fini(&cpu->runners[i].worker);
    thread_pool_free(cpu->thread_pool);
    free(cpu);
}

static void describe(struct cpu *cpu, int threads, struct engine_info *info)
{
    const struct processor *processor = &cpu->processor;
    for (int i = 0; processor->isas[i]; i++)
        cpu->kernel_names[i] = processor->isas[i]->name;
    info->backend = "cpu";
    snprintf(info->device_name, sizeof info->device_name, "%s (%s, %d thread%s)", processor->name,
             cpu->kernel_names[0], threads, threads == 1 ? "" : "s");
    info->memory_bytes = processor->memory_bytes;
    info->kernels = cpu->kernel_names;
    cpu_describe_operations(info);
}

static enum status cpu_open(const struct engine_options *options, struct queue *queue,
                            struct engine_info *info, void **state, struct error *error)
{
    if (options->threads < 0 || options->threads > MAX_THREADS)
        return error_set(error, STATUS_INVALID, "threads", "threads is %d, but must be 0 to %d",
                         options->threads, MAX_THREADS);
    struct cpu *cpu = calloc(1, sizeof *cpu);
    if (!cpu)
        return error_set(error, STATUS_NO_MEMORY, NULL, "out of memory for the CPU back end");
    cpu->queue = queue;
    processor_detect(&cpu->processor);

    const int threads = options->threads ? options->threads : cpu->processor.count;
    const int failure = start_threads(cpu, threads);
    if (failure) {
        queue_close(queue);
        cpu_close(cpu);
        return error_set(error, STATUS_NO_MEMORY, "threads", "cannot start %d threads: %s", threads,
                         strerror(failure));
    }
    describe(cpu, threads, info);
    *state = cpu;
    return STATUS_OK;
}

static void cpu_release(void *state, void *storage, int64_t bytes)
{
    (void)state;
    (void)bytes;
    free(storage);
}

const struct backend cpu_backend = {.open = cpu_open, .close = cpu_close, .release = cpu_release};
