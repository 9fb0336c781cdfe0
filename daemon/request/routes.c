#include "daemon/request/routes.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#define WORD_BYTES 4

bool id_is_relayed(const struct frame_id *id)
{
    return id->bytes > WORD_BYTES;
}

bool ids_share_path(const struct frame_id *a, const struct frame_id *b)
{
    return a->bytes == b->bytes && memcmp(a->words, b->words, a->bytes - WORD_BYTES) == 0;
}

void routes_init(struct routes *routes)
{
    TAILQ_INIT(&routes->list);
    routes->count = routes->tenant_count = 0;
}

struct route *routes_find(const struct routes *routes, const struct frame_id *id)
{
    struct route *route = TAILQ_FIRST(&routes->list);
    while (route && !ids_share_path(&route->id, id))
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

/* Call it with SIGN 1 before a route of TENANT is added, and with -1 after one is removed. */
static void count_tenant(struct routes *routes, struct tenant *tenant, int sign)
{
    if (routes_serve(routes, tenant))
        return;
    tenant->connections += sign;
    routes->tenant_count += sign;
}

static void forget(struct routes *routes, struct route *route)
{
    TAILQ_REMOVE(&routes->list, route, link);
    assert(TAILQ_FIRST(&routes->list) != route);
    routes->count--;
    count_tenant(routes, route->tenant, -1);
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
    *route = (struct route){.id = *id, .tenant = tenant_ref(tenant), .grant = grant};
    count_tenant(routes, tenant, 1);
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
