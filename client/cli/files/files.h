/* Tensors in files: .npy, .safetensors and text. One thread only.
 *
 * A function that can fail fills ERROR, whose message gives the place and the cause. The message
 * leaves out the file's path, which the caller prints before it. The status is NOT_FOUND for a
 * missing file or folder, INTERNAL for another failure of the system, NO_MEMORY, and INVALID or
 * UNSUPPORTED for what a file holds. */
#ifndef CLIENT_CLI_FILES_FILES_H
#define CLIENT_CLI_FILES_FILES_H

#include <stdbool.h>
#include <stdint.h>

#include "client/gemmd.h"
#include "engine/base/error.h"
#include "engine/model/dtype.h"

/* A packed tensor. Its elements are little-endian, and may have any alignment. */
struct file_tensor {
    const char *name; /* NULL outside .safetensors */
    enum dtype dtype; /* equal to the enum gemmd_dtype */
    int rank;
    int64_t shape[GEMMD_MAX_RANK];
    bool column_major; /* GEMMD_LAYOUT_COL; only ever at rank 2, and only when reading */
    const void *data;  /* never NULL when reading */
};

/* ---- Reading ---- */

/* What a text file may leave in doubt. Zero decides from the file, or fails and names the flag. */
struct file_options {
    char delimiter;     /* --delimiter: ',', ';', '\t', '|' or ' ' */
    char decimal;       /* --decimal: '.' or ','; the other may then group thousands */
    bool has_skip_rows; /* --skip-rows: lines before the data, in place of finding a header */
    int64_t skip_rows;
    bool has_skip_columns; /* --skip-columns: columns of labels, in place of finding an index */
    int64_t skip_columns;
};

/* Whether all of VALUE is a whole number from 0, which then is *COUNT. */
bool parse_count(const char *value, int64_t *count);

/* Set the option that FLAG names ("delimiter", "decimal", "skip-rows" or "skip-columns") from the
 * command line's VALUE. The message of a failure names the flag. */
enum status file_options_set(struct file_options *options, const char *flag, const char *value,
                             struct error *error);

struct file;

/* Open PATH, or standard input for "-". The content decides the format. OPTIONS may be NULL. */
enum status file_open(const char *path, const struct file_options *options, struct file **file,
                      struct error *error);

/* The same for SIZE bytes that outlive FILE. */
enum status file_open_bytes(const void *bytes, size_t size, const struct file_options *options,
                            struct file **file, struct error *error);

/* Free FILE, which may be NULL, with its names and data. */
void file_close(struct file *file);

/* The count of tensors: 1, or in .safetensors at least 1. */
size_t file_count(const struct file *file);

bool file_is_text(const struct file *file);

/* NULL outside .safetensors. It is the file's own text: quote it before printing it. */
const char *file_name(const struct file *file, size_t index);

/* Give the tensor at INDEX, or the reason why it cannot be used; the others still may be. Its data
 * lasts until the next load from FILE, and is the mapped file itself where nothing had to change.
 *
 * With DTYPE_NONE a type that gemmd has is kept, bool becomes u8, and text and all other integers
 * become f64, or c128 for complex text. Any other DTYPE is converted to: floats round to nearest,
 * and a number that DTYPE cannot hold is an error. An i32 tensor cannot be A or B: load it again as
 * DTYPE_F64. */
enum status file_load(struct file *file, size_t index, enum dtype dtype, struct file_tensor *tensor,
                      struct error *error);

/* Give back the memory that FILE's loads have taken. The data of the last one ends. */
void file_release(struct file *file);

/* ---- Writing ---- */

enum file_format {
    FILE_UNKNOWN,
    FILE_NPY,         /* bf16 and fp8, which NumPy lacks, are widened exactly to f32 */
    FILE_SAFETENSORS, /* a tensor without a name is called "tensor"; c128 is refused */
    FILE_CSV,
    FILE_TSV,
    FILE_TXT /* spaces. In all text, a blank line follows each matrix of a batch but the last */
};

/* The format that NAME spells ("npy", "safetensors", "csv", "tsv" or "txt") in any case. */
enum file_format file_format_parse(const char *name);

/* The format of PATH's extension. */
enum file_format file_format_of(const char *path);

/* Write the row-major TENSOR to PATH, or to standard output for "-". A regular file is replaced
 * whole or not at all, even if a signal ends the process. It keeps its mode, and a symbolic link
 * keeps pointing to it. Devices, FIFOs and /dev/stdout are written in place. */
enum status file_write(const char *path, enum file_format format, const struct file_tensor *tensor,
                       struct error *error);

/* Give VALUE as a real DTYPE, and return whether it is in range and, for an integer type, whole. */
bool encode_checked(enum dtype dtype, double value, uint64_t *bits);

#endif
