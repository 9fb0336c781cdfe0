/* Large tensors to and from residents, some rows at a time, with progress. Functions return a code
 * of libgemmd's, or SLICES_INTERRUPTED. */
#ifndef CLIENT_CLI_SLICES_H
#define CLIENT_CLI_SLICES_H

#include "client/cli/operand.h"

/* A signal has asked to stop; see scratch.h. */
#define SLICES_INTERRUPTED (-1)

/* More than this in one piece would make progress and Ctrl-C lag. */
#define SLICE_BYTES (INT64_C(32) << 20)

/* The bytes of tensors that fit in one request, and in one reply. */
int64_t request_room(const struct link *link);
int64_t reply_room(const struct link *link);

/* Make OPERAND, whose data is in memory, resident as NAME. A failure may leave a part of it. */
int slices_send(const struct link *link, const struct operand *operand, const char *name);

/* Copy the resident SOURCE, with one axis or more, to the packed VIEW at DATA. */
int slices_receive(const struct link *link, const struct gemmd_tensor *source, const char *label,
                   const struct view *view, void *data);

/* Where a result with VIEW's type and shape goes to DATA. */
struct gemmd_output output_like(const struct view *view, void *data);

#endif
