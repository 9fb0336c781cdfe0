#include "daemon/base/defaults.h"

#include <string.h>
#include <uv.h>

#include "engine/base/arith.h"

#define MOST_BUFFERED_BYTES (INT64_C(8) << 30)
#define MOST_IDLE_BYTES (INT64_C(2) << 30)
#define MOST_ONCE_BYTES (INT64_C(64) << 20)
#define MOST_IO_THREADS 4
/* Besides its threads, the CPU back end has one for each long product that it runs at once. */
/* Two cubes of 16384, which take a small machine a few minutes. */
#define CPU_MAX_FLOPS (INT64_C(1) << 44)
/* Its eigenvectors take as long, and that work cannot be stopped. */
#define CPU_MAX_LAPACK (INT64_C(1) << 24)

int64_t host_memory_bytes(const struct options *options)
{
    if (options->max_memory > 0)
        return options->max_memory;
    const uint64_t total = uv_get_total_memory();
    const uint64_t allowed = uv_get_constrained_memory();
    return (int64_t)(allowed != 0 && allowed < total ? allowed : total);
}

int64_t idle_pool_bytes(int64_t host_bytes)
{
    return min_i64(host_bytes / 16, MOST_IDLE_BYTES);
}

static int64_t workspaces_bytes(int threads)
{
    return (threads + 1) * THREAD_WORKSPACE_BYTES;
}

/* With this share, two thirds of memory stay for a full store and a new value of all of it. */
int engine_threads(const struct options *options, int processors, int64_t host_bytes)
{
    if (options->threads > 0)
        return (int)options->threads;
    int threads = processors;
    while (threads > 1 && workspaces_bytes(threads) > host_bytes / 32 * 3)
        threads--;
    return threads;
}

bool computes_on_host(const struct engine_info *info)
{
    return strcmp(info->backend, "cpu") == 0;
}

/* The rest are for clients on the same machine. The CPU back end needs them all. */
int default_io_threads(const struct engine_info *info, int processors)
{
    return computes_on_host(info) ? 1 : (int)min_i64(max_i64(processors / 4, 1), MOST_IO_THREADS);
}

static void settle(int64_t *option, int64_t value)
{
    if (*option == OPTION_UNSET)
        *option = value;
}

void defaults_apply(struct options *options, const struct engine_info *info, int64_t host_bytes)
{
    const struct limits most = LIMITS_DEFAULT;
    struct limits *limits = &options->limits;
    settle(&limits->max_message, min_i64(host_bytes / 4, most.max_message));
    settle(&limits->max_reply, min_i64(host_bytes / 4, most.max_reply));
    settle(&limits->max_connections,
           min_i64(host_bytes / 16 / READER_STAGING_BYTES, most.max_connections));
    if (options->tenants.max_once == OPTION_UNSET)
        options->tenants.all_once = host_bytes / 32;
    settle(&options->tenants.max_once, MOST_ONCE_BYTES);
    settle(&options->max_shared, host_bytes / 4);
    settle(&options->max_buffered, min_i64(host_bytes / 8, MOST_BUFFERED_BYTES));

    /* A GPU refuses memory that it lacks. Linux promises it, and kills the process later. */
    const bool on_host = computes_on_host(info);
    settle(&options->max_resident, on_host ? host_bytes / 3 : info->memory_bytes / 4 * 3);
    settle(&limits->max_random, on_host ? host_bytes / 6 : info->memory_bytes);
    settle(&limits->max_flops, on_host ? CPU_MAX_FLOPS : most.max_flops);
    settle(&limits->max_lapack, on_host ? CPU_MAX_LAPACK : most.max_lapack);
}

int64_t accountable_bytes(const struct options *options, int threads, int64_t host_bytes)
{
    const int64_t program_bytes =
        host_bytes / 16; /* with what its allocators have yet to give back */
    const int64_t staging_bytes =
        min_i64(options->limits.max_connections * READER_STAGING_BYTES, host_bytes / 16);
    /* Workspaces take memory only as far as products fill them, so a flag may ask for too many. */
    return host_bytes - program_bytes - staging_bytes - idle_pool_bytes(host_bytes) -
           min_i64(workspaces_bytes(threads), host_bytes / 2);
}
