/* The engine's steps for a `lapack` request. Copies bring its inputs into scratch, the routine runs
 * there in place, and copies take the results out. So its tensors may be of any source and layout.
 */
#ifndef DAEMON_REQUEST_LAPACK_STEPS_H
#define DAEMON_REQUEST_LAPACK_STEPS_H

#include "engine/runtime/task.h"

#define MOST_LAPACK_STEPS 7

int64_t lapack_scratch_bytes(const struct operation *operation, const struct shape *shape);

/* Replace TASK's last step, which has the request's own tensors, with up to MOST_LAPACK_STEPS.
 * Returns the one that will have the routine's info and kernel. */
const struct step *lapack_expand(struct task *task, struct buffer *scratch);

#endif
