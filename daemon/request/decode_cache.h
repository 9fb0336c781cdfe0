/* A client whose tensors are resident or shared sends the same few requests again and again, byte
 * for byte. Its connection keeps them decoded, since a copy takes a fraction of the time. Loop
 * thread only. */
#ifndef DAEMON_REQUEST_DECODE_CACHE_H
#define DAEMON_REQUEST_DECODE_CACHE_H

#include "proto/request.h"

#define DECODE_CACHE_REQUESTS 4
/* What all connections together may keep. */
#define DECODE_CACHE_TOTAL_BYTES (INT64_C(16) << 20)

struct decoded;

/* Starts zeroed but for TOTAL_BYTES. */
struct decode_cache {
    int64_t *total_bytes; /* of all connections */
    int oldest;
    struct decode_cache_slot {
        uint64_t hash;           /* of the body */
        struct decoded *decoded; /* NULL unless that has come twice */
    } slots[DECODE_CACHE_REQUESTS];
};

void decode_cache_fini(struct decode_cache *decode_cache);

/* As request_decode. LIMITS must be the same at each call. */
enum status decode_cache_decode(struct decode_cache *decode_cache, struct request *request,
                                const char *body, size_t bytes, const struct limits *limits,
                                struct error *error);

#endif
