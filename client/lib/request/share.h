/* Shared buffers as the daemon's regions. The public buffer functions live here too. */
#ifndef CLIENT_LIB_REQUEST_SHARE_H
#define CLIENT_LIB_REQUEST_SHARE_H

#include "client/lib/net/client.h"

/* Refuse, under the field KEY, elements of VIEW at DATA that start in a buffer and end past it. */
int share_check(struct gemmd *client, const char *key, const void *data, const struct view *view);

/* Check the same. If the daemon can reach the elements of VIEW at DATA where they lie, add `region`
 * and `offset` to MESSAGE's open map and set *SHARED. That may connect and attach first. */
int share_tensor(struct gemmd *client, struct message *message, const char *key, const void *data,
                 const struct view *view, bool *shared);

#endif
