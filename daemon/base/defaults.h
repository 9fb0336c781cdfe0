/* The limits that depend on the machine, chosen so that no one request can exhaust its memory or
 * keep its processors for hours. */
#ifndef DAEMON_BASE_DEFAULTS_H
#define DAEMON_BASE_DEFAULTS_H

#include "daemon/base/options.h"
#include "engine/engine.h"

/* What each connection has for the bytes that it has read and not yet used. */
#define READER_STAGING_BYTES 65536

/* What each thread of the CPU back end packs into. */
#define THREAD_WORKSPACE_BYTES (INT64_C(12) << 20)

/* That of --max-memory, or else the machine's, or the control group's if that is less. */
int64_t host_memory_bytes(const struct options *options);

/* How much of HOST_BYTES the engine may keep in idle buffers. */
int64_t idle_pool_bytes(int64_t host_bytes);

/* The CPU back end's threads: those of --threads, or as many of PROCESSORS as memory allows. */
int engine_threads(const struct options *options, int processors, int64_t host_bytes);

/* Whether the tensors of the engine that INFO describes take the host's memory. */
bool computes_on_host(const struct engine_info *info);

/* How many threads move the sockets' bytes, when the process may use so many PROCESSORS. */
int default_io_threads(const struct engine_info *info, int processors);

/* Give a value to each of OPTIONS that is OPTION_UNSET. */
void defaults_apply(struct options *options, const struct engine_info *info, int64_t host_bytes);

/* How much of HOST_BYTES is left for memory.h to hand out, after all that is set aside for the life
 * of the daemon. OPTIONS has its defaults, and THREADS is 0 with a GPU. */
int64_t accountable_bytes(const struct options *options, int threads, int64_t host_bytes);

#endif
