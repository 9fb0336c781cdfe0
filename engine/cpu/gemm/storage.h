/* The CPU's "device" memory, which is the heap. Any thread may make any call. */
#ifndef ENGINE_CPU_GEMM_STORAGE_H
#define ENGINE_CPU_GEMM_STORAGE_H

#include "engine/runtime/buffer.h"

/* BYTES that start on a cache line, for the caller to free. NULL when memory has run out. */
char *storage_new(int64_t bytes);

/* A device buffer's storage; NULL if it has never been written. */
char *storage_find(struct buffer *buffer);
/* The same, but made if need be. NULL when memory has run out. */
char *storage_obtain(struct buffer *buffer);

#endif
