#include "daemon/storage/part.h"

#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/container.h"
#include "engine/base/arith.h"
#include "proto/safetensors.h"

#define CHUNK_BYTES (INT64_C(4) << 20)
/* No connection's, so that these copies share the time with their tenant's other work. */
#define OWNER UINT64_MAX

/* Host buffers for chunks, and the one copy that may be under way. */
struct staging {
    struct engine *engine;
    uint64_t tenant;
    struct buffer *buffers[2];
    struct disk_file file;
    struct task task;
    struct step step;
    sem_t done;
    bool busy;
};

static void on_done(struct task *task)
{
    sem_post(&CONTAINER_OF(task, struct staging, task)->done);
}

static void start_copy(struct staging *staging, struct tensor from, struct tensor to)
{
    staging->step = step_of_copy(from, to);
    staging->task = (struct task){.tenant = staging->tenant,
                                  .owner = OWNER,
                                  .done = on_done,
                                  .steps = &staging->step,
                                  .step_count = 1};
    staging->busy = true;
    engine_submit(staging->engine, &staging->task);
}

static enum status await_copy(struct staging *staging, struct error *error)
{
    while (staging->busy)
        staging->busy = sem_wait(&staging->done) != 0;
    const struct error *failure = &staging->task.error;
    if (failure->status == STATUS_OK)
        return STATUS_OK;
    return error_set(error, failure->status, NULL, "%s: %s", staging->file.name, failure->message);
}

/* With COUNT buffers for chunks of BYTES in all. False when memory has run out; end it either way.
 */
static bool staging_init(struct staging *staging, struct engine *engine, int count, int64_t bytes)
{
    *staging = (struct staging){.engine = engine};
    sem_init(&staging->done, 0, 0);
    for (int i = 0; i < count; i++) {
        staging->buffers[i] = buffer_new_host(engine, min_i64(bytes, CHUNK_BYTES));
        if (!staging->buffers[i])
            return false;
    }
    return true;
}

static void staging_fini(struct staging *staging)
{
    await_copy(staging, &(struct error){0});
    sem_destroy(&staging->done);
    buffer_unref(staging->buffers[0]);
    buffer_unref(staging->buffers[1]);
}

static struct tensor narrowed(struct tensor tensor, int axis, int64_t first, int64_t count)
{
    if (axis < tensor.view.rank) {
        tensor.view.shape[axis] = count;
        tensor.offset += first * tensor.view.strides[axis] * dtype_bytes(tensor.view.dtype);
    }
    return tensor;
}

/* The next chunk of TENSOR in row-major order, after DONE of its elements. It runs along the
 * outermost axis of which one index fits. */
static struct tensor next_chunk(struct tensor tensor, int64_t done)
{
    const int64_t most = CHUNK_BYTES / dtype_bytes(tensor.view.dtype);
    int64_t inner = view_elements(&tensor.view);
    for (int axis = 0; axis < tensor.view.rank && inner > most; axis++) {
        const int64_t size = tensor.view.shape[axis];
        inner /= size;
        const int64_t first = done / inner % size;
        tensor = narrowed(tensor, axis, first, min_i64(max_i64(most / inner, 1), size - first));
    }
    return tensor;
}

static struct tensor staged(struct buffer *buffer, struct view view)
{
    view_pack(&view, LAYOUT_ROW);
    return (struct tensor){.view = view, .source = SOURCE_BUFFER, .buffer = buffer};
}

/* The tensors of a file, in its order. */
struct file_tensors {
    int count;
    enum bundle_part parts[PART_COUNT];
    struct tensor tensors[PART_COUNT];
    int64_t bytes;
};

/* Wider types come first, so that each is aligned for readers that map the file. */
static struct file_tensors contents_of(const struct resident *resident, int64_t first_row,
                                       int64_t rows)
{
    const struct bundle *bundle = &resident->bundle;
    const bool zeros_lead = dtype_bits(bundle->zeros) > dtype_bits(bundle->scales);
    const enum bundle_part order[PART_COUNT] = {zeros_lead ? PART_ZEROS : PART_SCALES,
                                                zeros_lead ? PART_SCALES : PART_ZEROS, PART_STORED};
    struct file_tensors contents = {0};
    for (int i = 0; i < PART_COUNT; i++) {
        struct tensor tensor = tensor_in_bytes(resident_tensor(resident, order[i]));
        if (tensor.source == SOURCE_NONE)
            continue;
        if (order[i] == PART_STORED)
            tensor = narrowed(tensor, 0, first_row, rows);
        contents.parts[contents.count] = order[i];
        contents.tensors[contents.count++] = tensor;
        contents.bytes += array_bytes(tensor.view.dtype, view_elements(&tensor.view));
    }
    return contents;
}

static char *header_of(const struct file_tensors *contents, const char *name, size_t *bytes)
{
    char keys[PART_COUNT][MAX_NAME_BYTES + sizeof ".scales"];
    const char *names[PART_COUNT];
    struct view views[PART_COUNT];
    if (strcmp(name, SAFETENSORS_METADATA) == 0)
        name = SAFETENSORS_UNNAMED;
    for (int i = 0; i < contents->count; i++) {
        (void)snprintf(keys[i], sizeof keys[i], "%s.%s", name, part_names[contents->parts[i]]);
        names[i] = contents->parts[i] == PART_STORED ? name : keys[i];
        views[i] = contents->tensors[i].view;
    }
    return safetensors_header_of(contents->count, names, views, bytes);
}

static enum status write_elements(struct staging *staging, struct tensor tensor,
                                  struct error *error)
{
    struct buffer *buffer = staging->buffers[0];
    for (int64_t done = 0; done < view_elements(&tensor.view);) {
        const struct tensor chunk = next_chunk(tensor, done);
        start_copy(staging, chunk, staged(buffer, chunk.view));
        const int64_t bytes = array_bytes(chunk.view.dtype, view_elements(&chunk.view));
        if (await_copy(staging, error) ||
            disk_write(&staging->file, buffer_data(buffer), (size_t)bytes, error))
            return error->status;
        done += view_elements(&chunk.view);
    }
    return STATUS_OK;
}

enum status part_write(struct part *part, int folder, struct engine *engine, uint64_t tenant,
                       const struct resident *resident, int64_t first_row, const char *name,
                       struct error *error)
{
    const struct file_tensors contents = contents_of(resident, first_row, part->rows);
    size_t header_bytes = 0;
    char *header = header_of(&contents, name, &header_bytes);
    struct staging staging;
    enum status status = staging_init(&staging, engine, 1, contents.bytes) && header
                             ? disk_create(&staging.file, folder, part->file, error)
                             : disk_no_memory(part->file, error);
    if (status == STATUS_OK) {
        staging.tenant = tenant;
        status = disk_write(&staging.file, header, header_bytes, error);
        for (int i = 0; i < contents.count && status == STATUS_OK; i++)
            status = write_elements(&staging, contents.tensors[i], error);
        if (status == STATUS_OK)
            status = disk_sync(staging.file.fd, staging.file.name, error);
        part->crc32 = staging.file.crc32;
        disk_close(&staging.file);
    }
    staging_fini(&staging);
    free(header);
    return status;
}

/* The manifest says all that a header does, and has the checksum that vouches for it. */
static enum status skip_header(struct disk_file *file, int64_t data_bytes, struct error *error)
{
    int64_t length;
    if (disk_read(file, &length, sizeof length, error))
        return error->status;
    if (length < 0 || length != file->bytes - data_bytes - (int64_t)sizeof length)
        return disk_damage(file->name, "its size is not that of its header and rows", error);
    for (char text[512]; length > 0; length -= (int64_t)sizeof text)
        if (disk_read(file, text, (size_t)min_i64(length, sizeof text), error))
            return error->status;
    return STATUS_OK;
}

/* The engine copies one chunk while the next is read. */
static enum status read_elements(struct staging *staging, struct tensor tensor, struct error *error)
{
    struct disk_file *file = &staging->file;
    for (int64_t done = 0, turn = 0; done < view_elements(&tensor.view); turn ^= 1) {
        const struct tensor chunk = next_chunk(tensor, done);
        const int64_t bytes = view_span_bytes(&chunk.view);
        struct buffer *buffer = staging->buffers[turn];
        if (disk_read(file, buffer_data(buffer), (size_t)bytes, error) ||
            await_copy(staging, error))
            return error->status;
        start_copy(staging, staged(buffer, chunk.view), chunk);
        done += view_elements(&chunk.view);
    }
    return await_copy(staging, error);
}

enum status part_read(const struct part *part, int folder, struct engine *engine,
                      const struct resident *resident, int64_t first_row, struct error *error)
{
    const struct file_tensors contents = contents_of(resident, first_row, part->rows);
    struct staging staging;
    enum status status = staging_init(&staging, engine, 2, contents.bytes)
                             ? disk_open(&staging.file, folder, part->file, error)
                             : disk_no_memory(part->file, error);
    if (status == STATUS_OK) {
        status = skip_header(&staging.file, contents.bytes, error);
        for (int i = 0; i < contents.count && status == STATUS_OK; i++)
            status = read_elements(&staging, contents.tensors[i], error);
        if (status == STATUS_OK && staging.file.crc32 != part->crc32)
            status = disk_damage(part->file, "its checksum is not that in the manifest", error);
        disk_close(&staging.file);
    }
    staging_fini(&staging);
    return status;
}
