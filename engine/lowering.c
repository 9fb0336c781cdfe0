#include "engine/lowering.h"

#include <stdlib.h>

#include "engine/model/complex.h"

struct lowering {
    struct step *given;
    int given_count;
    void (*done)(struct task *task);
    struct buffer *scratch[SCRATCH_COUNT]; /* for one step after another */
    struct origin {
        int named, end; /* among the new steps */
    } * origins;
    struct step steps[];
};

static void lowering_free(struct lowering *lowering)
{
    for (int i = 0; lowering && i < SCRATCH_COUNT; i++)
        buffer_unref(lowering->scratch[i]);
    free(lowering);
}

void lowering_end(struct task *task)
{
    struct lowering *lowering = task->lowering;
    if (!lowering)
        return;
    int done = 0;
    for (; done < lowering->given_count && lowering->origins[done].end <= task->steps_done;
         done++) {
        const struct step *named = &lowering->steps[lowering->origins[done].named];
        memcpy(lowering->given[done].kernel, named->kernel, KERNEL_NAME_BYTES);
        lowering->given[done].info = named->info;
    }
    task->steps = lowering->given;
    task->step_count = lowering->given_count;
    task->steps_done = done;
    task->done = lowering->done;
    task->lowering = NULL;
    lowering_free(lowering);
}

static void end_and_report(struct task *task)
{
    lowering_end(task);
    task->done(task);
}

/* With room for all of TASK's new steps, and their scratch. NULL when memory has run out. */
static struct lowering *lowering_new(const struct allocator *allocator, const struct task *task)
{
    size_t count = 0;
    int64_t bytes[SCRATCH_COUNT] = {0};
    for (const struct step *step = task->steps; step < task->steps + task->step_count; step++) {
        struct lowered lowered;
        if (!complex_applies(&step->operation)) {
            count++;
            continue;
        }
        complex_lower(&step->operation, &step->shape, (struct buffer *[SCRATCH_COUNT]){NULL},
                      &lowered);
        count += (size_t)lowered.count;
        for (int i = 0; i < SCRATCH_COUNT; i++)
            bytes[i] = max_i64(bytes[i], lowered.scratch_bytes[i]);
    }
    struct lowering *lowering = malloc(sizeof *lowering + count * sizeof(struct step) +
                                       (size_t)task->step_count * sizeof(struct origin));
    if (!lowering)
        return NULL;
    *lowering = (struct lowering){task->steps, task->step_count, task->done,
                                  .origins = (void *)(lowering->steps + count)};
    for (int i = 0; i < SCRATCH_COUNT; i++) {
        if (bytes[i] > 0 && !(lowering->scratch[i] = allocate_device(allocator, bytes[i]))) {
            lowering_free(lowering);
            return NULL;
        }
    }
    return lowering;
}

/* Write what stands for GIVEN from STEPS[FIRST] on. */
static struct origin lower_step(struct lowering *lowering, const struct step *given, int first)
{
    struct step *steps = lowering->steps + first;
    if (!complex_applies(&given->operation)) {
        *steps = *given;
        return (struct origin){first, first + 1};
    }
    struct lowered lowered;
    complex_lower(&given->operation, &given->shape, lowering->scratch, &lowered);
    for (int i = 0; i < lowered.count; i++)
        steps[i] = (struct step){lowered.operations[i], lowered.shapes[i], given->force,
                                 .runs_whole = given->runs_whole && i + 1 == lowered.count};
    return (struct origin){first + lowered.named, first + lowered.count};
}

void lowering_begin(const struct allocator *allocator, struct task *task)
{
    int real_count = 0;
    while (real_count < task->step_count && !complex_applies(&task->steps[real_count].operation))
        real_count++;
    task->lowering = NULL;
    if (real_count == task->step_count)
        return;
    struct lowering *lowering = lowering_new(allocator, task);
    if (!lowering) {
        error_set(&task->error, STATUS_NO_MEMORY, NULL, "out of memory");
        return;
    }
    int count = 0;
    for (int i = 0; i < task->step_count; i++) {
        lowering->origins[i] = lower_step(lowering, &task->steps[i], count);
        count = lowering->origins[i].end;
    }
    task->lowering = lowering;
    task->steps = lowering->steps;
    task->step_count = count;
    task->done = end_and_report;
}
