#include "daemon/busy_poll.h"

#include "engine/base/thread_pool.h"
#include "tests/lib/fake_engine.h"
#include "tests/lib/unit.h"

static struct engine engine;
static struct service service;
static struct busy_poll busy_poll;
static uv_loop_t loop;

static void start(bool on_host)
{
    engine = (struct engine){.on_host = on_host};
    service = (struct service){.engine = &engine};
    busy_poll = (struct busy_poll){0};
    assert_int_equal(uv_loop_init(&loop), 0);
    busy_poll_start(&busy_poll, &loop, &service);
}

static void close_handle(uv_handle_t *handle, void *context)
{
    (void)context;
    uv_close(handle, NULL);
}

static int stop(void **state)
{
    (void)state;
    uv_walk(&loop, close_handle, NULL);
    uv_run(&loop, UV_RUN_DEFAULT);
    return uv_loop_close(&loop);
}

/* Whether the loop polls after one more turn, long after the latest event that it has noticed. */
static bool polls_later(void)
{
    busy_poll.last_event_ns -= INT64_C(1000000000);
    uv_run(&loop, UV_RUN_NOWAIT);
    return uv_is_active((uv_handle_t *)&busy_poll.polling);
}

static void the_loop_polls_after_each_request_and_completion(void **state)
{
    (void)state;
    start(false);
    if (usable_processors() == 1)
        skip_because("needs a second processor");
    assert_false(polls_later());
    service.totals.requests = service.job_count = 2;
    service.running_count = 1;
    assert_true(polls_later());
    assert_false(polls_later());

    service.job_count = 1; /* the first has ended, and the second runs in its place */
    assert_true(polls_later());
    assert_false(polls_later());

    service.job_count = service.running_count = 0;
    assert_true(polls_later());
    assert_false(polls_later());

    service.totals.requests++; /* one that needs no engine */
    assert_true(polls_later());
}

static void the_cpu_back_end_keeps_every_core(void **state)
{
    (void)state;
    start(true);
    service.totals.requests = service.job_count = service.running_count = 1;
    assert_false(polls_later());
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(the_loop_polls_after_each_request_and_completion, stop),
        cmocka_unit_test_teardown(the_cpu_back_end_keeps_every_core, stop),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
