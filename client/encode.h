/* The caller's structs as requests. Only what the library needs in order to read
 * memory safely is checked here: the rules of each operation are the daemon's. Each function
 * initialises MESSAGE, which needs message_fini after a failure too. */
#ifndef CLIENT_ENCODE_H
#define CLIENT_ENCODE_H

#include "client/fail.h"
#include "client/message.h"

int encode_gemm(struct message *message, const struct gemmd_tensor *a, const struct gemmd_tensor *b,
                const struct gemmd_output *d, const struct gemmd_gemm_options *options,
                struct error *error);

/* ROW is NULL for a whole tensor. */
int encode_put(struct message *message, const char *name, const int64_t *row,
               const struct gemmd_tensor *tensor, struct error *error);

int encode_get(struct message *message, const struct gemmd_tensor *tensor,
               const struct gemmd_output *output, struct error *error);

int encode_free(struct message *message, const char *name, struct error *error);

#endif
