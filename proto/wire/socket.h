/* What both ends of a connection ask of its socket. Any thread may call these. */
#ifndef PROTO_WIRE_SOCKET_H
#define PROTO_WIRE_SOCKET_H

#include <stdbool.h>
#include <stdint.h>

#include "proto/wire/url.h"

/* A TCP peer that has acknowledged nothing for this long, though asked to, has vanished. */
#define SILENCE_MS 60000
#define SILENCE_CHECK_MS 5000

/* Set the options of a new connection. With them, an idle one fails after SILENCE_MS. */
void socket_tune(int fd, enum transport transport);

/* Whether FD has a TCP peer that has acknowledged nothing in FOR_MS, despite repeated tries. */
bool socket_is_silent(int fd, uint32_t for_ms);

#endif
