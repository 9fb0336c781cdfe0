/* What a whole reply means for its call. */
#ifndef CLIENT_LIB_REPLY_CALL_RESULT_H
#define CLIENT_LIB_REPLY_CALL_RESULT_H

#include "client/lib/base/destination.h"
#include "client/lib/base/fail.h"

struct call_result {
    struct gemmd_value *reply; /* owned; NULL if none came that made sense */
    int64_t failed_step;       /* of a batch; else -1 */
};

#define NO_ANSWER ((struct call_result){NULL, -1})

/* Return the outcome of the call that got ANSWER's reply, and set its failed step. Every step that
 * the reply calls finished must have filled its DESTINATIONS. GEMMD_EPROTOCOL frees the reply. */
int call_result_judge(struct call_result *answer, const struct destinations *destinations,
                      struct error *error);

#endif
