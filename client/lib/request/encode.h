/* The caller's structs as requests. Only what the library needs in order to read
 * memory safely is checked here: the rules of each operation are the daemon's. Failures go to
 * CLIENT's error. A tensor in a shared buffer may make it connect and attach. */
#ifndef CLIENT_LIB_REQUEST_ENCODE_H
#define CLIENT_LIB_REQUEST_ENCODE_H

#include "client/lib/net/client.h"

/* Start MESSAGE, even on failure, as the request that STEP stands for, unchecked. */
int encode_request(struct gemmd *client, struct message *message, const struct gemmd_step *step);

/* The same for the caller's STEPS. A failure leaves MESSAGE's step at the one to blame, if any. */
int encode_batch(struct gemmd *client, struct message *message, const struct gemmd_step *steps,
                 size_t count, const struct gemmd_batch_options *options);

/* Add NAME to the request that is open in MESSAGE. */
int encode_name(struct gemmd *client, struct message *message, const char *name);

#endif
