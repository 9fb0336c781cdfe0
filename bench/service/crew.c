#include "bench/service/crew.h"

#include <assert.h>
#include <errno.h>
#include <math.h>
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

#define MAX_PROCESSES 128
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
struct member {
    _Alignas(64) atomic_long calls;
    atomic_bool opened, finished;
    bool correct;
    pid_t pid; /* 0 once it is reaped */
};

/* Mapped in all the processes. */
struct crew {
    struct member members[MAX_PROCESSES];
    atomic_bool calling, timing, stopping;
    bool failed;
    int count;
    double interval_us;
    char kernel[KERNEL_NAME_BYTES];
    atomic_int sample_count;
    double samples_us[MAX_SAMPLES];
};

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

static _Noreturn void work(struct crew *crew, const struct load *load, int index)
{
    struct member *member = &crew->members[index];
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    load->caller->open(load, index);
    member->opened = true;
    while (!crew->stopping) {
        if (!crew->calling) {
            sleep_ms(1);
            continue;
        }
        const bool sampled = index == 0 && crew->timing && crew->sample_count < MAX_SAMPLES;
        const int64_t start = clock_ns();
        load->caller->call();
        if (sampled)
            crew->samples_us[crew->sample_count++] = (double)(clock_ns() - start) / 1e3;
        member->calls++;
    }
    char kernel[KERNEL_NAME_BYTES] = "";
    member->correct = load->caller->finish(index == 0 ? crew->kernel : kernel);
    member->finished = true;
    _exit(EXIT_SUCCESS);
}

static bool is_open(const struct crew *crew, int index)
{
    return crew->members[index].opened;
}

static bool is_warm(const struct crew *crew, int index)
{
    return crew->members[index].calls >= WARM_CALLS;
}

static bool is_sampled(const struct crew *crew, int index)
{
    return index > 0 || crew->sample_count >= MIN_SAMPLES;
}

static bool is_gone(const struct crew *crew, int index)
{
    return crew->members[index].pid == 0;
}

static void fail(struct crew *crew, const char *why, const char *stage)
{
    fprintf(stderr, "bench-service: a process %s while %s\n", why, stage);
    crew->failed = true;
}

/* Wait until REACHED holds for every process, unless the crew fails. */
static void await(struct crew *crew, bool (*reached)(const struct crew *, int), int limit_ms,
                  const char *stage)
{
    const int64_t deadline = clock_ns() + (int64_t)limit_ms * NS_PER_MS;
    for (int index = 0; index < crew->count && !crew->failed;) {
        struct member *member = &crew->members[index];
        if (member->pid && waitpid(member->pid, NULL, WNOHANG) != 0)
            member->pid = 0;
        if (!member->pid && !member->finished)
            fail(crew, "failed", stage);
        else if (reached(crew, index))
            index++;
        else if (clock_ns() > deadline)
            fail(crew, "ran out of time", stage);
        else
            sleep_ms(1);
    }
}

struct crew *crew_start(const struct load *load)
{
    struct crew *crew = map(sizeof *crew, MAP_SHARED);
    const int wanted = (int)max_i64(load->processes, 1);
    crew->interval_us = NAN;
    for (int index = 0; index < wanted && !crew->failed; index++) {
        const pid_t pid = index < MAX_PROCESSES ? fork() : -1;
        if (pid == 0)
            work(crew, load, index);
        if (pid > 0)
            crew->members[crew->count++].pid = pid;
        else
            fail(crew, "could not be made", "starting");
    }
    await(crew, is_open, OPEN_LIMIT_MS, "opening");
    crew->calling = true;
    await(crew, is_warm, CALL_LIMIT_MS, "warming up");
    sleep_ms(WARM_MS);
    return crew;
}

static long total_calls(const struct crew *crew)
{
    long calls = 0;
    for (int i = 0; i < crew->count; i++)
        calls += crew->members[i].calls;
    return calls;
}

/* The mean time between calls over the next DURATION_MS. */
static double time_period(const struct crew *crew, int duration_ms)
{
    const int64_t start = clock_ns();
    const long before = total_calls(crew);
    sleep_ms(duration_ms);
    const long calls = total_calls(crew) - before;
    return (double)(clock_ns() - start) / 1e3 / (double)calls;
}

void crew_time(struct crew *crew, int duration_ms)
{
    if (crew->failed)
        return;
    double intervals_us[PERIODS];
    crew->timing = true;
    for (int i = 0; i < PERIODS; i++)
        intervals_us[i] = time_period(crew, duration_ms / PERIODS);
    await(crew, is_sampled, CALL_LIMIT_MS, "being timed");
    crew->timing = false;
    crew->interval_us = median(intervals_us, PERIODS);
}

struct outcome crew_stop(struct crew *crew)
{
    crew->stopping = true;
    await(crew, is_gone, CALL_LIMIT_MS, "finishing");
    struct outcome outcome = {NAN, NAN, NAN, .correct = !crew->failed};
    for (int i = 0; i < crew->count; i++) {
        const struct member *member = &crew->members[i];
        if (member->pid && kill(member->pid, SIGKILL) == 0)
            waitpid(member->pid, NULL, 0);
        outcome.correct &= member->correct;
    }
    const int count = crew->sample_count;
    if (!crew->failed && count > 0) {
        outcome.median_us = median(crew->samples_us, count);
        outcome.p99_us = crew->samples_us[ceil_div(count * 99, 100) - 1];
        outcome.interval_us = crew->interval_us;
        memcpy(outcome.kernel, crew->kernel, sizeof outcome.kernel);
    }
    munmap(crew, sizeof *crew);
    return outcome;
}

struct outcome crew_measure(const struct load *load, int duration_ms)
{
    struct crew *crew = crew_start(load);
    crew_time(crew, duration_ms);
    return crew_stop(crew);
}

static double time_turn(struct crew *crew)
{
    crew->calling = true;
    sleep_ms(SETTLE_MS);
    crew->timing = true;
    const double interval_us = time_period(crew, TURN_MS);
    await(crew, is_sampled, CALL_LIMIT_MS, "being timed");
    crew->timing = false;
    crew->calling = false;
    return interval_us;
}

void crew_alternate(const struct load *loads, int count, struct outcome *outcomes)
{
    assert(count <= MAX_ALTERNATING);
    struct crew *crews[MAX_ALTERNATING];
    double intervals_us[MAX_ALTERNATING][ROUNDS];
    for (int i = 0; i < count; i++) {
        crews[i] = crew_start(&loads[i]);
        crews[i]->calling = false;
    }
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < count; i++)
            intervals_us[i][round] = time_turn(crews[i]);
    }
    for (int i = 0; i < count; i++) {
        crews[i]->interval_us = median(intervals_us[i], ROUNDS);
        outcomes[i] = crew_stop(crews[i]);
    }
}
