/* What the targets for gemmctl's file readers share. */
#ifndef TESTS_FUZZ_FILES_H
#define TESTS_FUZZ_FILES_H

#include "client/cli/files/files.h"
#include "tests/fuzz/fuzz.h"

static inline void check_load(struct file *file, size_t index, enum dtype dtype)
{
    struct file_tensor tensor;
    struct error error;
    if (file_load(file, index, dtype, &tensor, &error)) {
        check_error(&error);
        return;
    }
    assert(tensor.dtype != DTYPE_NONE && tensor.rank <= GEMMD_MAX_RANK);
    int64_t bytes = dtype_bytes(tensor.dtype);
    for (int axis = 0; axis < tensor.rank; axis++) {
        assert(tensor.shape[axis] >= 0);
        bytes = saturating_mul(bytes, tensor.shape[axis]);
    }
    if (bytes)
        (void)((const volatile char *)tensor.data)[bytes - 1];
}

/* The file of HEAD and then BODY is refused in clean text, or each tensor lies within memory. */
static inline void check_file(const void *head, size_t head_size, const uint8_t *body, size_t size,
                              const struct file_options *options)
{
    char *bytes = padded_copy(head, head_size, size);
    memcpy(bytes + head_size, body, size);
    struct file *file;
    struct error error;
    if (file_open_bytes(bytes, head_size + size, options, &file, &error))
        check_error(&error);
    for (size_t i = 0; file && i < file_count(file); i++) {
        check_load(file, i, DTYPE_NONE);
        check_load(file, i, (enum dtype)(size % DTYPE_COUNT));
    }
    file_close(file);
    free(bytes);
}

#endif
