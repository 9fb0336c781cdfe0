/* The pool, its buddy allocator and the housekeeper, over a back end that only counts. */
#include "engine/runtime/pool.h"

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/mman.h>

#include "tests/lib/unit.h"

#define MIB ((int64_t)1 << 20)
#define IDLE_LIMIT_BYTES (40 * MIB)
#define UNGATED_BYTES (12 * MIB)

static struct housekeeper *housekeeper;
static struct pool *pool;
static atomic_int pins, unpins;
static atomic_bool refusing;
static pthread_mutex_t pin_gate = PTHREAD_MUTEX_INITIALIZER; /* held to make pinning slow */

static bool pin(void *state, void *base, int64_t bytes)
{
    (void)state, (void)base;
    if (bytes != UNGATED_BYTES) {
        pthread_mutex_lock(&pin_gate);
        pthread_mutex_unlock(&pin_gate);
    }
    pins += !refusing;
    return !refusing;
}

static void unpin(void *state, void *base)
{
    (void)state, (void)base;
    unpins++;
}

static int open_pool(void **state)
{
    static const struct backend counting = {.pin = pin, .unpin = unpin};
    (void)state;
    pins = unpins = 0;
    refusing = false;
    housekeeper = housekeeper_new();
    pool = pool_new(housekeeper, &counting, NULL, IDLE_LIMIT_BYTES);
    return pool && pins == 1 ? 0 : -1;
}

static int close_pool(void **state)
{
    (void)state;
    pool_free(pool);
    housekeeper_free(housekeeper);
    return pins == unpins ? 0 : -1;
}

static void post(void *semaphore)
{
    sem_post(semaphore);
}

static int pinned_blocks(void)
{
    sem_t caught_up;
    struct chore chore;
    sem_init(&caught_up, 0, 0);
    housekeeper_post(housekeeper, &chore, post, &caught_up);
    sem_wait(&caught_up);
    sem_destroy(&caught_up);
    return pins - unpins;
}

static struct piece take(int64_t bytes)
{
    struct piece piece;
    assert_true(pool_take(pool, bytes, &piece));
    assert_int_equal((uintptr_t)piece.data % 256, 0);
    return piece;
}

/* Take BYTES, pinned, and give them back. Returns where they were. */
static char *borrow(int64_t bytes)
{
    const struct piece piece = take(bytes);
    assert_true(pool_await_pin(&piece));
    pool_give(&piece);
    return piece.data;
}

static void pieces_never_overlap(void **state)
{
    (void)state;
    struct piece held[200];
    uint64_t seed = 1;
    for (size_t i = 0; i < COUNT_OF(held); i++)
        held[i] = take(0);
    for (int round = 0; round < 5000; round++) {
        struct piece *piece = &held[next_random(&seed) % COUNT_OF(held)];
        pool_give(piece);
        *piece = take((int64_t)(next_random(&seed) % (6 * MIB >> round % 16)) + 1);
        piece->data[0] = piece->data[piece->bytes - 1] = 1;
        for (const struct piece *other = held; other < held + COUNT_OF(held); other++)
            assert_true(other == piece || other->data + other->bytes <= piece->data ||
                        piece->data + piece->bytes <= other->data);
    }
    for (size_t i = 0; i < COUNT_OF(held); i++)
        pool_give(&held[i]);
}

static void freed_small_pieces_merge(void **state)
{
    (void)state;
    for (int64_t bytes = 256; bytes <= 4 * MIB; bytes *= 4) {
        const int64_t count = 16 * MIB / bytes;
        struct piece *pieces = allocate(count, sizeof *pieces);
        for (int64_t i = 0; i < count; i++)
            pieces[i] = take(bytes);
        assert_int_equal(pinned_blocks(), 1);
        for (int64_t i = 0; i < count; i++)
            pool_give(&pieces[i]);
        free(pieces);
    }
}

static void large_blocks_are_reused_if_they_fit(void **state)
{
    (void)state;
    const char *first = borrow(20 * MIB);
    assert_ptr_equal(borrow(19 * MIB), first);
    assert_int_equal(pins, 2);
    assert_ptr_not_equal(borrow(6 * MIB), first);
}

static void an_unpinned_block_keeps_only_the_pages_of_its_piece(void **state)
{
    (void)state;
    refusing = true;
    struct piece piece = take(28 * MIB);
    assert_false(pool_await_pin(&piece));
    char *const first = piece.data;
    char *const last_page = first + 27 * MIB;
    *first = *last_page = 1;
    pool_give(&piece);

    piece = take(20 * MIB);
    unsigned char resident = 1;
    assert_ptr_equal(piece.data, first);
    assert_int_equal(*first, 1);
    assert_int_equal(mincore(last_page, 1, &resident), 0);
    assert_false(resident & 1);
    pool_give(&piece);
}

static void idle_memory_is_bounded(void **state)
{
    (void)state;
    borrow(8 * MIB);
    const char *recent = borrow(14 * MIB);
    borrow(IDLE_LIMIT_BYTES + 1);
    assert_int_equal(pinned_blocks(), 3);
    borrow(24 * MIB);
    assert_int_equal(pinned_blocks(), 3);
    assert_ptr_equal(borrow(14 * MIB), recent);
    assert_int_equal(pins, 5);
}

static void callers_do_not_wait_for_pinning(void **state)
{
    (void)state;
    pthread_mutex_lock(&pin_gate);
    const struct piece waiting = take(8 * MIB);
    const struct piece brief = take(IDLE_LIMIT_BYTES + 1);
    pool_give(&brief);
    borrow(100);
    pthread_mutex_unlock(&pin_gate);

    assert_true(pool_await_pin(&waiting));
    pool_give(&waiting);
    assert_int_equal(pinned_blocks(), 2);
    assert_int_equal(unpins, 0); /* the brief one was never pinned */
}

static void a_large_block_delays_no_small_one(void **state)
{
    (void)state;
    pthread_mutex_lock(&pin_gate);
    const struct piece large = take(256 * MIB), small = take(UNGATED_BYTES);
    assert_true(pool_await_pin(&small));
    assert_false(pool_is_pin_settled(&large));
    pthread_mutex_unlock(&pin_gate);
    pool_give(&small);
    pool_give(&large);
}

static void unpinned_memory_still_serves(void **state)
{
    (void)state;
    refusing = true;
    const struct piece piece = take(8 * MIB);
    assert_false(pool_await_pin(&piece));
    piece.data[piece.bytes - 1] = 1;
    pool_give(&piece);
}

static void running_out_frees_idle_memory(void **state)
{
    (void)state;
    borrow(8 * MIB);
    struct piece piece;
    assert_false(pool_take(pool, INT64_MAX, &piece));
    assert_false(pool_take(pool, (int64_t)1 << 55, &piece));
    assert_int_equal(pinned_blocks(), 1);
}

static void await_backlog(void)
{
    while (pool_backlog(pool).count > 0)
        sched_yield();
    assert_int_equal(pool_backlog(pool).bytes, 0);
}

static void slow_adoptions_delay_no_other_pin_and_are_counted(void **state)
{
    (void)state;
    struct piece pieces[2];
    pthread_mutex_lock(&pin_gate);
    for (size_t i = 0; i < COUNT_OF(pieces); i++) {
        void *base = mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
        assert_true(pool_adopt(pool, base, MIB, &pieces[i]));
    }
    pool_give(&pieces[1]);
    const struct piece own = take(UNGATED_BYTES);
    const bool pinned = pool_await_pin(&own);
    const struct region_backlog backlog = pool_backlog(pool);
    pthread_mutex_unlock(&pin_gate);
    assert_true(pinned && backlog.count == 1 && backlog.bytes == MIB);
    pool_give(&own);
    pool_give(&pieces[0]);
    await_backlog();
}

static void an_adopted_mapping_is_pinned_and_unmapped_in_the_background(void **state)
{
    (void)state;
    void *base = mmap(NULL, MIB, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    struct piece piece;
    pthread_mutex_lock(&pin_gate);
    const bool adopted = pool_adopt(pool, base, MIB, &piece);
    const bool settled = adopted && pool_is_pin_settled(&piece);
    pthread_mutex_unlock(&pin_gate);
    assert_true(adopted && !settled);
    assert_true(pool_await_pin(&piece) && pool_is_pin_settled(&piece));
    pool_give(&piece);
    await_backlog();
    assert_int_equal(pinned_blocks(), 1);
    assert_int_equal(msync(base, MIB, MS_ASYNC), -1);
}

#define POOL_TEST(test) cmocka_unit_test_setup_teardown(test, open_pool, close_pool)

int main(void)
{
    const struct CMUnitTest tests[] = {
        POOL_TEST(pieces_never_overlap),
        POOL_TEST(freed_small_pieces_merge),
        POOL_TEST(large_blocks_are_reused_if_they_fit),
        POOL_TEST(an_unpinned_block_keeps_only_the_pages_of_its_piece),
        POOL_TEST(idle_memory_is_bounded),
        POOL_TEST(callers_do_not_wait_for_pinning),
        POOL_TEST(a_large_block_delays_no_small_one),
        POOL_TEST(unpinned_memory_still_serves),
        POOL_TEST(an_adopted_mapping_is_pinned_and_unmapped_in_the_background),
        POOL_TEST(slow_adoptions_delay_no_other_pin_and_are_counted),
        POOL_TEST(running_out_frees_idle_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
