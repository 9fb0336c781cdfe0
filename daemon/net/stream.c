#include "daemon/net/stream.h"

#include <linux/sockios.h>
#include <poll.h>
#include <sys/ioctl.h>

void stream_init(union stream *stream, uv_loop_t *loop, enum transport transport)
{
    /* Neither call makes a socket, so neither fails. */
    if (transport == TRANSPORT_TCP)
        uv_tcp_init(loop, &stream->tcp);
    else
        uv_pipe_init(loop, &stream->pipe, 0);
}

int stream_fd(const union stream *stream)
{
    uv_os_fd_t fd = -1;
    return uv_fileno(&stream->handle, &fd) == 0 ? fd : -1;
}

static int queued_bytes(const union stream *stream, unsigned long queue)
{
    int bytes = 0;
    return ioctl(stream_fd(stream), queue, &bytes) == 0 ? bytes : 0;
}

int stream_unread_bytes(const union stream *stream)
{
    return queued_bytes(stream, SIOCINQ);
}

int stream_unacknowledged_bytes(const union stream *stream)
{
    return queued_bytes(stream, SIOCOUTQ);
}

bool stream_has_hung_up(const union stream *stream)
{
    struct pollfd watch = {.fd = stream_fd(stream)};
    return poll(&watch, 1, 0) > 0 && (watch.revents & (POLLHUP | POLLERR));
}
