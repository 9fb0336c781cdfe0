/* gemmctl's readers and writers without a daemon, for test_files*.py.
 *
 * Usage: test_files_copy IN OUT [KEY VALUE]...
 * A KEY is format, dtype, tensor, or a flag of file_options_set. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/files/files.h"

struct job {
    struct file_options options;
    enum file_format format;
    enum dtype dtype;
    const char *tensor;
};

static enum status set(struct job *job, const char *key, const char *value, struct error *error)
{
    if (strcmp(key, "format") == 0)
        job->format = file_format_parse(value);
    else if (strcmp(key, "dtype") == 0)
        job->dtype = dtype_parse(value, strlen(value));
    else if (strcmp(key, "tensor") == 0)
        job->tensor = value;
    else
        return file_options_set(&job->options, key, value, error);
    return STATUS_OK;
}

/* The elements of the column-major matrix TENSOR in row-major order, for the caller to free. */
static char *by_rows(const struct file_tensor *tensor)
{
    const int64_t rows = tensor->shape[0], columns = tensor->shape[1];
    const int64_t bytes = dtype_bytes(tensor->dtype);
    char *out = malloc((size_t)(rows * columns * bytes + 1));
    if (!out)
        abort();
    for (int64_t i = 0; i < rows * columns; i++)
        memcpy(out + i * bytes,
               (const char *)tensor->data + (i % columns * rows + i / columns) * bytes,
               (size_t)bytes);
    return out;
}

static enum status copy(struct file *file, const struct job *job, const char *out,
                        struct error *error)
{
    size_t index = 0;
    while (job->tensor && strcmp(file_name(file, index), job->tensor) != 0) {
        if (++index == file_count(file))
            return error_set(error, STATUS_NOT_FOUND, NULL, "no such tensor");
    }
    struct file_tensor tensor;
    if (file_load(file, index, job->dtype, &tensor, error))
        return error->status;
    char *reordered = NULL;
    if (tensor.column_major)
        tensor.data = reordered = by_rows(&tensor);
    const enum status status = file_write(out, job->format, &tensor, error);
    free(reordered);
    return status;
}

int main(int argc, char **argv)
{
    if (argc < 3)
        return 2;
    struct job job = {.format = file_format_of(argv[2])};
    struct error error = {0};
    struct file *file = NULL;
    for (int i = 3; i + 1 < argc && !error.status; i += 2)
        set(&job, argv[i], argv[i + 1], &error);
    if (!error.status && !file_open(argv[1], &job.options, &file, &error))
        copy(file, &job, argv[2], &error);
    file_close(file);
    if (error.status)
        (void)fprintf(stderr, "%s: %s\n", status_name(error.status), error.message);
    return error.status != STATUS_OK;
}
