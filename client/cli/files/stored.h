/* What the readers make of a file: tensors as they are stored, before any conversion. */
#ifndef CLIENT_CLI_FILES_STORED_H
#define CLIENT_CLI_FILES_STORED_H

#include "client/cli/files/files.h"

#define INVALID(error, ...) (error_set(error, STATUS_INVALID, NULL, __VA_ARGS__), STATUS_INVALID)
#define UNSUPPORTED(error, ...)                                                                    \
    (error_set(error, STATUS_UNSUPPORTED, NULL, __VA_ARGS__), STATUS_UNSUPPORTED)
#define NO_MEMORY(error)                                                                           \
    (error_set(error, STATUS_NO_MEMORY, NULL, "out of memory"), STATUS_NO_MEMORY)

struct bytes {
    const char *data;
    size_t size;
};

struct element_type {
    enum dtype dtype; /* DTYPE_NONE for a type that gemmd lacks */
    char kind; /* of each part, as in NumPy: 'f', 'i', 'u' or 'b'; 0 if it has no conversion */
    int bytes;
};

struct stored {
    const char *name;
    const char *type_name; /* set in .safetensors, and where the kind is 0 */
    struct element_type type;
    bool big_endian;
    bool fortran_order; /* the first axis is the fastest */
    int64_t rank;       /* may exceed GEMMD_MAX_RANK, and SHAPE then has the first axes */
    int64_t shape[GEMMD_MAX_RANK];
    int64_t count; /* of elements, saturating */
    const char *data;
};

/* Zero to begin with. Whether or not a reader succeeds, its caller frees what it points to. */
struct contents {
    struct stored *tensors; /* of a .safetensors file; the others hold ONLY one */
    struct stored only;
    size_t count;
    double *numbers;       /* of a text file */
    struct json_t *header; /* which holds the names of a .safetensors file */
};

struct element_type element_type_of(enum dtype dtype);

/* Append an axis to STORED, whose count starts at 1. */
void stored_add_axis(struct stored *stored, int64_t length);

/* As file_load. If the data had to be copied, *COPY is the caller's to free, even on failure. */
enum status stored_load(const struct stored *stored, enum dtype dtype, struct file_tensor *tensor,
                        void **copy, struct error *error);

/* FILE's tensor at INDEX, as it is stored. */
const struct stored *file_stored(const struct file *file, size_t index);

/* The element of TENSOR at POSITION in its data; NaN if it has an imaginary part. */
double tensor_value(const struct file_tensor *tensor, int64_t position);

/* The readers. Tensors may point into FILE. */
bool npy_matches(struct bytes file);
enum status npy_read(struct bytes file, struct contents *contents, struct error *error);
bool safetensors_matches(struct bytes file);
enum status safetensors_read(struct bytes file, struct contents *contents, struct error *error);
enum status table_read(struct bytes file, const struct file_options *options,
                       struct contents *contents, struct error *error);

/* Fill ERROR from errno, after "cannot ACTION". */
enum status system_failure(struct error *error, const char *action);

#endif
