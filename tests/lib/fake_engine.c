#include "tests/lib/fake_engine.h"

#include <assert.h>
#include <stdlib.h>
#include <sys/mman.h>

struct buffer {
    struct engine *engine;
    char *data;
};

enum status engine_open(const struct engine_options *options, struct engine **engine,
                        struct error *error)
{
    (void)options;
    *engine = calloc(1, sizeof **engine);
    return *engine ? STATUS_OK : error_set(error, STATUS_NO_MEMORY, NULL, "out of memory");
}

void engine_close(struct engine *engine)
{
    assert(engine->task_count == 0 && engine->buffer_count == 0);
    free(engine);
}

const struct engine_info *engine_info(const struct engine *engine)
{
    static struct engine_info info = {.device_name = "nothing"};
    info.backend = engine->on_host ? "cpu" : "fake";
    info.memory_bytes = engine->on_host ? 0 : INT64_C(1) << 30;
    for (int kind = 0; kind < OPERATION_COUNT; kind++)
        info.supports[kind] = !(engine->unsupported >> kind & 1);
    char *rates = getenv("FAKE_ENGINE_RATES");
    for (int kind = 0; rates && kind < RATE_COUNT; kind++)
        info.rates[kind] = (int64_t)strtod(rates, &rates);
    return &info;
}

void fake_finish(struct engine *engine, int index, enum status status)
{
    assert(index < engine->task_count);
    struct task *task = engine->tasks[index];
    engine->task_count--;
    for (int i = index; i < engine->task_count; i++)
        engine->tasks[i] = engine->tasks[i + 1];
    if (status != STATUS_OK)
        error_set(&task->error, status, NULL, "injected fault");
    task->done(task);
}

void engine_submit(struct engine *engine, struct task *task)
{
    assert(engine->task_count < FAKE_MAX_TASKS);
    engine->tasks[engine->task_count++] = task;
    if (getenv("FAKE_ENGINE_LOST"))
        fake_finish(engine, 0, STATUS_DEVICE_LOST);
}

bool engine_withdraw(struct engine *engine, struct task *task)
{
    for (int i = engine->task_count - engine->queued_count; i < engine->task_count; i++) {
        if (engine->tasks[i] == task) {
            engine->queued_count--;
            for (engine->task_count--; i < engine->task_count; i++)
                engine->tasks[i] = engine->tasks[i + 1];
            return true;
        }
    }
    return false;
}

void engine_stop(struct engine *engine, struct task *task)
{
    (void)engine;
    task->stops = true;
}

struct region_backlog engine_region_backlog(struct engine *engine)
{
    return engine->backlog;
}

void engine_set_pack_cache_room(struct engine *engine, int64_t bytes)
{
    (void)engine;
    (void)bytes;
}

struct pack_cache_stats engine_pack_cache_stats(struct engine *engine)
{
    (void)engine;
    return (struct pack_cache_stats){0};
}

struct buffer *buffer_new_host(struct engine *engine, int64_t bytes)
{
    if (engine->fail_in > 0 && --engine->fail_in == 0)
        return NULL;
    struct buffer *buffer = malloc(sizeof *buffer);
    assert(buffer);
    *buffer = (struct buffer){.engine = engine, .data = calloc((size_t)bytes + 1, 1)};
    engine->buffer_count++;
    return buffer;
}

struct buffer *buffer_new_device(struct engine *engine, int64_t bytes)
{
    return buffer_new_host(engine, bytes);
}

/* No task here reads the memory, so the mapping need not last. */
struct buffer *buffer_new_region(struct engine *engine, void *base, int64_t bytes)
{
    struct buffer *buffer = buffer_new_host(engine, 0);
    if (buffer)
        munmap(base, (size_t)bytes);
    return buffer;
}

char *buffer_data(const struct buffer *buffer)
{
    return buffer->data;
}

/* The daemon takes no second reference, so the first to go is the last. */
void buffer_unref(struct buffer *buffer)
{
    if (!buffer)
        return;
    buffer->engine->buffer_count--;
    free(buffer->data);
    free(buffer);
}
