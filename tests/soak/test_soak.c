/* Usage: test_soak [REQUESTS]
 *
 * Rounds of 64 clients of two tenants against one daemon for each back end. They cancel long work
 * and give it deadlines. In all but the last round, they also leave it running, and are killed and
 * replaced. After each, the daemon's counters must agree with the clients', and it must hold what
 * it held before. It saves all along, and is killed in the end. */
#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/lib/daemon.h"
#include "tests/lib/self_signed.h"
#include "tests/soak/worker.h"

#define WORKERS 64
#define DEFAULT_REQUESTS 10000
#define ROUND_REQUESTS 100000
#define REQUESTS_PER_KILL 250
/* Pools grow to the busiest moment, so memory is compared only in a run that outlasts that. */
#define WARM_ROUNDS 3
#define MAX_GROWTH 1.1

static const char *const tokens[] = {"the-first-tenant-of-the-soak",
                                     "the-second-tenant-of-the-soak"};
static long total_requests = DEFAULT_REQUESTS;
static struct tally *tally;
static pid_t workers[WORKERS];

static void start_worker(size_t slot, long goal, bool may_leave)
{
    static long serial;
    serial++;
    workers[slot] = fork();
    if (workers[slot] == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        const char *const urls[] = {test_daemon.tcp_url, test_daemon.ipc_url, test_daemon.tls_url};
        worker_run(urls[slot % COUNT_OF(urls)], tokens[slot % COUNT_OF(tokens)], serial, tally,
                   goal, may_leave);
    }
    assert_true(workers[slot] > 0);
}

/* Wait for a worker, which must have found nothing wrong, and say whether it was killed. */
static bool reap_worker(size_t slot)
{
    int status;
    assert_int_equal(waitpid(workers[slot], &status, 0), workers[slot]);
    const bool killed = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
    assert_true(killed || status == 0);
    return killed;
}

/* Returns how many workers were killed on the way to GOAL. */
static long kill_and_replace(long goal)
{
    static uint64_t seed;
    long kills = 0;
    for (long due = REQUESTS_PER_KILL; due < goal; due += REQUESTS_PER_KILL) {
        for (int ms = 0; tally->requests.checked < due; ms++) {
            assert_true(ms < PATIENCE_MS);
            usleep(1000);
        }
        const size_t slot = next_random(&seed) % WORKERS;
        assert_int_equal(kill(workers[slot], SIGKILL), 0);
        kills += reap_worker(slot);
        start_worker(slot, goal, true);
    }
    return kills;
}

/* Act for TOKEN's tenant, free what its killed clients have left, and return how many that was. */
static long free_leftovers(const char *token)
{
    gemmd_close(test_client);
    setenv("GEMMD_TOKEN", token, 1);
    test_client = connect_to(test_daemon.ipc_url, PATIENCE_MS);
    await_idle(test_client);
    struct gemmd_value *reply;
    assert_ok(test_client, gemmd_list(test_client, &reply));
    const size_t count = gemmd_value_count(reply, "tensors");
    for (size_t i = 0; i < count; i++) {
        const char *name = gemmd_value_text(gemmd_value_at(reply, "tensors", i), "name", "");
        assert_ok(test_client, gemmd_free(test_client, name));
    }
    gemmd_value_free(reply);
    assert_ok(test_client, gemmd_save(test_client));
    await_counter(test_client, "resident_bytes", 0);
    return (long)count;
}

/* Returns how many workers were killed. With none, every count is exact. */
static long run_round(long goal, bool with_kills)
{
    const int64_t gemms = read_counter(test_client, "gemms");
    const int64_t errors = read_counter(test_client, "errors");
    const int64_t repeats = read_counter(test_client, "repeats");
    *tally = (struct tally){0};
    for (size_t slot = 0; slot < WORKERS; slot++)
        start_worker(slot, goal, with_kills);
    const long kills = with_kills ? kill_and_replace(goal) : 0;
    for (size_t slot = 0; slot < WORKERS; slot++)
        assert_false(reap_worker(slot));

    await_idle(test_client);
    assert_in_range(tally->requests.sent - tally->requests.checked, 0, kills * WORKER_DEPTH);
    assert_in_range(read_counter(test_client, "gemms") - gemms, tally->gemms.checked,
                    tally->gemms.sent);
    assert_in_range(read_counter(test_client, "errors") - errors, tally->errors.checked,
                    tally->errors.sent);
    assert_in_range(read_counter(test_client, "repeats") - repeats, tally->repeats.checked,
                    tally->repeats.sent);
    const long leftovers = free_leftovers(tokens[0]);
    assert_in_range(leftovers + free_leftovers(tokens[1]), 0, 3 * kills);
    await_counter(test_client, "repacked_bytes", 0);
    return kills;
}

static int daemon_descriptors(void)
{
    char path[64];
    (void)snprintf(path, sizeof path, "/proc/%d/fd", test_daemon.pid);
    DIR *folder = opendir(path);
    int count = 0;
    assert_non_null(folder);
    for (const struct dirent *entry; folder && (entry = readdir(folder));)
        count += entry->d_name[0] != '.';
    if (folder)
        closedir(folder);
    return count;
}

static bool daemon_maps_a_region(void)
{
    char line[512];
    (void)snprintf(line, sizeof line, "/proc/%d/maps", test_daemon.pid);
    FILE *file = fopen(line, "r");
    assert_non_null(file);
    bool found = false;
    while (!found && fgets(line, sizeof line, file))
        found = strstr(line, "/memfd:gemmd") != NULL;
    (void)fclose(file);
    return found;
}

/* Regions are unpinned and unmapped in the background. */
static void await_unmapping(void)
{
    for (int ms = 0; daemon_maps_a_region(); ms++) {
        assert_true(ms < PATIENCE_MS);
        usleep(1000);
    }
}

static long daemon_rss_kib(void)
{
    char path[64];
    long pages = 0;
    (void)snprintf(path, sizeof path, "/proc/%d/statm", test_daemon.pid);
    FILE *file = fopen(path, "r");
    assert_non_null(file);
    assert_int_equal(fscanf(file, "%*d %ld", &pages), 1);
    (void)fclose(file);
    return pages * (sysconf(_SC_PAGESIZE) / 1024);
}

static void nothing_is_wrong_lost_or_left_behind(void **state)
{
    (void)state;
    const long rounds = max_i64(2, total_requests / ROUND_REQUESTS);
    int descriptors = 0;
    long warm_kib = 0;
    for (long round = 1; round <= rounds; round++) {
        const long kills = run_round((total_requests + rounds - 1) / rounds, round < rounds);
        await_unmapping();
        const long kib = daemon_rss_kib();
        print_message("round %ld: %ld requests checked (%ld products, %ld refusals); %ld clients "
                      "killed, %ld requests with them; %d descriptors, %ld KiB\n",
                      round, tally->requests.checked, tally->gemms.checked, tally->errors.checked,
                      kills, tally->requests.sent - tally->requests.checked, daemon_descriptors(),
                      kib);
        print_message("  long products: %ld cancelled, %ld past their deadline, %ld ended first, "
                      "%ld abandoned\n",
                      tally->cancelled, tally->expired, tally->outran, tally->abandoned);
        /* The CUDA driver opens some of its own at the first work. */
        if (round == 1)
            descriptors = daemon_descriptors();
        assert_in_range(daemon_descriptors(), 1, descriptors);
        if (round <= WARM_ROUNDS)
            warm_kib = max_i64(warm_kib, kib);
        assert_in_range(kib, 1, (long)((double)warm_kib * MAX_GROWTH));
    }
}

static void a_crash_leaves_just_what_was_saved(void **state)
{
    (void)state;
    float saved[2] = {1, 2}, loaded[2] = {0};
    const struct gemmd_tensor row = gemmd_matrix(GEMMD_F32, 1, 2, saved);
    assert_ok(test_client, gemmd_append(test_client, "last", &row, NULL));
    assert_ok(test_client, gemmd_save(test_client));
    gemmd_close(test_client);
    daemon_kill(&test_daemon);
    assert_true(daemon_start(&test_daemon));
    test_client = connect_to(test_daemon.ipc_url, PATIENCE_MS);
    const struct gemmd_tensor last = gemmd_resident("last");
    const struct gemmd_output output = gemmd_output_matrix(GEMMD_F32, 1, 2, loaded);
    assert_ok(test_client, gemmd_get(test_client, &last, &output));
    assert_memory_equal(loaded, saved, sizeof saved);
    assert_int_equal(free_leftovers(tokens[0]) + free_leftovers(tokens[1]), 1);
}

int main(int argc, char **argv)
{
    char *rest = "";
    if (argc > 1)
        total_requests = strtol(argv[1], &rest, 10);
    if (argc > 2 || *rest != '\0' || total_requests < 1) {
        (void)fputs("Usage: test_soak [REQUESTS]\n", stderr);
        return EXIT_FAILURE;
    }
    tally = mmap(NULL, sizeof *tally, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    char flag[] = "--token-file=/tmp/gemmd-tokens-XXXXXX";
    char *path = strchr(flag, '/');
    const int fd = tally == MAP_FAILED ? -1 : mkstemp(path);
    if (fd < 0 || dprintf(fd, "first %s\nsecond %s\n", tokens[0], tokens[1]) < 0) {
        perror("test_soak");
        return EXIT_FAILURE;
    }
    close(fd);
    setenv("GEMMD_TOKEN", tokens[0], 1);
    const struct CMUnitTest tests[] = {cmocka_unit_test(nothing_is_wrong_lost_or_left_behind),
                                       cmocka_unit_test(a_crash_leaves_just_what_was_saved)};
    char pair[sizeof flag];
    (void)snprintf(pair, sizeof pair, "%s.pem", path);
    test_daemon.tls_pair = pair;
    test_daemon.saves = true;
    const int status =
        self_signed_write(pair) ? daemon_run_tests(tests, COUNT_OF(tests), flag) : EXIT_FAILURE;
    unlink(pair);
    unlink(path);
    return status;
}
