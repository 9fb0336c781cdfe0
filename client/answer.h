/* What a whole reply means for its call. */
#ifndef CLIENT_ANSWER_H
#define CLIENT_ANSWER_H

#include "client/destination.h"
#include "client/fail.h"

struct answer {
    struct gemmd_value *reply; /* owned; NULL if none came that made sense */
    int64_t failed_step;       /* of a batch; else -1 */
};

#define NO_ANSWER ((struct answer){NULL, -1})

/* Return the outcome of the call that got ANSWER's reply, and set its failed step. Every step that
 * the reply calls finished must have filled its DESTINATIONS. GEMMD_EPROTOCOL frees the reply. */
int answer_judge(struct answer *answer, const struct destinations *destinations,
                 struct error *error);

#endif
