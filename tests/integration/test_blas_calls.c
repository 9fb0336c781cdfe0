/* libgemmd_blas in a program that has no other BLAS, unless a child loads one. */
#include <dlfcn.h>
#include <errno.h>
#include <fenv.h>
#include <float.h>
#include <limits.h>
#include <math.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/lib/daemon.h"

void dgemm_(const char *, const char *, const int *, const int *, const int *, const double *,
            const double *, const int *, const double *, const int *, const double *, double *,
            const int *);
void dsyrk_(const char *, const char *, const int *, const int *, const double *, const double *,
            const int *, const double *, double *, const int *);

/* Three tiles to a side. */
enum {
    N = 1100,
    K = 3,
    LD = N + 2
};
#define C_BYTES (sizeof(double) * LD * N)

static double a[LD * K];
static struct daemon victim;
static double *guarded;
static int forbidden_flags = FE_ALL_EXCEPT;

static double *new_c(double value)
{
    double *c = mmap(NULL, C_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int i = 0; i < LD * N; i++)
        c[i] = value;
    return c;
}

/* Update PART ('u', 'l' or 'a' for all) of C, which is all ones. Check it and free it. */
static bool updates(double *c, char part)
{
    const int n = N, k = K, ld = LD;
    const double alpha = 2, beta = 3;
    errno = EDOM;
    (void)feclearexcept(FE_ALL_EXCEPT);
    if (part == 'a')
        dgemm_("n", "t", &n, &n, &k, &alpha, a, &ld, a, &ld, &beta, c, &ld);
    else
        dsyrk_(&part, "n", &n, &k, &alpha, a, &ld, &beta, c, &ld);
    bool right = errno == EDOM && !fetestexcept(forbidden_flags);
    for (int j = 0; j < N; j++) {
        for (int i = 0; i < LD; i++) {
            const bool written = i < N && (part == 'a' || (part == 'u' ? i <= j : i >= j));
            double expected = written ? beta : 1;
            for (int l = 0; written && l < K; l++)
                expected += alpha * a[l * LD + i] * a[l * LD + j];
            right = right && c[j * LD + i] == expected;
        }
    }
    munmap(c, C_BYTES);
    return right;
}

static bool holds_in_child(const char *url, bool (*check)(char), char part)
{
    const pid_t child = fork();
    if (child == 0) {
        setenv("GEMMD_URL", url, 1);
        _exit(check(part) ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    return status == 0;
}

#define assert_in_child(url, check, part) assert_true(holds_in_child(url, check, part))

static bool updates_fresh(char part)
{
    return updates(new_c(1), part);
}

static void *update_in_thread(void *part)
{
    return updates_fresh(*(char *)part) ? part : NULL;
}

static void test_threads_then_forks(void **state)
{
    (void)state;
    setenv("GEMMD_URL", test_daemon.ipc_url, 1);
    const int64_t before = read_counter(test_client, "gemms");
    char parts[] = {'a', 'u', 'l'};
    pthread_t threads[COUNT_OF(parts)];
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        assert_int_equal(pthread_create(&threads[i], NULL, update_in_thread, &parts[i]), 0);
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        void *right;
        pthread_join(threads[i], &right);
        assert_non_null(right);
    }
    assert_in_child(test_daemon.ipc_url, updates_fresh, 'a');
    assert_int_equal(read_counter(test_client, "gemms") - before, 9 + 6 + 6 + 9);
    assert_in_child(test_daemon.tcp_url, updates_fresh, 'l');
    assert_true(read_counter(test_client, "gemms") - before > 30);
}

static void kill_victim(int number)
{
    (void)number;
    kill(victim.pid, SIGKILL);
    mprotect(guarded, C_BYTES, PROT_READ | PROT_WRITE);
}

static bool survives_death_at_first_write(char part)
{
    guarded = new_c(1);
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = kill_victim}, NULL);
    mprotect(guarded, C_BYTES, PROT_READ);
    return updates(guarded, part);
}

static void assert_with_each_victim(bool (*check)(char))
{
    victim = (struct daemon){.backend = "cpu", .flag = "--max-message=1M"};
    for (int i = 0; i < 6; i++) {
        assert_true(daemon_start(&victim));
        assert_in_child(i < 3 ? victim.ipc_url : victim.tcp_url, check, "aul"[i % 3]);
        daemon_kill(&victim);
    }
    assert_true(daemon_start(&victim) && daemon_stop(&victim));
}

static void test_daemon_dies_with_part_of_c_done(void **state)
{
    (void)state;
    assert_with_each_victim(survives_death_at_first_write);
}

static bool loads_a_blas(char part)
{
    (void)part;
    return dlopen("libblas.so.3", RTLD_NOW | RTLD_LOCAL) != NULL;
}

static bool survives_death_with_a_blas(char part)
{
    forbidden_flags &= ~FE_INEXACT; /* OpenBLAS raises it as it shares out a triangle */
    return loads_a_blas(part) && survives_death_at_first_write(part);
}

static void test_a_real_blas_finishes_c(void **state)
{
    (void)state;
    if (!holds_in_child(test_daemon.ipc_url, loads_a_blas, 0))
        skip_because("needs libblas.so.3");
    assert_with_each_victim(survives_death_with_a_blas);
}

static void ignore(int number)
{
    (void)number;
}

static bool updates_under_signals(char part)
{
    const struct timeval often = {.tv_usec = 200};
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){often, often}, NULL);
    return updates_fresh(part);
}

static void test_signals_do_not_disturb_a_call(void **state)
{
    (void)state;
    const int64_t before = read_counter(test_client, "gemms");
    assert_in_child(test_daemon.ipc_url, updates_under_signals, 'a');
    assert_in_child(test_daemon.tcp_url, updates_under_signals, 'a');
    assert_int_equal(read_counter(test_client, "gemms") - before, 9 + 1);
}

/* As in LAPACK, A, B and C are blocks of one matrix. Its columns are 16 GiB apart, and only the
 * pages that hold elements can be touched. */
static bool updates_within_one_matrix(char transpose)
{
    const int n = 2, ld = INT_MAX;
    const double alpha = 2, beta = 3;
    const double before[2][6] = {{1, 2, 5, 6, 1, 1}, {3, 4, 7, 8, 1, 1}};
    const double after[2][2] = {{transpose == 'n' ? 49 : 37, transpose == 'n' ? 71 : 81},
                                {transpose == 'n' ? 65 : 49, transpose == 'n' ? 95 : 109}};
    const size_t page = (size_t)getpagesize();
    double *x = mmap(NULL, sizeof *x * ld + 2 * page, PROT_NONE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (x == MAP_FAILED)
        return false;
    for (size_t j = 0; j < 2; j++) {
        mprotect((char *)x + j * ld * sizeof *x / page * page, 2 * page, PROT_READ | PROT_WRITE);
        memcpy(x + j * ld, before[j], sizeof before[j]);
    }
    dgemm_(&transpose, "n", &n, &n, &n, &alpha, x, &ld, x + 2, &ld, &beta, x + 4, &ld);
    bool right = true;
    for (size_t j = 0; j < 2; j++)
        for (size_t i = 0; i < 6; i++)
            right = right && x[j * ld + i] == (i < 4 ? before[j][i] : after[j][i - 4]);
    return right;
}

static void test_blocks_of_one_matrix_with_the_largest_leading_dimension(void **state)
{
    (void)state;
    const int64_t before = read_counter(test_client, "gemms");
    for (int i = 0; i < 4; i++)
        assert_in_child(i < 2 ? test_daemon.ipc_url : test_daemon.tcp_url,
                        updates_within_one_matrix, "nt"[i % 2]);
    assert_int_equal(read_counter(test_client, "gemms") - before, 4);
}

/* The last column is far enough from the first to be a helper thread's. */
static bool raises_in_adding_c(char part)
{
    const int n = N, k = K, ld = LD;
    const double alpha = 2, beta = 3;
    double *c = new_c(1);
    c[(N - 1) * LD + N - 1] = DBL_MAX;
    (void)feclearexcept(FE_ALL_EXCEPT);
    dsyrk_(&part, "n", &n, &k, &alpha, a, &ld, &beta, c, &ld);
    return fetestexcept(FE_ALL_EXCEPT & ~FE_INEXACT) == FE_OVERFLOW;
}

static void test_beta_times_c_can_overflow(void **state)
{
    (void)state;
    assert_in_child(test_daemon.ipc_url, raises_in_adding_c, 'u');
    assert_in_child(test_daemon.tcp_url, raises_in_adding_c, 'l');
}

static bool rounds_upward(char part)
{
    const int one = 1, k = 2;
    const double alpha = 1, beta = 0, row[] = {1, 0x1p-40};
    double c;
    (void)fesetround(FE_UPWARD);
    dsyrk_(&part, "n", &one, &k, &alpha, row, &one, &beta, &c, &one);
    return c == 1 + DBL_EPSILON;
}

static void test_the_rounding_direction_is_kept(void **state)
{
    (void)state;
    assert_in_child(test_daemon.ipc_url, rounds_upward, 'u');
}

static bool maps_a_region(void)
{
    FILE *maps = fopen("/proc/self/maps", "r");
    char line[PATH_MAX];
    bool found = false;
    while (fgets(line, sizeof line, maps))
        found = found || strstr(line, "/memfd:");
    (void)fclose(maps);
    return found;
}

static sem_t in_mid_call;

static void dawdle(int number)
{
    (void)number;
    sem_post(&in_mid_call);
    poll(NULL, 0, 100);
    mprotect(guarded, C_BYTES, PROT_READ | PROT_WRITE);
}

static void *update_guarded(void *part)
{
    return updates(guarded, *(char *)part) ? part : NULL;
}

static bool has_no_region(char part)
{
    (void)part;
    return !maps_a_region();
}

static bool forks_in_mid_call(char part)
{
    guarded = new_c(1);
    sem_init(&in_mid_call, 0, 0);
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = dawdle}, NULL);
    mprotect(guarded, C_BYTES, PROT_READ);
    pthread_t thread;
    if (pthread_create(&thread, NULL, update_guarded, &part) != 0)
        return false;
    sem_wait(&in_mid_call);
    const bool let_go = maps_a_region() && holds_in_child("", has_no_region, part);
    void *right;
    pthread_join(thread, &right);
    return let_go && right;
}

static void test_a_fork_beside_a_call_keeps_no_shared_memory(void **state)
{
    (void)state;
    assert_in_child(test_daemon.ipc_url, forks_in_mid_call, 'a');
}

int main(void)
{
    for (int i = 0; i < LD * K; i++)
        a[i] = i % LD < N ? (double)(i % 13 - 6) : NAN;
    setenv("GEMMD_BLAS_MIN_FLOPS", "0", 1);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_threads_then_forks),
        cmocka_unit_test(test_daemon_dies_with_part_of_c_done),
        cmocka_unit_test(test_a_real_blas_finishes_c),
        cmocka_unit_test(test_signals_do_not_disturb_a_call),
        cmocka_unit_test(test_blocks_of_one_matrix_with_the_largest_leading_dimension),
        cmocka_unit_test(test_beta_times_c_can_overflow),
        cmocka_unit_test(test_the_rounding_direction_is_kept),
        cmocka_unit_test(test_a_fork_beside_a_call_keeps_no_shared_memory),
    };
    test_daemon = (struct daemon){.backend = "cpu"};
    if (!daemon_start(&test_daemon))
        return EXIT_FAILURE;
    test_client = connect_to(test_daemon.ipc_url, PATIENCE_MS);
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    gemmd_close(test_client);
    return daemon_stop(&test_daemon) && failures == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
