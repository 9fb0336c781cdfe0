/* What a batch holds, waits for and leaves behind. */
#include "tests/lib/sessions.h"

#define COPY(to, from) "op put name " to " tensor { name " from " }"

static const struct buffer *step_result(int step)
{
    return engine.tasks[0]->steps[step].operation.tensors[ROLE_D].buffer;
}

static void a_batch_keeps_the_steps_that_the_engine_finished(void **state)
{
    (void)state;
    send_request(one, BATCH(STEP(PUT("x")) STEP(FREE("w")) STEP(ADD_TO("x")) STEP(PUT("y"))));
    assert_int_equal(engine.task_count, 1);
    const struct buffer *first = step_result(0);
    engine.tasks[0]->steps_done = 1;
    finish_task(0, STATUS_NO_MEMORY);
    assert_ptr_equal(named_buffer("x"), first);
    assert_int_equal(one->access.tenant->store.bound_tensors, 1);
    assert_int_equal(service.store.promised_bytes, 0);
    assert_int_equal(service.totals.gemms, 0);
    expect_answer(one, STATUS_NO_MEMORY);
}

static void a_batch_ends_before_an_operation_that_the_back_end_lacks(void **state)
{
    (void)state;
    engine.unsupported = 1U << OPERATION_GEMM;
    send_request(one, BATCH(STEP(PUT("x")) STEP(ADD_TO("x"))));
    engine.unsupported = 0;
    assert_int_equal(engine.tasks[0]->step_count, 1);
    finish_task(0, STATUS_OK);
    expect_answer(one, STATUS_UNSUPPORTED);
}

static void temporaries_alternate_between_two_buffers(void **state)
{
    (void)state;
    send_request(one, BATCH(STEP(PUT("$a")) STEP(COPY("$b", "$a")) STEP(COPY("$c", "$b"))));
    assert_ptr_not_equal(step_result(0), step_result(1));
    assert_ptr_equal(step_result(0), step_result(2));
    /* They fill the quota for a while, so what would fit without them waits. */
    send_request(other, "op put name x tensor { dtype u8 shape [ 129 ] fill 1 }");
    expect_answer(other, STATUS_NO_MEMORY);
    send_request(other, PUT("x"));
    assert_int_equal(engine.task_count, 1);
    finish_task(0, STATUS_OK);
    finish_task(0, STATUS_OK);
    expect_answer(other, STATUS_OK);
}

static void batches_that_overwrite_what_the_other_reads_take_turns(void **state)
{
    (void)state;
    run_request(PUT("x"));
    send_request(one, GET("w"));
    send_request(one, BATCH(STEP(GET("x")) STEP(PUT_ROW("w"))));
    send_request(other, BATCH(STEP(GET("w")) STEP(PUT_ROW("x"))));
    for (int turn = 0; turn < 3; turn++) {
        assert_int_equal(engine.task_count, 1);
        finish_task(0, STATUS_OK);
    }
    expect_answer(other, STATUS_OK);
}

static void a_long_batch_is_busy_while_others_overfill_the_budget(void **state)
{
    (void)state;
    const int64_t huge = 2 * service.input.limit;
    account_charge(&other->input, huge);
    account_charge(&one->input, service.input.reserve - 3 * (int64_t)sizeof(struct job));
    const int64_t held = one->input.held;
    send_request(one, BATCH(STEP(GET("w")) STEP(GET("w")) STEP(GET("w")) STEP(GET("w"))));
    account_give(&one->input, held);
    account_give(&other->input, huge);
    expect_answer(one, STATUS_BUSY);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(a_batch_keeps_the_steps_that_the_engine_finished),
        TEST(a_batch_ends_before_an_operation_that_the_back_end_lacks),
        TEST(temporaries_alternate_between_two_buffers),
        TEST(batches_that_overwrite_what_the_other_reads_take_turns),
        TEST(a_long_batch_is_busy_while_others_overfill_the_budget),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
