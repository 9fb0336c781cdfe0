/* Gets at the descriptors that libuv has received on an ipc pipe, and tells when the process is
 * short of them. Loop thread only. */
#ifndef DAEMON_DESCRIPTORS_H
#define DAEMON_DESCRIPTORS_H

#include <uv.h>

#include "daemon/inbox.h"

/* Move all that wait at PIPE to INBOX. False when memory has run out: the caller then closes PIPE,
 * and the rest with it. */
bool descriptors_collect(uv_pipe_t *pipe, struct inbox *inbox);

#define DESCRIPTORS_USED_UP "the daemon is out of file descriptors; see its RLIMIT_NOFILE"

/* Whether FD, which was just opened, is one of those kept back for regions and for refusals. */
bool descriptor_is_among_last(int fd);

/* Whether one that a client sends now would be dropped, which nothing else reveals. */
bool descriptors_are_used_up(void);

#endif
