#include "daemon/store.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

struct slot {
    const char *name;          /* the key: TEXT, except in a probe */
    struct resident *resident; /* NULL while a new name's first claim is open */
    bool claimed;
    bool leased, expired; /* it is on a lease's list; that lease ended during the claim */
    LIST_ENTRY(slot) link;
    char text[];
};

static void add_live_bytes(struct store *store, int64_t bytes)
{
    for (; store; store = store->whole)
        store->live_bytes += bytes;
}

struct resident *resident_new(struct store *store, const struct view *view)
{
    struct resident *resident = malloc(sizeof *resident);
    if (!resident)
        return NULL;
    const int64_t bytes = view_span_bytes(view);
    *resident = (struct resident){.store = store,
                                  .view = *view,
                                  .buffer = buffer_new_device(store->engine, bytes),
                                  .refs = 1};
    if (!resident->buffer) {
        free(resident);
        return NULL;
    }
    add_live_bytes(store, bytes);
    return resident;
}

static int64_t next_number(struct store *store)
{
    return ++(store->whole ? store->whole : store)->last_number;
}

int64_t resident_touch(struct resident *resident)
{
    resident->version = next_number(resident->store);
    return resident->version;
}

struct resident *resident_ref(struct resident *resident)
{
    resident->refs++;
    return resident;
}

static int64_t resident_bytes(const struct resident *resident)
{
    return resident ? view_span_bytes(&resident->view) : 0;
}

void resident_unref(struct resident *resident)
{
    if (!resident || --resident->refs > 0)
        return;
    buffer_unref(resident->buffer);
    add_live_bytes(resident->store, -resident_bytes(resident));
    free(resident);
}

static int compare_slots(const void *a, const void *b)
{
    return strcmp(((const struct slot *)a)->name, ((const struct slot *)b)->name);
}

static struct slot *find_slot(const struct store *store, const char *name)
{
    const struct slot probe = {.name = name};
    struct slot *const *node = (struct slot *const *)tfind(&probe, &store->slots, compare_slots);
    return node ? *node : NULL;
}

static struct slot *add_slot(struct store *store, const char *name)
{
    const size_t name_bytes = strlen(name) + 1;
    struct slot *slot = calloc(1, sizeof *slot + name_bytes);
    if (!slot)
        return NULL;
    slot->name = memcpy(slot->text, name, name_bytes);
    if (tsearch(slot, &store->slots, compare_slots))
        return slot;
    free(slot);
    return NULL;
}

static void free_slot(void *slot)
{
    resident_unref(((struct slot *)slot)->resident);
    free(slot);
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
    tdestroy(store->slots, free_slot);
    store->slots = NULL;
}

struct resident *store_find(const struct store *store, const char *name)
{
    const struct slot *slot = find_slot(store, name);
    return slot ? slot->resident : NULL;
}

bool store_is_claimed(const struct store *store, const char *name)
{
    const struct slot *slot = find_slot(store, name);
    return slot && slot->claimed;
}

/* A quota may have shrunk below what is held, which stays usable: only growth is refused. */
static enum status check_quota(const struct store *store, const char *name, int64_t bytes,
                               struct growth growth, struct error *error)
{
    /* A part that may take all of the whole is bound by the whole's flags. */
    const struct store *whole = store->whole ? store->whole : store;
    const char *scope = store->max_bytes < whole->max_bytes ? "tenant" : "max";
    const int64_t others = store->bound_bytes + store->promised_bytes + (growth.bytes - bytes);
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

bool store_could_fit(const struct store *store, int64_t bytes)
{
    for (; store; store = store->whole)
        if (bytes > store->max_bytes - store->bound_bytes)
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

struct slot *store_claim(struct store *store, const char *name)
{
    struct slot *slot = find_slot(store, name);
    if (!slot)
        slot = add_slot(store, name);
    if (!slot)
        return NULL;
    slot->claimed = true;
    return slot;
}

/* Count CHANGE more names for RESIDENT, which may be NULL. */
static void count_names(struct store *store, struct resident *resident, int change)
{
    if (!resident)
        return;
    const bool was_bound = resident->names > 0;
    resident->names += change;
    for (struct store *each = store; each; each = each->whole) {
        each->bound_bytes += resident_bytes(resident) * ((resident->names > 0) - was_bound);
        each->bound_tensors += change;
    }
}

static void untie(struct slot *slot)
{
    if (slot->leased)
        LIST_REMOVE(slot, link);
    slot->leased = slot->expired = false;
}

void store_bind(struct store *store, struct slot *slot, struct resident *resident)
{
    struct resident *old = slot->resident;
    count_names(store, resident, 1);
    count_names(store, old, -1);
    slot->resident = resident ? resident_ref(resident) : NULL;
    resident_unref(old);
    if (!resident)
        untie(slot);
}

void store_tie(struct slot *slot, struct lease *lease)
{
    untie(slot);
    slot->leased = lease != NULL;
    slot->expired = !lease;
    if (lease)
        LIST_INSERT_HEAD(&lease->slots, slot, link);
}

void store_unclaim(struct store *store, struct slot *slot)
{
    if (slot->expired)
        store_bind(store, slot, NULL);
    slot->claimed = false;
    if (!slot->resident) {
        tdelete(slot, &store->slots, compare_slots);
        free(slot);
    }
}

void lease_open(struct lease *lease, struct store *store)
{
    *lease = (struct lease){.id = next_number(store), .store = store};
    LIST_INSERT_HEAD(&store->leases, lease, link);
}

void lease_end(struct lease *lease)
{
    for (struct slot *slot = LIST_FIRST(&lease->slots), *next; slot; slot = next) {
        next = LIST_NEXT(slot, link);
        store_tie(slot, NULL);
        if (!slot->claimed)
            store_unclaim(lease->store, slot);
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

static void list_slot(const void *node, VISIT visit, void *context)
{
    const struct slot *slot = *(struct slot *const *)node;
    struct listing **next = (struct listing **)context;
    if ((visit == postorder || visit == leaf) && slot->resident)
        *(*next)++ = (struct listing){.name = slot->name, .view = slot->resident->view};
}

void store_list(const struct store *store, struct listing *tensors)
{
    twalk_r(store->slots, list_slot, (void *)&tensors);
}
