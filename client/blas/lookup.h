/* Finding symbols in what the program has loaded. Any thread; errno is kept. */
#ifndef CLIENT_BLAS_LOOKUP_H
#define CLIENT_BLAS_LOOKUP_H

#include "client/blas/call.h"

/* The function that CALL would have reached without this library, or NULL. Its object then stays
 * loaded. */
void *lookup_local(const struct call *call);

/* SYMBOL among those that the whole program sees, or NULL. */
void *lookup_global(const char *symbol);

bool lookup_same_object(const void *first, const void *second);

#endif
