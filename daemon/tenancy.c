#include "daemon/tenancy.h"

#include <inttypes.h>

#include "daemon/base/log.h"
#include "daemon/request/session.h"

static bool load(struct tenants *tenants, const char *consequence)
{
    const char *path = tenants->options.token_file;
    struct error error;
    if (tenants_load(tenants, &error) != STATUS_OK) {
        log_line(LEVEL_ERROR, "%s: token file %s: %s", consequence, path, error.message);
        return false;
    }
    if (tenants->tokens.exposed)
        log_line(LEVEL_WARNING, "every user may read the token file %s: chmod 600 it", path);
    return true;
}

bool tenancy_load(struct service *service)
{
    struct tenants *tenants = &service->tenants;
    if (!tenants->options.token_file)
        return true;
    if (!load(tenants, "cannot start"))
        return false;
    tenants_settle(tenants);
    /* A reload goes on in both cases, since it may be a revocation. */
    const char *fault = NULL;
    if (tenants->count == 0)
        fault = "it has no line of TENANT TOKEN";
    else if (tenants->tokens.is_public)
        fault = "every user could take its tokens";
    if (fault)
        log_line(LEVEL_ERROR, "cannot start: token file %s: %s", tenants->options.token_file,
                 fault);
    return !fault;
}

#define HOLDINGS_FORMAT "tenants %d, tensors %" PRId64 ", bytes %" PRId64

static void report_unnamed(struct unnamed unnamed)
{
    const struct holdings dropped = unnamed.dropped;
    const struct holdings kept = unnamed.kept;
    if (dropped.tenants > 0)
        log_line(LEVEL_INFO, "dropped: " HOLDINGS_FORMAT, dropped.tenants, dropped.tensors,
                 dropped.bytes);
    if (kept.tenants > 0)
        log_line(LEVEL_WARNING,
                 "kept without a token: " HOLDINGS_FORMAT
                 "; a new token finds them, and a line of TENANT " DROP_WORD " frees them",
                 kept.tenants, kept.tensors, kept.bytes);
}

/* Take from SESSION what it had by tokens that are gone, and say whether that is a binding or a
 * route. */
static bool revoke_session(struct session *session)
{
    const struct tokens *tokens = &session->service->tenants.tokens;
    struct access *access = &session->access;
    session_end_revoked(session);
    const bool unbinds = access->tenant && !tokens_have(tokens, access->grant);
    if (unbinds)
        access_unbind(access);
    const bool unroutes = routes_revoke(&access->routes, tokens);
    session_find_payer(session);
    return unbinds || unroutes;
}

void tenancy_reload(struct service *service)
{
    struct tenants *tenants = &service->tenants;
    if (!load(tenants, "keeping the old tokens"))
        return;
    int64_t revoked = 0;
    for (struct session *each = LIST_FIRST(&service->sessions); each; each = LIST_NEXT(each, link))
        revoked += revoke_session(each);
    report_unnamed(tenants_settle(tenants));
    for (struct session *each = LIST_FIRST(&service->sessions); each; each = LIST_NEXT(each, link))
        if (each->lessor && each->lessor->unlisted)
            session_end_lease(each);
    memory_update(&service->memory);
    log_line(LEVEL_INFO,
             "reloaded the token file: tokens %d, tenants %d, connections revoked %" PRId64,
             tenants->tokens.count, tenants->count, revoked);
}
