/* One connection of `gemmctl bench`, with its operands. They are small whole numbers, so that a
 * result has one right value in any order of summation. One thread at a time may use a caller.
 * A function that returns false has said why in the caller's ERROR. */
#ifndef CLIENT_CLI_BENCH_CALLER_H
#define CLIENT_CLI_BENCH_CALLER_H

#include "client/cli/bench/options.h"
#include "client/gemmd.h"
#include "engine/base/error.h"

struct caller {
    const struct bench_options *options;
    struct gemmd *client;
    uint64_t seed; /* of A; all callers have the same B */
    void *a, *b, *d;
    const char *b_name; /* if B is resident */
    bool shared;        /* whether no operand's bytes travel in messages */
    struct error error;
};

/* The bytes of operands that all callers hold together, stopping at INT64_MAX. */
int64_t caller_total_bytes(const struct bench_options *options);

/* Connect a zeroed CALLER and make its operands. With B_NAME, the caller of INDEX 0 makes B
 * resident under it, and frees it at its end. OPTIONS and B_NAME must outlive CALLER, which needs
 * caller_fini after a failure too. */
bool caller_init(struct caller *caller, const struct bench_options *options, int64_t index,
                 const char *b_name);
void caller_fini(struct caller *caller);

/* One product. REPLY is as for gemmd_gemm. */
bool caller_multiply(struct caller *caller, struct gemmd_value **reply);

/* Check a sample of D's elements, and spoil them so that the next check needs a new result. */
bool caller_verify(struct caller *caller);

#endif
