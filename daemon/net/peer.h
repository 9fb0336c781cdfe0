/* Which user of this machine is at the other end of a TCP connection. */
#ifndef DAEMON_NET_PEER_H
#define DAEMON_NET_PEER_H

#include "engine/base/error.h"

/* Whether the peer of FD, which was accepted on loopback, is a socket that the daemon's own user
 * has open. In any doubt it is not, and the answer is STATUS_UNAUTHENTICATED. Never blocks. */
enum status peer_check_user(int fd, struct error *error);

#endif
