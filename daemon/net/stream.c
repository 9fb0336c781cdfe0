#include "daemon/net/stream.h"

#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>

#include "proto/limits.h"

/* An idle peer is probed from half of this on. */
#define SILENCE_S 60
#define KEEPALIVE_PROBES 6

void stream_init(union stream *stream, uv_loop_t *loop, enum transport transport)
{
    /* Neither call makes a socket, so neither fails. */
    if (transport == TRANSPORT_TCP)
        uv_tcp_init(loop, &stream->tcp);
    else
        uv_pipe_init(loop, &stream->pipe, 0);
}

/* Each release of libuv has its own interval and count. */
static void keep_alive(union stream *stream)
{
    const int interval_s = SILENCE_S / 2 / KEEPALIVE_PROBES;
    const int probes = KEEPALIVE_PROBES;
    uv_tcp_keepalive(&stream->tcp, 1, SILENCE_S / 2);
    (void)setsockopt(stream_fd(stream), IPPROTO_TCP, TCP_KEEPINTVL, &interval_s, sizeof interval_s);
    (void)setsockopt(stream_fd(stream), IPPROTO_TCP, TCP_KEEPCNT, &probes, sizeof probes);
}

void stream_tune(union stream *stream, enum transport transport)
{
    if (transport == TRANSPORT_TCP) {
        uv_tcp_nodelay(&stream->tcp, 1);
        keep_alive(stream);
    } else {
        int bytes = IPC_SEND_BUFFER_BYTES;
        uv_send_buffer_size(&stream->handle, &bytes);
    }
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

/* Keepalive rests while bytes are unacknowledged. TCP_USER_TIMEOUT would cover that, but would also
 * cut off a peer that is alive and merely not reading. */
bool stream_is_silent(const union stream *stream)
{
    struct tcp_info info = {0};
    socklen_t size = sizeof info;
    return stream->handle.type == UV_TCP &&
           getsockopt(stream_fd(stream), IPPROTO_TCP, TCP_INFO, &info, &size) == 0 &&
           info.tcpi_last_ack_recv >= SILENCE_S * 1000 &&
           (info.tcpi_retransmits > 1 || info.tcpi_probes > 1);
}
