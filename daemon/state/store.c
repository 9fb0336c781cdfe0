#include "daemon/state/store.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/arith.h"

/* A growing tensor gets this part of its size as spare room, so each row that is appended pays for
 * moving at most five. */
#define SPARE_DIVISOR 4

struct store_entry {
    const char *name;          /* the key: TEXT, except in a probe */
    struct resident *resident; /* NULL while a new name's first claim is open */
    bool claimed;
    bool owns;            /* it had no lease when it was bound */
    bool leased, expired; /* it is on a lease's list; that lease ended during the claim */
    LIST_ENTRY(store_entry) link;
    char text[];
};

static void add_live_bytes(struct store *store, int64_t bytes)
{
    for (; store; store = store->whole)
        store->live_bytes += bytes;
}

static struct resident *resident_in(struct allocation *allocation, const struct bundle *bundle)
{
    struct resident *resident = malloc(sizeof *resident);
    if (!resident)
        return NULL;
    *resident = (struct resident){.allocation = allocation, .bundle = *bundle};
    return resident_ref(resident);
}

struct resident *resident_new(struct store *store, const struct view *view)
{
    struct allocation *allocation = malloc(sizeof *allocation);
    if (!allocation)
        return NULL;
    const int64_t bytes = view_span_bytes(view);
    *allocation = (struct allocation){
        .store = store, .buffer = buffer_new_device(store->engine, bytes), .bytes = bytes};
    struct resident *resident =
        allocation->buffer ? resident_in(allocation, &(struct bundle){.view = *view}) : NULL;
    if (!resident) {
        buffer_unref(allocation->buffer);
        free(allocation);
        return NULL;
    }
    add_live_bytes(store, bytes);
    return resident;
}

struct resident *resident_of_bytes(struct store *store, int64_t bytes)
{
    return resident_new(store, &(struct view){DTYPE_U8, 1, {bytes}, {1}});
}

struct resident *resident_share(const struct resident *base)
{
    return resident_in(base->allocation, &base->bundle);
}

static int64_t next_number(struct store *store)
{
    return ++(store->whole ? store->whole : store)->last_number;
}

int64_t resident_touch(struct resident *resident)
{
    resident->version = resident->lineage = next_number(resident->allocation->store);
    return resident->version;
}

bool resident_is_latest(const struct resident *resident)
{
    const struct allocation *allocation = resident->allocation;
    return allocation->claims == 0 && allocation->filled_bytes == bundle_bytes(&resident->bundle);
}

void resident_descend(struct resident *resident, const struct resident *base, bool continues)
{
    resident->appended_rows =
        base->appended_rows + resident->bundle.view.shape[0] - base->bundle.view.shape[0];
    if (!continues)
        return;
    resident->lineage = base->lineage;
    if (resident->allocation != base->allocation)
        base->allocation->filled_bytes = INT64_MAX;
}

struct resident *resident_ref(struct resident *resident)
{
    resident->refs++;
    resident->allocation->refs++;
    return resident;
}

int64_t resident_stale_bytes(const struct resident *resident)
{
    const struct allocation *allocation = resident->allocation;
    const bool is_stale = allocation->names > 0 && allocation->was_owned && allocation->owners == 0;
    return is_stale ? allocation->bytes : 0;
}

void resident_unref(struct resident *resident)
{
    if (!resident)
        return;
    struct allocation *allocation = resident->allocation;
    if (--resident->refs == 0)
        free(resident);
    if (--allocation->refs > 0)
        return;
    buffer_unref(allocation->buffer);
    add_live_bytes(allocation->store, -allocation->bytes);
    free(allocation);
}

static int compare_entries(const void *a, const void *b)
{
    return strcmp(((const struct store_entry *)a)->name, ((const struct store_entry *)b)->name);
}

static struct store_entry *find_entry(const struct store *store, const char *name)
{
    const struct store_entry probe = {.name = name};
    struct store_entry *const *node =
        (struct store_entry *const *)tfind(&probe, &store->entries, compare_entries);
    return node ? *node : NULL;
}

static struct store_entry *add_entry(struct store *store, const char *name)
{
    const size_t name_bytes = strlen(name) + 1;
    struct store_entry *entry = calloc(1, sizeof *entry + name_bytes);
    if (!entry)
        return NULL;
    entry->name = memcpy(entry->text, name, name_bytes);
    if (tsearch(entry, &store->entries, compare_entries))
        return entry;
    free(entry);
    return NULL;
}

static void free_entry(void *entry)
{
    resident_unref(((struct store_entry *)entry)->resident);
    free(entry);
}

void store_init(struct store *store, struct engine *engine, int64_t max_bytes, int64_t max_tensors)
{
    *store = (struct store){.engine = engine, .max_bytes = max_bytes, .max_tensors = max_tensors};
}

void store_fini(struct store *store)
{
    if (store->whole) {
        store->whole->bound_bytes -= store->bound_bytes;
        store->whole->bound_tensors -= store->bound_tensors;
    }
    tdestroy(store->entries, free_entry);
    store->entries = NULL;
}

struct resident *store_find(const struct store *store, const char *name)
{
    const struct store_entry *entry = find_entry(store, name);
    return entry ? entry->resident : NULL;
}

bool store_is_claimed(const struct store *store, const char *name)
{
    const struct store_entry *entry = find_entry(store, name);
    return entry && entry->claimed;
}

bool store_is_leased(const struct store *store, const char *name)
{
    return !find_entry(store, name)->owns;
}

int64_t store_reclaimable_bytes(const struct store *store, const char *name)
{
    const struct store_entry *entry = find_entry(store, name);
    const struct resident *resident = entry->resident;
    int64_t bytes = resident->allocation->bytes;
    if (resident->allocation->names == 1)
        return bytes - resident_stale_bytes(resident);
    for (; store; store = store->whole)
        bytes = min_i64(bytes, max_i64(store->max_bytes - store->stale_bytes, 0));
    return entry->owns && resident->allocation->owners == 1 ? bytes : 0;
}

static int64_t charged_bytes(const struct store *store)
{
    return store->bound_bytes - min_i64(store->stale_bytes, store->max_bytes);
}

/* A quota may have shrunk below what is held, which stays usable: only growth is refused. */
static enum status check_quota(const struct store *store, const char *name, int64_t bytes,
                               struct growth growth, struct error *error)
{
    /* A part that may take all of the whole is bound by the whole's flags. */
    const struct store *whole = store->whole ? store->whole : store;
    const char *scope = store->max_bytes < whole->max_bytes ? "tenant" : "max";
    const int64_t others = charged_bytes(store) + store->promised_bytes + (growth.bytes - bytes);
    if (growth.bytes > 0 && bytes > store->max_bytes)
        return error_set(error, STATUS_TOO_LARGE, NULL,
                         "'%s' would take %" PRId64 " bytes, but %s_resident is %" PRId64
                         "; see --%s-resident",
                         name, bytes, scope, store->max_bytes, scope);
    if (growth.bytes > 0 && bytes > store->max_bytes - others)
        return error_set(error, STATUS_NO_MEMORY, NULL,
                         "other tensors take %" PRId64 " of %s_resident's %" PRId64
                         " bytes, which leaves less than %" PRId64 " for '%s'; see --%s-resident",
                         others, scope, store->max_bytes, bytes, name, scope);
    scope = store->max_tensors < whole->max_tensors ? "tenant" : "max";
    if (growth.tensors > 0 &&
        store->bound_tensors + store->promised_tensors + growth.tensors > store->max_tensors)
        return error_set(error, STATUS_TOO_LARGE, NULL,
                         "%s_tensors is %" PRId64 ", and as many are resident; see --%s-tensors",
                         scope, store->max_tensors, scope);
    return STATUS_OK;
}

enum status store_check(const struct store *store, const char *name, int64_t bytes,
                        struct growth growth, struct error *error)
{
    const enum status status = check_quota(store, name, bytes, growth, error);
    return status || !store->whole ? status : check_quota(store->whole, name, bytes, growth, error);
}

int64_t store_free_bytes(const struct store *store)
{
    int64_t bytes = INT64_MAX;
    for (; store; store = store->whole)
        bytes = min_i64(bytes, store->max_bytes - charged_bytes(store) - store->promised_bytes);
    return bytes;
}

int64_t store_spare_bytes(int64_t bytes, int64_t left)
{
    return min_i64(bytes / SPARE_DIVISOR, max_i64(left, 0) / 2);
}

bool store_could_fit(const struct store *store, int64_t bytes)
{
    for (; store; store = store->whole)
        if (bytes > store->max_bytes - charged_bytes(store))
            return false;
    return true;
}

void store_promise(struct store *store, struct growth growth)
{
    for (struct store *each = store; each; each = each->whole) {
        each->promised_bytes += growth.bytes;
        each->promised_tensors += growth.tensors;
    }
}

bool store_is_overdrawn(const struct store *store)
{
    const struct store *whole = store->whole ? store->whole : store;
    return store->live_bytes > store->bound_bytes &&
           (store->live_bytes > store->max_bytes || whole->live_bytes > whole->max_bytes);
}

struct store_entry *store_claim(struct store *store, const char *name)
{
    struct store_entry *entry = find_entry(store, name);
    if (!entry)
        entry = add_entry(store, name);
    if (!entry)
        return NULL;
    entry->claimed = true;
    if (entry->resident)
        entry->resident->allocation->claims++;
    return entry;
}

/* Add ENTRY to the counts of its tensor, if it has one, or with a CHANGE of -1 take it away. */
static void count_name(struct store *store, const struct store_entry *entry, int change)
{
    struct resident *resident = entry->resident;
    if (!resident)
        return;
    store->changes += entry->owns;
    struct allocation *allocation = resident->allocation;
    const bool was_bound = allocation->names > 0;
    const int64_t stale_bytes = resident_stale_bytes(resident);
    allocation->names += change;
    allocation->owners += change * entry->owns;
    allocation->claims += change * entry->claimed;
    allocation->was_owned |= entry->owns;
    allocation->filled_bytes = max_i64(allocation->filled_bytes, bundle_bytes(&resident->bundle));
    for (struct store *each = store; each; each = each->whole) {
        each->bound_bytes += allocation->bytes * ((allocation->names > 0) - was_bound);
        each->stale_bytes += resident_stale_bytes(resident) - stale_bytes;
        each->bound_tensors += change;
    }
}

static void untie(struct store_entry *entry)
{
    if (entry->leased)
        LIST_REMOVE(entry, link);
    entry->leased = entry->expired = false;
}

void store_bind(struct store *store, struct store_entry *entry, struct resident *resident)
{
    struct resident *old = entry->resident;
    count_name(store, entry, -1);
    entry->resident = resident ? resident_ref(resident) : NULL;
    entry->owns = !entry->leased && !entry->expired;
    count_name(store, entry, 1);
    resident_unref(old);
    if (!resident)
        untie(entry);
}

void store_tie(struct store_entry *entry, struct lease *lease)
{
    untie(entry);
    entry->leased = lease != NULL;
    entry->expired = !lease;
    if (lease)
        LIST_INSERT_HEAD(&lease->entries, entry, link);
}

void store_unclaim(struct store *store, struct store_entry *entry)
{
    if (entry->expired)
        store_bind(store, entry, NULL);
    entry->claimed = false;
    if (entry->resident) {
        entry->resident->allocation->claims--;
    } else {
        tdelete(entry, &store->entries, compare_entries);
        free(entry);
    }
}

void lease_open(struct lease *lease, struct store *store)
{
    *lease = (struct lease){.id = next_number(store), .store = store};
    LIST_INSERT_HEAD(&store->leases, lease, link);
}

void lease_end(struct lease *lease)
{
    for (struct store_entry *entry = LIST_FIRST(&lease->entries), *next; entry; entry = next) {
        next = LIST_NEXT(entry, link);
        store_tie(entry, NULL);
        if (!entry->claimed)
            store_unclaim(lease->store, entry);
    }
    LIST_REMOVE(lease, link);
    *lease = (struct lease){0};
}

struct lease *lease_find(const struct store *store, int64_t id)
{
    struct lease *lease = LIST_FIRST(&store->leases);
    while (lease && lease->id != id)
        lease = LIST_NEXT(lease, link);
    return lease;
}

static void list_entry(const void *node, VISIT visit, void *context)
{
    const struct store_entry *entry = *(struct store_entry *const *)node;
    struct listing **next = (struct listing **)context;
    if ((visit == postorder || visit == leaf) && entry->resident)
        *(*next)++ = (struct listing){.name = entry->name, .bundle = entry->resident->bundle};
}

void store_list(const struct store *store, struct listing *tensors)
{
    twalk_r(store->entries, list_entry, (void *)&tensors);
}
