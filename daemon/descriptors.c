#include "daemon/descriptors.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "engine/model/arith.h"

#define MOST_KEPT_BACK 128

static void free_handle(uv_handle_t *handle)
{
    free(handle);
}

/* libuv gives a descriptor up only by accepting it into a handle, which then owns it. A pipe takes
 * any kind of file without touching it, and the descriptor is copied out of that. */
bool descriptors_collect(uv_pipe_t *pipe, struct inbox *inbox)
{
    while (uv_pipe_pending_count(pipe) > 0) {
        uv_pipe_t *carrier = malloc(sizeof *carrier);
        if (!carrier)
            return false;
        uv_os_fd_t fd = -1;
        uv_pipe_init(pipe->loop, carrier, 0);
        const bool accepted = uv_accept((uv_stream_t *)pipe, (uv_stream_t *)carrier) == 0 &&
                              uv_fileno((uv_handle_t *)carrier, &fd) == 0;
        const int copy = accepted ? fcntl(fd, F_DUPFD_CLOEXEC, 0) : -1;
        uv_close((uv_handle_t *)carrier, free_handle);
        if (!accepted)
            return false;
        if (copy >= 0)
            inbox_add(inbox, copy);
    }
    return true;
}

/* The kernel hands out the lowest free number, so all below FD are in use. */
bool descriptor_is_among_last(int fd)
{
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) != 0 || files.rlim_cur == RLIM_INFINITY)
        return false;
    const int64_t limit = (int64_t)files.rlim_cur;
    return fd >= limit - min_i64(limit / 8, MOST_KEPT_BACK);
}

/* Collecting one takes two for a moment. */
bool descriptors_are_used_up(void)
{
    int pair[2];
    if (pipe2(pair, O_CLOEXEC) != 0)
        return true;
    close(pair[0]);
    close(pair[1]);
    return false;
}
