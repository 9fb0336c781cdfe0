/* Threads that share the copying of one call. The pool ends with the call, so that a fork or an
 * exit between calls meets no thread. */
#ifndef CLIENT_BLAS_OFFLOAD_PARALLEL_H
#define CLIENT_BLAS_OFFLOAD_PARALLEL_H

#include "engine/base/thread_pool.h"

/* As many threads as copying BYTES repays and as can be had. NULL stands for the caller's alone. */
struct thread_pool *parallel_pool_new(int64_t bytes);

/* Run BODY over so many LINES of about LINE_BYTES, and return when all are done. */
void parallel_for(struct thread_pool *pool, loop_body body, const void *context, int64_t lines,
                  int64_t line_bytes);

#endif
