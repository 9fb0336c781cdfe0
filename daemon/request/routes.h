/* The clients behind one relaying connection that have shown a token. A relay, such as nn_device,
 * puts a word in front of a request's id that says where the reply goes, so all but the id's last
 * word is a client's route. Loop thread only. */
#ifndef DAEMON_REQUEST_ROUTES_H
#define DAEMON_REQUEST_ROUTES_H

#include "daemon/state/tenant.h"
#include "proto/wire/frame.h"

/* A further one displaces the one that was used least recently. */
#define MAX_ROUTES 256

struct route {
    struct frame_id id;    /* of one of its requests */
    struct tenant *tenant; /* a reference */
    uint64_t grant;        /* the serial of the last token that it showed */
    TAILQ_ENTRY(route) link;
};

/* The connection counts once among those of each tenant that has a route in it. */
struct routes {
    TAILQ_HEAD(route_list, route) list; /* the most recently used first */
    int count, tenant_count;
};

bool id_is_relayed(const struct frame_id *id);
/* Whether A and B differ at most in their last word. */
bool ids_share_path(const struct frame_id *a, const struct frame_id *b);

void routes_init(struct routes *routes);
void routes_fini(struct routes *routes);

/* The route of a request with ID; NULL if it has shown no token. */
struct route *routes_find(const struct routes *routes, const struct frame_id *id);
bool routes_serve(const struct routes *routes, const struct tenant *tenant);

/* Note that the route of ID has shown TENANT's token GRANT. NULL when memory has run out. */
const struct route *routes_add(struct routes *routes, const struct frame_id *id,
                               struct tenant *tenant, uint64_t grant);

/* Forget the routes whose token is not among TOKENS, and say whether there was one. */
bool routes_revoke(struct routes *routes, const struct tokens *tokens);

#endif
