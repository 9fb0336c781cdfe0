/* Which of its addresses a daemon gives to a surveyor. This may block, so it comes before the loop
 * runs. */
#ifndef DAEMON_MONITOR_ADVERTISE_H
#define DAEMON_MONITOR_ADVERTISE_H

#include <stdbool.h>

#include "proto/wire/address.h"

/* Set CHOSEN to the first of the COUNT LISTENERS (at least one) that reaches furthest, spelt for
 * use at SURVEYOR. Returns false if that is on another machine, and CHOSEN works only on this. */
bool advertise_choose(const struct url *listeners, int count, const struct ip_address *surveyor,
                      struct url *chosen);

#endif
