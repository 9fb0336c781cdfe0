/* A client: its settings, its latest error, and a channel that is opened whenever it is needed. */
#ifndef CLIENT_LIB_NET_CLIENT_H
#define CLIENT_LIB_NET_CLIENT_H

#include "client/lib/net/channel.h"
#include "client/lib/net/token.h"

struct gemmd {
    struct gemmd_options options;
    bool has_url; /* else the default sockets are tried */
    struct url url;
    struct token token;
    struct error setup_error; /* of gemmd_connect's arguments; it fails every request */
    struct error error;
    struct call_result failure;                /* of the latest request, submit or wait */
    int64_t max_message, max_reply, max_batch; /* of the daemon last greeted */
    /* Through a nanomsg device, so each request shows the token, and none has a lease. */
    bool relayed;
    struct arena arena;
    struct channel channel;
};

/* When a function that starts now must end. */
int64_t client_deadline(const struct gemmd *client);

/* Drop what an earlier request's failure left. */
void client_forget_failure(struct gemmd *client);

/* Connect unless that is done. */
int client_connect(struct gemmd *client, int64_t deadline_ns);

/* Start MESSAGE's clock and connect, the first time only: from then on MESSAGE may name regions,
 * whose ids would mean something else on a later connection. */
int client_prepare(struct gemmd *client, struct message *message);

/* These two end MESSAGE, and send it unless CODE, the outcome of encoding it, is a failure. They
 * set *CALL and *REPLY as the public functions do. */
int client_submit(struct gemmd *client, int code, struct message *message,
                  struct gemmd_call **call);
int client_request(struct gemmd *client, int code, struct message *message,
                   struct gemmd_value **reply);

#endif
