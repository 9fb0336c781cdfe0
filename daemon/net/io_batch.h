/* Reads and writes on many sockets at once. Copying and encrypting bytes is most of what a
 * busy loop does, so it collects these calls and shares them with a few helper threads. The more
 * connections are busy, the more of the copying runs in parallel. Batches are small, and replies go
 * out between reads, so the memory that requests pass through stays in the cache. */
#ifndef DAEMON_NET_IO_BATCH_H
#define DAEMON_NET_IO_BATCH_H

#include <stdbool.h>
#include <uv.h>

#include "engine/base/thread_pool.h"
#include "proto/wire/tls.h"

/* Enough to tell one from several. */
#define SOCKET_IO_DESCRIPTORS 2

/* One call on a socket, which never blocks. */
struct socket_io {
    _Alignas(64) const uv_buf_t *bufs; /* threads share no cache line */
    unsigned buf_count;
    int fd;          /* with -1 the call just fails */
    struct tls *tls; /* unless NULL, the bytes go through it */
    bool sends;
    bool is_guess; /* BUFS is room for whatever has come, which is usually little */

    atomic_bool is_done;
    /* Out. The first descriptors that came, the caller's to close; -1 if the kernel dropped one. */
    int descriptors[SOCKET_IO_DESCRIPTORS], descriptor_count;
    ssize_t result; /* as libuv reports a read: bytes, 0 for "try later", UV_EOF or an error */
};

/* Begin COUNT of IOS as LOOP, which thread_pool_complete ends. Too little work is not shared. */
void io_batch_begin(struct thread_pool *pool, struct loop *loop, struct socket_io *ios, int count);
/* Return once SOCKET_IO, which is one of them, is done. Others may still be under way. */
void io_batch_await(struct loop *loop, const struct socket_io *socket_io);

#endif
