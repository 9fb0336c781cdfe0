#include "daemon/request/routes.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#define WORD_BYTES 4

bool id_is_relayed(const struct frame_id *id)
{
    return id->bytes > WORD_BYTES;
}

void routes_init(struct routes *routes)
{
    TAILQ_INIT(&routes->list);
    routes->count = 0;
}

struct route *routes_find(const struct routes *routes, const struct frame_id *id)
{
    struct route *route = TAILQ_FIRST(&routes->list);
    while (route && (route->path.bytes != id->bytes - WORD_BYTES ||
                     memcmp(route->path.words, id->words, route->path.bytes) != 0))
        route = TAILQ_NEXT(route, link);
    return route;
}

bool routes_serve(const struct routes *routes, const struct tenant *tenant)
{
    const struct route *route = TAILQ_FIRST(&routes->list);
    while (route && route->tenant != tenant)
        route = TAILQ_NEXT(route, link);
    return route != NULL;
}

static void forget(struct routes *routes, struct route *route)
{
    TAILQ_REMOVE(&routes->list, route, link);
    assert(TAILQ_FIRST(&routes->list) != route);
    routes->count--;
    route->tenant->connections -= !routes_serve(routes, route->tenant);
    tenant_unref(route->tenant);
    free(route);
}

void routes_fini(struct routes *routes)
{
    routes_revoke(routes, &(struct tokens){0});
}

const struct route *routes_add(struct routes *routes, const struct frame_id *id,
                               struct tenant *tenant, uint64_t grant)
{
    struct route *known = routes_find(routes, id);
    if (known && known->grant == grant) {
        TAILQ_REMOVE(&routes->list, known, link);
        TAILQ_INSERT_HEAD(&routes->list, known, link);
        return known;
    }
    struct route *oldest = TAILQ_LAST(&routes->list, route_list);
    struct route *route = malloc(sizeof *route);
    if (!route)
        return NULL;
    *route = (struct route){
        .path = *id, .tenant = tenant_ref(tenant), .grant = grant, .seat = tenant->bindings++};
    route->path.bytes -= WORD_BYTES;
    tenant->connections += !routes_serve(routes, tenant);
    TAILQ_INSERT_HEAD(&routes->list, route, link);
    routes->count++;
    if (known || routes->count > MAX_ROUTES)
        forget(routes, known ? known : oldest);
    return route;
}

bool routes_revoke(struct routes *routes, const struct tokens *tokens)
{
    const int count = routes->count;
    for (struct route *each = TAILQ_FIRST(&routes->list), *next; each; each = next) {
        next = TAILQ_NEXT(each, link);
        if (!tokens_have(tokens, each->grant))
            forget(routes, each);
    }
    return routes->count < count;
}
