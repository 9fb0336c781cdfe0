/* The caller's structs as requests. Only what the library needs in order to read
 * memory safely is checked here: the rules of each operation are the daemon's. Each function
 * initialises MESSAGE, which needs message_fini after a failure too, and reports to CLIENT's
 * error. A tensor in a shared buffer may make it connect and attach. */
#ifndef CLIENT_ENCODE_H
#define CLIENT_ENCODE_H

#include "client/client.h"

int encode_gemm(struct gemmd *client, struct message *message, const struct gemmd_tensor *a,
                const struct gemmd_tensor *b, const struct gemmd_output *d,
                const struct gemmd_gemm_options *options);

/* ROW is NULL for a whole tensor. */
int encode_put(struct gemmd *client, struct message *message, const char *name, const int64_t *row,
               const struct gemmd_tensor *tensor);

int encode_get(struct gemmd *client, struct message *message, const struct gemmd_tensor *tensor,
               const struct gemmd_output *output);

int encode_free(struct gemmd *client, struct message *message, const char *name);

#endif
