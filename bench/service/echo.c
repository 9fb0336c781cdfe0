#include "bench/service/echo.h"

#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench/service/wire.h"

#define EVENTS_PER_POLL 1024 /* as in libuv */

static void watch(int poller, int fd)
{
    struct epoll_event event = {.events = EPOLLIN, .data.fd = fd};
    SYSTEM(epoll_ctl(poller, EPOLL_CTL_ADD, fd, &event));
}

static _Noreturn void serve(int listener, const struct load *load)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    const size_t request_bytes = wire_request_bytes(load);
    const size_t reply_bytes = wire_reply_bytes(load);
    char *buffer = caller_memory(request_bytes + reply_bytes);
    const int poller = SYSTEM(epoll_create1(0));
    watch(poller, listener);
    for (;;) {
        struct epoll_event events[EVENTS_PER_POLL];
        const int count = epoll_wait(poller, events, EVENTS_PER_POLL, -1);
        for (int i = 0; i < count; i++) {
            const int fd = events[i].data.fd;
            if (fd == listener)
                watch(poller, SYSTEM(accept(listener, NULL, NULL)));
            else if (!wire_receive(fd, buffer, request_bytes) ||
                     !wire_send(fd, buffer, reply_bytes))
                close(fd);
        }
    }
}

void echo_start(struct echo *echo, const struct load *load, const char *folder)
{
    echo->address = (struct sockaddr_un){.sun_family = AF_UNIX};
    snprintf(echo->address.sun_path, sizeof echo->address.sun_path, "%s/echo.sock", folder);
    const int listener = SYSTEM(socket(AF_UNIX, SOCK_STREAM, 0));
    SYSTEM(bind(listener, (const struct sockaddr *)&echo->address, sizeof echo->address));
    SYSTEM(listen(listener, SOMAXCONN));
    echo->pid = SYSTEM(fork());
    if (echo->pid == 0)
        serve(listener, load);
    close(listener);
}

void echo_stop(const struct echo *echo)
{
    if (kill(echo->pid, SIGKILL) == 0)
        waitpid(echo->pid, NULL, 0);
    unlink(echo->address.sun_path);
}
