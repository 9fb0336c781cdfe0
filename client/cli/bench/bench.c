/* `gemmctl bench`: threads that each repeat one blocking product, and the report of what they saw.
 */
#include <inttypes.h>
#include <jansson.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "client/cli/bench/caller.h"
#include "client/cli/bench/histogram.h"
#include "client/cli/link.h"
#include "engine/base/arith.h"
#include "engine/base/clock.h"
#include "proto/wire/text.h"

#define LONGEST_NAP_NS 50000000

struct bench_thread {
    struct caller caller;
    pthread_t thread;
    int64_t start_ns, end_ns; /* no call but one that is due at the start begins after the end */
    double first_due_ns, period_ns; /* from the start; zeros unless there is a rate */
    struct histogram latency;
};

struct bench_run {
    struct bench_options options;
    struct bench_thread *workers;
    char b_name[64];
    char backend[64], kernel[128];
    bool shared;
    double seconds;
    struct histogram latency;
};

static const struct {
    const char *name;
    double percent;
} percentiles[] = {{"min", 0}, {"p50", 50}, {"p90", 90}, {"p99", 99}, {"p999", 99.9}, {"max", 100}};

/* Set by a signal, or by a worker that has failed. */
static atomic_bool stopping;

static void stop(int number)
{
    (void)number;
    stopping = true;
}

/* The first signal ends the run in good order, with the figures so far. A second one kills. */
static void prepare_process(void)
{
    const struct sigaction action = {.sa_handler = stop, .sa_flags = SA_RESETHAND | SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    struct rlimit descriptors;
    if (getrlimit(RLIMIT_NOFILE, &descriptors) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){descriptors.rlim_max, descriptors.rlim_max});
}

static bool fits_memory(const struct bench_options *options)
{
    const int64_t needed_bytes = caller_total_bytes(options);
    const int64_t memory_bytes = (int64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    if (needed_bytes > memory_bytes)
        complain("--shape and --concurrency need %" PRId64 " MiB but this machine has %" PRId64,
                 needed_bytes >> 20, memory_bytes >> 20);
    return needed_bytes <= memory_bytes;
}

/* Copy the text at KEY, and free REPLY. */
static void keep_text(char *out, size_t size, struct gemmd_value *reply, const char *key)
{
    const char *text = gemmd_value_text(reply, key, "unknown");
    text_quote(out, size, text, strlen(text));
    gemmd_value_free(reply);
}

/* Connect every worker and check its first product, which is not timed. */
static bool warm_up(struct bench_run *run)
{
    (void)snprintf(run->b_name, sizeof run->b_name, "gemmctl-bench-%d-%" PRIx64, (int)getpid(),
                   (uint64_t)clock_ns());
    run->shared = true;
    struct gemmd_value *reply = NULL;
    for (int64_t i = 0; i < run->options.concurrency; i++) {
        struct caller *caller = &run->workers[i].caller;
        if (stopping) {
            complain("interrupted before anything was measured");
            return false;
        }
        if (!caller_init(caller, &run->options, i, run->options.resident ? run->b_name : NULL) ||
            !caller_multiply(caller, &reply))
            return false;
        keep_text(run->kernel, sizeof run->kernel, reply, "kernel");
        if (!caller_verify(caller))
            return false;
        run->shared = run->shared && caller->shared;
    }
    (void)gemmd_hello(run->workers[0].caller.client, &reply);
    keep_text(run->backend, sizeof run->backend, reply, "backend");
    return true;
}

/* Returns the time afterwards. A signal wakes only one thread, so each looks for itself. */
static int64_t sleep_until(int64_t until_ns)
{
    int64_t now_ns;
    while ((now_ns = clock_ns()) < until_ns && !stopping)
        nanosleep(&(struct timespec){.tv_nsec = min_i64(until_ns - now_ns, LONGEST_NAP_NS)}, NULL);
    return now_ns;
}

/* At a fixed rate, a call that had to wait for the one before it is timed from when it was due. */
static void *work(void *argument)
{
    struct bench_thread *worker = argument;
    int64_t now_ns = clock_ns();
    for (double offset_ns = worker->first_due_ns;; offset_ns += worker->period_ns) {
        const int64_t due_ns =
            worker->period_ns > 0 ? worker->start_ns + (int64_t)offset_ns : now_ns;
        const int64_t from_ns =
            due_ns <= now_ns ? due_ns : sleep_until(min_i64(due_ns, worker->end_ns));
        const bool is_first = offset_ns == 0 && worker->latency.count == 0;
        if (!is_first && (stopping || max_i64(from_ns, now_ns) >= worker->end_ns))
            return NULL;
        if (!caller_multiply(&worker->caller, NULL))
            stopping = true;
        now_ns = clock_ns();
        histogram_add(&worker->latency, now_ns - from_ns);
    }
}

static bool measure(struct bench_run *run)
{
    const int64_t start_ns = clock_ns();
    int64_t started = 0;
    for (; started < run->options.concurrency; started++) {
        struct bench_thread *worker = &run->workers[started];
        const double interval_ns = run->options.rate > 0 ? 1e9 / run->options.rate : 0;
        worker->first_due_ns = interval_ns * (double)started;
        worker->period_ns = interval_ns * (double)run->options.concurrency;
        worker->start_ns = start_ns;
        worker->end_ns = start_ns + (int64_t)(run->options.seconds * 1e9);
        const int number = pthread_create(&worker->thread, NULL, work, worker);
        if (number) {
            complain("cannot start thread %" PRId64 ": %s", started + 1, strerror(number));
            stopping = true;
            break;
        }
    }
    for (int64_t i = 0; i < started; i++)
        pthread_join(run->workers[i].thread, NULL);
    run->seconds = (double)(clock_ns() - start_ns) / 1e9;
    for (int64_t i = 0; i < started; i++) {
        struct bench_thread *worker = &run->workers[i];
        if (worker->caller.error.status != STATUS_OK ||
            (worker->latency.count > 0 && !caller_verify(&worker->caller)))
            return false;
        histogram_merge(&run->latency, &worker->latency);
    }
    return started == run->options.concurrency;
}

static double calls_per_second(const struct bench_run *run)
{
    return (double)run->latency.count / run->seconds;
}

static double tflops(const struct bench_run *run)
{
    const struct bench_options *options = &run->options;
    const double per_term = dtype_is_complex(options->dtype) ? 8e-12 : 2e-12;
    return per_term * (double)(options->m * options->n) * (double)options->k *
           calls_per_second(run);
}

static double latency_us(const struct bench_run *run, size_t index)
{
    return histogram_percentile_ns(&run->latency, percentiles[index].percent) / 1e3;
}

static bool print_text(const struct bench_run *run)
{
    const struct bench_options *options = &run->options;
    printf("product      %" PRId64 "x%" PRId64 "x%" PRId64 " %s, %s%s\n", options->m, options->n,
           options->k, dtype_name(options->dtype), run->shared ? "shared memory" : "inline bytes",
           options->resident ? ", B resident" : "");
    printf("daemon       %s, kernel %s\n", run->backend, run->kernel);
    printf("concurrency  %" PRId64 "\n", options->concurrency);
    printf("calls        %" PRId64 " in %.3f s, results verified\n", run->latency.count,
           run->seconds);
    printf("rate         %.1f calls/s, %.4g TFLOP/s\n", calls_per_second(run), tflops(run));
    printf("latency, us");
    for (size_t i = 0; i < COUNT_OF(percentiles); i++)
        printf("  %s %.1f", percentiles[i].name, latency_us(run, i));
    printf("\n");
    return true;
}

static bool print_json(const struct bench_run *run)
{
    const struct bench_options *options = &run->options;
    json_t *report = json_pack(
        "{s:[III], s:s, s:I, s:b, s:s, s:s, s:s, s:I, s:f, s:f, s:f, s:{}}", "shape",
        (json_int_t)options->m, (json_int_t)options->n, (json_int_t)options->k, "dtype",
        dtype_name(options->dtype), "concurrency", (json_int_t)options->concurrency, "resident",
        options->resident, "memory", run->shared ? "shared" : "inline", "backend", run->backend,
        "kernel", run->kernel, "calls", (json_int_t)run->latency.count, "seconds", run->seconds,
        "calls_per_s", calls_per_second(run), "tflops", tflops(run), "latency_us");
    bool done = report != NULL;
    for (size_t i = 0; i < COUNT_OF(percentiles) && done; i++)
        done = json_object_set_new(json_object_get(report, "latency_us"), percentiles[i].name,
                                   json_real(latency_us(run, i))) == 0;
    done = done && json_dumpf(report, stdout, JSON_REAL_PRECISION(6)) == 0;
    json_decref(report);
    if (done)
        printf("\n");
    else
        complain("cannot write the report as JSON");
    return done;
}

/* Callers tend to fail together, so only the first failure is told. Returns the exit status. */
static int end_workers(struct bench_run *run)
{
    int status = 0;
    for (int64_t i = 0; i < run->options.concurrency; i++) {
        struct caller *caller = &run->workers[i].caller;
        if (!status)
            status = link_report((int)caller->error.status, NULL, caller->error.message);
        caller_fini(caller);
    }
    free(run->workers);
    return status;
}

int command_bench(const struct arguments *arguments)
{
    struct bench_run run = {0};
    if (!bench_options_parse(&run.options, arguments))
        return EXIT_BAD_USAGE;
    if (!fits_memory(&run.options))
        return EXIT_FAILURE;
    run.workers = calloc((size_t)run.options.concurrency, sizeof *run.workers);
    if (!run.workers) {
        complain("out of memory");
        return EXIT_FAILURE;
    }
    prepare_process();
    const bool measured = warm_up(&run) && measure(&run);
    const int status = end_workers(&run);
    if (!measured)
        return status ? status : EXIT_FAILURE;
    return (run.options.json ? print_json(&run) : print_text(&run)) ? EXIT_SUCCESS : EXIT_FAILURE;
}
