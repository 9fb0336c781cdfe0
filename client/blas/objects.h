/* The dynamic loader's list of ELF objects, in the order of their loading. Any thread. */
#ifndef CLIENT_BLAS_OBJECTS_H
#define CLIENT_BLAS_OBJECTS_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

/* A copy, so the object may be gone by the time it is used. */
struct object {
    int index;
    uintptr_t begin, end;
    char path[PATH_MAX]; /* empty for the program */
};

/* These set *OBJECT, or leave it and return false. */
bool object_at(const void *address, struct object *object);

/* The first from index FROM on that has a relocation against SYMBOL, or any if that is NULL. */
bool object_importing(int from, const char *symbol, struct object *object);

/* Replace *OBJECT with the one that the program, a preload or a dlopen named, and so loaded it. */
void object_to_root(struct object *object);

/* How many objects have ever been loaded. Never 0. */
uint64_t object_loads(void);

#endif
