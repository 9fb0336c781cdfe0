/* The bodies of replies. A body is HEAD followed by PAYLOAD, so a tensor's bytes are never copied.
 *
 * Each encoder fills REPLY from scratch, and reply_fini ends it. None fails: when memory runs out,
 * REPLY becomes a constant `no_memory` error, or a bare success if the result is already stored. */
#ifndef PROTO_REPLY_H
#define PROTO_REPLY_H

#include <stddef.h>

#include "proto/request.h"

struct reply {
    const char *head;
    size_t head_bytes;
    const char *payload; /* the caller's, who keeps it until it is sent */
    size_t payload_bytes;
    char *storage; /* what reply_fini frees */
};

struct counter {
    const char *name;
    int64_t value;
};

struct hello {
    const char *version, *instance, *backend;
    const char *device_name;
    int64_t device_memory_bytes;
    const struct counter *rates;
    size_t rate_count; /* 0 leaves them out */
    const struct limits *limits;
    int64_t max_resident, max_shared; /* bytes; stated among the limits */
    int64_t tenant_resident, tenant_tensors, tenant_shared, max_once, once_ms;
    enum op served; /* the first op that the connection cannot use */
    bool saves;     /* whether it can use OP_SAVE */
    bool solves;    /* and OP_LAPACK */
};

/* What came of running a request. */
struct outcome {
    const char *outputs[ROLE_COUNT - ROLE_D]; /* the packed elements of those in the reply */
    int64_t version; /* of the resident tensor that it wrote; otherwise 0 */
    /* The rest is for products and `lapack`. */
    int info;
    const char *kernel;
    int64_t queue_ns, compute_ns, total_ns; /* in a batch, those of the whole, for any step */
};

struct listing {
    const char *name;
    struct bundle bundle;
};

/* Nothing but success, as for `free`. */
void reply_ok(struct reply *reply);
void reply_error(struct reply *reply, const struct error *error);
void reply_hello(struct reply *reply, const struct hello *hello);
/* Success, with a key for each of COUNTERS. */
void reply_counters(struct reply *reply, const struct counter *counters, size_t count);
void reply_description(struct reply *reply, const struct listing *tensor, int64_t version);
void reply_list(struct reply *reply, const struct listing *tensors, size_t count);

/* The answer to a validated product, `get`, `put` or `free`. Reads none of REQUEST's inputs. Only
 * DELIVER_BYTES makes OUTCOME->data the payload. */
void reply_result(struct reply *reply, const struct request *request,
                  const struct outcome *outcome);

/* The answer to a batch whose first COUNT STEPS have finished, with those OUTCOMES. HALT says why
 * the next failed, unless it is STATUS_OK. Only the last outcome's data can become the payload. */
void reply_batch(struct reply *reply, const struct request *steps, const struct outcome *outcomes,
                 int count, const struct error *halt);

/* An upper bound on the body that reply_result will make, or on a step's share of a batch's. */
int64_t reply_result_bytes(const struct request *request);

/* Make REPLY a copy of the BYTES at HEAD, which may be NULL. False if it is, or memory has run out.
 */
bool reply_copy(struct reply *reply, const char *head, size_t bytes);

/* Harmless twice, or on a zeroed reply. */
void reply_fini(struct reply *reply);

#endif
