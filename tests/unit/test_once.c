/* Which attempt of a request with a `once` key runs, and who gets its reply. */
#include "tests/lib/sessions.h"

#define ADD_ONCE ADD_TO("w") " once key"

static void a_repeat_waits_for_the_first_reply(void **state)
{
    (void)state;
    send_request(one, ADD_ONCE);
    send_request(one, ADD_ONCE);
    send_request(other, ADD_ONCE);
    assert_true(STAILQ_EMPTY(&other->answers));
    finish_task(0, STATUS_NO_MEMORY);
    assert_int_equal(engine.task_count, 0);
    expect_answer(one, STATUS_NO_MEMORY);
    expect_answer(one, STATUS_NO_MEMORY);
    expect_answer(other, STATUS_NO_MEMORY);
}

static void a_first_attempt_outlives_its_client(void **state)
{
    (void)state;
    send_request(one, ADD_ONCE);
    session_abandon(one);
    send_request(other, ADD_ONCE);
    finish_task(0, STATUS_OK);
    assert_int_equal(engine.task_count, 0);
    expect_answer(other, STATUS_OK);
    assert_int_equal(service.totals.gemms, 1);
    assert_int_equal(service.totals.repeats, 1);
}

static void a_repeat_runs_if_the_first_never_did(void **state)
{
    (void)state;
    send_request(one, PUT("w"));
    send_request(one, ADD_ONCE);
    send_request(other, ADD_ONCE);
    send_request(other, ADD_ONCE);
    session_abandon(one);
    settle();
    while (engine.task_count > 0)
        finish_task(0, STATUS_OK);
    expect_answer(other, STATUS_OK);
    expect_answer(other, STATUS_OK);
    assert_int_equal(service.totals.gemms, 1);
}

static void a_refused_first_attempt_gives_way(void **state)
{
    (void)state;
    send_request(one, PUT("w"));
    send_request(one, ADD_ONCE);
    send_request(other, ADD_ONCE);
    session_end_revoked(one);
    access_end(&one->access);
    settle();
    while (engine.task_count > 0)
        finish_task(0, STATUS_OK);
    expect_answer(one, STATUS_UNAUTHENTICATED);
    expect_answer(one, STATUS_OK);
    expect_answer(other, STATUS_OK);
    assert_int_equal(service.totals.gemms, 1);
}

static void a_withdrawn_first_attempt_gives_way(void **state)
{
    (void)state;
    send_request(one, ADD_ONCE);
    send_request(other, ADD_ONCE);
    engine.queued_count = 1;
    session_abandon(one);
    assert_int_equal(engine.task_count, 0);
    settle();
    finish_task(0, STATUS_OK);
    expect_answer(other, STATUS_OK);
    assert_int_equal(service.totals.repeats, 0);
}

static void revoking_ends_waiting_and_running_work(void **state)
{
    (void)state;
    send_request(one, GET("w"));
    send_request(one, PUT_ROW("w"));
    send_request(one, PUT("x") " once key");
    send_request(other, PUT("x") " once key");
    engine.queued_count = 1;
    session_end_revoked(one);
    access_end(&one->access);
    expect_answer(one, STATUS_UNAUTHENTICATED);
    expect_answer(one, STATUS_UNAUTHENTICATED);
    assert_null(store_find(&other->access.tenant->store, "x"));
    assert_true(engine.tasks[0]->stops);
    finish_task(0, STATUS_CANCELLED);
    expect_answer(one, STATUS_UNAUTHENTICATED);
    finish_task(0, STATUS_OK);
    expect_answer(other, STATUS_OK);
    assert_int_equal(engine.task_count, 0);
    assert_false(store_is_claimed(&other->access.tenant->store, "w"));
    assert_non_null(store_find(&other->access.tenant->store, "x"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_repeat_waits_for_the_first_reply),   TEST(a_first_attempt_outlives_its_client),
        TEST(a_repeat_runs_if_the_first_never_did), TEST(a_refused_first_attempt_gives_way),
        TEST(a_withdrawn_first_attempt_gives_way),  TEST(revoking_ends_waiting_and_running_work),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
