/* What runs when: sessions over an engine whose tasks end only when a test says so. */
#include <fcntl.h>
#include <msgpack.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "daemon/access.h"
#include "daemon/session.h"
#include "tests/lib/fake_engine.h"
#include "tests/lib/unit.h"

/* Requests are words, with { and } around maps and [ and ] around arrays. */
#define SQUARE "{ dtype f32 shape [ 4 4 ] fill 1 }"
#define SQUARE_BYTES 64
#define PUT(name) "op put name " name " tensor " SQUARE
#define PUT_ROW(name) "op put name " name " row 0 tensor { dtype f32 shape [ 1 4 ] fill 2 }"
#define GET(name) "op get tensor { name " name " }"
#define FREE(name) "op free name " name
#define ADD_TO(name) "op gemm a " SQUARE " b " SQUARE " c { name " name " } out { name " name " }"
#define PEEK(offset) "op get tensor { dtype f32 shape [ 4 4 ] region 1 offset " offset " }"
#define POKE(offset) "op get tensor " SQUARE " out { region 1 offset " offset " }"
#define STEP(words) "{ " words " } "
#define BATCH(steps) "op batch requests [ " steps "]"
#define COPY(to, from) "op put name " to " tensor { name " from " }"
#define GET_MIB "op get tensor { dtype u8 shape [ 1048576 ] fill 0 }"

static struct engine engine;
static struct service service;
static struct session sessions[2];
static struct session *const one = &sessions[0], *const other = &sessions[1];
static bool woken[2];

static const char *next_word(const char *word)
{
    word += strcspn(word, " ");
    return word + strspn(word, " ");
}

/* The values from WORD to the end of their map or array. */
static size_t count_values(const char *word)
{
    size_t count = 0;
    for (int depth = 0; *word != '\0' && depth >= 0; word = next_word(word)) {
        const bool closes = *word == '}' || *word == ']';
        count += depth == 0 && !closes;
        depth += (*word == '{' || *word == '[') - closes;
    }
    return count;
}

static void pack_words(msgpack_packer *packer, const char *words)
{
    msgpack_pack_map(packer, count_values(words) / 2);
    for (const char *word = words; *word != '\0'; word = next_word(word)) {
        if (*word == '{')
            msgpack_pack_map(packer, count_values(next_word(word)) / 2);
        else if (*word == '[')
            msgpack_pack_array(packer, count_values(next_word(word)));
        else if (*word >= '0' && *word <= '9')
            msgpack_pack_int64(packer, strtoll(word, NULL, 10));
        else if (*word != '}' && *word != ']')
            msgpack_pack_str_with_body(packer, word, strcspn(word, " "));
    }
}

/* Only sessions that were woken advance, so a lost wake-up fails a test. */
static void settle(void)
{
    session_collect(&service);
    while (woken[0] || woken[1]) {
        const int index = woken[0] ? 0 : 1;
        woken[index] = false;
        session_advance(&sessions[index]);
    }
}

/* Send a request while the engine refuses its FAIL_IN-th buffer, if that is not 0. */
static void send_failing(struct session *session, const char *words, int fail_in)
{
    msgpack_sbuffer packed;
    msgpack_packer packer;
    msgpack_sbuffer_init(&packed);
    msgpack_packer_init(&packer, &packed, msgpack_sbuffer_write);
    pack_words(&packer, words);
    const int64_t bytes = (int64_t)packed.size;
    struct buffer *body = buffer_new_host(&engine, bytes);
    memcpy(buffer_data(body), packed.data, packed.size);
    msgpack_sbuffer_destroy(&packed);

    const struct frame_id id = frame_id_of(0);
    engine.fail_in = fail_in;
    assert_true(session_admit(session, bytes));
    assert_true(session_receive(session, &id, body, bytes));
    settle();
}

static void send_request(struct session *session, const char *words)
{
    send_failing(session, words, 0);
}

static void finish_task(int index, enum status status)
{
    fake_finish(&engine, index, status);
    settle();
}

/* Take SESSION's oldest answer, which must have STATUS. */
static void expect_answer(struct session *session, enum status status)
{
    struct answer *answer = STAILQ_FIRST(&session->answers);
    assert_non_null(answer);
    STAILQ_REMOVE_HEAD(&session->answers, link);
    const char *text = status == STATUS_OK ? "\xa2ok\xc3" : status_name(status);
    assert_non_null(memmem(answer->reply.head, answer->reply.head_bytes, text, strlen(text)));
    session_release(session, answer);
    settle();
}

static void run_request(const char *words)
{
    send_request(one, words);
    finish_task(engine.task_count - 1, STATUS_OK);
    expect_answer(one, STATUS_OK);
}

static const struct buffer *task_buffer(int index, enum role role)
{
    assert_in_range(index, 0, engine.task_count - 1);
    return engine.tasks[index]->steps[0].gemm.tensors[role].buffer;
}

static const struct buffer *named_buffer(const char *name)
{
    return store_find(&one->tenant->store, name)->buffer;
}

static void note_wake(void *context)
{
    *(bool *)context = true;
}

static void ignore_notice(struct service *notified)
{
    (void)notified;
}

/* Room for three squares, of which "w" is one. */
static int start(void **state)
{
    (void)state;
    const struct options options = {.limits = LIMITS_DEFAULT,
                                    .max_resident = 3 * SQUARE_BYTES,
                                    .max_shared = 4096,
                                    .tenants = {.max_once = 1 << 20, .once_ms = 600000},
                                    .max_buffered = 1 << 20};
    service_init(&service, &engine, &options, ignore_notice);
    session_init(one, &service, note_wake, &woken[0]);
    session_init(other, &service, note_wake, &woken[1]);
    run_request(PUT("w"));
    return 0;
}

/* Both clients vanish, whatever is going on, and nothing may be left behind. */
static int end(void **state)
{
    (void)state;
    session_abandon(one);
    session_abandon(other);
    while (engine.task_count > 0)
        finish_task(0, STATUS_OK);
    for (size_t i = 0; i < COUNT_OF(sessions); i++) {
        session_abandon(&sessions[i]);
        session_fini(&sessions[i]);
        woken[i] = false;
    }
    service_fini(&service);
    return engine.buffer_count != 0 || service.input.shared != 0 || service.output.shared != 0;
}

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
    assert_non_null(store_find(&one->tenant->store, "w"));
    finish_task(0, STATUS_OK);
    assert_null(store_find(&one->tenant->store, "w"));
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
    assert_false(store_is_claimed(&one->tenant->store, "w"));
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
    assert_non_null(store_find(&one->tenant->store, "z"));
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
    budget_init(&service.input, INT64_C(1) << 30, INT64_C(1) << 30, 0);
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
    inbox_add(&one->inbox, fd);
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

static void a_deadline_counts_from_arrival(void **state)
{
    (void)state;
    send_request(one, PUT("w") " deadline_ms 60000");
    const struct job *put = TAILQ_FIRST(&one->jobs);
    assert_int_equal(engine.tasks[0]->deadline_ns - put->arrived_ns, INT64_C(60000000000));
    send_request(one, FREE("w") " deadline_ms 1");
    usleep(2000);
    finish_task(0, STATUS_OK);
    assert_non_null(store_find(&one->tenant->store, "w"));
    expect_answer(one, STATUS_OK);
    expect_answer(one, STATUS_DEADLINE);
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, start, end)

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
    session_fail_waiting(one, &(struct error){.status = STATUS_UNAUTHENTICATED});
    access_end(one);
    settle();
    while (engine.task_count > 0)
        finish_task(0, STATUS_OK);
    expect_answer(one, STATUS_OK);
    expect_answer(one, STATUS_UNAUTHENTICATED);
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

static void revoking_refuses_all_that_is_not_running(void **state)
{
    (void)state;
    send_request(one, GET("w"));
    send_request(one, PUT_ROW("w"));
    send_request(one, PUT("x") " once key");
    send_request(other, PUT("x") " once key");
    engine.queued_count = 1;
    session_fail_waiting(one, &(struct error){.status = STATUS_UNAUTHENTICATED});
    access_end(one);
    expect_answer(one, STATUS_UNAUTHENTICATED);
    expect_answer(one, STATUS_UNAUTHENTICATED);
    assert_null(store_find(&other->tenant->store, "x"));
    finish_task(0, STATUS_OK);
    expect_answer(one, STATUS_OK);
    finish_task(0, STATUS_OK);
    expect_answer(other, STATUS_OK);
    assert_int_equal(engine.task_count, 0);
    assert_false(store_is_claimed(&other->tenant->store, "w"));
    assert_non_null(store_find(&other->tenant->store, "x"));
}

static void a_tenant_with_rivals_has_few_turns(void **state)
{
    (void)state;
    assert_int_not_equal(access_owner(one), access_owner(other));
    service.tenants.count = 2;
    assert_int_not_equal(access_owner(one), access_owner(other));
    other->seat = one->seat + 4;
    assert_int_equal(access_owner(one), access_owner(other));
}

static const struct buffer *step_result(int step)
{
    return engine.tasks[0]->steps[step].gemm.tensors[ROLE_D].buffer;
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
    assert_int_equal(one->tenant->store.bound_tensors, 1);
    assert_int_equal(service.store.promised_bytes, 0);
    assert_int_equal(service.totals.gemms, 0);
    expect_answer(one, STATUS_NO_MEMORY);
}

static void a_batch_that_is_late_at_the_engine_frees_nothing(void **state)
{
    (void)state;
    send_request(one, BATCH(STEP(FREE("w")) STEP(PUT("x"))));
    finish_task(0, STATUS_DEADLINE);
    assert_non_null(store_find(&one->tenant->store, "w"));
    expect_answer(one, STATUS_DEADLINE);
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
    assert_true(session_admit(other, huge));
    account_charge(&one->input, service.input.reserve - 3 * (int64_t)sizeof(struct job));
    const int64_t held = one->input.held;
    send_request(one, BATCH(STEP(GET("w")) STEP(GET("w")) STEP(GET("w")) STEP(GET("w"))));
    account_give(&one->input, held);
    session_cancel(other, huge);
    expect_answer(one, STATUS_BUSY);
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
        TEST(a_repeat_waits_for_the_first_reply),
        TEST(a_first_attempt_outlives_its_client),
        TEST(a_repeat_runs_if_the_first_never_did),
        TEST(a_refused_first_attempt_gives_way),
        TEST(a_withdrawn_first_attempt_gives_way),
        TEST(revoking_refuses_all_that_is_not_running),
        TEST(a_tenant_with_rivals_has_few_turns),
        TEST(a_full_store_is_overdrawn_by_one_tensor_at_most),
        TEST(unread_replies_hold_up_large_ones_only),
        TEST(random_tensors_in_host_memory_draw_on_the_budget),
        TEST(the_window_bounds_unanswered_requests),
        TEST(only_requests_that_share_written_bytes_wait),
        TEST(a_region_lasts_until_its_last_job_ends),
        TEST(regions_that_wait_to_be_unmapped_cannot_pile_up),
        TEST(a_batch_keeps_the_steps_that_the_engine_finished),
        TEST(a_batch_that_is_late_at_the_engine_frees_nothing),
        TEST(temporaries_alternate_between_two_buffers),
        TEST(batches_that_overwrite_what_the_other_reads_take_turns),
        TEST(a_long_batch_is_busy_while_others_overfill_the_budget),
        TEST(a_deadline_counts_from_arrival),
        TEST(each_refused_buffer_is_an_error_that_changes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
