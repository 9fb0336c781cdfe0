/* Which BLAS each calling module has, remembered until something is unloaded. Any thread. */
#ifndef CLIENT_BLAS_BINDING_H
#define CLIENT_BLAS_BINDING_H

#include "client/blas/call.h"

/* Of a module's integers. Where it is unknown they can be read as narrow, but not written. */
enum width {
    WIDTH_UNKNOWN,
    WIDTH_NARROW,
    WIDTH_WIDE
};

struct binding {
    void *function; /* the routine in the module's own BLAS, or NULL */
    enum width width;
};

/* For a call of ROUTINE that returns to CALLER. After a module's first call it takes no lock. */
struct binding binding_of(struct routine *routine, const void *caller);

#endif
