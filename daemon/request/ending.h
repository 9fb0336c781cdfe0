/* Jobs that end early: cancelled, past their deadline, without a token or without a client.
 *
 * One that has not begun to run is answered at once. One that has is answered when the engine lets
 * go of it, as usual if it has finished by then. Loop thread only. */
#ifndef DAEMON_REQUEST_ENDING_H
#define DAEMON_REQUEST_ENDING_H

#include "daemon/request/session.h"

/* End the jobs that CANCEL, which is not yet in SESSION, names. Returns how many there are. */
int ending_cancel(struct session *session, const struct job *cancel);

/* End the jobs whose token is gone. */
void ending_revoke(struct session *session);

/* End the jobs of a SESSION whose client has gone. A running one with a `once` key lingers, so that
 * a retry finds it. */
void ending_abandon(struct session *session);

/* If SESSION's alarm is due, end the jobs whose time is up, and set it again. */
void ending_expire(struct session *session);

/* Go on with a JOB that has been told to stop. May free it. */
void ending_resume(struct job *job);

#endif
