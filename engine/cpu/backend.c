/* The CPU back end. */
#include "engine/runtime/backend.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/cpu/crew.h"
#include "engine/cpu/lapack.h"
#include "engine/cpu/step.h"

#define MAX_THREADS 1024

/* The most that a short task costs: a few hundredths of a second on one core. */
#define SHORT_COST (INT64_C(1) << 30)

struct cpu {
    struct processor processor;
    const char *kernel_names[MAX_ISAS + 1];
    struct crew *crew;
};

static void size_task(struct task *task, const void *context)
{
    (void)context;
    int64_t cost = 0;
    for (int i = 0; i < task->step_count && cost <= SHORT_COST; i++)
        cost = saturating_add(cost, cpu_step_cost(&task->steps[i]));
    task->is_short = cost <= SHORT_COST;
}

static void cpu_close(void *state)
{
    struct cpu *cpu = state;
    crew_free(cpu->crew);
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
    info->threads = threads;
    info->kernels = cpu->kernel_names;
    cpu_describe_operations(info);
    info->supports[OPERATION_LAPACK] = processor->lapack_library != NULL;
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
    queue_set_sizer(queue, size_task, NULL);
    processor_detect(&cpu->processor);
    cpu->processor.lapack_library = solver_find_library(
        (const char *[]){options->lapack_library ? options->lapack_library : SYSTEM_LAPACK, NULL});

    const int threads = options->threads ? options->threads : cpu->processor.count;
    cpu->crew = crew_new(queue, &cpu->processor, threads);
    if (!cpu->crew) {
        free(cpu);
        return error_set(error, STATUS_NO_MEMORY, "threads", "cannot start %d threads: %s", threads,
                         strerror(errno));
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
