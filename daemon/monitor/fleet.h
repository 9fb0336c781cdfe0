/* Answers surveys through a libnanomsg RESPONDENT that dials out. The loop itself answers, so a
 * daemon whose loop is stuck drops out of its fleet. Loop thread only. */
#ifndef DAEMON_MONITOR_FLEET_H
#define DAEMON_MONITOR_FLEET_H

#include <uv.h>

#include "daemon/state/service.h"
#include "proto/report.h"

/* A zeroed one has not joined. */
struct fleet {
    const struct service *service; /* NULL unless it has joined */
    char url[URL_TEXT_BYTES];
    int socket, endpoint; /* libnanomsg's */
    uint64_t breaks;      /* connections that had broken when ENDPOINT was made */
    uint64_t heard_ms;    /* when that was, or the latest survey */
    uv_poll_t poll;
    uv_timer_t check;
    struct report report;
};

/* Start dialling OPTIONS->fleet, for a daemon that has those COUNT LISTENERS. This may block to
 * look up names, but needs no surveyor. SERVICE is read whenever LOOP runs. */
enum status fleet_join(struct fleet *fleet, uv_loop_t *loop, const struct service *service,
                       const struct options *options, const struct url *listeners, int count,
                       struct error *error);

/* Stop answering. FLEET must last until the loop has run again. Harmless twice. */
void fleet_leave(struct fleet *fleet);

#endif
