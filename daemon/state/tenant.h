/* Tenants: each has its own names, `once` keys and share of the daemon. Loop thread only. */
#ifndef DAEMON_STATE_TENANT_H
#define DAEMON_STATE_TENANT_H

#include "daemon/base/options.h"
#include "daemon/state/budget.h"
#include "daemon/state/once.h"
#include "daemon/state/region.h"
#include "daemon/state/store.h"
#include "daemon/state/tokens.h"

struct tenant {
    char name[MAX_TENANT_BYTES + 1]; /* never shown: on a line written backwards it is a token */
    uint64_t number;
    int refs; /* one while it is listed, and one for each session, route, lease and job */
    bool unlisted;
    struct store store;
    int borrowers; /* started batches, whose temporaries take part of the store's quota */
    /* The store's changes at the last save that succeeded, and at the last that failed, and why. */
    int64_t saved_changes, failed_changes;
    struct error save_error;
    struct sharing sharing;
    struct memos memos;
    struct share input, output; /* of the budgets */
    int64_t connections;        /* that are bound to it, or relay for it, now */
    LIST_ENTRY(tenant) link;
};

struct tenants {
    struct tenant_options options;
    struct store *store; /* the daemon's, of which each tenant's is a part */
    struct sharing *sharing;
    int64_t *once_bytes; /* of all tenants' memos */
    struct tokens tokens;
    LIST_HEAD(, tenant) listed; /* those that TOKENS names, and those that still hold something */
    int count;                  /* of those, the ones with a token or a tensor, which get a share */
    uint64_t last_number;       /* of a tenant or a grant */
    struct tenant everyone;     /* the one tenant without a token file; see also access_payer */
};

/* STORE, SHARING and ONCE_BYTES must outlive TENANTS, which must not move. */
void tenants_init(struct tenants *tenants, const struct tenant_options *options,
                  struct store *store, struct sharing *sharing, int64_t *once_bytes);
/* No session or job may be left. */
void tenants_fini(struct tenants *tenants);

/* Read the token file and list the tenants that it names. A failure changes nothing. */
enum status tenants_load(struct tenants *tenants, struct error *error);

/* Forget the `once` keys that are due. Call it now and then, for the tenants that send no more. */
void tenants_expire(struct tenants *tenants);

struct holdings {
    int tenants;
    int64_t tensors, bytes;
};

/* What became of the tenants that have no token. */
struct unnamed {
    struct holdings kept, dropped;
};

/* After a load, once revoked sessions have let go: unlist the tenants that the file drops, and
 * those that have neither a token nor anything to keep. They end with their last reference. Then
 * share the daemon among the rest. */
struct unnamed tenants_settle(struct tenants *tenants);

/* The listed tenant called NAME, without a new reference; NULL if there is none. */
struct tenant *tenants_find(const struct tenants *tenants, const char *name);

/* The same, but it is listed if it was not, without quotas until tenants_settle. NULL when memory
 * has run out. */
struct tenant *tenants_add(struct tenants *tenants, const char *name);

/* How many of the daemon's TOTAL connections one listed tenant may have. */
int64_t tenants_connection_quota(const struct tenants *tenants, int64_t total);

/* Both accept NULL. The first returns TENANT. */
struct tenant *tenant_ref(struct tenant *tenant);
void tenant_unref(struct tenant *tenant);

#endif
