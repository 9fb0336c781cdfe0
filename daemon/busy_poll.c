#include "daemon/busy_poll.h"

#include <sched.h>

#include "daemon/base/container.h"
#include "daemon/base/defaults.h"
#include "engine/base/clock.h"
#include "engine/base/thread_pool.h"

/* A job that runs for longer than this hardly notices the loop waking. */
#define RUNNING_POLL_NS 10000000

static void on_polling(uv_idle_t *polling)
{
    const struct busy_poll *busy_poll = CONTAINER_OF(polling, struct busy_poll, polling);
    const int64_t quiet_ns = clock_ns() - busy_poll->last_event_ns;
    if (quiet_ns > (busy_poll->service->running_count > 0 ? RUNNING_POLL_NS : BUSY_POLL_NS))
        uv_idle_stop(polling);
    else if (quiet_ns > BUSY_POLL_NS)
        sched_yield(); /* the engine's worker may be waiting for this very core */
}

static void on_before_sleep(uv_prepare_t *before_sleep)
{
    struct busy_poll *busy_poll = CONTAINER_OF(before_sleep, struct busy_poll, before_sleep);
    const struct service *service = busy_poll->service;
    /* The count of running jobs would not show one that ends and lets the next start. */
    if (busy_poll->requests == service->totals.requests &&
        busy_poll->job_count == service->job_count)
        return;
    busy_poll->requests = service->totals.requests;
    busy_poll->job_count = service->job_count;
    busy_poll->last_event_ns = clock_ns();
    uv_idle_start(&busy_poll->polling, on_polling);
}

void busy_poll_start(struct busy_poll *busy_poll, uv_loop_t *loop, const struct service *service)
{
    if (computes_on_host(engine_info(service->engine)) || usable_processors() == 1)
        return;
    *busy_poll = (struct busy_poll){.service = service};
    uv_idle_init(loop, &busy_poll->polling);
    uv_prepare_init(loop, &busy_poll->before_sleep);
    uv_prepare_start(&busy_poll->before_sleep, on_before_sleep);
}
