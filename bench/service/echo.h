/* The least that a daemon can do for a crowd: a process whose one thread reads each request of a
 * load from an ipc socket, and sends its first bytes back as the reply. */
#ifndef BENCH_SERVICE_ECHO_H
#define BENCH_SERVICE_ECHO_H

#include <sys/types.h>
#include <sys/un.h>

#include "bench/service/load.h"

struct echo {
    pid_t pid;
    struct sockaddr_un address;
};

/* Listen in FOLDER for the socket callers of LOAD. Ends the calling process on failure. */
void echo_start(struct echo *echo, const struct load *load, const char *folder);
void echo_stop(const struct echo *echo);

#endif
