#include "daemon/state/service.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <uv.h>

#include "daemon/base/defaults.h"
#include "engine/base/arith.h"
#include "engine/base/clock.h"
#include "engine/base/thread_pool.h"

#define RESERVE_BYTES (INT64_C(256) << 10)
/* This part of memory is for small requests alone. */
#define HEADROOM_DIVISOR 32

/* Versions and leases count on from a random number, so that no two daemons give out the same. It
 * leaves them below 2^53, where JSON's numbers are exact. */
static void name_instance(struct service *service)
{
    uint64_t number = 0;
    if (uv_random(NULL, NULL, &number, sizeof number, 0, NULL) != 0)
        number = (uint64_t)service->started_ns;
    (void)snprintf(service->instance, sizeof service->instance, "%016" PRIx64, number);
    service->store.last_number = (int64_t)(number >> 12);
}

static void open_account(struct service *service, const struct options *options, int64_t host_bytes)
{
    const bool on_host = computes_on_host(engine_info(service->engine));
    const int threads = on_host ? engine_threads(options, usable_processors(), host_bytes) : 0;
    const int64_t headroom = host_bytes / HEADROOM_DIVISOR;
    service->memory =
        (struct memory){.limit = accountable_bytes(options, threads, host_bytes) - headroom,
                        .headroom = headroom,
                        .holds_tensors = on_host,
                        .store = &service->store,
                        .region_bytes = &service->sharing.bytes,
                        .input = &service->input,
                        .output = &service->output};
    memory_init(&service->memory);
}

void service_init(struct service *service, struct engine *engine, const struct options *options,
                  void (*notify)(struct service *service))
{
    struct options settled = *options;
    const int64_t host_bytes = host_memory_bytes(options);
    defaults_apply(&settled, engine_info(engine), host_bytes);
    *service = (struct service){
        .engine = engine, .limits = settled.limits, .started_ns = clock_ns(), .notify = notify};
    TAILQ_INIT(&service->contenders);
    store_init(&service->store, engine, settled.max_resident, settled.limits.max_tensors);
    name_instance(service);
    service->sharing = (struct sharing){.engine = engine,
                                        .memory = &service->memory,
                                        .max_bytes = settled.max_shared,
                                        .max_count = MAX_MAPPED_REGIONS,
                                        .max_per_connection = settled.limits.max_regions};
    tenants_init(&service->tenants, &settled.tenants, &service->store, &service->sharing,
                 &service->memory.once_bytes);

    service->crowded_timeout_ms = settled.crowded_timeout_ms;
    service->linger_ns = LINGER_NS;
    budget_init(&service->input, settled.max_buffered, RESERVE_BYTES);
    budget_init(&service->output, settled.max_buffered, RESERVE_BYTES);
    open_account(service, &settled, host_bytes);
}

void service_fini(struct service *service)
{
    tenants_fini(&service->tenants);
    store_fini(&service->store);
    const struct memory *memory = &service->memory;
    assert(memory->once_bytes == 0 && memory->padding_bytes == 0 && memory->waiting_bytes == 0);
}

void service_hello(const struct service *service, const struct tenant *tenant, enum op served,
                   struct reply *reply)
{
    const struct engine_info *info = engine_info(service->engine);
    const struct counter rates[RATE_COUNT] = {
        {"f64", info->rates[RATE_F64]},   {"f64_ieee", info->rates[RATE_F64_IEEE]},
        {"f32", info->rates[RATE_F32]},   {"f32_ieee", info->rates[RATE_F32_IEEE]},
        {"tf32", info->rates[RATE_TF32]}, {"half", info->rates[RATE_HALF]},
        {"fp8", info->rates[RATE_FP8]},   {"int8", info->rates[RATE_INT8]},
    };
    const struct hello hello = {.version = PACKAGE_VERSION,
                                .instance = service->instance,
                                .backend = info->backend,
                                .device_name = info->device_name,
                                .device_memory_bytes = info->memory_bytes,
                                .rates = rates,
                                .rate_count = rates->value ? RATE_COUNT : 0,
                                .limits = &service->limits,
                                .max_resident = service->store.max_bytes,
                                .max_shared = service->sharing.max_bytes,
                                .tenant_resident = tenant->store.max_bytes,
                                .tenant_tensors = tenant->store.max_tensors,
                                .tenant_shared = tenant->sharing.max_bytes,
                                .max_once = tenant->memos.max_bytes,
                                .once_ms = service->tenants.options.once_ms,
                                .served = served,
                                .saves = service->saver != NULL,
                                .solves = info->supports[OPERATION_LAPACK]};
    reply_hello(reply, &hello);
}

void service_stats(const struct service *service, const struct tenant *tenant,
                   int64_t own_input_bytes, int64_t own_output_bytes, struct reply *reply)
{
    const struct totals *totals = &service->totals;
    const struct pack_cache_stats copies = engine_pack_cache_stats(service->engine);
    const struct counter counters[] = {
        {"uptime_ms", (clock_ns() - service->started_ns) / NS_PER_MS},
        {"requests", totals->requests},
        {"errors", totals->errors},
        {"repeats", totals->repeats},
        {"gemms", totals->gemms},
        {"flops", totals->flops},
        {"replays", totals->replays},
        {"resident_tensors", tenant->store.bound_tensors},
        {"resident_bytes", tenant->store.bound_bytes},
        {"repacked_bytes", copies.bytes},
        {"repacks", copies.made},
        {"regions", tenant->sharing.count},
        {"shared_bytes", tenant->sharing.bytes},
        {"pending_requests", service->job_count - 1},
        {"input_bytes", service->input.held - own_input_bytes},
        {"reply_bytes", service->output.held - own_output_bytes},
        {"connections", service->session_count},
        {"connections_total", totals->sessions},
        {"connections_broken", totals->broken},
        {"connections_refused", totals->refused},
        {"connections_stalled", totals->stalled},
    };
    reply_counters(reply, counters, COUNT_OF(counters));
}

bool service_list(const struct tenant *tenant, struct reply *reply)
{
    const size_t count = (size_t)tenant->store.bound_tensors;
    struct listing *tensors = calloc(count + 1, sizeof *tensors);
    if (!tensors)
        return false;
    store_list(&tenant->store, tensors);
    reply_list(reply, tensors, count);
    free(tensors);
    return true;
}
