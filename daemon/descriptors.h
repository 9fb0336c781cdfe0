/* Gets at the descriptors that libuv has received on an ipc pipe. Loop thread only. */
#ifndef DAEMON_DESCRIPTORS_H
#define DAEMON_DESCRIPTORS_H

#include <uv.h>

#include "daemon/inbox.h"

/* Move all that wait at PIPE to INBOX. False when memory has run out: the caller then closes PIPE,
 * and the rest with it. */
bool descriptors_collect(uv_pipe_t *pipe, struct inbox *inbox);

#endif
