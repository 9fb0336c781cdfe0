/* Which tenant a session acts for. Loop thread only. */
#ifndef DAEMON_REQUEST_ACCESS_H
#define DAEMON_REQUEST_ACCESS_H

#include "daemon/request/job.h"
#include "daemon/request/routes.h"

struct access {
    struct service *service;
    struct regions *regions; /* the session's */
    uint64_t number;         /* the session's, among all */
    struct tenant *tenant;   /* a reference; NULL while the session is unbound */
    struct secret secret;    /* the token that binds it */
    uint64_t grant;          /* that token's serial */
    struct routes routes;
};

/* Start unbound if the daemon has tokens, else bound to the one tenant. */
void access_begin(struct access *access, struct service *service, struct regions *regions);
/* This detaches the regions. */
void access_unbind(struct access *access);
/* Unbind ACCESS and forget its routes. */
void access_end(struct access *access);

/* Whether ACCESS has shown no token that is still valid, for itself or for a client behind it. */
bool access_is_stranger(const struct access *access);

/* Whether the body of FRAME is worth keeping: a client that has shown no token may send only small
 * ones. */
bool access_allows_frame(const struct access *access, const struct frame *frame);
/* Fill ERROR with the answer to one that is not. */
void access_refuse_frame(struct error *error);

/* Have the tenant that JOB acts for adopt it, or else fail it. A relayed job acts for its own
 * token's tenant; any other for ACCESS's, which its token may bind. JOB may have failed to decode.
 */
void access_check(struct access *access, struct job *job);

/* Whose shares of the budgets the session draws on: its tenant's, or that of all its routes.
 * Strangers, and relays for several tenants, have `everyone`'s. */
struct tenant *access_payer(const struct access *access);

#endif
