/* A request's body while it is built: MessagePack text, with gaps where tensors' bytes go. Those
 * stay in the caller's memory until they are sent. */
#ifndef CLIENT_LIB_NET_MESSAGE_H
#define CLIENT_LIB_NET_MESSAGE_H

#include "client/lib/base/destination.h"
#include "engine/model/operation.h"
#include "proto/names.h"
#include "proto/wire/writer.h"

struct payload {
    size_t at; /* the bytes of text that come before it */
    struct strided_iter iter;
};

struct message {
    struct writer text;
    struct writer payloads; /* an array of struct payload */
    int depth;
    size_t open_maps[5]; /* where each starts in TEXT: batch, request, tensor, `scales`, `random` */
    struct destinations destinations;
    int64_t step;        /* of a batch, while that step is built; else -1 */
    int descriptor;      /* goes with the first bytes; -1 for none */
    bool names_region;   /* so it is good on one connection only */
    bool is_oversize;    /* it was not sent, as it is past max_message */
    int64_t deadline_ns; /* 0 until client_prepare */
};

/* Start the request for OP. MESSAGE must not move until message_fini. */
void message_init(struct message *message, enum op op);
/* The same for a whole request that is encoded already, and stays in the caller's memory. */
void message_init_encoded(struct message *message, struct strided_iter request);
void message_fini(struct message *message);

/* The payload at INDEX, or NULL past the last. */
const struct payload *message_payload_at(const struct message *message, size_t index);

/* The length of the body, stopping at INT64_MAX. */
int64_t message_bytes(const struct message *message);

/* Add KEY to the innermost open map, and return where its value must be written. */
struct writer *message_key(struct message *message, const char *key);

/* Each adds KEY with its value. */
void message_open(struct message *message, const char *key);
void message_int(struct message *message, const char *key, int64_t value);
void message_real(struct message *message, const char *key, double value);
void message_scalar(struct message *message, const char *key, struct scalar value);
void message_text(struct message *message, const char *key, const char *text);
void message_ints(struct message *message, const char *key, const int64_t *values, int count);
void message_payload(struct message *message, const char *key, struct strided_iter iter);

/* Open a map for a request, such as an item of a batch's list. */
void message_open_request(struct message *message, enum op op);

/* End the map that was opened last. */
static inline void message_close(struct message *message)
{
    message->depth--;
}

#endif
