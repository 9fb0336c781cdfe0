/* Waking the loop takes longer than a small product on a GPU, and a client that has just been
 * answered often asks again. So after a request or a completion the loop polls for a moment. */
#ifndef DAEMON_BUSY_POLL_H
#define DAEMON_BUSY_POLL_H

#include <uv.h>

#include "daemon/state/service.h"

struct busy_poll {
    const struct service *service;
    uv_prepare_t before_sleep;
    uv_idle_t polling;
    int64_t last_event_ns;
    int64_t requests, job_count; /* the service's, at that time */
};

/* Does nothing where the engine needs the core. The caller closes the loop's handles. */
void busy_poll_start(struct busy_poll *busy_poll, uv_loop_t *loop, const struct service *service);

#endif
