/* The monitor of a build without libmicrohttpd. */
#include "daemon/monitor/monitor.h"

enum status monitor_open(uv_loop_t *loop, struct url *url, bool expose,
                         const struct service *service, const bool *stopping, struct error *error)
{
    (void)loop, (void)url, (void)expose, (void)service, (void)stopping;
    return error_set(error, STATUS_UNSUPPORTED, NULL,
                     "--metrics needs libmicrohttpd, and this gemmd was built without it");
}

void monitor_close(void)
{
}
