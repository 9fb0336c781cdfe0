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
#include "engine/base/arith.h"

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

#define MAGIC(text)                                                                                \
    {                                                                                              \
        text, sizeof(text) - 1                                                                     \
    }
#define FROM_PYTHON "load it in Python and write it with numpy.save"
#define FROM_SHEET "export the sheet as CSV"

/* Formats that people will try and that have no reader, each with the way out. The first match
 * wins. CLUE, if any, must be somewhere near the start. */
static const struct {
    struct bytes magic;
    const char *clue;
    const char *what;
    const char *advice;
} formats[] = {
    {MAGIC("PK\3\4"), ".npy", "an .npz archive", "unzip it, and name one of its .npy files"},
    {MAGIC("PK\3\4"), "data.pkl", "a PyTorch checkpoint", "save it as .safetensors"},
    {MAGIC("PK\3\4"), "xl/", "an .xlsx workbook", FROM_SHEET},
    {MAGIC("PK\3\4"), "opendocument", "an OpenDocument file", FROM_SHEET},
    {MAGIC("PK\3\4"), NULL, "a zip archive or a workbook", "unzip it, or " FROM_SHEET},
    {MAGIC("\xd0\xcf\x11\xe0"), NULL, "an .xls workbook", FROM_SHEET},
    {MAGIC("\x80\2"), NULL, "a Python pickle", FROM_PYTHON},
    {MAGIC("\x80\3"), NULL, "a Python pickle", FROM_PYTHON},
    {MAGIC("\x80\4"), NULL, "a Python pickle", FROM_PYTHON},
    {MAGIC("\x80\5"), NULL, "a Python pickle", FROM_PYTHON},
    {MAGIC("MATLAB "), "MAT-file", "a MATLAB .mat file", "write CSV with writematrix"},
    {MAGIC("\x89HDF"), NULL, "an HDF5 file", FROM_PYTHON},
    {MAGIC("PAR1\x15"), NULL, "a Parquet file", FROM_PYTHON},
    {MAGIC("ARROW1"), NULL, "an Arrow file", FROM_PYTHON},
    {MAGIC("GGUF"), NULL, "a GGUF model", "use the model's .safetensors files"},
    {MAGIC("\x1f\x8b"), NULL, "compressed with gzip", "pipe it from zcat, and name it -"},
    {MAGIC("BZh"), "1AY&SY", "compressed with bzip2", "pipe it from bzcat, and name it -"},
    {MAGIC("\3757zXZ"), NULL, "compressed with xz", "pipe it from xzcat, and name it -"},
    {MAGIC("\x28\xb5\x2f\xfd"), NULL, "compressed with zstd",
     "pipe it from zstdcat, and name it -"},
    {MAGIC("%%MatrixMarket"), NULL, "a Matrix Market file", FROM_PYTHON},
    {MAGIC("version https://git-lfs"), NULL, "a Git LFS pointer", "run git lfs pull"},
    {MAGIC("{"), "\"weight_map\"", "the index of a sharded model",
     "name one of its shards, or load them all with 'gemmctl put FOLDER'"},
    {MAGIC("{"), "\":", "JSON", "save the numbers as CSV or .npy"},
    {MAGIC("[["), NULL, "a nested list", "write one row on each line, without brackets"},
};

static enum status refuse_foreign(struct bytes file, struct error *error)
{
    const size_t near = (size_t)min_i64((int64_t)file.size, 4096);
    for (size_t i = 0; i < COUNT_OF(formats); i++) {
        const struct bytes magic = formats[i].magic;
        const char *clue = formats[i].clue;
        if (file.size >= magic.size && memcmp(file.data, magic.data, magic.size) == 0 &&
            (!clue || memmem(file.data, near, clue, strlen(clue))))
            return UNSUPPORTED(error, "this is %s, which gemmctl does not read; %s",
                               formats[i].what, formats[i].advice);
    }
    return STATUS_OK;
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
    if (refuse_foreign(file->bytes, error))
        return error->status;
    const enum status status = table_read(
        file->bytes, options ? options : &(struct file_options){0}, &file->contents, error);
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
    const int fd = strcmp(path, "-") == 0 ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
    const enum status status =
        fd < 0 ? system_failure(error, "open") : map_or_read(*file, fd, error);
    if (fd >= 0)
        close(fd);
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
    return file->contents.tensors ? file->contents.count : 1;
}

const struct stored *file_stored(const struct file *file, size_t index)
{
    return file->contents.tensors ? &file->contents.tensors[index] : &file->contents.only;
}

bool file_is_text(const struct file *file)
{
    return file->contents.numbers != NULL;
}

const char *file_name(const struct file *file, size_t index)
{
    return file_stored(file, index)->name;
}

enum status file_load(struct file *file, size_t index, enum dtype dtype, struct file_tensor *tensor,
                      struct error *error)
{
    free(file->copy);
    file->copy = NULL;
    return stored_load(file_stored(file, index), dtype, tensor, &file->copy, error);
}

void file_release(struct file *file)
{
    free(file->copy);
    file->copy = NULL;
    if (file->mapping)
        madvise(file->mapping, file->bytes.size, MADV_DONTNEED);
}
