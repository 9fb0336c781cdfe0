/* The life of a copy, driven by hand as a back end would. */
#include "engine/runtime/pack_cache.h"

#include "tests/lib/engines.h"
#include "tests/lib/unit.h"

#define ROOM_BYTES 300

static struct engine *engine;
static struct buffer *source;

static int open_engine(void **state)
{
    (void)state;
    struct error error;
    const struct engine_options options = {.backend = BACKEND_CPU, .threads = 1};
    if (engine_open(&options, &engine, &error) != STATUS_OK)
        return -1;
    engine_set_pack_cache_room(engine, ROOM_BYTES);
    source = buffer_new_device(engine, sizeof(float));
    return source ? 0 : -1;
}

/* Fails unless releasing the source took its copies with it. */
static int close_engine(void **state)
{
    (void)state;
    buffer_unref(source);
    const int64_t left_bytes = engine_pack_cache_stats(engine).bytes;
    engine_close(engine);
    return left_bytes == 0 ? 0 : -1;
}

static struct packed_copy *reserve(int key, int64_t bytes)
{
    return pack_cache_reserve(source, &key, sizeof key, bytes);
}

static bool make(int key, int64_t bytes)
{
    struct packed_copy *copy = reserve(key, bytes);
    if (!copy)
        return false;
    packed_copy_publish(copy);
    packed_copy_unref(copy);
    return true;
}

static bool exists(int key)
{
    struct packed_copy *copy = pack_cache_find(source, &key, sizeof key);
    const bool found = copy != NULL;
    packed_copy_unref(copy);
    return found;
}

static void a_copy_has_one_maker_and_is_found_once_published(void **state)
{
    (void)state;
    struct packed_copy *copy = reserve(1, 100);
    assert_int_equal(buffer_bytes(packed_copy_buffer(copy)), 100);
    assert_null(reserve(1, 100));
    assert_false(exists(1));
    packed_copy_publish(copy);
    packed_copy_unref(copy);
    assert_true(exists(1));
    assert_false(exists(2));
    assert_null(reserve(1, 100));
    assert_int_equal(engine_pack_cache_stats(engine).made, 1);
}

static void an_abandoned_copy_can_be_made_again(void **state)
{
    (void)state;
    packed_copy_unref(reserve(1, ROOM_BYTES));
    assert_false(exists(1));
    assert_true(make(1, ROOM_BYTES));
    assert_int_equal(engine_pack_cache_stats(engine).made, 1);
}

static void less_room_evicts_the_least_recently_used(void **state)
{
    (void)state;
    assert_true(make(1, 100) && make(2, 100) && make(3, 100));
    assert_false(make(4, 1));
    assert_true(exists(1));
    engine_set_pack_cache_room(engine, ROOM_BYTES - 1);
    assert_false(exists(2));
    assert_true(exists(1) && exists(3));
    assert_int_equal(engine_pack_cache_stats(engine).bytes, 200);
}

static void an_evicted_copy_counts_until_its_user_is_done(void **state)
{
    (void)state;
    struct packed_copy *copy = reserve(1, ROOM_BYTES);
    engine_set_pack_cache_room(engine, -1);
    engine_set_pack_cache_room(engine, ROOM_BYTES);
    packed_copy_publish(copy);
    assert_false(exists(1));
    assert_false(make(2, 1));
    packed_copy_unref(copy);
    assert_true(make(2, ROOM_BYTES));
}

static void a_buffer_has_no_copies_while_a_task_writes_it(void **state)
{
    (void)state;
    const struct view view = VIEW(DTYPE_F32, 1);
    struct step step = copy_step(filled(view, 1), tensor_in(source, view));
    const struct task task = {.steps = &step, .step_count = 1};
    assert_true(make(1, 100));
    struct packed_copy *unfinished = reserve(2, 100);

    pack_cache_count_writers(&task, 1);
    assert_false(make(3, 100));
    pack_cache_count_writers(&task, -1);
    packed_copy_publish(unfinished);
    packed_copy_unref(unfinished);
    assert_false(exists(1) || exists(2));
    assert_true(make(3, ROOM_BYTES));
}

static void a_buffer_has_few_copies_and_host_memory_none(void **state)
{
    (void)state;
    int count = 0;
    while (make(count, 1))
        count++;
    assert_int_equal(count, 256);

    struct buffer *host = buffer_new_host(engine, 1);
    assert_null(pack_cache_reserve(host, &count, sizeof count, 1));
    buffer_unref(host);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, open_engine, close_engine)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_copy_has_one_maker_and_is_found_once_published),
        TEST(an_abandoned_copy_can_be_made_again),
        TEST(less_room_evicts_the_least_recently_used),
        TEST(an_evicted_copy_counts_until_its_user_is_done),
        TEST(a_buffer_has_no_copies_while_a_task_writes_it),
        TEST(a_buffer_has_few_copies_and_host_memory_none),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
