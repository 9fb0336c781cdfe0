/* The caller's tensors and outputs as keys of a request. Failures go to the client's error. */
#ifndef CLIENT_LIB_REQUEST_OPERANDS_H
#define CLIENT_LIB_REQUEST_OPERANDS_H

#include "client/lib/net/client.h"

/* An input that the daemon reads where it lies. */
struct shared_input {
    const void *data;
    struct view view; /* transposed already */
    bool is_c;        /* and not conjugated, so that it may also be the output */
};

/* A request or a step, while it is built. */
struct encoder {
    struct gemmd *client;
    struct message *message;
    int shared_count;
    struct shared_input shared[3 * ROLE_D]; /* any input may come with scales and zeros */
};

/* The data of a CANCELLED tensor cannot affect the result, so only its type and shape are sent. */
int encode_tensor(struct encoder *encoder, const char *key, const struct gemmd_tensor *given,
                  bool cancelled);

/* After all inputs. The reply has the result as REPLY_KEY, a constant. */
int encode_output(struct encoder *encoder, const struct gemmd_output *given, const char *reply_key);

/* Have the reply's second tensor, whose KEY is a constant, go to GIVEN. */
int encode_extra(struct encoder *encoder, const struct gemmd_output *given, const char *key);

int refuse_missing(const char *field, struct error *error);

#endif
