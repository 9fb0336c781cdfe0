/* A socket of either transport, and what the kernel knows of it. Loop thread only. */
#ifndef DAEMON_NET_STREAM_H
#define DAEMON_NET_STREAM_H

#include <stdbool.h>
#include <uv.h>

#include "proto/wire/url.h"

union stream {
    uv_handle_t handle;
    uv_stream_t stream;
    uv_tcp_t tcp;
    uv_pipe_t pipe;
};

void stream_init(union stream *stream, uv_loop_t *loop, enum transport transport);

/* The descriptor, or -1 once STREAM is closing. The rest then answer 0 or false. */
int stream_fd(const union stream *stream);

/* Bytes that have arrived and wait to be read. */
int stream_unread_bytes(const union stream *stream);
/* Bytes written that a TCP peer has yet to acknowledge. */
int stream_unacknowledged_bytes(const union stream *stream);
/* Whether the peer has gone altogether, as opposed to shutting its sending side. */
bool stream_has_hung_up(const union stream *stream);

#endif
