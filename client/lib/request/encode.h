/* The caller's structs as requests. Only what the library needs in order to read
 * memory safely is checked here: the rules of each operation are the daemon's. Each function adds
 * its keys to the request that is open in MESSAGE, and reports to CLIENT's error. A tensor in a
 * shared buffer may make it connect and attach. */
#ifndef CLIENT_LIB_REQUEST_ENCODE_H
#define CLIENT_LIB_REQUEST_ENCODE_H

#include "client/lib/net/client.h"

int encode_gemm(struct gemmd *client, struct message *message, const struct gemmd_tensor *a,
                const struct gemmd_tensor *b, const struct gemmd_output *d,
                const struct gemmd_gemm_options *options);

int encode_conv2d(struct gemmd *client, struct message *message, const struct gemmd_tensor *x,
                  const struct gemmd_tensor *w, const struct gemmd_window *window,
                  const struct gemmd_output *d, const struct gemmd_gemm_options *options);

/* A failure leaves MESSAGE's step at the one to blame, if any. */
int encode_batch(struct gemmd *client, struct message *message, const struct gemmd_step *steps,
                 size_t count, const struct gemmd_batch_options *options);

/* The terms on which a whole request runs. Zero and NULL add nothing. */
void encode_terms(struct message *message, int64_t deadline_ms, const char *once);

/* ROW is NULL for a whole tensor. */
int encode_put(struct gemmd *client, struct message *message, const char *name, const int64_t *row,
               const struct gemmd_tensor *tensor);

int encode_get(struct gemmd *client, struct message *message, const struct gemmd_tensor *tensor,
               const struct gemmd_output *output);

/* All that `free` and `describe` take. */
int encode_name(struct gemmd *client, struct message *message, const char *name);

#endif
