/* One reply's body while it arrives. The bytes of outputs go straight to the caller's memory, and
 * the rest to a text that is unpacked at the end. Nothing in a reply is trusted: whatever it says,
 * only the destinations' own elements are written. */
#ifndef CLIENT_LIB_REPLY_BODY_H
#define CLIENT_LIB_REPLY_BODY_H

#include "client/lib/reply/call_result.h"
#include "client/lib/reply/reply_path.h"

struct body {
    struct destinations *destinations;
    int64_t left_bytes; /* after the current value */
    char *text;
    int64_t text_bytes, text_capacity;
    struct reply_path path;
    /* What is left of the current value. At most one of the three has bytes. */
    int64_t keep_bytes, drop_bytes;
    struct strided_iter result; /* a tensor's, which the caller may put in place itself */
};

/* Prepare for a body of BYTES. DESTINATIONS must last until body_finish or body_fini. */
int body_init(struct body *body, struct destinations *destinations, int64_t bytes,
              struct error *error);

/* Use the start of the BYTES at INPUT, and set *TAKEN. What is left is a part of a header, to be
 * offered again with more, or lies past the body's end. */
int body_take(struct body *body, const char *input, int64_t bytes, int64_t *taken,
              struct error *error);

bool body_is_whole(const struct body *body);

/* End a whole BODY and return the outcome of its call. ANSWER is as for call_result_judge. */
int body_finish(struct body *body, struct call_result *answer, struct error *error);

/* Abandon BODY. Harmless after body_finish, or on a zeroed one. */
void body_fini(struct body *body);

#endif
