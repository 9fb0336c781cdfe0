#include "bench/service/workers.h"

#include <assert.h>
#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench/report.h"
#include "engine/base/arith.h"
#include "engine/base/clock.h"
#include "proto/limits.h"

#define MAX_CALLERS 128
#define MAX_SAMPLES (1 << 18)
#define MIN_SAMPLES 5
#define PERIODS 5
#define ROUNDS 7
#define TURN_MS 150
#define SETTLE_MS 75 /* for one load's queues to drain, and the next one's to fill */
#define WARM_CALLS 2
#define WARM_MS 200
#define OPEN_LIMIT_MS 15000 /* a dozen CUDA contexts take seconds to make */
#define CALL_LIMIT_MS 5000

/* Each process counts on a cache line of its own. */
struct worker {
    _Alignas(64) atomic_long calls;
    atomic_int opened, correct; /* threads */
    atomic_bool finished;
    pid_t pid; /* 0 once it is reaped */
};

/* Mapped in all the processes. */
struct workers {
    struct worker each[MAX_CALLERS];
    const struct load *load;
    atomic_bool calling, timing, stopping, first_checked;
    bool failed;
    int count, threads; /* processes, and the threads of each */
    pthread_barrier_t barrier;
    double terms[MAX_CALLERS]; /* of caller_sum */
    double interval_us;
    char kernel[KERNEL_NAME_BYTES];
    atomic_int sample_count;
    double samples_us[MAX_SAMPLES];
};

/* Which caller a thread is. */
static _Thread_local struct seat {
    struct workers *workers;
    int index;
} own;

void sleep_ms(int duration_ms)
{
    usleep((useconds_t)duration_ms * 1000);
}

void caller_fail(const char *what, const char *why)
{
    fprintf(stderr, "bench-service: %s: %s\n", what, why);
    _exit(EXIT_FAILURE);
}

static void *map(size_t bytes, int sharing)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        caller_fail("mmap", strerror(errno));
    return memory;
}

void *caller_memory(size_t bytes)
{
    void *memory = map(bytes, MAP_PRIVATE);
    (void)madvise(memory, bytes, MADV_HUGEPAGE);
    return memory;
}

double caller_sum(double value)
{
    struct workers *workers = own.workers;
    workers->terms[own.index] = value;
    pthread_barrier_wait(&workers->barrier);
    double sum = 0;
    for (int i = 0; i < workers->count * workers->threads; i++)
        sum += workers->terms[i];
    pthread_barrier_wait(&workers->barrier);
    return sum;
}

static void *work(void *seat)
{
    own = *(struct seat *)seat;
    struct workers *workers = own.workers;
    const struct load *load = workers->load;
    const int index = own.index;
    struct worker *worker = &workers->each[index / workers->threads];
    load->caller->open(load, index);
    worker->opened++;
    while (!(index == 0 ? workers->stopping : workers->first_checked)) {
        if (!workers->calling) {
            sleep_ms(1);
            continue;
        }
        const bool sampled = index == 0 && workers->timing && workers->sample_count < MAX_SAMPLES;
        const int64_t start = clock_ns();
        load->caller->call();
        if (sampled)
            workers->samples_us[workers->sample_count++] = (double)(clock_ns() - start) / 1e3;
        worker->calls++;
    }
    char kernel[KERNEL_NAME_BYTES] = "";
    worker->correct += load->caller->finish(index == 0 ? workers->kernel : kernel);
    workers->first_checked = true;
    return NULL;
}

static _Noreturn void run_process(struct workers *workers, int process)
{
    struct seat seats[MAX_CALLERS];
    pthread_t threads[MAX_CALLERS];
    const int count = workers->threads;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (int i = 0; i < count; i++) {
        seats[i] = (struct seat){workers, process * count + i};
        const int failure = pthread_create(&threads[i], NULL, work, &seats[i]);
        if (failure)
            caller_fail("pthread_create", strerror(failure));
    }
    for (int i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    workers->each[process].finished = true;
    _exit(EXIT_SUCCESS);
}

static bool is_open(const struct workers *workers, int index)
{
    return workers->each[index].opened == workers->threads;
}

static bool is_warm(const struct workers *workers, int index)
{
    return workers->each[index].calls >= WARM_CALLS;
}

static bool is_sampled(const struct workers *workers, int index)
{
    return index > 0 || workers->sample_count >= MIN_SAMPLES;
}

static bool is_gone(const struct workers *workers, int index)
{
    return workers->each[index].pid == 0;
}

static void fail(struct workers *workers, const char *why, const char *stage)
{
    fprintf(stderr, "bench-service: a process %s while %s\n", why, stage);
    workers->failed = true;
}

/* Wait until REACHED holds for every process, unless one fails. */
static void await(struct workers *workers, bool (*reached)(const struct workers *, int),
                  int limit_ms, const char *stage)
{
    const int64_t deadline = clock_ns() + (int64_t)limit_ms * NS_PER_MS;
    for (int index = 0; index < workers->count && !workers->failed;) {
        struct worker *worker = &workers->each[index];
        if (worker->pid && waitpid(worker->pid, NULL, WNOHANG) != 0)
            worker->pid = 0;
        if (!worker->pid && !worker->finished)
            fail(workers, "failed", stage);
        else if (reached(workers, index))
            index++;
        else if (clock_ns() > deadline)
            fail(workers, "ran out of time", stage);
        else
            sleep_ms(1);
    }
}

struct workers *workers_start(const struct load *load)
{
    struct workers *workers = map(sizeof *workers, MAP_SHARED);
    workers->load = load;
    workers->count = (int)max_i64(load->processes, 1);
    workers->threads = (int)max_i64(load->threads, 1);
    workers->interval_us = NAN;
    assert(workers->count * workers->threads <= MAX_CALLERS);
    pthread_barrierattr_t shared;
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&workers->barrier, &shared, (unsigned)(workers->count * workers->threads));
    for (int index = 0; index < workers->count && !workers->failed; index++) {
        const pid_t pid = fork();
        if (pid == 0)
            run_process(workers, index);
        if (pid > 0)
            workers->each[index].pid = pid;
        else
            fail(workers, "could not be made", "starting");
    }
    await(workers, is_open, OPEN_LIMIT_MS, "opening");
    workers->calling = true;
    await(workers, is_warm, CALL_LIMIT_MS, "warming up");
    sleep_ms(WARM_MS);
    return workers;
}

static long total_calls(const struct workers *workers)
{
    long calls = 0;
    for (int i = 0; i < workers->count; i++)
        calls += workers->each[i].calls;
    return calls;
}

/* The mean time between calls over the next DURATION_MS. */
static double time_period(const struct workers *workers, int duration_ms)
{
    const int64_t start = clock_ns();
    const long before = total_calls(workers);
    sleep_ms(duration_ms);
    const long calls = total_calls(workers) - before;
    return (double)(clock_ns() - start) / 1e3 / (double)calls;
}

void workers_time(struct workers *workers, int duration_ms)
{
    if (workers->failed)
        return;
    double intervals_us[PERIODS];
    workers->timing = true;
    for (int i = 0; i < PERIODS; i++)
        intervals_us[i] = time_period(workers, duration_ms / PERIODS);
    await(workers, is_sampled, CALL_LIMIT_MS, "being timed");
    workers->timing = false;
    workers->interval_us = median(intervals_us, PERIODS);
}

struct outcome workers_stop(struct workers *workers)
{
    workers->calling = true;
    workers->stopping = true;
    await(workers, is_gone, CALL_LIMIT_MS, "finishing");
    struct outcome outcome = {NAN, NAN, NAN, .correct = !workers->failed};
    for (int i = 0; i < workers->count; i++) {
        const struct worker *worker = &workers->each[i];
        if (worker->pid && kill(worker->pid, SIGKILL) == 0)
            waitpid(worker->pid, NULL, 0);
        outcome.correct &= worker->correct == workers->threads;
    }
    const int count = workers->sample_count;
    if (!workers->failed && count > 0) {
        outcome.median_us = median(workers->samples_us, count);
        outcome.p99_us = workers->samples_us[ceil_div(count * 99, 100) - 1];
        outcome.interval_us = workers->interval_us;
        memcpy(outcome.kernel, workers->kernel, sizeof outcome.kernel);
    }
    munmap(workers, sizeof *workers);
    return outcome;
}

struct outcome workers_measure(const struct load *load, int duration_ms)
{
    struct workers *workers = workers_start(load);
    workers_time(workers, duration_ms);
    return workers_stop(workers);
}

static double time_turn(struct workers *workers)
{
    workers->calling = true;
    sleep_ms(SETTLE_MS);
    workers->timing = true;
    const double interval_us = time_period(workers, TURN_MS);
    await(workers, is_sampled, CALL_LIMIT_MS, "being timed");
    workers->timing = false;
    workers->calling = false;
    return interval_us;
}

void workers_alternate(const struct load *loads, int count, struct outcome *outcomes)
{
    assert(count <= MAX_ALTERNATING);
    struct workers *groups[MAX_ALTERNATING];
    double intervals_us[MAX_ALTERNATING][ROUNDS];
    for (int i = 0; i < count; i++) {
        groups[i] = workers_start(&loads[i]);
        groups[i]->calling = false;
    }
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < count; i++)
            intervals_us[i][round] = time_turn(groups[i]);
    }
    for (int i = 0; i < count; i++) {
        groups[i]->interval_us = median(intervals_us[i], ROUNDS);
        outcomes[i] = workers_stop(groups[i]);
    }
}
