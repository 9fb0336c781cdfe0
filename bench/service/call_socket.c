/* The limit: a bare socket that carries a call's bytes to an echoing thread, and its reply's back.
 */
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "bench/service/load.h"

#define NOTICE_BYTES 64 /* each way, when the operands are in shared memory */
#define SYSTEM(call) check_system(call, #call)

static int ends[2];
static size_t request_bytes, reply_bytes;
static struct operands operands;

static int check_system(int result, const char *call)
{
    if (result < 0)
        caller_fail(call, strerror(errno));
    return result;
}

static void transfer(int fd, char *data, size_t bytes, bool sending)
{
    while (bytes > 0) {
        const ssize_t moved =
            sending ? send(fd, data, bytes, MSG_NOSIGNAL) : recv(fd, data, bytes, MSG_WAITALL);
        if (moved <= 0)
            caller_fail("bare socket", moved < 0 ? strerror(errno) : "closed");
        data += moved;
        bytes -= (size_t)moved;
    }
}

static void *echo(void *buffer)
{
    for (;;) {
        transfer(ends[1], buffer, request_bytes, false);
        transfer(ends[1], buffer, reply_bytes, true);
    }
    return NULL;
}

static void connect_loopback(void)
{
    struct sockaddr_in place = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    struct sockaddr *address = (struct sockaddr *)&place;
    socklen_t length = sizeof place;
    const int listener = SYSTEM(socket(AF_INET, SOCK_STREAM, 0));
    SYSTEM(bind(listener, address, length));
    SYSTEM(listen(listener, 1));
    SYSTEM(getsockname(listener, address, &length));
    ends[0] = SYSTEM(socket(AF_INET, SOCK_STREAM, 0));
    SYSTEM(connect(ends[0], address, length));
    ends[1] = SYSTEM(accept(listener, NULL, NULL));
    close(listener);
    const int on = 1;
    for (int i = 0; i < 2; i++)
        SYSTEM(setsockopt(ends[i], IPPROTO_TCP, TCP_NODELAY, &on, sizeof on));
}

static void open_socket(const struct load *load, int index)
{
    if (strncmp(load->url, "tcp:", 4) == 0)
        connect_loopback();
    else
        SYSTEM(socketpair(AF_UNIX, SOCK_STREAM, 0, ends));
    const int *buffers = &load->socket_buffers;
    for (int i = 0; i < 2 && *buffers; i++) {
        SYSTEM(setsockopt(ends[i], SOL_SOCKET, SO_SNDBUF, buffers, sizeof *buffers));
        SYSTEM(setsockopt(ends[i], SOL_SOCKET, SO_RCVBUF, buffers, sizeof *buffers));
    }
    operands = operands_of(load->size);
    operands_fill(&operands, caller_memory(operands.total_bytes), index);
    request_bytes = load->shared ? NOTICE_BYTES : operands.a_bytes + operands.b_bytes;
    reply_bytes = load->shared ? NOTICE_BYTES : operands.d_bytes;
    pthread_t thread;
    const int failure = pthread_create(&thread, NULL, echo, caller_memory(operands.total_bytes));
    if (failure)
        caller_fail("pthread_create", strerror(failure));
}

static void call_socket(void)
{
    transfer(ends[0], operands.a, request_bytes, true);
    transfer(ends[0], operands.d, reply_bytes, false);
}

static bool finish_socket(char kernel[KERNEL_NAME_BYTES])
{
    snprintf(kernel, KERNEL_NAME_BYTES, "socket");
    return memcmp(operands.d, operands.a, reply_bytes) == 0;
}

const struct caller socket_caller = {open_socket, call_socket, finish_socket};
