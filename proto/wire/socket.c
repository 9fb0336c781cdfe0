#include "proto/wire/socket.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#define IPC_SEND_BUFFER_BYTES (4 << 20)
#define KEEPALIVE_IDLE_S (SILENCE_MS / 1000 / 2)
#define KEEPALIVE_PROBES 6

/* None of these options is needed for a right result, so a refusal is ignored. */
static void set_option(int fd, int level, int name, int value)
{
    (void)setsockopt(fd, level, name, &value, sizeof value);
}

void socket_tune(int fd, enum transport transport)
{
    if (transport == TRANSPORT_IPC) {
        set_option(fd, SOL_SOCKET, SO_SNDBUF, IPC_SEND_BUFFER_BYTES);
        return;
    }
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_IDLE_S);
    set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, KEEPALIVE_IDLE_S / KEEPALIVE_PROBES);
    set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, KEEPALIVE_PROBES);
}

/* Keepalive rests while bytes are unacknowledged. TCP_USER_TIMEOUT would cover that, but would also
 * cut off a peer that is alive and merely not reading. */
bool socket_is_silent(int fd, uint32_t for_ms)
{
    struct tcp_info info = {0};
    socklen_t size = sizeof info;
    return getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &size) == 0 &&
           info.tcpi_state != TCP_SYN_SENT && info.tcpi_last_ack_recv >= for_ms &&
           (info.tcpi_retransmits > 1 || info.tcpi_probes > 1);
}
