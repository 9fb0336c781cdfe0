/* /metrics and /healthz over HTTP. The loop itself answers, without ever waiting for a peer, so a
 * daemon whose loop is stuck cannot call itself ready. Loop thread only. */
#ifndef DAEMON_MONITOR_MONITOR_H
#define DAEMON_MONITOR_MONITOR_H

#include <uv.h>

#include "daemon/state/service.h"

/* Listen at URL, where a port of 0 becomes the real one. EXPOSE is as for endpoint_open. SERVICE
 * and STOPPING are read whenever LOOP runs. Fails in a build without libmicrohttpd. */
enum status monitor_open(uv_loop_t *loop, struct url *url, bool expose,
                         const struct service *service, const bool *stopping, struct error *error);

/* Close its sockets, if it was opened. A process has one monitor, and calls this once. */
void monitor_close(void);

#endif
