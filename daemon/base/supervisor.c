#include "daemon/base/supervisor.h"

#include <errno.h>
#include <limits.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/log.h"

#define US_PER_MS 1000

/* The whole number in VARIABLE: ABSENT if it is not set, and -1 if it holds something else. */
static int64_t read_number(const char *variable, int64_t absent)
{
    const char *text = secure_getenv(variable);
    if (!text)
        return absent;
    char *rest = NULL;
    const int64_t number = strtoll(text, &rest, 10);
    return rest != text && *rest == '\0' && number >= 0 ? number : -1;
}

/* The socket is kept, so that news gets out even when descriptors have run out. It is not
 * connected, since a manager that re-executes may bind its address anew. */
static enum status open_channel(struct supervisor *supervisor, const char *name,
                                struct error *error)
{
    struct sockaddr_un *address = &supervisor->address;
    const size_t length = strlen(name);
    if ((name[0] != '/' && name[0] != '@') || length >= sizeof address->sun_path)
        return error_set(error, STATUS_INVALID, NULL, "NOTIFY_SOCKET is not a socket's address");
    address->sun_family = AF_UNIX;
    memcpy(address->sun_path, name, length + 1);
    if (name[0] == '@')
        address->sun_path[0] = '\0';
    supervisor->address_bytes = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length);
    supervisor->notify_fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (supervisor->notify_fd < 0)
        return error_set(error, STATUS_INTERNAL, NULL, "NOTIFY_SOCKET: %s", strerror(errno));
    return STATUS_OK;
}

enum status supervisor_init(struct supervisor *supervisor, struct error *error)
{
    const int64_t pid = getpid();
    const int64_t sockets = read_number("LISTEN_PID", 0) == pid ? read_number("LISTEN_FDS", 0) : 0;
    const int64_t watchdog_us =
        read_number("WATCHDOG_PID", pid) == pid ? read_number("WATCHDOG_USEC", 0) : 0;
    if (sockets < 0 || sockets > SHRT_MAX)
        return error_set(error, STATUS_INVALID, NULL, "LISTEN_FDS is not a number of sockets");
    if (watchdog_us < 0)
        return error_set(error, STATUS_INVALID, NULL, "WATCHDOG_USEC is not a whole number");
    *supervisor = (struct supervisor){
        .socket_count = (int)sockets, .watchdog_ms = watchdog_us / US_PER_MS, .notify_fd = -1};
    const char *name = secure_getenv("NOTIFY_SOCKET");
    return name && *name ? open_channel(supervisor, name, error) : STATUS_OK;
}

void supervisor_fini(struct supervisor *supervisor)
{
    if (supervisor->notify_fd >= 0)
        close(supervisor->notify_fd);
}

void supervisor_tell(const struct supervisor *supervisor, const char *news)
{
    if (supervisor->notify_fd >= 0 &&
        sendto(supervisor->notify_fd, news, strlen(news), 0,
               (const struct sockaddr *)&supervisor->address, supervisor->address_bytes) < 0)
        log_repeatable(LEVEL_WARNING, "cannot send %s to NOTIFY_SOCKET: %s", news, strerror(errno));
}
