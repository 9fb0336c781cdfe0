/* Opening a file: its bytes, and the choice of a reader. */
#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/cli/files/stored.h"

struct file {
    struct bytes bytes;
    void *mapping; /* of BYTES, or */
    char *buffer;  /* where they were read */
    struct contents contents;
    void *copy; /* the data of the last load, if it was converted */
};

enum status system_failure(struct error *error, const char *action)
{
    if (errno == ENOMEM)
        return NO_MEMORY(error);
    return error_set(error, errno == ENOENT ? STATUS_NOT_FOUND : STATUS_INTERNAL, NULL,
                     "cannot %s: %s", action, strerror(errno));
}

static enum status read_stream(struct file *file, int fd, struct error *error)
{
    for (size_t capacity = 0;;) {
        if (file->bytes.size == capacity) {
            capacity = capacity ? 2 * capacity : 65536;
            char *larger = realloc(file->buffer, capacity);
            if (!larger)
                return NO_MEMORY(error);
            file->bytes.data = file->buffer = larger;
        }
        const ssize_t got = read(fd, file->buffer + file->bytes.size, capacity - file->bytes.size);
        if (got == 0)
            return STATUS_OK;
        if (got > 0)
            file->bytes.size += (size_t)got;
        else if (errno != EINTR)
            return system_failure(error, "read");
    }
}

static enum status map_or_read(struct file *file, int fd, struct error *error)
{
    struct stat info;
    if (fstat(fd, &info) == 0 && S_ISREG(info.st_mode) && lseek(fd, 0, SEEK_CUR) == 0) {
        void *mapping = mmap(NULL, (size_t)info.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
        if (mapping != MAP_FAILED) {
            file->mapping = mapping;
            file->bytes = (struct bytes){mapping, (size_t)info.st_size};
            return STATUS_OK;
        }
    }
    return read_stream(file, fd, error);
}

static enum status fetch(struct file *file, const char *path, struct error *error)
{
    if (strcmp(path, "-") == 0)
        return map_or_read(file, STDIN_FILENO, error);
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return system_failure(error, "open");
    const enum status status = map_or_read(file, fd, error);
    close(fd);
    return status;
}

/* NAMED is the format that the extension promises. It only ever explains a failure. */
static enum status parse(struct file *file, enum file_format named,
                         const struct file_options *options, struct error *error)
{
    if (file->bytes.size == 0)
        return INVALID(error, "the file is empty");
    if (npy_matches(file->bytes))
        return npy_read(file->bytes, &file->contents, error);
    if (safetensors_matches(file->bytes))
        return safetensors_read(file->bytes, &file->contents, error);
    enum status status = foreign_refuse(file->bytes, error);
    if (status)
        return status;
    status = table_read(file->bytes, options ? options : &(struct file_options){0}, &file->contents,
                        error);
    if (status == STATUS_INVALID && (named == FILE_NPY || named == FILE_SAFETENSORS))
        return INVALID(error, "the file does not start as %s does, and as text: %s",
                       named == FILE_NPY ? ".npy" : ".safetensors", error->message);
    return status;
}

static enum status conclude(enum status status, struct file **file)
{
    if (status) {
        file_close(*file);
        *file = NULL;
    }
    return status;
}

enum status file_open(const char *path, const struct file_options *options, struct file **file,
                      struct error *error)
{
    *file = calloc(1, sizeof **file);
    if (!*file)
        return NO_MEMORY(error);
    const enum status status = fetch(*file, path, error);
    return conclude(status ? status : parse(*file, file_format_of(path), options, error), file);
}

enum status file_open_bytes(const void *bytes, size_t size, const struct file_options *options,
                            struct file **file, struct error *error)
{
    *file = calloc(1, sizeof **file);
    if (!*file)
        return NO_MEMORY(error);
    (*file)->bytes = (struct bytes){bytes, size};
    return conclude(parse(*file, FILE_UNKNOWN, options, error), file);
}

void file_close(struct file *file)
{
    if (!file)
        return;
    if (file->mapping)
        munmap(file->mapping, file->bytes.size);
    json_decref(file->contents.header);
    free(file->contents.numbers);
    free(file->contents.tensors);
    free(file->copy);
    free(file->buffer);
    free(file);
}

size_t file_count(const struct file *file)
{
    return file->contents.count;
}

const char *file_name(const struct file *file, size_t index)
{
    return file->contents.tensors[index].name;
}

enum status file_load(struct file *file, size_t index, enum dtype dtype, struct file_tensor *tensor,
                      struct error *error)
{
    free(file->copy);
    file->copy = NULL;
    return stored_load(&file->contents.tensors[index], dtype, tensor, &file->copy, error);
}
