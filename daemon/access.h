/* Which tenant a session acts for. Loop thread only. */
#ifndef DAEMON_ACCESS_H
#define DAEMON_ACCESS_H

#include "daemon/session.h"

/* Read the token file, if there is one, before the first session. A failure is logged. */
bool access_load(struct service *service);
/* Read it again, and unbind the sessions whose tokens are gone. Logs the outcome. */
void access_reload(struct service *service);

/* Start a new SESSION: unbound if the daemon has tokens, else bound to the one tenant. */
void access_begin(struct session *session);
/* Unbind SESSION, which detaches its regions. */
void access_end(struct session *session);

/* Whether the body of a frame of BYTES is worth keeping: until it is bound, a session may send only
 * small ones. */
bool access_allows_frame(const struct session *session, int64_t bytes);
/* Fill ERROR with the answer to one that is not. */
void access_refuse_frame(struct error *error);

/* Whether SESSION may take another request. Until it is bound, it must read its answers before they
 * draw on the budget that tenants share. */
bool access_has_room(const struct session *session);

/* Let REQUEST's token bind SESSION, and say whether REQUEST may run for SESSION's tenant. Leaves
 * ERROR alone if so. REQUEST may have failed to decode. */
enum status access_check(struct session *session, const struct request *request,
                         struct error *error);

/* Whose turns at the engine the tasks of a bound SESSION take. */
uint64_t access_owner(const struct session *session);

#endif
