/* What a service manager such as systemd asks through the environment: sockets that it passes
 * (sd_listen_fds(3)), and news of the daemon's state (sd_notify(3)). */
#ifndef DAEMON_BASE_SUPERVISOR_H
#define DAEMON_BASE_SUPERVISOR_H

#include <stdint.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "engine/base/error.h"

#define SUPERVISOR_FIRST_SOCKET 3

struct supervisor {
    int socket_count;    /* descriptors passed, from SUPERVISOR_FIRST_SOCKET on */
    int64_t watchdog_ms; /* it restarts a daemon that is silent for this long; 0 if it does not */
    int notify_fd;       /* -1 if nobody listens */
    struct sockaddr_un address;
    socklen_t address_bytes;
};

/* Fails on a variable that makes no sense, and then holds nothing. */
enum status supervisor_init(struct supervisor *supervisor, struct error *error);
void supervisor_fini(struct supervisor *supervisor);

/* Send NEWS, such as "READY=1", if anybody listens. Never waits, and logs a failure. */
void supervisor_tell(const struct supervisor *supervisor, const char *news);

#endif
