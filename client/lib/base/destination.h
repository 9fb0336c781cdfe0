/* The places in the caller's memory that one request writes. STEP is an index into a batch, or -1
 * for a request that is no batch. */
#ifndef CLIENT_LIB_BASE_DESTINATION_H
#define CLIENT_LIB_BASE_DESTINATION_H

#include "client/lib/base/strided_iter.h"

enum output_kind {
    OUTPUT_RESULT,
    OUTPUT_INDICES,
    OUTPUT_KINDS
};

struct destination {
    const char *key; /* the reply's, such as "d"; NULL if no bytes come for it */
    void *data;
    struct view view;
    struct strided_iter iter; /* in the order of the reply's bytes */
    enum {
        BYTES_AWAITED,
        BYTES_PLACED,
        BYTES_MISFIT /* there were too many or too few, and none was written */
    } state;
};

/* Zeroed, it is for a request that is no batch. */
struct destinations {
    bool is_batch;
    bool drops_reply;  /* the caller will not look at one that reports success */
    bool awaits_bytes; /* one of the slots has a key */
    int64_t steps;     /* of a batch */
    struct destination (*slots)[OUTPUT_KINDS]; /* for each step; NULL until one is set */
};

void destinations_fini(struct destinations *destinations);

/* False if memory runs out. */
bool destinations_set(struct destinations *destinations, int64_t step, enum output_kind kind,
                      const struct destination *destination);

/* The destination that awaits bytes from the reply to STEP for KIND, or NULL. */
struct destination *destinations_at(const struct destinations *destinations, int64_t step,
                                    enum output_kind kind);

/* All the bytes that are awaited, stopping at INT64_MAX. */
int64_t destinations_bytes(const struct destinations *destinations);

/* A step before STEP that writes some of VIEW at DATA, or -1. */
int64_t destinations_writer(const struct destinations *destinations, int64_t step, const void *data,
                            const struct view *view);

#endif
