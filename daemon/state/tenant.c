#include "daemon/state/tenant.h"

#include <stdlib.h>
#include <string.h>

#include "engine/base/arith.h"
#include "engine/base/clock.h"

static void tenant_init(struct tenant *tenant, struct tenants *tenants)
{
    *tenant = (struct tenant){.number = ++tenants->last_number, .refs = 1};
    store_init(&tenant->store, tenants->store->engine, 0, 0);
    tenant->store.whole = tenants->store;
    tenant->sharing = (struct sharing){.engine = tenants->sharing->engine,
                                       .max_per_connection = tenants->sharing->max_per_connection,
                                       .whole = tenants->sharing};
    share_init(&tenant->input);
    share_init(&tenant->output);
    memos_init(&tenant->memos, tenants->options.once_ms * NS_PER_MS, tenants->once_bytes);
}

static void tenant_fini(struct tenant *tenant)
{
    store_fini(&tenant->store);
    memos_fini(&tenant->memos);
}

struct tenant *tenant_ref(struct tenant *tenant)
{
    if (tenant)
        tenant->refs++;
    return tenant;
}

void tenant_unref(struct tenant *tenant)
{
    if (!tenant || --tenant->refs > 0)
        return;
    tenant_fini(tenant);
    free(tenant);
}

static int64_t quota(int64_t option, int64_t total, int count)
{
    return option > 0 ? min_i64(option, total) : total / max_i64(count, 1);
}

int64_t tenants_connection_quota(const struct tenants *tenants, int64_t total)
{
    return max_i64(quota(tenants->options.connections, total, tenants->count), 1);
}

/* Give TENANT its quotas as one of COUNT. */
static void allot(struct tenant *tenant, const struct tenants *tenants, int count)
{
    const struct tenant_options *options = &tenants->options;
    tenant->store.max_bytes = quota(options->resident, tenants->store->max_bytes, count);
    tenant->store.max_tensors = quota(options->tensors, tenants->store->max_tensors, count);
    tenant->sharing.max_bytes = quota(options->shared, tenants->sharing->max_bytes, count);
    tenant->sharing.max_count = tenants->sharing->max_count / max_i64(count, 1);
    const int64_t once_share = options->all_once ? quota(0, options->all_once, count) : INT64_MAX;
    tenant->memos.max_bytes = min_i64(options->max_once, once_share);
}

void tenants_init(struct tenants *tenants, const struct tenant_options *options,
                  struct store *store, struct sharing *sharing, int64_t *once_bytes)
{
    *tenants = (struct tenants){.options = *options, .store = store, .sharing = sharing};
    tenants->once_bytes = once_bytes;
    tenant_init(&tenants->everyone, tenants);
    allot(&tenants->everyone, tenants, 1);
}

struct tenant *tenants_find(const struct tenants *tenants, const char *name)
{
    struct tenant *tenant = LIST_FIRST(&tenants->listed);
    while (tenant && strcmp(tenant->name, name) != 0)
        tenant = LIST_NEXT(tenant, link);
    return tenant;
}

struct tenant *tenants_add(struct tenants *tenants, const char *name)
{
    struct tenant *tenant = tenants_find(tenants, name);
    if (tenant)
        return tenant;
    tenant = malloc(sizeof *tenant);
    if (!tenant)
        return NULL;
    tenant_init(tenant, tenants);
    memcpy(tenant->name, name, strlen(name));
    LIST_INSERT_HEAD(&tenants->listed, tenant, link);
    return tenant;
}

/* List every tenant that TOKENS names. False when memory has run out. */
static bool list_named(struct tenants *tenants, const struct tokens *tokens)
{
    for (int i = 0; i < tokens->count; i++)
        if (!tenants_add(tenants, tokens->grants[i].tenant))
            return false;
    return true;
}

enum status tenants_load(struct tenants *tenants, struct error *error)
{
    struct tokens tokens;
    if (tokens_load(&tokens, tenants->options.token_file, error) != STATUS_OK)
        return error->status;
    /* Those that a failure leaves listed have nothing, and go with the next load. */
    if (!list_named(tenants, &tokens)) {
        tokens_fini(&tokens);
        return error_set(error, STATUS_NO_MEMORY, NULL, "out of memory");
    }
    tokens_succeed(&tokens, &tenants->tokens, &tenants->last_number);
    tokens_fini(&tenants->tokens);
    tenants->tokens = tokens;
    return STATUS_OK;
}

static void unlist(struct tenant *tenant)
{
    LIST_REMOVE(tenant, link);
    tenant_unref(tenant);
}

static void add_holdings(struct holdings *holdings, const struct tenant *tenant)
{
    holdings->tenants++;
    holdings->tensors += tenant->store.bound_tensors;
    holdings->bytes += tenant->store.bound_bytes;
}

/* A running job may yet leave a tensor or a key. */
static bool has_nothing(const struct tenant *tenant)
{
    return tenant->store.bound_tensors == 0 && tenant->memos.bytes == 0 && tenant->refs == 1;
}

void tenants_expire(struct tenants *tenants)
{
    const int64_t now_ns = clock_ns();
    memos_expire(&tenants->everyone.memos, now_ns);
    for (struct tenant *each = LIST_FIRST(&tenants->listed); each; each = LIST_NEXT(each, link))
        memos_expire(&each->memos, now_ns);
}

struct unnamed tenants_settle(struct tenants *tenants)
{
    struct unnamed unnamed = {0};
    tenants->count = 0;
    for (struct tenant *each = LIST_FIRST(&tenants->listed); each; each = LIST_NEXT(each, link)) {
        if (grants_find(tenants->tokens.grants, tenants->tokens.count, each->name)) {
            tenants->count++;
        } else if (has_nothing(each)) {
            each->unlisted = true;
        } else if (grants_find(tenants->tokens.drops, tenants->tokens.drop_count, each->name)) {
            add_holdings(&unnamed.dropped, each);
            each->unlisted = true;
        } else {
            add_holdings(&unnamed.kept, each);
            tenants->count += each->store.bound_tensors > 0;
        }
    }
    for (struct tenant *each = LIST_FIRST(&tenants->listed), *next; each; each = next) {
        next = LIST_NEXT(each, link);
        if (each->unlisted)
            unlist(each);
        else
            allot(each, tenants, tenants->count);
    }
    return unnamed;
}

void tenants_fini(struct tenants *tenants)
{
    tokens_fini(&tenants->tokens);
    for (struct tenant *each = LIST_FIRST(&tenants->listed), *next; each; each = next) {
        next = LIST_NEXT(each, link);
        unlist(each);
    }
    tenant_fini(&tenants->everyone);
}
