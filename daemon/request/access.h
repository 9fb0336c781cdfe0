/* Which tenant a session acts for. Loop thread only. */
#ifndef DAEMON_REQUEST_ACCESS_H
#define DAEMON_REQUEST_ACCESS_H

#include "daemon/request/session.h"

/* Read the token file, if there is one, before the first session. A failure is logged. */
bool access_load(struct service *service);
/* Read it again, and unbind the sessions whose tokens are gone. Logs the outcome. */
void access_reload(struct service *service);

/* Start a new SESSION: unbound if the daemon has tokens, else bound to the one tenant. */
void access_begin(struct session *session);
/* Unbind SESSION, which detaches its regions, and forget its routes. */
void access_end(struct session *session);

/* Whether SESSION has shown no token that is still valid, for itself or for a client behind it. */
bool access_is_stranger(const struct session *session);

/* Whether the body of FRAME is worth keeping: a client that has shown no token may send only small
 * ones. */
bool access_allows_frame(const struct session *session, const struct frame *frame);
/* Fill ERROR with the answer to one that is not. */
void access_refuse_frame(struct error *error);

/* Whether SESSION may take another request. A stranger must read its answers before they draw on
 * the budget that tenants share. */
bool access_has_room(const struct session *session);

/* Have the tenant that JOB acts for adopt it, or else fail it. A relayed job acts for its own
 * token's tenant; any other for SESSION's, which its token may bind. JOB may have failed to decode.
 */
void access_check(struct session *session, struct job *job);

/* Whose turns at the engine the tasks of a bound SESSION take, unless they are relayed. */
uint64_t access_owner(const struct session *session);

#endif
