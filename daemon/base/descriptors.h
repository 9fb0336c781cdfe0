/* Tells when the process is short of file descriptors. */
#ifndef DAEMON_BASE_DESCRIPTORS_H
#define DAEMON_BASE_DESCRIPTORS_H

#include <stdbool.h>

#define DESCRIPTORS_USED_UP "the daemon is out of file descriptors; see its RLIMIT_NOFILE"

/* Whether FD, which was just opened, is one of those kept back for regions and for refusals. */
bool descriptor_is_among_last(int fd);

/* Whether one that a client sends now would be dropped. */
bool descriptors_are_used_up(void);

#endif
