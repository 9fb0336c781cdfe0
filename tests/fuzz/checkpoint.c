/* The reader of a model's folder. An input's first three lines are config.json, the index and the
 * header of the shard "s", whose data is the rest. */
#include "client/cli/checkpoint/checkpoint.h"

#include <stdio.h>
#include <unistd.h>

#include "engine/model/tensor.h"
#include "tests/fuzz/fuzz.h"

static const char *const names[] = {"config.json", "model.safetensors.index.json", "s"};

static void touch_last(const struct file_tensor *tensor)
{
    struct view view = {.dtype = tensor->dtype, .rank = tensor->rank};
    memcpy(view.shape, tensor->shape, sizeof view.shape);
    view_pack(&view, LAYOUT_ROW);
    if (view_span_bytes(&view) > 0)
        (void)((const volatile char *)tensor->data)[view_span_bytes(&view) - 1];
}

static void check_folder(const char *folder)
{
    struct checkpoint *checkpoint;
    struct error error;
    if (checkpoint_open(folder, NULL, &checkpoint, &error))
        check_error(&error);
    for (size_t i = 0; checkpoint && i < checkpoint_count(checkpoint); i++) {
        struct weight weight;
        if (checkpoint_load(checkpoint, i, DTYPE_NONE, &weight, &error))
            continue;
        touch_last(&weight.stored);
        touch_last(&weight.scales);
        touch_last(&weight.zeros);
    }
    checkpoint_close(checkpoint);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char folder[] = "/tmp/gemmd-fuzz-XXXXXX", paths[COUNT_OF(names)][64];
    if (!mkdtemp(folder))
        abort();
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const uint8_t *newline = memchr(data, '\n', size);
        const uint64_t length = newline ? (uint64_t)(newline + 1 - data) : size;
        const bool is_shard = i + 1 == COUNT_OF(names);
        (void)snprintf(paths[i], sizeof paths[i], "%s/%s", folder, names[i]);
        FILE *file = fopen(paths[i], "we");
        assert(file);
        (void)fwrite(&length, sizeof length, is_shard, file);
        (void)fwrite(data, 1, is_shard ? size : length, file);
        (void)fclose(file);
        data += length;
        size -= length;
    }
    check_folder(folder);
    for (size_t i = 0; i < COUNT_OF(names); i++)
        unlink(paths[i]);
    rmdir(folder);
    return 0;
}
