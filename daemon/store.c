#include "daemon/store.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "engine/model/arith.h"

struct slot {
    const char *name;          /* the key: TEXT, except in a probe */
    struct resident *resident; /* NULL while a new name's first claim is open */
    bool claimed;
    int64_t promised_bytes;
    char text[];
};

/* The engine's repacked copies get whatever part of the quota the tensors leave. */
static void add_live_bytes(struct store *store, int64_t bytes)
{
    store->live_bytes += bytes;
    engine_set_copy_room(store->engine, store->max_bytes - store->live_bytes);
}

struct resident *resident_new(struct store *store, const struct view *view)
{
    struct resident *resident = malloc(sizeof *resident);
    if (!resident)
        return NULL;
    const int64_t bytes = view_span_bytes(view);
    store = store->whole ? store->whole : store;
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

/* Whether BYTES fit STORE's own quota in place of OLD, which may be NULL. */
static enum status check_quota(const struct store *store, const struct resident *old,
                               const char *name, int64_t bytes, struct error *error)
{
    /* A part that may take all of the whole is bound by the whole's flags. */
    const struct store *whole = store->whole ? store->whole : store;
    const char *scope = store->max_bytes < whole->max_bytes ? "tenant" : "max";
    const int64_t others = store->bound_bytes + store->promised_bytes - resident_bytes(old);
    if (bytes > store->max_bytes)
        return error_set(error, STATUS_TOO_LARGE, NULL,
                         "'%s' would take %" PRId64 " bytes, but %s_resident is %" PRId64
                         "; see --%s-resident",
                         name, bytes, scope, store->max_bytes, scope);
    if (bytes > store->max_bytes - others)
        return error_set(error, STATUS_NO_MEMORY, NULL,
                         "other tensors take %" PRId64 " of %s_resident's %" PRId64
                         " bytes, which leaves less than %" PRId64 " for '%s'; see --%s-resident",
                         others, scope, store->max_bytes, bytes, name, scope);
    scope = store->max_tensors < whole->max_tensors ? "tenant" : "max";
    if (!old && store->bound_tensors + store->promised_tensors >= store->max_tensors)
        return error_set(error, STATUS_TOO_LARGE, NULL,
                         "%s_tensors is %" PRId64 ", and as many are resident; see --%s-tensors",
                         scope, store->max_tensors, scope);
    return STATUS_OK;
}

enum status store_check(const struct store *store, const char *name, int64_t bytes,
                        struct error *error)
{
    const struct resident *old = store_find(store, name);
    /* A quota may have shrunk below what is held, which stays usable. */
    if (old && bytes <= resident_bytes(old))
        return STATUS_OK;
    const enum status status = check_quota(store, old, name, bytes, error);
    return status || !store->whole ? status : check_quota(store->whole, old, name, bytes, error);
}

bool store_is_overdrawn(const struct store *store)
{
    store = store->whole ? store->whole : store;
    return store->live_bytes > store->max_bytes;
}

struct slot *store_claim(struct store *store, const char *name, int64_t bytes)
{
    struct slot *slot = find_slot(store, name);
    if (!slot)
        slot = add_slot(store, name);
    if (!slot)
        return NULL;
    slot->claimed = true;
    slot->promised_bytes = max_i64(bytes - resident_bytes(slot->resident), 0);
    for (struct store *each = store; each; each = each->whole) {
        each->promised_bytes += slot->promised_bytes;
        each->promised_tensors += !slot->resident;
    }
    return slot;
}

void store_bind(struct store *store, struct slot *slot, struct resident *resident)
{
    struct resident *old = slot->resident;
    for (struct store *each = store; each; each = each->whole) {
        each->promised_bytes -= slot->promised_bytes;
        each->promised_tensors -= !old;
        each->bound_bytes += resident_bytes(resident) - resident_bytes(old);
        each->bound_tensors += (resident != NULL) - (old != NULL);
    }
    slot->claimed = false;
    slot->resident = resident ? resident_ref(resident) : NULL;
    resident_unref(old);
    if (!resident) {
        tdelete(slot, &store->slots, compare_slots);
        free(slot);
    }
}

void store_unclaim(struct store *store, struct slot *slot)
{
    store_bind(store, slot, slot->resident);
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
