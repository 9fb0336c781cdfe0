#include "client/blas/lookup.h"

#include <dlfcn.h>
#include <errno.h>
#include <stddef.h>

#include "client/blas/objects.h"

static const char in_this_library;

int lookup_dlclose(void *handle)
{
    return ((int (*)(void *))dlsym(RTLD_NEXT, "dlclose"))(handle);
}

static bool is_ours(const void *address)
{
    struct object ours;
    return object_at(&in_this_library, &ours) && (uintptr_t)address >= ours.begin &&
           (uintptr_t)address < ours.end;
}

/* SYMBOL in OBJECT or those that it needs, unless that is this library's own. */
static void *find_from(const struct object *object, const char *symbol)
{
    void *handle = *object->path ? dlopen(object->path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
    if (!handle)
        return NULL;
    void *function = dlsym(handle, symbol);
    lookup_dlclose(handle);
    return function && !is_ours(function) ? function : NULL;
}

/* The loader's order: the global scope as it was when OBJECT was loaded, then all that the same
 * dlopen asked for. What became global later serves only an object that has nothing else. */
static void *resolve(const struct object *object, const char *symbol)
{
    struct object root = *object, owner;
    object_to_root(&root);
    void *global = dlsym(RTLD_NEXT, symbol);
    if (global && object_at(global, &owner) && owner.index < root.index)
        return global;
    void *function = find_from(&root, symbol);
    return function ? function : global;
}

static bool is_importer(const struct object *object, const char *symbol)
{
    struct object importer;
    return object_importing(object->index, symbol, &importer) && importer.index == object->index;
}

/* A tail call or a function pointer hides the object that was bound. It is one of those that import
 * SYMBOL, so if they agree it does not matter which. */
static void resolve_importers(const char *symbol, struct definition *definition)
{
    struct object importer = {.index = -1};
    while (object_importing(importer.index + 1, symbol, &importer)) {
        void *function = resolve(&importer, symbol);
        if (!definition->function) {
            definition->function = function;
            definition->certain = function != NULL;
        } else if (function && function != definition->function) {
            definition->certain = false;
            return;
        }
    }
}

static void keep_loaded(const void *function)
{
    struct object owner;
    if (object_at(function, &owner))
        (void)dlopen(owner.path, RTLD_LAZY | RTLD_NOLOAD);
}

static void hide_errors(int saved_errno)
{
    (void)dlerror();
    errno = saved_errno;
}

void *lookup_next(const char *symbol, int *index)
{
    const int saved_errno = errno;
    void *function = NULL;
    struct object object = {.index = *index};
    while (!function && object_importing(object.index + 1, NULL, &object))
        function = find_from(&object, symbol);
    *index = object.index;
    hide_errors(saved_errno);
    return function;
}

struct definition lookup_for_caller(const char *symbol, const void *caller)
{
    const int saved_errno = errno;
    /* Generated code lies in no object. */
    struct object object = {.begin = (uintptr_t)caller, .end = (uintptr_t)caller + 1};
    const bool known = object_at(caller, &object);
    void *own = resolve(&object, symbol);
    struct definition definition = {own, true, object.begin, object.end, false};
    if (!own || !known || !is_importer(&object, symbol)) {
        definition = (struct definition){NULL, false, object.begin, object.end, true};
        resolve_importers(symbol, &definition);
        if (!definition.certain && own)
            definition.function = own;
        if (!definition.function)
            definition.function = lookup_next(symbol, &(int){-1});
    }
    if (definition.function && definition.function != find_from(&object, symbol))
        keep_loaded(definition.function);
    hide_errors(saved_errno);
    return definition;
}

void *lookup_beside(const void *function, const char *symbol)
{
    const int saved_errno = errno;
    struct object owner;
    void *found = object_at(function, &owner) ? find_from(&owner, symbol) : NULL;
    hide_errors(saved_errno);
    return found;
}

void *lookup_by_loading(const char *name, const char *symbol)
{
    const int saved_errno = errno;
    void *handle = dlopen(name, RTLD_LAZY | RTLD_LOCAL);
    void *function = handle ? dlsym(handle, symbol) : NULL;
    hide_errors(saved_errno);
    return is_ours(function) ? NULL : function;
}

void *lookup_global(const char *symbol)
{
    const int saved_errno = errno;
    void *address = dlsym(RTLD_DEFAULT, symbol);
    hide_errors(saved_errno);
    return address;
}
