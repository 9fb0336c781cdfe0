#include "daemon/request/access.h"

#include <inttypes.h>
#include <string.h>

#include "daemon/base/log.h"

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
    routes_init(&session->routes);
    if (!tenants->options.token_file)
        bind_session(session, &tenants->everyone);
}

static void unbind_session(struct session *session)
{
    regions_detach_all(&session->regions);
    session->regions.sharing = NULL;
    if (session->tenant)
        session->tenant->connections--;
    tenant_unref(session->tenant);
    session->tenant = NULL;
    explicit_bzero(&session->secret, sizeof session->secret);
}

void access_end(struct session *session)
{
    unbind_session(session);
    routes_fini(&session->routes);
}

bool access_is_stranger(const struct session *session)
{
    return !session->tenant && session->routes.count == 0;
}

bool access_allows_frame(const struct session *session, const struct frame *frame)
{
    if (frame->body_bytes <= MAX_UNBOUND_BYTES || !session->service->tenants.options.token_file)
        return true;
    return id_is_relayed(&frame->id) ? routes_find(&session->routes, &frame->id) != NULL
                                     : session->tenant != NULL;
}

void access_refuse_frame(struct error *error)
{
    error_set(error, STATUS_UNAUTHENTICATED, "token",
              "a request of over %d bytes is not read until its client has shown a token: "
              "send hello with the token, then this again",
              MAX_UNBOUND_BYTES);
}

bool access_has_room(const struct session *session)
{
    return !access_is_stranger(session) ||
           session->output.held <= session->output.budget->reserve / 2;
}

static enum status refuse(struct error *error, const char *cause)
{
    return error_set(error, STATUS_UNAUTHENTICATED, "token", "%s", cause);
}

static struct secret secret_in(const struct request *request)
{
    return secret_of((struct word){request->token, request->token_bytes});
}

static enum status check_connections(const struct service *service, const struct tenant *tenant,
                                     struct error *error)
{
    const int64_t quota =
        tenants_connection_quota(&service->tenants, service->limits.max_connections);
    if (tenant->connections < quota)
        return STATUS_OK;
    return error_set(
        error, STATUS_BUSY, "token",
        "this tenant already has its %" PRId64 " connections; see --tenant-connections", quota);
}

/* Let REQUEST's token bind SESSION, and say whether REQUEST may run for SESSION's tenant. */
static enum status check_binding(struct session *session, const struct request *request,
                                 struct error *error)
{
    const struct tenants *tenants = &session->service->tenants;
    if (!request->token)
        return session->tenant ? STATUS_OK : refuse(error, "this daemon needs a token");
    const struct secret secret = secret_in(request);
    if (session->tenant && secrets_equal(&secret, &session->secret))
        return STATUS_OK;
    const struct grant *grant = tokens_find(&tenants->tokens, &secret);
    struct tenant *tenant = grant ? tenants_find(tenants, grant->tenant) : NULL;
    if (session->tenant && tenant != session->tenant)
        return refuse(error, "the token is not of the tenant that this connection is bound to");
    if (!tenant)
        return refuse(error, "the token is not valid");
    if (!session->tenant && check_connections(session->service, tenant, error) != STATUS_OK)
        return error->status;
    if (!session->tenant)
        bind_session(session, tenant);
    session->secret = secret;
    session->grant = grant->serial;
    return STATUS_OK;
}

/* The route of the relayed JOB, with the tenant of JOB's own token; NULL if JOB has failed. */
static const struct route *check_relayed(struct session *session, struct job *job)
{
    const struct tenants *tenants = &session->service->tenants;
    const struct secret secret = secret_in(&job->request);
    const struct grant *grant = tokens_find(&tenants->tokens, &secret);
    if (!grant) {
        refuse(&job->error, job->request.token ? "the token is not valid"
                                               : "each relayed request needs its own token");
        return NULL;
    }
    struct tenant *tenant = tenants_find(tenants, grant->tenant);
    if (!routes_serve(&session->routes, tenant) &&
        check_connections(session->service, tenant, &job->error) != STATUS_OK)
        return NULL;
    const struct route *route =
        routes_add(&session->routes, &job->answer->id, tenant, grant->serial);
    if (!route)
        job_fail_for_memory(job);
    return route;
}

static uint64_t owner_of(const struct session *session, const struct tenant *tenant, uint64_t seat)
{
    if (session->service->tenants.count < 2)
        return session->number;
    /* From the top down, clear of the numbers of sessions. */
    return ~(tenant->number * TURNS_PER_TENANT + seat % TURNS_PER_TENANT);
}

uint64_t access_owner(const struct session *session)
{
    return owner_of(session, session->tenant, session->seat);
}

static void admit(struct job *job, struct tenant *tenant, uint64_t grant, uint64_t owner)
{
    job->task.owner = owner;
    job->grant = grant;
    job_adopt(job, tenant);
}

void access_check(struct session *session, struct job *job)
{
    const bool has_tokens = session->service->tenants.options.token_file;
    if (has_tokens && job->relayed) {
        const struct route *route = check_relayed(session, job);
        if (route)
            admit(job, route->tenant, route->grant, owner_of(session, route->tenant, route->seat));
    } else if (!has_tokens || check_binding(session, &job->request, &job->error) == STATUS_OK) {
        admit(job, session->tenant, session->grant, access_owner(session));
    }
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
    struct error error;
    refuse(&error, "the token was revoked before the request could start");
    session_fail_waiting(session, &error);
    const bool unbinds = session->tenant && !tokens_have(tokens, session->grant);
    if (unbinds)
        unbind_session(session);
    return routes_revoke(&session->routes, tokens) || unbinds;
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
