/* Finding symbols as the dynamic loader would without this library. Any thread; errno is kept. */
#ifndef CLIENT_BLAS_LOOKUP_H
#define CLIENT_BLAS_LOOKUP_H

#include <stdbool.h>
#include <stdint.h>

struct definition {
    void *function; /* or NULL */
    bool certain;   /* that the call would have reached FUNCTION */

    uintptr_t begin, end; /* the code for which the same holds */
    bool may_change;      /* when more is loaded */
};

/* What a call of SYMBOL that returns to CALLER would have reached. The function stays loaded for as
 * long as the caller does. */
struct definition lookup_for_caller(const char *symbol, const void *caller);

/* SYMBOL as the next loaded object after *INDEX has it, or NULL. *INDEX starts at -1. */
void *lookup_next(const char *symbol, int *index);

/* SYMBOL in the object that holds FUNCTION or in those that it needs, or NULL. */
void *lookup_beside(const void *function, const char *symbol);

/* SYMBOL in the library NAME, which this loads for good, or NULL. */
void *lookup_by_loading(const char *name, const char *symbol);

/* SYMBOL among those that the whole program sees, or NULL. */
void *lookup_global(const char *symbol);

/* The dlclose that this library's own hides. */
int lookup_dlclose(void *handle);

#endif
