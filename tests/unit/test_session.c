/* What runs when, within a session and between two. */
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/lib/sessions.h"

#define PEEK(offset) "op get tensor { dtype f32 shape [ 4 4 ] region 1 offset " offset " }"
#define POKE(offset) "op get tensor " SQUARE " out { region 1 offset " offset " }"

static void independent_requests_pass_one_that_waits(void **state)
{
    (void)state;
    send_request(one, PUT("x"));
    send_request(one, GET("x"));
    send_request(one, GET("w"));
    send_request(one, GET("w"));
    send_request(one, PUT("y"));
    assert_int_equal(engine.task_count, 4);
    finish_task(0, STATUS_OK);
    assert_ptr_equal(task_buffer(3, ROLE_A), named_buffer("x"));
}

static void a_writer_waits_for_an_earlier_reader_to_start_but_not_to_end(void **state)
{
    (void)state;
    const struct buffer *old = named_buffer("w");
    send_request(one, PUT("x"));
    send_request(one, "op gemm a { name x } b { name w }");
    send_request(one, FREE("w"));
    assert_non_null(store_find(&one->access.tenant->store, "w"));
    finish_task(0, STATUS_OK);
    assert_null(store_find(&one->access.tenant->store, "w"));
    assert_ptr_equal(task_buffer(0, ROLE_B), old);
}

static void a_name_moves_only_when_its_writer_succeeds(void **state)
{
    (void)state;
    const struct buffer *old = named_buffer("w");
    send_request(one, ADD_TO("w"));
    send_request(other, GET("w"));
    assert_ptr_not_equal(task_buffer(0, ROLE_D), old);
    assert_ptr_equal(task_buffer(1, ROLE_A), old);
    finish_task(0, STATUS_NO_MEMORY);
    expect_answer(one, STATUS_NO_MEMORY);
    assert_ptr_equal(named_buffer("w"), old);
}

static void writers_of_one_name_take_turns_across_sessions(void **state)
{
    (void)state;
    send_request(one, ADD_TO("w"));
    send_request(other, ADD_TO("w"));
    assert_int_equal(engine.task_count, 1);
    const struct buffer *sum = task_buffer(0, ROLE_D);
    finish_task(0, STATUS_OK);
    assert_ptr_equal(task_buffer(0, ROLE_C), sum);
}

static void rows_wait_for_running_readers_and_hold_back_new_ones(void **state)
{
    (void)state;
    send_request(other, GET("w"));
    send_request(one, PUT_ROW("w"));
    send_request(other, GET("w"));
    assert_int_equal(engine.task_count, 1);
    finish_task(0, STATUS_OK);
    assert_int_equal(engine.task_count, 1);
    assert_ptr_equal(task_buffer(0, ROLE_D), named_buffer("w"));
    finish_task(0, STATUS_OK);
    assert_ptr_equal(task_buffer(0, ROLE_A), named_buffer("w"));
}

static void a_client_that_leaves_frees_the_readers_behind_its_rows(void **state)
{
    (void)state;
    send_request(other, GET("w"));
    send_request(one, PUT_ROW("w"));
    send_request(other, GET("w"));
    session_abandon(one);
    settle();
    assert_int_equal(engine.task_count, 2);
    assert_false(store_is_claimed(&one->access.tenant->store, "w"));
}

static void a_put_waits_for_the_room_that_an_earlier_free_makes(void **state)
{
    (void)state;
    run_request(PUT("x"));
    send_request(one, PUT("y"));
    send_request(one, FREE("y"));
    send_request(one, PUT("z"));
    finish_task(0, STATUS_OK);
    finish_task(0, STATUS_OK);
    assert_non_null(store_find(&one->access.tenant->store, "z"));
    assert_int_equal(service.totals.errors, 0);
}

static void a_full_store_is_overdrawn_by_one_tensor_at_most(void **state)
{
    (void)state;
    run_request(PUT("x"));
    run_request(PUT("y"));
    send_request(one, ADD_TO("x"));
    send_request(other, ADD_TO("y"));
    assert_int_equal(service.store.live_bytes, 4 * SQUARE_BYTES);
    finish_task(0, STATUS_OK);
    finish_task(0, STATUS_OK);
    expect_answer(other, STATUS_OK);
}

static void a_second_name_waits_for_a_writer_that_counts_on_the_room(void **state)
{
    (void)state;
    run_request(PUT("x"));
    send_request(one, PUT("x"));
    send_request(other, "op put name z tensor { name x }");
    send_request(other, PUT("y"));
    while (engine.task_count > 0)
        finish_task(0, STATUS_OK);
    assert_int_equal(service.store.bound_bytes, 3 * SQUARE_BYTES);
    assert_ptr_equal(named_buffer("z"), named_buffer("x"));
}

static void unread_replies_hold_up_large_ones_only(void **state)
{
    (void)state;
    send_request(one, GET_MIB);
    finish_task(0, STATUS_OK);
    send_request(other, GET("w"));
    finish_task(0, STATUS_OK);
    expect_answer(other, STATUS_OK);
    send_request(other, GET_MIB);
    assert_int_equal(engine.task_count, 0);
    expect_answer(one, STATUS_OK);
    assert_int_equal(engine.task_count, 1);
}

static void random_tensors_in_host_memory_draw_on_the_budget(void **state)
{
    (void)state;
    const char *dot = "op gemm a { dtype f32 shape [ 262144 ] random { seed 1 } } "
                      "b { dtype f32 shape [ 262144 ] fill 1 }";
    engine.on_host = true;
    send_request(one, dot);
    send_request(other, dot);
    assert_int_equal(engine.task_count, 1);
    finish_task(0, STATUS_OK);
    assert_int_equal(engine.task_count, 1);
    engine.on_host = false;
    send_request(one, dot);
    assert_int_equal(engine.task_count, 2);
}

static void the_window_bounds_unanswered_requests(void **state)
{
    (void)state;
    service.input.limit = INT64_C(1) << 30;
    for (int i = 0; i < SESSION_WINDOW; i++)
        send_request(one, ADD_TO("w"));
    assert_false(session_admit(one, 1));
    finish_task(0, STATUS_OK);
    send_request(one, ADD_TO("w"));
}

static void each_refused_buffer_is_an_error_that_changes_nothing(void **state)
{
    (void)state;
    const struct {
        const char *words;
        int buffers;
    } requests[] = {
        {GET("w"), 1},
        {ADD_TO("w") " bias { dtype f32 shape [ 1 ] data [ 1 ] }", 2},
        {"op put name w row 1 tensor { name w rows [ 0 2 ] }", 1},
    };
    const struct buffer *old = named_buffer("w");
    for (size_t i = 0; i < COUNT_OF(requests); i++) {
        for (int nth = 1; nth <= requests[i].buffers; nth++) {
            send_failing(one, requests[i].words, nth);
            expect_answer(one, STATUS_NO_MEMORY);
            assert_ptr_equal(named_buffer("w"), old);
            assert_int_equal(engine.buffer_count, 1);
        }
    }
    run_request(PUT_ROW("w"));
}

static void offer_region(void)
{
    const int fd = memfd_create("test", MFD_ALLOW_SEALING);
    assert_int_equal(ftruncate(fd, 4096), 0);
    assert_int_equal(fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK), 0);
    one->regions.supported = true;
    passed_fds_add(&one->passed_fds, fd);
    send_request(one, "op attach");
}

static void attach_region(void)
{
    offer_region();
    expect_answer(one, STATUS_OK);
}

static void regions_that_wait_to_be_unmapped_cannot_pile_up(void **state)
{
    (void)state;
    engine.backlog.bytes = service.sharing.max_bytes + 1;
    offer_region();
    expect_answer(one, STATUS_BUSY);
    engine.backlog.bytes--;
    attach_region();
}

static void only_requests_that_share_written_bytes_wait(void **state)
{
    (void)state;
    attach_region();
    send_request(one, PEEK("64"));
    send_request(one, PEEK("64"));
    send_request(one, POKE("0"));
    send_request(one, POKE("128"));
    assert_int_equal(engine.task_count, 4);
    send_request(one, POKE("64"));
    send_request(one, PEEK("64"));
    for (int left = 3; left >= 1; left--) {
        finish_task(engine.task_count - 1, STATUS_OK);
        assert_int_equal(engine.task_count, left);
    }
    for (int i = 0; i < 2; i++) {
        finish_task(0, STATUS_OK);
        assert_int_equal(engine.task_count, 1);
    }
}

static void a_region_lasts_until_its_last_job_ends(void **state)
{
    (void)state;
    attach_region();
    send_request(one, POKE("0"));
    send_request(one, PEEK("0"));
    send_request(one, "op detach region 1");
    expect_answer(one, STATUS_OK);
    finish_task(0, STATUS_OK);
    session_abandon(one);
    assert_int_equal(service.sharing.count, 1);
    finish_task(0, STATUS_OK);
    assert_int_equal(service.sharing.count, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(independent_requests_pass_one_that_waits),
        TEST(a_writer_waits_for_an_earlier_reader_to_start_but_not_to_end),
        TEST(a_name_moves_only_when_its_writer_succeeds),
        TEST(writers_of_one_name_take_turns_across_sessions),
        TEST(rows_wait_for_running_readers_and_hold_back_new_ones),
        TEST(a_client_that_leaves_frees_the_readers_behind_its_rows),
        TEST(a_put_waits_for_the_room_that_an_earlier_free_makes),
        TEST(a_full_store_is_overdrawn_by_one_tensor_at_most),
        TEST(a_second_name_waits_for_a_writer_that_counts_on_the_room),
        TEST(unread_replies_hold_up_large_ones_only),
        TEST(random_tensors_in_host_memory_draw_on_the_budget),
        TEST(the_window_bounds_unanswered_requests),
        TEST(only_requests_that_share_written_bytes_wait),
        TEST(a_region_lasts_until_its_last_job_ends),
        TEST(regions_that_wait_to_be_unmapped_cannot_pile_up),
        TEST(each_refused_buffer_is_an_error_that_changes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
