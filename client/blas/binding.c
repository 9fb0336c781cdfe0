#include "client/blas/binding.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdlib.h>

#include "client/blas/lookup.h"
#include "client/blas/objects.h"
#include "client/gemmd.h"

#define BEING_WRITTEN UINT64_MAX

/* An entry is never freed, and is rewritten only for a later generation. So what a reader finds
 * between two looks at the same generation is whole. */
struct binding_entry {
    struct binding_entry *next;
    _Atomic uint64_t generation;
    _Atomic uintptr_t begin, end;
    _Atomic uint64_t loads; /* unless 0, it holds only while this is object_loads() */
    _Atomic(void *) function;
    _Atomic(enum width) width;
};

static _Atomic uint64_t generation;

/* Another module may come to lie where this one was. Its destructors may still multiply. */
GEMMD_API int dlclose(void *handle)
{
    generation++;
    const int result = lookup_dlclose(handle);
    generation++;
    return result;
}

/* Some builds with 64-bit integers keep the usual names. To them this count is negative, so they
 * copy nothing, while the others read its low half and copy one element. */
static enum width probe_width(const struct routine *routine, const void *function)
{
    typedef void fortran_copy(const long *, const double *, const long *, double *, const long *);
    typedef void c_copy(long, const double *, long, double *, long);
    void *copy = lookup_beside(function, routine->copy);
    if (!copy)
        return WIDTH_UNKNOWN;
    const long count = (long)(1 - (INT64_C(1) << 32)), step = 1;
    const double from = 1;
    double to = 0;
    if (routine->cblas)
        ((c_copy *)copy)(count, &from, step, &to, step);
    else
        ((fortran_copy *)copy)(&count, &from, &step, &to, &step);
    return to == 0 ? WIDTH_WIDE : WIDTH_NARROW;
}

/* The width that every loaded definition of ROUTINE has, whichever a call was meant for. */
static enum width common_width(const struct routine *routine)
{
    int index = -1;
    const void *function = lookup_next(routine->symbol, &index);
    const enum width width = probe_width(routine, function);
    while ((function = lookup_next(routine->symbol, &index))) {
        if (probe_width(routine, function) != width)
            return WIDTH_UNKNOWN;
    }
    return width;
}

/* An entry from before generation NOW or else a new one, marked BEING_WRITTEN. NULL without memory.
 */
static struct binding_entry *claim_entry(struct routine *routine, uint64_t now)
{
    struct binding_entry *entry;
    for (entry = routine->bindings; entry; entry = entry->next) {
        uint64_t seen = entry->generation;
        if (seen < now && atomic_compare_exchange_strong(&entry->generation, &seen, BEING_WRITTEN))
            return entry;
    }
    const int saved_errno = errno;
    entry = calloc(1, sizeof *entry);
    errno = saved_errno;
    if (!entry)
        return NULL;
    entry->generation = BEING_WRITTEN;
    while (!atomic_compare_exchange_weak(&routine->bindings, &entry->next, entry))
        continue;
    return entry;
}

/* Integers that are read as narrow are passed on as wide, which suits every BLAS. So a function
 * that is only the likeliest still gives the right result, whatever is loaded later. */
__attribute__((noinline)) static struct binding bind(struct routine *routine, const void *caller)
{
    const uint64_t now = generation, loads = object_loads();
    struct definition found = lookup_for_caller(routine->symbol, caller);
    /* A program that looks whether it has LAPACK finds this library's names. */
    if (!found.function && routine->is_lapack)
        found.function = lookup_by_loading("liblapack.so.3", routine->symbol);
    struct binding binding = {found.function, routine->wide ? WIDTH_WIDE : WIDTH_UNKNOWN};
    if (!routine->wide && found.certain)
        binding.width = probe_width(routine, found.function);
    else if (!routine->wide && routine->is_lapack)
        binding.width = common_width(routine);
    const bool width_matters =
        !routine->wide && (binding.width == WIDTH_WIDE || routine->is_lapack);
    struct binding_entry *entry = claim_entry(routine, now);
    if (entry) {
        entry->begin = found.begin;
        entry->end = found.end;
        entry->loads = found.may_change && (!found.function || width_matters) ? loads : 0;
        entry->function = binding.function;
        entry->width = binding.width;
        entry->generation = now;
    }
    return binding;
}

struct binding binding_of(struct routine *routine, const void *caller)
{
    const uint64_t now = generation;
    const uintptr_t address = (uintptr_t)caller;
    for (const struct binding_entry *entry = routine->bindings; entry; entry = entry->next) {
        if (entry->generation != now || address < entry->begin || address >= entry->end)
            continue;
        const struct binding binding = {entry->function, entry->width};
        const uint64_t loads = entry->loads;
        if (entry->generation == now && (loads == 0 || loads == object_loads()))
            return binding;
        if (loads != 0)
            generation++;
        break;
    }
    return bind(routine, caller);
}
