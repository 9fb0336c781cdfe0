/* gemmctl's commands. Parsing, help and completion all read the same tables, so a new command is a
 * row in command_table.c and a new flag is a row there with a field here. */
#ifndef CLIENT_CLI_COMMAND_H
#define CLIENT_CLI_COMMAND_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "client/cli/files/files.h"
#include "client/gemmd.h"
#include "engine/model/operation.h"

/* Beside EXIT_SUCCESS and EXIT_FAILURE. */
enum {
    EXIT_BAD_USAGE = 2, /* the command line is wrong, and nothing was done */
    EXIT_NO_DAEMON = 3,
    EXIT_NO_TENSOR = 4,
    EXIT_CANNOT_RUN = 126, /* these two are the shell's */
    EXIT_NO_PROGRAM = 127
};

/* A parsed command line. What is not given is zero, but for CONV's stride and dilation. */
struct arguments {
    char **words; /* those that are neither the command nor flags */
    int word_count;
    const char *url, *token_file;
    bool json, help;

    const char *operands[ROLE_COUNT];
    bool transposed[ROLE_COUNT], conjugated[ROLE_COUNT];
    uint32_t dtype, dtypes[ROLE_COUNT]; /* enum dtype */
    struct gemmd_gemm_options gemm;     /* the plain values only */
    struct conv conv;
    struct file_options reading;
    const char *output, *indices, *format, *prefix;

    bool append, force, watch;
    double interval, wait;
    int64_t count;

    struct {
        const char *shape, *dtype, *concurrency, *rate, *seconds;
        bool resident, inline_bytes;
    } bench;
};

/* Each says what the flag's field is. */
enum flag_kind {
    FLAG_SWITCH,  /* bool */
    FLAG_TEXT,    /* const char * */
    FLAG_OPERAND, /* the same, for a file or a tensor */
    FLAG_REAL,    /* double */
    FLAG_COUNT,   /* int64_t, from 1 */
    FLAG_PAIR,    /* int64_t[2], from LEAST */
    FLAG_WORD,    /* uint32_t, an index into WORDS */
    FLAG_DTYPE,   /* uint32_t */
    FLAG_READING  /* struct file_options */
};

struct flag {
    const char *name;
    const char *value; /* as help spells it; NULL for a switch */
    enum flag_kind kind;
    int least;
    size_t offset; /* in struct arguments */
    const char *help;
    const char *const *words; /* the choices, up to a NULL */
    const char *brief;        /* such as "-o" */
};

#define MAX_FLAG_GROUPS 6

struct link;

struct command {
    const char *name, *usage, *summary;
    int least_words, most_words;
    /* Each is optional and returns an exit status. USE gets a connection, unless RUN has failed. */
    int (*run)(const struct arguments *arguments);
    int (*use)(struct link *link, const struct arguments *arguments);
    const struct flag *groups[MAX_FLAG_GROUPS]; /* each ends with a row that has no name */
    const char *examples;
    enum {
        TAKES_NOTHING,
        TAKES_OPERANDS,
        TAKES_PROGRAM, /* whose name ends our flags */
        TAKES_NAMES    /* of resident tensors */
    } takes;
};

/* Ends with a row that has no name. */
extern const struct command commands[];
extern const struct flag common_flags[];

int command_bench(const struct arguments *arguments);
int command_call(struct link *link, const struct arguments *arguments);
int command_conv2d(struct link *link, const struct arguments *arguments);
int command_fleet(const struct arguments *arguments);
int command_get(struct link *link, const struct arguments *arguments);
int command_info(struct link *link, const struct arguments *arguments);
int command_ls(struct link *link, const struct arguments *arguments);
int command_matmul(struct link *link, const struct arguments *arguments);
int command_put(struct link *link, const struct arguments *arguments);
int command_rm(struct link *link, const struct arguments *arguments);
int command_run(const struct arguments *arguments);
int command_save(struct link *link, const struct arguments *arguments);
int command_stats(struct link *link, const struct arguments *arguments);

/* These refuse a command's flags before any work is done. */
int check_output(const struct arguments *arguments);
int check_rm(const struct arguments *arguments);
int check_stats(const struct arguments *arguments);

/* Write one line to standard error, with any odd bytes escaped. */
void complain(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Complain, and be STATUS. */
#define REFUSE(status, ...) (complain(__VA_ARGS__), (status))

#endif
