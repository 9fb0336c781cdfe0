#include "proto/wire/address.h"

#include <netdb.h>
#include <stdio.h>
#include <string.h>

static const struct addrinfo *prefer_ipv4(const struct addrinfo *addresses)
{
    for (const struct addrinfo *each = addresses; each; each = each->ai_next)
        if (each->ai_family == AF_INET)
            return each;
    return addresses;
}

enum status address_resolve(const struct url *url, struct ip_address *address, struct error *error)
{
    char port[16];
    (void)snprintf(port, sizeof port, "%d", url->port);
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *addresses = NULL;
    *address = (struct ip_address){0};
    const int failure = getaddrinfo(url->host, port, &hints, &addresses);
    if (failure != 0)
        return error_set(error, STATUS_NOT_FOUND, NULL, "%s", gai_strerror(failure));

    const struct addrinfo *chosen = prefer_ipv4(addresses);
    address->length = chosen->ai_addrlen;
    memcpy(&address->storage, chosen->ai_addr, chosen->ai_addrlen);
    freeaddrinfo(addresses);
    return STATUS_OK;
}

void address_spell_host(const struct ip_address *address, struct url *url)
{
    (void)getnameinfo(&address->any, address->length, url->host, sizeof url->host, NULL, 0,
                      NI_NUMERICHOST);
}
