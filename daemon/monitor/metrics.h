/* The text that a Prometheus scraper reads. Every label comes from a fixed list, so no client's
 * text appears. Loop thread only. */
#ifndef DAEMON_MONITOR_METRICS_H
#define DAEMON_MONITOR_METRICS_H

#include <stdio.h>

#include "daemon/state/service.h"

/* The caller checks OUT for errors. */
void metrics_write(const struct service *service, FILE *out);

#endif
