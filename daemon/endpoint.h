/* Listening sockets, and the rules on who may reach them. These calls may block, so they come
 * before the loop runs. */
#ifndef DAEMON_ENDPOINT_H
#define DAEMON_ENDPOINT_H

#include <stdbool.h>
#include <sys/socket.h>

#include "proto/url.h"

/* Listen on URL and give the descriptor in FD. A port of 0 in URL becomes the real one. An address
 * beyond loopback is refused unless EXPOSE is set. A dead daemon's socket file is replaced. */
enum status endpoint_open(struct url *url, bool expose, int *fd, struct error *error);

/* Check FD, a socket that another process has opened, by the same rule, and describe it in URL. */
enum status endpoint_adopt(int fd, bool expose, struct url *url, struct error *error);

/* Remove the socket file, if any, that endpoint_open made for URL. */
void endpoint_remove(const struct url *url);

bool endpoint_is_loopback(const struct sockaddr *address);

#endif
