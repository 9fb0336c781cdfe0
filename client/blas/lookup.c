#include "client/blas/lookup.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>

static const char in_this_library;

bool lookup_same_object(const void *first, const void *second)
{
    Dl_info a, b;
    return dladdr(first, &a) && dladdr(second, &b) && a.dli_fbase == b.dli_fbase;
}

/* SYMBOL in the loaded object PATH or those that it needs, unless that is this library's own. */
static void *find_from(const char *path, const char *symbol)
{
    void *object = *path ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    if (!object)
        return NULL;
    void *function = dlsym(object, symbol);
    dlclose(object);
    return function && !lookup_same_object(function, &in_this_library) ? function : NULL;
}

struct visit {
    int skip;
    unsigned long long loads;
    char path[PATH_MAX];
};

/* It only takes notes, because dlopen can deadlock inside dl_iterate_phdr. */
static int note_object(struct dl_phdr_info *object, size_t size, void *context)
{
    (void)size;
    struct visit *visit = context;
    if (visit->skip-- > 0)
        return 0;
    visit->loads = object->dlpi_adds;
    (void)snprintf(visit->path, sizeof visit->path, "%s", object->dlpi_name);
    return 1;
}

static bool visit_object(int index, struct visit *visit)
{
    visit->skip = index;
    return dl_iterate_phdr(note_object, visit) != 0;
}

/* The loader's own order: the global scope, then what the caller's object needs, which is all that
 * a module opened with RTLD_LOCAL has. A tail call hides the caller, so every object comes last. */
static void *find(const struct call *call)
{
    const char *symbol = call->routine->symbol;
    void *function = dlsym(RTLD_NEXT, symbol);
    Dl_info caller;
    if (!function && dladdr(call->caller, &caller))
        function = find_from(caller.dli_fname, symbol);
    struct visit visit;
    for (int index = 0; !function && visit_object(index, &visit); index++)
        function = find_from(visit.path, symbol);
    return function;
}

static void keep_loaded(const void *function)
{
    Dl_info owner;
    if (dladdr(function, &owner))
        (void)dlopen(owner.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
}

/* A search that failed is repeated only when more has been loaded. */
static void *search(const struct call *call)
{
    struct routine *routine = call->routine;
    struct visit first;
    if (!visit_object(0, &first) || first.loads == routine->missed_at)
        return NULL;
    const int saved_errno = errno;
    void *function = find(call);
    if (function) {
        keep_loaded(function);
        routine->local = function;
    } else {
        routine->missed_at = first.loads;
    }
    (void)dlerror();
    errno = saved_errno;
    return function;
}

void *lookup_local(const struct call *call)
{
    void *function = call->routine->local;
    return function ? function : search(call);
}

void *lookup_global(const char *symbol)
{
    const int saved_errno = errno;
    void *address = dlsym(RTLD_DEFAULT, symbol);
    (void)dlerror();
    errno = saved_errno;
    return address;
}
