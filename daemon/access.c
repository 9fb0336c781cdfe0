#include "daemon/access.h"

#include <inttypes.h>
#include <string.h>

#include "daemon/log.h"

#define MAX_UNBOUND_BYTES 65536
/* A tenant with rivals has this many turns in a round, however many connections it opens. */
#define TURNS_PER_TENANT 4

static void bind_session(struct session *session, struct tenant *tenant)
{
    session->tenant = tenant_ref(tenant);
    session->seat = tenant->bindings++;
    tenant->connections++;
    session->regions.sharing = &tenant->sharing;
}

void access_begin(struct session *session)
{
    struct tenants *tenants = &session->service->tenants;
    if (!tenants->options.token_file)
        bind_session(session, &tenants->everyone);
}

void access_end(struct session *session)
{
    regions_detach_all(&session->regions);
    session->regions.sharing = NULL;
    if (session->tenant)
        session->tenant->connections--;
    tenant_unref(session->tenant);
    session->tenant = NULL;
    explicit_bzero(&session->secret, sizeof session->secret);
}

bool access_allows_frame(const struct session *session, int64_t bytes)
{
    return session->tenant || bytes <= MAX_UNBOUND_BYTES;
}

void access_refuse_frame(struct error *error)
{
    error_set(error, STATUS_UNAUTHENTICATED, "token",
              "a request of over %d bytes is not read until the connection has shown a token: "
              "send hello with the token, then this again",
              MAX_UNBOUND_BYTES);
}

bool access_has_room(const struct session *session)
{
    return session->tenant || session->output.held <= session->output.budget->reserve / 2;
}

static enum status refuse(struct error *error, const char *cause)
{
    return error_set(error, STATUS_UNAUTHENTICATED, "token", "%s", cause);
}

enum status access_check(struct session *session, const struct request *request,
                         struct error *error)
{
    const struct tenants *tenants = &session->service->tenants;
    if (!tenants->options.token_file)
        return STATUS_OK;
    if (!request->token)
        return session->tenant ? STATUS_OK : refuse(error, "this daemon needs a token");
    const struct secret secret = secret_of((struct word){request->token, request->token_bytes});
    if (session->tenant && secrets_equal(&secret, &session->secret))
        return STATUS_OK;
    struct tenant *tenant = tenants_find(tenants, &secret);
    if (session->tenant && tenant != session->tenant)
        return refuse(error, "the token is not of the tenant that this connection is bound to");
    if (!tenant)
        return refuse(error, "the token is not valid");
    const int64_t quota =
        tenants_connection_quota(tenants, session->service->limits.max_connections);
    if (!session->tenant && tenant->connections >= quota)
        return error_set(
            error, STATUS_BUSY, "token",
            "this tenant already has its %" PRId64 " connections; see --tenant-connections", quota);
    if (!session->tenant)
        bind_session(session, tenant);
    session->secret = secret;
    return STATUS_OK;
}

uint64_t access_owner(const struct session *session)
{
    if (session->service->tenants.count < 2)
        return session->number;
    /* From the top down, clear of the numbers of sessions. */
    return ~(session->tenant->number * TURNS_PER_TENANT + session->seat % TURNS_PER_TENANT);
}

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

bool access_load(struct service *service)
{
    struct tenants *tenants = &service->tenants;
    if (!tenants->options.token_file)
        return true;
    if (!load(tenants, "cannot start"))
        return false;
    tenants_settle(tenants);
    if (tenants->count == 0)
        log_line(LEVEL_ERROR, "cannot start: token file %s: it has no line of TENANT TOKEN",
                 tenants->options.token_file);
    return tenants->count > 0;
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

void access_reload(struct service *service)
{
    struct tenants *tenants = &service->tenants;
    if (!tenants->options.token_file) {
        log_line(LEVEL_INFO, "nothing to reload without --token-file");
        return;
    }
    if (!load(tenants, "keeping the old tokens"))
        return;
    int64_t revoked = 0;
    for (struct session *each = LIST_FIRST(&service->sessions); each;
         each = LIST_NEXT(each, link)) {
        if (!each->tenant || tenants_find(tenants, &each->secret) == each->tenant)
            continue;
        struct error error;
        refuse(&error, "the token was revoked before the request could start");
        session_fail_waiting(each, &error);
        access_end(each);
        revoked++;
    }
    report_unnamed(tenants_settle(tenants));
    log_line(LEVEL_INFO,
             "reloaded the token file: tokens %d, tenants %d, connections revoked %" PRId64,
             tenants->tokens.count, tenants->count, revoked);
}
