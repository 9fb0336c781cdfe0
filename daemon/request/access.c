#include "daemon/request/access.h"

#include <inttypes.h>
#include <string.h>

#include "engine/base/memo.h"

#define MAX_UNBOUND_BYTES 65536

static void bind_to(struct access *access, struct tenant *tenant)
{
    access->tenant = tenant_ref(tenant);
    tenant->connections++;
    access->regions->sharing = &tenant->sharing;
}

void access_begin(struct access *access, struct service *service, struct regions *regions)
{
    struct tenants *tenants = &service->tenants;
    *access = (struct access){
        .service = service, .regions = regions, .number = (uint64_t)++service->totals.sessions};
    routes_init(&access->routes);
    if (!tenants->options.token_file)
        bind_to(access, &tenants->everyone);
}

void access_unbind(struct access *access)
{
    regions_detach_all(access->regions);
    access->regions->sharing = NULL;
    if (access->tenant)
        access->tenant->connections--;
    tenant_unref(access->tenant);
    access->tenant = NULL;
    explicit_bzero(&access->secret, sizeof access->secret);
}

void access_end(struct access *access)
{
    access_unbind(access);
    routes_fini(&access->routes);
}

bool access_is_stranger(const struct access *access)
{
    return !access->tenant && access->routes.count == 0;
}

bool access_allows_frame(const struct access *access, const struct frame *frame)
{
    if (frame->body_bytes <= MAX_UNBOUND_BYTES || !access->service->tenants.options.token_file)
        return true;
    return id_is_relayed(&frame->id) ? routes_find(&access->routes, &frame->id) != NULL
                                     : access->tenant != NULL;
}

void access_refuse_frame(struct error *error)
{
    error_set(error, STATUS_UNAUTHENTICATED, "token",
              "a request of over %d bytes is not read until its client has shown a token: "
              "send hello with the token, then this again",
              MAX_UNBOUND_BYTES);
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

/* Let REQUEST's token bind ACCESS, and say whether REQUEST may run for ACCESS's tenant. */
static enum status check_binding(struct access *access, const struct request *request,
                                 struct error *error)
{
    const struct tenants *tenants = &access->service->tenants;
    if (!request->token)
        return access->tenant ? STATUS_OK : refuse(error, "this daemon needs a token");
    const struct secret secret = secret_in(request);
    if (access->tenant && secrets_equal(&secret, &access->secret))
        return STATUS_OK;
    const struct grant *grant = tokens_find(&tenants->tokens, &secret);
    struct tenant *tenant = grant ? tenants_find(tenants, grant->tenant) : NULL;
    if (access->tenant && tenant != access->tenant)
        return refuse(error, "the token is not of the tenant that this connection is bound to");
    if (!tenant)
        return refuse(error, "the token is not valid");
    if (!access->tenant && check_connections(access->service, tenant, error) != STATUS_OK)
        return error->status;
    if (!access->tenant)
        bind_to(access, tenant);
    access->secret = secret;
    access->grant = grant->serial;
    return STATUS_OK;
}

/* The route of the relayed JOB, with the tenant of JOB's own token; NULL if JOB has failed. */
static const struct route *check_relayed(struct access *access, struct job *job)
{
    const struct tenants *tenants = &access->service->tenants;
    const struct secret secret = secret_in(&job->request);
    const struct grant *grant = tokens_find(&tenants->tokens, &secret);
    if (!grant) {
        refuse(&job->error, job->request.token ? "the token is not valid"
                                               : "each relayed request needs its own token");
        return NULL;
    }
    struct tenant *tenant = tenants_find(tenants, grant->tenant);
    if (!routes_serve(&access->routes, tenant) &&
        check_connections(access->service, tenant, &job->error) != STATUS_OK)
        return NULL;
    const struct route *route =
        routes_add(&access->routes, &job->answer->id, tenant, grant->serial);
    if (!route)
        job_fail_for_memory(job);
    return route;
}

struct tenant *access_payer(const struct access *access)
{
    if (access->tenant)
        return access->tenant;
    return access->routes.tenant_count == 1 ? TAILQ_FIRST(&access->routes.list)->tenant
                                            : &access->service->tenants.everyone;
}

/* Each client behind a relay is an owner. Should two have the same hash, they share their time. */
static void admit(const struct access *access, struct job *job, struct tenant *tenant,
                  uint64_t grant)
{
    const struct frame_id *id = &job->answer->id;
    job->task.tenant = tenant->number;
    job->task.owner = access->number;
    if (job->relayed)
        job->task.owner ^= memo_hash((const char *)id->words, id->bytes - FRAME_WORD_BYTES);
    job->grant = grant;
    job_adopt(job, tenant);
}

void access_check(struct access *access, struct job *job)
{
    const bool has_tokens = access->service->tenants.options.token_file;
    if (has_tokens && job->relayed) {
        const struct route *route = check_relayed(access, job);
        if (route)
            admit(access, job, route->tenant, route->grant);
    } else if (!has_tokens || check_binding(access, &job->request, &job->error) == STATUS_OK) {
        admit(access, job, access->tenant, access->grant);
    }
}
