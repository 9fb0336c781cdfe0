/* The weights of a model: a file's tensors, or those of all the shards of a folder or an index. The
 * tensors of a quantised layer come as one block-scaled weight. Errors are as in files.h. */
#ifndef CLIENT_CLI_CHECKPOINT_CHECKPOINT_H
#define CLIENT_CLI_CHECKPOINT_CHECKPOINT_H

#include "client/cli/checkpoint/linear.h"

struct checkpoint;

/* Open PATH, which is a folder, an index, or whatever file_open takes. Every quantised layer is
 * checked here, so that only a lack of memory can keep it from loading. */
enum status checkpoint_open(const char *path, const struct file_options *options,
                            struct checkpoint **checkpoint, struct error *error);

/* Free CHECKPOINT, which may be NULL. */
void checkpoint_close(struct checkpoint *checkpoint);

size_t checkpoint_count(const struct checkpoint *checkpoint);

/* Whether any weight is block-scaled. */
bool checkpoint_is_quantised(const struct checkpoint *checkpoint);

/* As file_name. */
const char *checkpoint_name(const struct checkpoint *checkpoint, size_t index);

/* As file_load, but DTYPE leaves a block-scaled weight as it is. The memory of the weight that was
 * loaded before is given back. */
enum status checkpoint_load(struct checkpoint *checkpoint, size_t index, enum dtype dtype,
                            struct weight *weight, struct error *error);

#endif
