#include "client/blas/offload/session.h"

#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>

#include "client/blas/offload/policy.h"
#include "client/blas/offload/sweep.h"
#include "client/blas/offload/transfer.h"
#include "client/lib/net/client.h"
#include "client/lib/reply/value.h"
#include "engine/base/arith.h"
#include "engine/base/clock.h"

#define CONNECT_TIMEOUT_MS 2000
/* For one request. It turns a daemon that hangs into one that failed. */
#define TIMEOUT_MS 120000

/* The daemon is left alone after a failure, twice as long each time. */
#define FIRST_PAUSE_NS INT64_C(1000000000)
#define LONGEST_PAUSE_NS (64 * FIRST_PAUSE_NS)

/* The region's size is a power of two. Only work that cannot be split takes it past the most, and
 * then to a multiple of that. */
#define MIN_REGION_BYTES (INT64_C(2) << 20)
#define MAX_REGION_BYTES (INT64_C(1) << 30)

/* The part of its own allowance for setting up that a call leaves to later ones. For a call that
 * stays local it comes to 5% of its time. */
#define SENT_SAVES_ONE_IN 2
#define LOCAL_SAVES_ONE_IN 10

struct connection {
    struct gemmd *client; /* NULL while there is none */
    bool has_gpu, has_leases;
    struct gpu_rates rates;
    int64_t max_lapack; /* 0 without solvers */
    void *region;
    int64_t region_bytes;
    int64_t region_limit_bytes; /* for products; 0 where memory cannot be shared */
    int64_t refused_bytes;      /* the latest region that could not be had, or 0 */
    int64_t saved_bytes;        /* of region that earlier calls have paid for */
};

static atomic_bool held_long; /* the lock, by a sweep or by work that cannot be split */
static pthread_mutex_t lock = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP; /* for all below */
static struct connection connection;
/* Of all calls, and of the two kinds that a daemon may refuse while it takes the rest. */
static struct pause {
    int64_t until_ns, length_ns;
    enum blas_outcome reason;
} all_pause, sweep_pause, whole_pause;

static void disconnect(void)
{
    gemmd_close(connection.client);
    connection = (struct connection){0};
}

/* A fork waits for another thread's call, or the child would keep the socket and the region for
 * life. Only one from a signal handler can find its own thread in mid-call. */
static _Thread_local bool forks_between_calls;

static void await_call(void)
{
    forks_between_calls = pthread_mutex_lock(&lock) == 0;
}

static void resume_calls(void)
{
    if (forks_between_calls)
        pthread_mutex_unlock(&lock);
}

static void start_afresh(void)
{
    if (forks_between_calls)
        disconnect();
    connection = (struct connection){0};
    held_long = false;
    lock = (pthread_mutex_t)PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(await_call, resume_calls, start_afresh);
}

/* Take the lock for PRODUCT. If CHOOSY, fail rather than wait long behind a call that IS_LONG. */
static bool take_turn(const struct blas_product *product, bool choosy, bool is_long)
{
    int code = choosy ? pthread_mutex_trylock(&lock) : pthread_mutex_lock(&lock);
    while (code == EBUSY || (code == ETIMEDOUT && !held_long)) {
        struct timespec now;
        clock_gettime(CLOCK_REALTIME, &now);
        const int64_t ns = now.tv_nsec + policy_patience_ns(product);
        code = pthread_mutex_timedlock(
            &lock, &(struct timespec){now.tv_sec + ns / 1000000000, ns % 1000000000});
    }
    if (code == ETIMEDOUT)
        return false;
    held_long = is_long;
    return true;
}

static void end_turn(void)
{
    held_long = false;
    pthread_mutex_unlock(&lock);
}

static enum blas_outcome start_pause(struct pause *pause, enum blas_outcome reason)
{
    if (reason == OUTCOME_FAILED)
        report_failure(gemmd_error_message(connection.client));
    if (pause == &all_pause)
        disconnect();
    pause->length_ns = min_i64(max_i64(2 * pause->length_ns, FIRST_PAUSE_NS), LONGEST_PAUSE_NS);
    pause->until_ns = clock_ns() + pause->length_ns;
    pause->reason = reason;
    return reason;
}

static enum blas_outcome give_up(enum blas_outcome reason)
{
    return start_pause(&all_pause, reason);
}

/* After requests that ended with CODE, for a call whose kind has PAUSE. */
static enum blas_outcome conclude(struct pause *pause, int code, enum blas_outcome outcome)
{
    if (code >= GEMMD_ECONNECT || code == GEMMD_EUNAUTHENTICATED || code == GEMMD_EDEVICE_LOST)
        return give_up(OUTCOME_FAILED);
    if (code)
        return start_pause(pause, OUTCOME_FAILED);
    pause->length_ns = all_pause.length_ns = 0;
    return outcome;
}

static struct pause *pause_of(const struct blas_product *product)
{
    return product_has_square(product) ? &sweep_pause : &all_pause;
}

static int connect_to_daemon(void)
{
    struct gemmd_options options = GEMMD_INIT(gemmd_options);
    options.connect_timeout_ms = CONNECT_TIMEOUT_MS;
    options.timeout_ms = TIMEOUT_MS;
    struct gemmd_value *hello = NULL;
    int code = gemmd_connect(NULL, &options, &connection.client);
    if (!code)
        code = gemmd_hello(connection.client, &hello);
    connection.has_gpu = strcmp(gemmd_value_text(hello, "backend", "cpu"), "cpu") != 0;
    connection.rates =
        (struct gpu_rates){.f32 = gemmd_value_int(hello, "devices.0.rates.f32", 0),
                           .f64 = gemmd_value_int(hello, "devices.0.rates.f64", 0),
                           .f64_ieee = gemmd_value_int(hello, "devices.0.rates.f64_ieee", 0)};
    connection.region_limit_bytes = value_lists(hello, "features", "attach") ? MAX_REGION_BYTES : 0;
    connection.has_leases = value_lists(hello, "features", "lease");
    if (value_lists(hello, "features", "lapack"))
        connection.max_lapack = gemmd_value_int(hello, "limits.max_lapack", 0);
    gemmd_value_free(hello);
    return code;
}

/* Replace the region with one of BYTES. A refusal leaves none. */
static int grow_region(int64_t bytes)
{
    struct gemmd *client = connection.client;
    gemmd_buffer_free(client, connection.region);
    connection.region_bytes = connection.saved_bytes = 0;
    int code = gemmd_buffer_alloc(client, (size_t)bytes, &connection.region);
    if (!code) {
        /* Otherwise one thread of the daemon would make every page as it pins them. */
        struct thread_pool *pool = parallel_pool_new(bytes);
        transfer_touch(pool, connection.region, bytes);
        thread_pool_free(pool);
        code = gemmd_buffer_share(client, connection.region);
    }
    if (!code)
        connection.region_bytes = bytes;
    if (!code || code >= GEMMD_ECONNECT)
        return code;
    /* The client would keep the refused memory, and offer all of it again for a smaller region. */
    struct slab_block *block;
    if (connection.region)
        arena_find(&client->arena, connection.region, &block)->retired = true;
    gemmd_buffer_free(client, connection.region);
    connection.region = NULL;
    connection.refused_bytes = bytes;
    return GEMMD_OK;
}

static bool gpu_is_faster(const struct blas_product *product, int64_t side)
{
    return policy_gpu_is_faster(&connection.rates, policy_host_rate(), product, side);
}

/* A small region or message makes small requests, which the GPU may be slower at. */
static bool repays(const struct blas_product *product, struct blas_plan plan, bool staged)
{
    return policy_repays(product, plan.moved_elements, staged) &&
           gpu_is_faster(product, min_i64(plan.side, plan.depth));
}

/* The least region that serves PRODUCT as well as the largest would. */
static int64_t wanted_bytes(const struct blas_product *product)
{
    if (connection.region_limit_bytes == 0)
        return 0;
    const struct blas_plan plan = plan_staged(product, connection.region_limit_bytes);
    int64_t bytes = MIN_REGION_BYTES;
    while (bytes < plan_workspace_bytes(&plan) || plan_staged(product, bytes).side < plan.side)
        bytes *= 2;
    return bytes;
}

/* The most of that which is worth setting up now, or 0. */
static int64_t affordable_bytes(const struct blas_product *product)
{
    int64_t bytes = wanted_bytes(product);
    while (bytes > connection.saved_bytes + policy_setup_bytes(product))
        bytes /= 2;
    if (bytes < MIN_REGION_BYTES)
        return 0;
    return repays(product, plan_staged(product, bytes), true) ? bytes : 0;
}

static int prepare_region(const struct blas_product *product, bool choosy)
{
    for (;;) {
        const int64_t bytes = choosy ? affordable_bytes(product) : wanted_bytes(product);
        if (bytes <= connection.region_bytes)
            return GEMMD_OK;
        const int code = grow_region(bytes);
        if (code || connection.region)
            return code;
        connection.region_limit_bytes = bytes / 4 >= MIN_REGION_BYTES ? bytes / 4 : 0;
    }
}

static void save_up(const struct blas_product *product, int64_t one_in)
{
    if (wanted_bytes(product) > connection.region_bytes)
        connection.saved_bytes += policy_setup_bytes(product) / one_in;
}

static enum blas_outcome lack_memory(void)
{
    report_failure("there is no memory for the daemon's result");
    return OUTCOME_FAILED;
}

static enum blas_outcome run(const struct blas_product *product, void *workspace,
                             struct progress *progress)
{
    struct exceptions exceptions;
    if (!exceptions_init(&exceptions, product))
        return lack_memory();
    struct thread_pool *pool = exceptions.pool =
        parallel_pool_new(saturating_mul(progress->plan.moved_elements, product->element_bytes));
    enum blas_outcome outcome = OUTCOME_SENT;
    const int code =
        product_has_square(product)
            ? sweep_run(connection.client, pool, workspace, product, progress, &outcome)
            : pipeline_run(connection.client, pool, workspace, product, progress, &exceptions);
    progress->exceptions |= exceptions_fini(&exceptions);
    thread_pool_free(pool);
    return conclude(pause_of(product), code, outcome);
}

static enum blas_outcome run_staged(const struct blas_product *product, bool choosy,
                                    struct progress *progress)
{
    if (connection.region)
        progress->plan = plan_staged(product, connection.region_bytes);
    const bool sends =
        progress->plan.side > 0 && (!choosy || repays(product, progress->plan, true));
    save_up(product, sends ? SENT_SAVES_ONE_IN : LOCAL_SAVES_ONE_IN);
    return sends ? run(product, connection.region, progress) : OUTCOME_NOT_WORTH_MOVING;
}

static void *map_workspace(size_t bytes)
{
    void *workspace = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (workspace == MAP_FAILED)
        return NULL;
    madvise(workspace, bytes, MADV_HUGEPAGE);
    return workspace;
}

static enum blas_outcome run_in_messages(const struct blas_product *product, bool choosy,
                                         struct progress *progress)
{
    progress->plan =
        plan_messages(product, connection.client->max_message, connection.client->max_reply);
    if (progress->plan.side == 0 || (choosy && !repays(product, progress->plan, false)))
        return OUTCOME_NOT_WORTH_MOVING;
    const size_t bytes = (size_t)plan_workspace_bytes(&progress->plan);
    void *workspace = map_workspace(bytes);
    if (!workspace)
        return lack_memory();
    const enum blas_outcome outcome = run(product, workspace, progress);
    munmap(workspace, bytes);
    return outcome;
}

/* Find a daemon for PRODUCT, or set *REASON. CHOOSY means one that beats the local BLAS. */
static bool find_daemon(const struct blas_product *product, const struct pause *pause, bool choosy,
                        enum blas_outcome *reason)
{
    /* The program does not know of the socket, so it may have closed it with all the rest. */
    if (connection.client && !descriptor_is_open(&connection.client->channel.socket))
        disconnect();
    if (clock_ns() < all_pause.until_ns)
        *reason = all_pause.reason;
    else if (clock_ns() < pause->until_ns)
        *reason = pause->reason;
    else if (!connection.client && connect_to_daemon())
        *reason = give_up(OUTCOME_FAILED);
    else if (choosy && !connection.has_gpu)
        *reason = give_up(OUTCOME_NO_GPU);
    else if (choosy && !gpu_is_faster(product, INT64_MAX))
        *reason = OUTCOME_SLOW_GPU;
    else
        return true;
    return false;
}

static enum blas_outcome multiply(const struct blas_product *product, bool choosy,
                                  struct progress *progress)
{
    enum blas_outcome reason;
    if (!find_daemon(product, pause_of(product), choosy, &reason))
        return reason;
    if (product_has_square(product) && !connection.has_leases)
        return OUTCOME_NOT_WORTH_MOVING;
    if (prepare_region(product, choosy))
        return give_up(OUTCOME_FAILED);
    return connection.region_limit_bytes > 0 ? run_staged(product, choosy, progress)
                                             : run_in_messages(product, choosy, progress);
}

enum blas_outcome session_multiply(const struct blas_product *product, bool has_blas,
                                   struct progress *progress)
{
    const bool choosy = has_blas && !policy_is_manual();
    if (choosy && !policy_repays(product, plan_least_elements(product), true))
        return OUTCOME_NOT_WORTH_MOVING;
    if (!take_turn(product, choosy, product_has_square(product)))
        return OUTCOME_BUSY;
    const enum blas_outcome outcome = multiply(product, choosy, progress);
    end_turn();
    return outcome;
}

/* ---- Work that cannot be split ----
 *
 * The policy judges it as a product LIKE it: one of the same flops, too thin for fast f64. */

/* More than a request or a reply holds besides its tensors. */
#define ENVELOPE_BYTES 4096

static enum blas_outcome run_whole(const struct whole_work *work, void *workspace)
{
    int code = GEMMD_OK;
    const enum blas_outcome outcome = work->run(work, connection.client, workspace, &code);
    return outcome == OUTCOME_NOT_FINITE ? outcome : conclude(&whole_pause, code, outcome);
}

static enum blas_outcome run_whole_in_messages(const struct whole_work *work,
                                               const struct blas_product *like, bool choosy)
{
    const struct gemmd *client = connection.client;
    if (work->bytes + work->vector_bytes + ENVELOPE_BYTES >
        min_i64(client->max_message, client->max_reply))
        return OUTCOME_TOO_LARGE;
    /* All of it goes each way, and counts double since no arithmetic hides the journey. */
    if (choosy && !policy_repays(like, 4 * work->bytes / work->real_bytes, false))
        return OUTCOME_NOT_WORTH_MOVING;
    void *workspace = map_workspace((size_t)work->bytes);
    if (!workspace)
        return lack_memory();
    const enum blas_outcome outcome = run_whole(work, workspace);
    munmap(workspace, (size_t)work->bytes);
    return outcome;
}

static enum blas_outcome send_whole(const struct whole_work *work, const struct blas_product *like,
                                    bool choosy)
{
    enum blas_outcome reason;
    if (!find_daemon(like, &whole_pause, choosy, &reason))
        return reason;
    if (work->largest_elements > connection.max_lapack)
        return connection.max_lapack ? OUTCOME_TOO_LARGE : OUTCOME_NO_SOLVERS;
    int64_t bytes = MIN_REGION_BYTES;
    while (bytes < work->bytes)
        bytes += min_i64(bytes, MAX_REGION_BYTES);
    if (bytes > connection.region_bytes && connection.region_limit_bytes > 0 &&
        (connection.refused_bytes == 0 || bytes < connection.refused_bytes)) {
        if (choosy && bytes > connection.saved_bytes + policy_setup_bytes(like)) {
            connection.saved_bytes += policy_setup_bytes(like) / LOCAL_SAVES_ONE_IN;
            return OUTCOME_NOT_WORTH_MOVING;
        }
        if (grow_region(bytes))
            return give_up(OUTCOME_FAILED);
    }
    return bytes <= connection.region_bytes ? run_whole(work, connection.region)
                                            : run_whole_in_messages(work, like, choosy);
}

enum blas_outcome session_run_whole(const struct whole_work *work)
{
    const struct blas_product like = {
        .element_bytes = work->real_bytes, .m = work->flops / 2, .n = 1, .k = 1};
    const bool choosy = !policy_is_manual();
    if (choosy && !policy_repays(&like, work->copied_bytes / work->real_bytes, true))
        return OUTCOME_NOT_WORTH_MOVING;
    if (!take_turn(&like, choosy, true))
        return OUTCOME_BUSY;
    const enum blas_outcome outcome = send_whole(work, &like, choosy);
    end_turn();
    return outcome;
}
