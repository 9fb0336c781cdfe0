/* Steps of OPERATION_LAPACK, by the system's LAPACK. Any thread may make any call. */
#ifndef ENGINE_CPU_LAPACK_H
#define ENGINE_CPU_LAPACK_H

#include "engine/runtime/solver.h"

/* The library's usual name. */
#define SYSTEM_LAPACK "liblapack.so.3"

/* For solver_run, which needs no context. */
extern const struct solver_methods cpu_lapack;

/* The workspace that OPERATION takes, as a request or as a step. */
int64_t cpu_lapack_bytes(const struct operation *operation);

#endif
