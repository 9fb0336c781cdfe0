/* A word of the command line as a tensor. Functions that return int return an exit status, after a
 * complaint unless it is 0. */
#ifndef CLIENT_CLI_JOB_OPERAND_H
#define CLIENT_CLI_JOB_OPERAND_H

#include "client/cli/link.h"

/* TENSOR points into the struct, which therefore must not move. Zeroed, it is not given. */
struct cli_operand {
    const char *label; /* for messages */
    struct gemmd_tensor tensor;
    /* Before any transpose. A resident's dtype may be one to convert it to, and with block scales
     * is otherwise f32. */
    struct view view;

    struct file *file;
    size_t index;                                /* in FILE */
    char name[NAME_BYTES], snapshot[NAME_BYTES]; /* a resident's; empty where there is none */
    const char *range;                           /* as the user wrote it, or NULL */
    int64_t rows[2], version;
    int64_t lease; /* of a target that is to end with the connection; else 0 */
    bool append;   /* of a target that gets the result as further rows */
    struct scalar fill;
    double parameters[2];
    int32_t int_scale;
    struct gemmd_random random;
};

struct operand_options {
    const struct file_options *reading;
    enum dtype dtype;   /* to convert to, unless it is DTYPE_NONE */
    enum dtype implied; /* else that of a file, or a generator that states none, if it holds them */
    uint64_t seed;      /* for a random tensor that states none */
    bool names;         /* a plain word is a resident's name, not a file's */
};

/* Open WORD, which must outlive OPERAND. That needs operand_close after a failure too. */
int operand_open(struct cli_operand *operand, const struct link *link, const char *word,
                 const struct operand_options *options);
void operand_close(struct cli_operand *operand);

/* Open WORD as a place for a result: a name after PREFIX, which may be NULL, or rows of a resident.
 */
int operand_open_target(struct cli_operand *operand, const struct link *link, const char *prefix,
                        const char *word);

/* The next two are for residents, and return libgemmd's code. */

/* Learn OPERAND's type, shape and version anew. A failure fills the BYTES of MESSAGE. */
int operand_describe(struct cli_operand *operand, const struct link *link, char *message,
                     size_t bytes);
/* Make OPERAND stand for a snapshot of SOURCE. It must then be described again. */
int operand_snapshot(struct cli_operand *operand, const struct link *link, const char *source);

/* Whether OPERAND is a resident that must be converted before it is used. */
bool operand_is_converted(const struct cli_operand *operand);

/* Make an open OPERAND of another DTYPE. */
int operand_convert(struct cli_operand *operand, enum dtype dtype);

/* Make OPERAND stand for TENSOR, whose data stays its file's. */
void operand_borrow(struct cli_operand *operand, const struct file_tensor *tensor);

/* Whether WORD is such as "random:2x3" or "ones:4", and the parser of those that are. */
bool generator_matches(const char *word);
int generator_parse(struct cli_operand *operand, const char *word,
                    const struct operand_options *options);

/* A tensor with VIEW's type and shape, and no source yet. */
struct gemmd_tensor tensor_like(const struct view *view);
/* Where a result with VIEW's type and shape goes to DATA. */
struct gemmd_output output_like(const struct view *view, void *data);

#endif
