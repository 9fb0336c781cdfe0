/* One reply's body while it arrives. A large result goes straight to the caller's memory and the
 * rest to a text that is unpacked at the end. Nothing in a reply is trusted: whatever it says, only
 * the destination's own elements are written. */
#ifndef CLIENT_BODY_H
#define CLIENT_BODY_H

#include "client/fail.h"
#include "client/message.h"

/* How much of a body is searched for the start of a large result. */
#define BODY_LEAD_BYTES 4096

struct body {
    const struct destination *destination;
    char *text;
    int64_t text_bytes;
    struct walk parts[3]; /* text, the result's bytes, more text */
    int64_t result_at;    /* the place in TEXT that those bytes were cut from; 0 if none were */
    int64_t result_bytes;
};

/* Prepare for a body of BYTES. LEAD holds its start: BODY_LEAD_BYTES, or all of a shorter one.
 * DESTINATION must last until body_finish or body_fini. */
int body_init(struct body *body, const struct destination *destination, const char *lead,
              int64_t bytes, struct error *error);

/* Where the next bytes go; NULL when all have come. A walk with no base stands for bytes to drop.
 */
struct walk *body_next(struct body *body);

/* End a whole BODY and return the outcome of its call. Only GEMMD_OK sets *REPLY. */
int body_finish(struct body *body, struct gemmd_value **reply, struct error *error);

/* Abandon BODY. Harmless after body_finish, or on a zeroed one. */
void body_fini(struct body *body);

#endif
