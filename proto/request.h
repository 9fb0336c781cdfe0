/* A request, from a message's body to checked work, in four steps:
 *
 *   1. request_decode reads the body.
 *   2. request_bind, for each role where request_reads() holds, supplies the resident's bundle.
 *   3. request_validate checks the whole and describes the result.
 *   4. request_place checks the tensors that lie in regions.
 *
 * The last three apply to each step of a batch, and may be repeated with other residents.
 *
 * Every op keeps its tensors by role. `put` and `get` copy ROLE_A (their `tensor`) to ROLE_D, and
 * the `name` of `put` and `free` is ROLE_D's, and that of `describe` ROLE_A's. No function here
 * looks at or sets a tensor's buffer.
 */
#ifndef PROTO_REQUEST_H
#define PROTO_REQUEST_H

#include <stddef.h>

#include "proto/limits.h"
#include "proto/names.h"
#include "proto/operand.h"

enum delivery {
    DELIVER_BYTES,
    DELIVER_LIST,
    DELIVER_REGION,
    DELIVER_RESIDENT, /* bind ROLE_D's name to a new tensor */
    DELIVER_ROWS      /* put with `row`: write into the tensor that has ROLE_D's name */
};

#define MAX_ONCE_BYTES 64

/* Zeros follow the key, so that whole structs can be compared. */
struct once_key {
    uint8_t bytes; /* 0 if there is no key */
    char text[MAX_ONCE_BYTES];
};

struct request {
    /* After request_validate, each output has its view. It is packed and its offset is 0,
     * except with DELIVER_ROWS and DELIVER_REGION. An alpha or beta with a value in the request
     * is in the parameters. */
    struct operation operation;
    struct shape shape; /* after request_validate */
    enum op op;
    struct batch *batch; /* of `batch`, and owned; otherwise NULL */
    struct operand operands[ROLE_COUNT];
    enum delivery delivery;
    bool
        append; /* of `put`: ROLE_D is its name's tensor, if there is one, and then ROLE_A's rows */
    enum dtype out_dtype;                /* DTYPE_NONE where `out` has none */
    enum layout layout;                  /* of the result */
    struct sizes out_shape, out_strides; /* the count is -1 where `out` has none */
    int64_t region; /* of `detach`; the daemon records here the one that `attach` made */
    int64_t id;     /* of the requests that `cancel` ends; then the daemon's count of them */
    int64_t lease;  /* that ROLE_D's name ends with, or 0; likewise, the one that `lease` gave */
    int64_t deadline_ms; /* INT64_MAX if there is none */
    struct once_key once;
    /* In the body; NULL if there is none, and empty if it is not a string. It is set even when
     * decoding fails, provided that the body is a map. */
    const char *token;
    size_t token_bytes;
};

/* The steps of a batch, up to the first that cannot be decoded. */
struct batch {
    int count, room;
    struct error error; /* why the next cannot; STATUS_OK if there is no next */
    struct request steps[];
};

/* What the steps of a batch take of the limits that they share. Starts zeroed. */
struct tally {
    int64_t flops, elements, random_bytes, reply_bytes, listed;
};

/* A region, as far as checking a request goes. */
struct region_info {
    uint64_t file; /* equal for regions that map the same memory */
    int64_t bytes;
};

/* Fill REQUEST from the BYTES at BODY, which must last as long as any operand's name or data is
 * used. The work is bounded by LIMITS->max_list, whatever the size of the body. Call request_fini
 * afterwards, on failure too. */
enum status request_decode(struct request *request, const char *body, size_t bytes,
                           const struct limits *limits, struct error *error);

/* Whether the BYTES at BODY are a well-formed `cancel`. Quick for most that are not. */
bool request_is_cancel(const char *body, size_t bytes, const struct limits *limits);

/* Free the converted lists, but not those of steps. */
void request_drop_lists(struct request *request);
/* Free those and the steps; the rest stays readable. Harmless twice, or on a zeroed request. */
void request_fini(struct request *request);

/* The memory that request_fini would free. */
int64_t request_owned_bytes(const struct request *request);

/* Whether REQUEST, freshly decoded, takes nothing from its body but names: no token and no data. */
bool request_can_be_copied(const struct request *request);
/* Make TO what decoding TO_BODY would, given such a request FROM an equal body. False, and TO owns
 * nothing, when memory has run out. */
bool request_copy(struct request *to, const char *to_body, const struct request *from,
                  const char *from_body);

/* Whether ROLE names a tensor that must exist: a named input, or ROLE_D of `free` and of `put`
 * with `row`. */
bool request_reads(const struct request *request, enum role role);

/* Give ROLE, and any parts that come with it, a view and a byte offset within the RESIDENT of that
 * name. NULL means that there is none, and answers STATUS_NOT_FOUND, except for ROLE_D of an
 * append, which is bound too. Bind each role once, in the order of enum role. */
enum status request_bind(struct request *request, enum role role, const struct bundle *resident,
                         struct error *error);

/* Whether ROLE is a part that, if it is there, lies in the buffer of its operand. */
static inline bool request_implies(const struct request *request, enum role role)
{
    return role_whole(role) != role && !request->operands[role_whole(role)].has_own_parts;
}

/* What ROLE_D of a validated REQUEST holds. Only `put` keeps block scales. */
struct bundle request_result(const struct request *request);

/* Check ROLE's `if_version`, if it has one, against the VERSION that its name has: 0 for none. */
enum status request_check_version(const struct request *request, enum role role, int64_t version,
                                  struct error *error);
/* Fail because the lease of REQUEST has ended. */
enum status request_refuse_lease(const struct request *request, struct error *error);

/* The memory that generating the random tensors of REQUEST takes. */
int64_t request_random_bytes(const struct request *request);

/* The tensor data in the reply to a validated REQUEST. */
int64_t request_reply_bytes(const struct request *request);

/* Apply the shape rules, the rules of `out` and LIMITS. Ops without a result always pass. */
enum status request_validate(struct request *request, const struct limits *limits,
                             struct error *error);

/* Add the validated STEP to TALLY, and check the sums against LIMITS. */
enum status request_tally(const struct request *step, const struct limits *limits,
                          struct tally *tally, struct error *error);

/* Check that each tensor lies within its role's entry of REGIONS, unless that is NULL, and that a
 * result there overlaps nothing that it may not. */
enum status request_place(const struct request *request,
                          const struct region_info *const regions[ROLE_COUNT], struct error *error);

#endif
