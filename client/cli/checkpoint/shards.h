/* The files that hold a model's tensors, and those tensors by name. Errors are as in files.h. */
#ifndef CLIENT_CLI_CHECKPOINT_SHARDS_H
#define CLIENT_CLI_CHECKPOINT_SHARDS_H

#include "client/cli/checkpoint/folder.h"

struct shard_tensor {
    struct file *file;
    size_t index; /* in FILE */
    const struct stored *stored;
};

struct shards {
    char folder[PATH_MAX]; /* where they lie; empty for standard input */
    bool is_model;         /* a folder or an index was named, and not just one file */
    struct file **files;
    size_t file_count;
    struct shard_tensor *tensors; /* file by file */
    size_t count;
    json_t *positions; /* in TENSORS, by name */
};

/* PATH is as for checkpoint_open. SHARDS start zeroed, and need shards_fini after a failure too. */
enum status shards_open(struct shards *shards, const char *path, const struct file_options *options,
                        struct error *error);
void shards_fini(struct shards *shards);

/* The tensor NAME, or NULL. */
const struct shard_tensor *shards_find(const struct shards *shards, const char *name);

#endif
