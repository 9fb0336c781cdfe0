#include "daemon/routes.h"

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
    struct route *route = routes_find(routes, id);
    if (route && route->grant == grant) {
        TAILQ_REMOVE(&routes->list, route, link);
        TAILQ_INSERT_HEAD(&routes->list, route, link);
        return route;
    }
    if (route || routes->count == MAX_ROUTES)
        forget(routes, route ? route : TAILQ_LAST(&routes->list, route_list));
    route = malloc(sizeof *route);
    if (!route)
        return NULL;
    *route = (struct route){
        .path = *id, .tenant = tenant_ref(tenant), .grant = grant, .seat = tenant->bindings++};
    route->path.bytes -= WORD_BYTES;
    tenant->connections += !routes_serve(routes, tenant);
    TAILQ_INSERT_HEAD(&routes->list, route, link);
    routes->count++;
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
