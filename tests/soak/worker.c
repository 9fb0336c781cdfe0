#include "tests/soak/worker.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tests/lib/daemon.h"
#include "tests/lib/exact.h"

/* Of the resident matrices, and the most for most others. */
#define SIDE 16
/* A few products have so many rows that neither request nor reply comes in one read. */
#define MAX_ROWS 2048
#define MAX_ELEMENTS (MAX_ROWS * SIDE)
#define WORKERS_PER_KEY 15
#define MAX_CORPUS_ROWS 200
#define BURSTS_PER_SAVE 2000
#define BURSTS_PER_INTERRUPTION 50
#define BURSTS_PER_LEAVING 200
/* Long products have a k of two to these powers, so that some outlast the wait and some do not. */
#define LEAST_DEPTH_BITS 16
#define MOST_DEPTH_BITS 21
#define MAX_WAIT_MS 4

struct operands {
    float b[SIDE * SIDE], a[MAX_ELEMENTS], d[MAX_ELEMENTS];
};

/* A request in flight, and the answer that it must get. */
struct flight {
    struct gemmd_call *call;
    struct operands *memory;
    bool is_gemm, is_repeat;
    int code;
    int64_t count;
    float expected[MAX_ELEMENTS];
};

/* A resident matrix, as it is once all that was sent has run. */
struct mirror {
    char name[32];
    bool present;
    float values[SIDE * SIDE];
};

static struct gemmd *client;
static struct tally *tally;
static uint64_t seed;
static bool has_key;
static struct mirror mirrors[2];

/* Likewise, of one that grows. It is absent without rows. */
static struct {
    char name[32];
    int64_t rows;
    float values[MAX_CORPUS_ROWS * SIDE];
} corpus;

static void require(bool holds, const char *what)
{
    if (holds)
        return;
    (void)fprintf(stderr, "worker %s: %s: %s\n", mirrors[0].name, what,
                  gemmd_error_message(client));
    _exit(EXIT_FAILURE);
}

static int64_t below(int64_t limit)
{
    return (int64_t)(next_random(&seed) % (uint64_t)limit);
}

static struct gemmd_tensor draw(float *values, int64_t rows, int64_t columns)
{
    exact_draw(values, rows * columns, &seed);
    return gemmd_matrix(GEMMD_F32, rows, columns, values);
}

/* An output that holds NaN, of which zeros are expected so far. */
static struct gemmd_output expect(struct flight *flight, int64_t rows, int64_t columns)
{
    flight->count = rows * columns;
    for (int64_t i = 0; i < flight->count; i++) {
        flight->memory->d[i] = NAN;
        flight->expected[i] = 0;
    }
    return gemmd_output_matrix(GEMMD_F32, rows, columns, flight->memory->d);
}

/* Count FLIGHT before the daemon can. */
static struct gemmd_call **announce(struct flight *flight, bool is_gemm, int code)
{
    flight->is_gemm = is_gemm && code == GEMMD_OK;
    flight->code = code;
    tally->requests.sent++;
    tally->gemms.sent += flight->is_gemm;
    tally->repeats.sent += flight->is_repeat;
    tally->errors.sent += code != GEMMD_OK;
    return &flight->call;
}

static int code_of_reading(const struct mirror *mirror)
{
    return mirror->present ? GEMMD_OK : GEMMD_ENOT_FOUND;
}

static int64_t draw_rows(void)
{
    return 1 + below(below(100) == 0 ? MAX_ROWS : SIDE);
}

static int send_product(struct flight *flight, struct mirror *mirror)
{
    (void)mirror;
    const int64_t m = draw_rows(), n = 1 + below(SIDE), k = 1 + below(SIDE);
    const struct gemmd_tensor a = draw(flight->memory->a, m, k);
    const struct gemmd_tensor b = draw(flight->memory->b, k, n);
    const struct gemmd_output d = expect(flight, m, n);
    exact_add_product(flight->expected, a.data, b.data, m, n, k);
    return gemmd_submit_gemm(client, &a, &b, &d, NULL, announce(flight, true, GEMMD_OK));
}

static int send_resident_product(struct flight *flight, struct mirror *mirror)
{
    const int64_t m = draw_rows();
    const struct gemmd_tensor a = draw(flight->memory->a, m, SIDE);
    const struct gemmd_tensor b = gemmd_resident(mirror->name);
    const struct gemmd_output d = expect(flight, m, SIDE);
    exact_add_product(flight->expected, a.data, mirror->values, m, SIDE, SIDE);
    return gemmd_submit_gemm(client, &a, &b, &d, NULL,
                             announce(flight, true, code_of_reading(mirror)));
}

/* C += A * B, which shows later if it ran twice, never or out of turn. */
static int accumulate(struct flight *flight, struct mirror *mirror, const char *once, int code)
{
    const struct gemmd_tensor a = draw(flight->memory->a, SIDE, 2);
    const struct gemmd_tensor b = draw(flight->memory->b, 2, SIDE);
    const struct gemmd_tensor c = gemmd_resident(mirror->name);
    const struct gemmd_output d = gemmd_output_resident(mirror->name);
    const struct gemmd_gemm_options options = {.size = sizeof options, .c = &c, .once = once};
    if (!flight->is_repeat)
        exact_add_product(mirror->values, a.data, b.data, SIDE, SIDE, 2);
    return gemmd_submit_gemm(client, &a, &b, &d, &options,
                             announce(flight, !flight->is_repeat, code));
}

static int send_accumulation(struct flight *flight, struct mirror *mirror)
{
    return accumulate(flight, mirror, NULL, code_of_reading(mirror));
}

/* Few workers have a key, and those only one: the daemon's memory of keys would pass for a leak. */
static int send_once(struct flight *flight, struct mirror *mirror)
{
    static int first_code = -1;
    if (!has_key)
        return send_accumulation(flight, mirror);
    flight->is_repeat = first_code >= 0;
    if (!flight->is_repeat)
        first_code = code_of_reading(mirror);
    return accumulate(flight, mirror, mirrors[0].name, first_code);
}

static int send_put(struct flight *flight, struct mirror *mirror)
{
    const struct gemmd_tensor tensor = draw(flight->memory->a, SIDE, SIDE);
    memcpy(mirror->values, tensor.data, sizeof mirror->values);
    mirror->present = true;
    return gemmd_submit_put(client, mirror->name, &tensor, announce(flight, false, GEMMD_OK));
}

static int send_get(struct flight *flight, struct mirror *mirror)
{
    const struct gemmd_tensor tensor = gemmd_resident(mirror->name);
    const struct gemmd_output output = expect(flight, SIDE, SIDE);
    memcpy(flight->expected, mirror->values, sizeof mirror->values);
    return gemmd_submit_get(client, &tensor, &output,
                            announce(flight, false, code_of_reading(mirror)));
}

static int send_free(struct flight *flight, struct mirror *mirror)
{
    const int code = code_of_reading(mirror);
    mirror->present = false;
    return gemmd_submit_free(client, mirror->name, announce(flight, false, code));
}

static int send_corpus_free(struct flight *flight)
{
    const int code = corpus.rows ? GEMMD_OK : GEMMD_ENOT_FOUND;
    corpus.rows = 0;
    return gemmd_submit_free(client, corpus.name, announce(flight, false, code));
}

static int send_append(struct flight *flight, struct mirror *mirror)
{
    (void)mirror;
    const int64_t rows = 1 + below(SIDE);
    if (corpus.rows + rows > MAX_CORPUS_ROWS)
        return send_corpus_free(flight);
    const struct gemmd_tensor tensor = draw(flight->memory->a, rows, SIDE);
    memcpy(corpus.values + corpus.rows * SIDE, tensor.data, (size_t)rows * SIDE * sizeof(float));
    corpus.rows += rows;
    return gemmd_submit_append(client, corpus.name, &tensor, announce(flight, false, GEMMD_OK));
}

/* Score all rows that have been appended. */
static int send_scores(struct flight *flight, struct mirror *mirror)
{
    if (corpus.rows == 0)
        return send_append(flight, mirror);
    const struct gemmd_tensor a = gemmd_resident(corpus.name);
    const struct gemmd_tensor b = draw(flight->memory->b, SIDE, 2);
    const struct gemmd_output d = expect(flight, corpus.rows, 2);
    exact_add_product(flight->expected, corpus.values, b.data, corpus.rows, 2, SIDE);
    return gemmd_submit_gemm(client, &a, &b, &d, NULL, announce(flight, true, GEMMD_OK));
}

/* Inner sizes that differ, which only the daemon can know. */
static int send_mismatch(struct flight *flight, struct mirror *mirror)
{
    const struct gemmd_tensor a = draw(flight->memory->a, 1, SIDE - 1);
    const struct gemmd_tensor b = gemmd_resident(mirror->name);
    const struct gemmd_output d = gemmd_output_resident(mirror->name);
    const int code = mirror->present ? GEMMD_EINVALID : GEMMD_ENOT_FOUND;
    return gemmd_submit_gemm(client, &a, &b, &d, NULL, announce(flight, true, code));
}

static int (*const mixture[])(struct flight *flight,
                              struct mirror *mirror) = {send_product,
                                                        send_product,
                                                        send_product,
                                                        send_resident_product,
                                                        send_resident_product,
                                                        send_accumulation,
                                                        send_accumulation,
                                                        send_put,
                                                        send_put,
                                                        send_get,
                                                        send_free,
                                                        send_mismatch,
                                                        send_append,
                                                        send_scores,
                                                        send_once};

static void check(struct flight *flight)
{
    const int code = gemmd_wait(client, flight->call, NULL);
    require(code == flight->code, gemmd_code_name(code));
    require(code || exact_equal(flight->memory->d, flight->expected, flight->count),
            "a result is wrong");
    tally->repeats.checked += flight->is_repeat;
    tally->gemms.checked += flight->is_gemm;
    tally->errors.checked += code != GEMMD_OK;
    tally->requests.checked++;
    flight->count = 0;
    flight->is_repeat = false;
}

/* A product whose every element is 1. Until it ends, it may count as a product or as an error. */
static struct gemmd_call *send_long_product(const struct gemmd_output *d,
                                            struct gemmd_gemm_options options)
{
    const int64_t k = 1 << (LEAST_DEPTH_BITS + below(MOST_DEPTH_BITS - LEAST_DEPTH_BITS + 1));
    const double one = 1, part = 1 / (double)k;
    struct gemmd_tensor a = gemmd_matrix(GEMMD_F32, SIDE, k, NULL);
    struct gemmd_tensor b = gemmd_matrix(GEMMD_F32, k, SIDE, NULL);
    a.fill = &one;
    b.fill = &part;
    options.size = sizeof options;
    options.split_k = below(2);
    tally->gemms.sent++;
    tally->errors.sent++;
    struct gemmd_call *call;
    require(gemmd_submit_gemm(client, &a, &b, d, &options, &call) == GEMMD_OK, "sending");
    return call;
}

static void wait_a_little(void)
{
    usleep((useconds_t)below(MAX_WAIT_MS * 1000L));
}

/* Race a long C += 1 with a cancel or a deadline. The get behind it must agree with its answer. */
static void interrupt(struct flight *flight, struct mirror *mirror)
{
    const struct gemmd_tensor c = gemmd_resident(mirror->name);
    const struct gemmd_output d = gemmd_output_resident(mirror->name);
    const bool cancels = below(2);
    const struct gemmd_gemm_options options = {.c = &c,
                                               .deadline_ms = cancels ? 0 : 1 + below(MAX_WAIT_MS)};
    tally->requests.sent++;
    struct gemmd_call *call = send_long_product(&d, options);
    require(send_get(flight, mirror) == GEMMD_OK, "sending");
    if (cancels) {
        wait_a_little();
        require(gemmd_cancel(client, call) == GEMMD_OK, "cancelling");
    }
    const int code = gemmd_wait(client, call, NULL);
    if (code == GEMMD_OK) {
        for (size_t i = 0; i < COUNT_OF(mirror->values); i++)
            flight->expected[i] = ++mirror->values[i];
        tally->outran++;
    } else {
        require(code == (cancels ? GEMMD_ECANCELLED : GEMMD_EDEADLINE), gemmd_code_name(code));
        ++*(cancels ? &tally->cancelled : &tally->expired);
    }
    (code ? &tally->gemms : &tally->errors)->sent--;
    (code ? &tally->errors : &tally->gemms)->checked++;
    tally->requests.checked++;
    check(flight);
}

/* Close the client under two long products: one for MEMORY, and one for a name that it leases. */
static void leave(struct operands *memory)
{
    const long serial = atomic_fetch_add(&tally->abandoned, 2);
    char name[32];
    (void)snprintf(name, sizeof name, "leased.%ld", serial);
    const struct gemmd_output sent = gemmd_output_matrix(GEMMD_F32, SIDE, SIDE, memory->d);
    struct gemmd_output kept = gemmd_output_resident(name);
    require(gemmd_lease(client, &kept.lease) == GEMMD_OK, "leasing");
    send_long_product(&sent, (struct gemmd_gemm_options){0});
    send_long_product(&kept, (struct gemmd_gemm_options){0});
    wait_a_little();
    gemmd_close(client);
}

/* Connect, and return a shared buffer with operands for each flight. */
static struct operands *arrive(const char *url, const char *token)
{
    const struct gemmd_options options = {
        .size = sizeof options, .timeout_ms = PATIENCE_MS, .token = token};
    void *buffer;
    require(gemmd_connect(url, &options, &client) == GEMMD_OK, "connecting");
    require(gemmd_buffer_alloc(client, WORKER_DEPTH * sizeof(struct operands), &buffer) == GEMMD_OK,
            "sharing");
    return buffer;
}

void worker_run(const char *url, const char *token, long serial, struct tally *shared_tally,
                long goal, bool may_leave)
{
    static struct flight flights[WORKER_DEPTH];
    static struct operands plain[WORKER_DEPTH];
    tally = shared_tally;
    seed = (uint64_t)serial;
    has_key = serial % WORKERS_PER_KEY == 0;
    for (size_t i = 0; i < COUNT_OF(mirrors); i++)
        (void)snprintf(mirrors[i].name, sizeof mirrors[i].name, "%ld.%zu", serial, i);
    (void)snprintf(corpus.name, sizeof corpus.name, "%ld.corpus", serial);
    struct operands *shared = arrive(url, token);

    while (tally->requests.checked < goal) {
        const int64_t depth = 1 + below(WORKER_DEPTH);
        for (int64_t i = 0; i < depth; i++) {
            struct mirror *mirror = &mirrors[below(COUNT_OF(mirrors))];
            flights[i].memory = (below(2) ? plain : shared) + i;
            require(mixture[below(COUNT_OF(mixture))](&flights[i], mirror) == GEMMD_OK, "sending");
        }
        if (below(BURSTS_PER_SAVE) == 0)
            require(gemmd_save(client) == GEMMD_OK, "saving");
        for (int64_t i = depth; i-- > 0;)
            check(&flights[i]);
        if (mirrors[0].present && below(BURSTS_PER_INTERRUPTION) == 0)
            interrupt(flights, &mirrors[0]);
        if (may_leave && below(BURSTS_PER_LEAVING) == 0) {
            leave(flights->memory);
            shared = arrive(url, token);
        }
    }
    for (size_t i = 0; i < COUNT_OF(mirrors); i++) {
        require(send_free(flights, &mirrors[i]) == GEMMD_OK, "sending");
        check(flights);
    }
    require(send_corpus_free(flights) == GEMMD_OK, "sending");
    check(flights);
    gemmd_close(client);
    _exit(EXIT_SUCCESS);
}
