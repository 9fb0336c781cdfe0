#include "daemon/monitor/metrics.h"

#include <inttypes.h>
#include <uv.h>

#define SECONDS_PER_US 1e-6
#define MERGE_BOUNDS 7 /* 1 to 64 */

static void write_heading(FILE *out, const char *name, const char *type, const char *help)
{
    (void)fprintf(out, "# HELP gemmd_%s %s\n# TYPE gemmd_%s %s\n", name, help, name, type);
}

static void write_counter(FILE *out, const char *name, int64_t value, const char *help)
{
    write_heading(out, name, "counter", help);
    (void)fprintf(out, "gemmd_%s %" PRId64 "\n", name, value);
}

static void write_gauge(FILE *out, const char *name, int64_t value, const char *help)
{
    write_heading(out, name, "gauge", help);
    (void)fprintf(out, "gemmd_%s %" PRId64 "\n", name, value);
}

/* Shows the first BOUNDS buckets, and a unit as SCALE. */
static void write_histogram(FILE *out, const char *name, const struct doubling_histogram *histogram,
                            int bounds, double scale, const char *help)
{
    write_heading(out, name, "histogram", help);
    int64_t count = 0;
    for (int i = 0; i < DOUBLING_BUCKETS; i++) {
        count += histogram->buckets[i];
        if (i < bounds)
            (void)fprintf(out, "gemmd_%s_bucket{le=\"%.9g\"} %" PRId64 "\n", name,
                          (double)(1 << i) * scale, count);
    }
    (void)fprintf(out, "gemmd_%s_bucket{le=\"+Inf\"} %" PRId64 "\n", name, count);
    (void)fprintf(out, "gemmd_%s_sum %.15g\n", name, histogram->sum * scale);
    (void)fprintf(out, "gemmd_%s_count %" PRId64 "\n", name, count);
}

/* Zeros are written too, since a rate misses the first event of a series that appears with it. */
static void write_requests(FILE *out, const struct totals *totals)
{
    write_heading(out, "requests_total", "counter", "Requests answered.");
    for (int op = 0; op <= OP_COUNT; op++)
        for (enum status status = 0; status < STATUS_COUNT; status++)
            (void)fprintf(out, "gemmd_requests_total{op=\"%s\",outcome=\"%s\"} %" PRId64 "\n",
                          op == OP_COUNT ? "unknown" : op_names[op], status_name(status),
                          totals->answers[op][status]);
}

static void write_work(FILE *out, const struct service *service)
{
    const struct totals *totals = &service->totals;
    write_requests(out, totals);
    write_gauge(out, "pending_requests", service->job_count, "Requests waiting or running.");
    write_histogram(out, "queue_seconds", &totals->queue_us, DOUBLING_BUCKETS - 1, SECONDS_PER_US,
                    "Time that products waited in the engine.");
    write_histogram(out, "compute_seconds", &totals->compute_us, DOUBLING_BUCKETS - 1,
                    SECONDS_PER_US, "Time that products ran.");
    write_histogram(out, "merge_size", &totals->merged, MERGE_BOUNDS, 1,
                    "For each product, how many shared its launch.");
    write_counter(out, "flops_total", totals->flops, "The sum of 2*batch*m*n*k.");
}

static void write_traffic(FILE *out, const struct service *service)
{
    const struct totals *totals = &service->totals;
    write_counter(out, "received_bytes_total", totals->received_bytes,
                  "Bytes read from clients' sockets.");
    write_counter(out, "sent_bytes_total", totals->sent_bytes, "Bytes handed to clients' sockets.");
    write_gauge(out, "open_connections", service->session_count, "Connections now.");
    write_counter(out, "connections_total", totals->sessions, "Connections accepted.");
    write_counter(out, "broken_connections_total", totals->broken,
                  "Connections closed for broken framing.");
    write_counter(out, "stalled_connections_total", totals->stalled,
                  "Connections closed for a stalled transfer.");
    write_counter(out, "refused_connections_total", totals->refused,
                  "Connections that there was no room for.");
}

static void write_memory(FILE *out, const struct service *service)
{
    const struct store *store = &service->store;
    write_gauge(out, "resident_tensors", store->bound_tensors, "Tensors that have a name.");
    write_gauge(out, "resident_bytes", store->bound_bytes, "Size of the resident tensors.");
    write_gauge(out, "resident_limit_bytes", store->max_bytes, "Limit on resident tensors.");
    write_gauge(out, "repacked_bytes", engine_pack_cache_stats(service->engine).bytes,
                "Size of the repacked copies of resident tensors.");
    write_gauge(out, "shared_bytes", service->sharing.bytes, "Clients' memory that is mapped.");
    write_gauge(out, "input_bytes", service->input.held, "Held of the budget for requests.");
    write_gauge(out, "reply_bytes", service->output.held, "Held of the budget for replies.");
    write_gauge(out, "buffered_limit_bytes", service->input.limit, "Size of each budget.");
    size_t process_bytes = 0;
    if (uv_resident_set_memory(&process_bytes) == 0)
        write_gauge(out, "process_memory_bytes", (int64_t)process_bytes,
                    "Resident set size of the daemon.");
}

void metrics_write(const struct service *service, FILE *out)
{
    write_heading(out, "info", "gauge", "The version and the back end.");
    (void)fprintf(out, "gemmd_info{version=\"%s\",backend=\"%s\"} 1\n", PACKAGE_VERSION,
                  engine_info(service->engine)->backend);
    write_work(out, service);
    write_traffic(out, service);
    write_memory(out, service);
}
