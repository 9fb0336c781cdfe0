/* Jobs that end early, and what they leave behind. */
#include <unistd.h>

#include "tests/lib/sessions.h"

#define ADD_ONCE ADD_TO("w") " once key"

static void stop_task(int steps_done)
{
    assert_true(engine.tasks[0]->stops);
    engine.tasks[0]->steps_done = steps_done;
    finish_task(0, STATUS_CANCELLED);
}

static bool next_answer_has(const struct session *session, const char *text)
{
    const struct reply *reply = &STAILQ_FIRST(&session->answers)->reply;
    return memmem(reply->head, reply->head_bytes, text, strlen(text)) != NULL;
}

static void end_lingering(void)
{
    assert_int_equal(one->alarm_ns, TAILQ_FIRST(&one->jobs)->lingers_until_ns);
    one->alarm_ns = TAILQ_FIRST(&one->jobs)->lingers_until_ns = 0;
    session_abandon(one);
}

static void a_running_job_is_answered_once_the_engine_lets_go(void **state)
{
    (void)state;
    const struct buffer *old = named_buffer("w");
    send_request(one, BATCH(STEP(FREE("w")) STEP(PUT("x")) STEP(PUT("y"))) " once key");
    send_cancel(other, 1);
    assert_false(engine.tasks[0]->stops);
    send_cancel(one, 2);
    assert_true(next_answer_has(one, "cancelled\1"));
    expect_answer(one, STATUS_OK);
    assert_true(STAILQ_EMPTY(&one->answers));
    stop_task(1);
    assert_false(next_answer_has(one, "index"));
    expect_answer(one, STATUS_CANCELLED);
    assert_ptr_equal(named_buffer("w"), old);
    assert_null(store_find(&one->payer->store, "x"));
    run_request(ADD_ONCE);
}

static void a_job_that_finishes_first_has_its_answer(void **state)
{
    (void)state;
    send_request(one, PUT("x"));
    send_cancel(one, 1);
    finish_task(0, STATUS_OK);
    assert_non_null(store_find(&one->payer->store, "x"));
    assert_int_equal(service.totals.errors, 0);
}

static void jobs_that_have_not_begun_end_at_once(void **state)
{
    (void)state;
    send_request(other, GET("w"));
    send_request(one, PUT_ROW("w"));
    send_request(one, FREE("w"));
    send_request(one, PUT("x"));
    engine.queued_count = 1;
    for (int ago = 1; ago <= 5; ago += 2) {
        send_cancel(one, ago);
        expect_answer(one, STATUS_CANCELLED);
        expect_answer(one, STATUS_OK);
    }
    assert_int_equal(engine.task_count, 1);
    run_request(GET("w"));
}

static void overwritten_rows_make_a_batch_halt(void **state)
{
    (void)state;
    for (int steps_done = 1; steps_done <= 2; steps_done++) {
        send_request(one, BATCH(STEP(PUT("x")) STEP(PUT_ROW("w")) STEP(PUT("y"))));
        const struct step *steps = engine.tasks[0]->steps;
        assert_true(!steps[0].runs_whole && steps[1].runs_whole && !steps[2].runs_whole);
        send_cancel(one, 1);
        expect_answer(one, STATUS_OK);
        stop_task(steps_done);
        assert_int_equal(next_answer_has(one, "index\2"), steps_done == 2);
        expect_answer(one, STATUS_CANCELLED);
        assert_int_equal(one->payer->store.bound_tensors, steps_done);
    }
}

static void cancels_pass_a_full_window_until_their_answers_fill_another(void **state)
{
    (void)state;
    service.input.limit = INT64_C(1) << 30;
    send_request(one, GET_MIB);
    finish_task(0, STATUS_OK);
    for (int i = 0; i < SESSION_WINDOW; i++)
        send_request(one, GET("w"));
    const char hello[] = "\x82\xa2op\xa5hello\xa2id\1";
    const char cancel[] = "\x82\xa2op\xa6"
                          "cancel\xa2id\1";
    assert_false(session_admit_cancel(one, hello, sizeof hello - 1));
    for (int i = 0; i < SESSION_WINDOW; i++)
        send_cancel(one, SESSION_WINDOW);
    assert_int_equal(one->job_count, 0);
    assert_false(session_admit(one, 1) || session_admit_cancel(one, cancel, sizeof cancel - 1));
    expect_answer(one, STATUS_OK);
    expect_answer(one, STATUS_CANCELLED);
    send_cancel(one, 1);
}

static void a_deadline_ends_a_job_wherever_it_is(void **state)
{
    (void)state;
    send_request(one, PUT("x") " deadline_ms 60000");
    struct job *put = TAILQ_FIRST(&one->jobs);
    assert_int_equal(one->alarm_ns - put->arrived_ns, INT64_C(60000000000));
    send_request(one, FREE("x") " deadline_ms 1");
    usleep(2000);
    session_advance(one);
    expect_answer(one, STATUS_DEADLINE);
    assert_int_equal(one->alarm_ns, put->deadline_ns);
    one->alarm_ns = put->deadline_ns = 0;
    session_advance(one);
    stop_task(0);
    expect_answer(one, STATUS_DEADLINE);
}

static void a_late_repeat_leaves_the_key_to_the_first(void **state)
{
    (void)state;
    send_request(one, ADD_ONCE);
    send_request(other, ADD_ONCE " deadline_ms 0");
    expect_answer(other, STATUS_DEADLINE);
    finish_task(0, STATUS_OK);
    expect_answer(one, STATUS_OK);
}

static void an_orphan_lingers_only_for_a_repeat(void **state)
{
    (void)state;
    send_request(one, ADD_ONCE);
    send_request(one, PUT("x"));
    session_abandon(one);
    assert_true(!engine.tasks[0]->stops && engine.tasks[1]->stops);
    send_request(other, ADD_ONCE);
    end_lingering();
    assert_false(engine.tasks[0]->stops);
    session_abandon(other);
    end_lingering();
    assert_true(engine.tasks[0]->stops);
}

static void cancelling_a_repeat_stops_the_orphan_and_tells_its_outcome(void **state)
{
    (void)state;
    send_request(one, ADD_ONCE);
    session_abandon(one);
    send_request(other, ADD_ONCE);
    send_cancel(other, 1);
    expect_answer(other, STATUS_OK);
    assert_true(engine.tasks[0]->stops && STAILQ_EMPTY(&other->answers));
    finish_task(0, STATUS_OK);
    expect_answer(other, STATUS_OK);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_running_job_is_answered_once_the_engine_lets_go),
        TEST(a_job_that_finishes_first_has_its_answer),
        TEST(jobs_that_have_not_begun_end_at_once),
        TEST(overwritten_rows_make_a_batch_halt),
        TEST(cancels_pass_a_full_window_until_their_answers_fill_another),
        TEST(a_deadline_ends_a_job_wherever_it_is),
        TEST(a_late_repeat_leaves_the_key_to_the_first),
        TEST(an_orphan_lingers_only_for_a_repeat),
        TEST(cancelling_a_repeat_stops_the_orphan_and_tells_its_outcome),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
