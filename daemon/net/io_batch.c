#include "daemon/net/io_batch.h"

#include <errno.h>
#include <sched.h>
#include <string.h>
#include <sys/socket.h>

/* A call takes about as long as copying this much. */
#define CALL_BYTES (16 << 10)
#define LEAST_SHARED_BYTES (4 * CALL_BYTES)

/* libuv documents that its buffers may be cast so. */
static struct msghdr message_of(const struct socket_io *socket_io)
{
    return (struct msghdr){.msg_iov = (struct iovec *)socket_io->bufs,
                           .msg_iovlen = socket_io->buf_count};
}

static ssize_t failure(void)
{
    return errno == EAGAIN || errno == EINTR ? 0 : uv_translate_sys_error(errno);
}

static ssize_t send_once(const struct socket_io *socket_io)
{
    const struct msghdr message = message_of(socket_io);
    const ssize_t bytes = socket_io->tls
                              ? tls_send(socket_io->tls, message.msg_iov, message.msg_iovlen)
                              : sendmsg(socket_io->fd, &message, MSG_DONTWAIT | MSG_NOSIGNAL);
    return bytes < 0 ? failure() : bytes;
}

/* The kernel closes the descriptors that there is no room for, in MESSAGE or in the process. */
static void take_descriptors(struct socket_io *socket_io, const struct msghdr *message)
{
    const struct cmsghdr *rights = CMSG_FIRSTHDR(message);
    if (rights) {
        if (rights->cmsg_level != SOL_SOCKET || rights->cmsg_type != SCM_RIGHTS)
            return;
        const size_t length = rights->cmsg_len - CMSG_LEN(0);
        memcpy(socket_io->descriptors, CMSG_DATA(rights), length);
        socket_io->descriptor_count = (int)(length / sizeof(int));
    }
    if ((message->msg_flags & MSG_CTRUNC) && socket_io->descriptor_count < SOCKET_IO_DESCRIPTORS)
        socket_io->descriptors[socket_io->descriptor_count++] = -1;
}

static ssize_t receive_once(struct socket_io *socket_io)
{
    _Alignas(struct cmsghdr) char control[CMSG_LEN(sizeof socket_io->descriptors)];
    struct msghdr message = message_of(socket_io);
    message.msg_control = control;
    message.msg_controllen = sizeof control;
    const ssize_t bytes = socket_io->tls
                              ? tls_receive(socket_io->tls, message.msg_iov, message.msg_iovlen)
                              : recvmsg(socket_io->fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (bytes <= 0)
        return bytes == 0 ? UV_EOF : failure();
    if (!socket_io->tls)
        take_descriptors(socket_io, &message);
    return bytes;
}

static void run_some(const void *ios, int64_t begin, int64_t end)
{
    for (int64_t i = begin; i < end; i++) {
        struct socket_io *socket_io = (struct socket_io *)ios + i;
        socket_io->descriptor_count = 0;
        socket_io->result = socket_io->sends ? send_once(socket_io) : receive_once(socket_io);
        socket_io->is_done = true;
    }
}

static bool is_worth_sharing(const struct socket_io *ios, int count)
{
    size_t bytes = (size_t)count * CALL_BYTES;
    for (const struct socket_io *socket_io = ios; socket_io < ios + count; socket_io++)
        for (unsigned i = 0; i < socket_io->buf_count && !socket_io->is_guess; i++)
            bytes += socket_io->bufs[i].len;
    return bytes >= LEAST_SHARED_BYTES;
}

void io_batch_begin(struct thread_pool *pool, struct loop *loop, struct socket_io *ios, int count)
{
    *loop = (struct loop){.body = run_some, .context = ios, .count = count, .grain = 1};
    if (is_worth_sharing(ios, count))
        thread_pool_post(pool, loop);
}

void io_batch_await(struct loop *loop, const struct socket_io *socket_io)
{
    while (!socket_io->is_done) {
        if (!loop_take_piece(loop))
            sched_yield();
    }
}
