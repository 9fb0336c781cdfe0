/* Between tcp:// URLs and socket addresses. Any thread may call these. */
#ifndef PROTO_WIRE_ADDRESS_H
#define PROTO_WIRE_ADDRESS_H

#include <netinet/in.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "proto/wire/url.h"

struct ip_address {
    union {
        struct sockaddr any;
        struct sockaddr_in ipv4;
        struct sockaddr_in6 ipv6;
        struct sockaddr_un local;
        struct sockaddr_storage storage;
    };
    socklen_t length;
};

/* Look up URL, which may block. A name's IPv4 address comes first, since nanomsg's clients resolve
 * names to IPv4 only, unless told otherwise. */
enum status address_resolve(const struct url *url, struct ip_address *address, struct error *error);

/* Replace URL's host by ADDRESS's, in numbers. */
void address_spell_host(const struct ip_address *address, struct url *url);

#endif
