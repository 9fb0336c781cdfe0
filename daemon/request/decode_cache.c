#include "daemon/request/decode_cache.h"

#include <stdlib.h>

#include "engine/base/memo.h"

/* Some thirty steps of a batch. */
#define MOST_BODY_BYTES 4096

struct decoded {
    struct request request;
    size_t body_bytes;
    char body[];
};

static int64_t bytes_to_keep(const struct request *request, size_t body_bytes)
{
    return (int64_t)(sizeof(struct decoded) + body_bytes) + request_owned_bytes(request);
}

static void forget(struct decode_cache *decode_cache, struct decode_cache_slot *slot)
{
    struct decoded *decoded = slot->decoded;
    if (!decoded)
        return;
    *decode_cache->total_bytes -= bytes_to_keep(&decoded->request, decoded->body_bytes);
    request_fini(&decoded->request);
    free(decoded);
    slot->decoded = NULL;
}

void decode_cache_fini(struct decode_cache *decode_cache)
{
    for (int i = 0; i < DECODE_CACHE_REQUESTS; i++)
        forget(decode_cache, &decode_cache->slots[i]);
}

/* The slot that has HASH. NULL if it is new; it then takes the place of the oldest. */
static struct decode_cache_slot *sight(struct decode_cache *decode_cache, uint64_t hash)
{
    for (int i = 0; i < DECODE_CACHE_REQUESTS; i++) {
        if (decode_cache->slots[i].hash == hash)
            return &decode_cache->slots[i];
    }
    struct decode_cache_slot *oldest = &decode_cache->slots[decode_cache->oldest];
    decode_cache->oldest = (decode_cache->oldest + 1) % DECODE_CACHE_REQUESTS;
    forget(decode_cache, oldest);
    oldest->hash = hash;
    return NULL;
}

/* NULL if there is no room. */
static struct decoded *keep(struct decode_cache *decode_cache, const struct request *request,
                            const char *body, size_t bytes)
{
    const int64_t total_bytes = *decode_cache->total_bytes + bytes_to_keep(request, bytes);
    struct decoded *decoded =
        total_bytes <= DECODE_CACHE_TOTAL_BYTES ? malloc(sizeof *decoded + bytes) : NULL;
    if (!decoded || !request_copy(&decoded->request, decoded->body, request, body)) {
        free(decoded);
        return NULL;
    }
    memcpy(decoded->body, body, bytes);
    decoded->body_bytes = bytes;
    *decode_cache->total_bytes = total_bytes;
    return decoded;
}

enum status decode_cache_decode(struct decode_cache *decode_cache, struct request *request,
                                const char *body, size_t bytes, const struct limits *limits,
                                struct error *error)
{
    struct decode_cache_slot *known =
        bytes <= MOST_BODY_BYTES ? sight(decode_cache, memo_hash(body, bytes)) : NULL;
    const struct decoded *kept = known ? known->decoded : NULL;
    if (kept && kept->body_bytes == bytes && memcmp(kept->body, body, bytes) == 0 &&
        request_copy(request, body, &kept->request, kept->body))
        return STATUS_OK;
    const enum status status = request_decode(request, body, bytes, limits, error);
    if (known && !kept && status == STATUS_OK && request_can_be_copied(request))
        known->decoded = keep(decode_cache, request, body, bytes);
    return status;
}
