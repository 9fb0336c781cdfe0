#include "daemon/net/peer.h"

#include <errno.h>
#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>
#include <unistd.h>

#include "proto/wire/address.h"

#define LOOPBACK_INTERFACE 1 /* in every network namespace */
#define REMEDY                                                                                     \
    "without tokens, TCP serves only the daemon's own user: start gemmd with --token-file, or "    \
    "with --no-auth to serve everyone"

static void copy_end(const struct ip_address *end, __be32 host[4], __be16 *port)
{
    if (end->any.sa_family == AF_INET) {
        *host = end->ipv4.sin_addr.s_addr;
        *port = end->ipv4.sin_port;
    } else {
        memcpy(host, &end->ipv6.sin6_addr, sizeof end->ipv6.sin6_addr);
        *port = end->ipv6.sin6_port;
    }
}

/* Ask sock_diag, which answers before send returns. Returns 0 or an errno value. */
static int ask_kernel(const struct inet_diag_req_v2 *request, struct inet_diag_msg *found)
{
    const struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 request;
    } question = {{sizeof question, SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST, 0, 0}, *request};
    struct {
        struct nlmsghdr header;
        union {
            struct nlmsgerr failure;
            struct inet_diag_msg socket;
        };
    } answer = {0};
    const int fd = socket(AF_NETLINK, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    if (fd < 0)
        return errno;
    int number = 0;
    if (send(fd, &question, sizeof question, 0) < 0 || recv(fd, &answer, sizeof answer, 0) < 0)
        number = errno;
    else if (answer.header.nlmsg_type == NLMSG_ERROR)
        number = -answer.failure.error;
    else
        *found = answer.socket;
    close(fd);
    return number;
}

/* The socket whose addresses mirror FD's. The kernel takes v4-mapped ones for IPv4's. */
static int find_peer(int fd, struct inet_diag_msg *found)
{
    struct ip_address near = {.length = sizeof near.storage};
    struct ip_address far = near;
    if (getsockname(fd, &near.any, &near.length) != 0 ||
        getpeername(fd, &far.any, &far.length) != 0)
        return errno;
    struct inet_diag_req_v2 request = {
        .sdiag_family = (__u8)near.any.sa_family,
        .sdiag_protocol = IPPROTO_TCP,
        .id = {.idiag_if = LOOPBACK_INTERFACE,
               .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}};
    copy_end(&far, request.id.idiag_src, &request.id.idiag_sport);
    copy_end(&near, request.id.idiag_dst, &request.id.idiag_dport);
    return ask_kernel(&request, found);
}

/* A socket that was closed has no inode, and may be reported as root's. One that is gone altogether
 * gives way to whichever listens at its port, or is connecting from there. */
static bool is_connected(const struct inet_diag_msg *peer)
{
    return peer->idiag_inode != 0 &&
           (peer->idiag_state == TCP_ESTABLISHED || peer->idiag_state == TCP_FIN_WAIT1 ||
            peer->idiag_state == TCP_FIN_WAIT2);
}

enum status peer_check_user(int fd, struct error *error)
{
    struct inet_diag_msg peer = {0};
    const int number = find_peer(fd, &peer);
    if (number != 0)
        return error_set(error, STATUS_UNAUTHENTICATED, NULL,
                         "sock_diag cannot tell whose connection this is (%s), and " REMEDY,
                         strerror(number));
    if (!is_connected(&peer) || peer.idiag_uid != geteuid())
        return error_set(error, STATUS_UNAUTHENTICATED, NULL, REMEDY);
    return STATUS_OK;
}
