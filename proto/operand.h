/* One tensor of a request, and its decoding. */
#ifndef PROTO_OPERAND_H
#define PROTO_OPERAND_H

#include "engine/base/error.h"
#include "engine/model/bundle.h"
#include "engine/model/field.h"
#include "proto/limits.h"
#include "proto/wire/text.h"

/* What the wire says of a tensor beyond struct tensor. One given by `name`, `data` or `region` has
 * the source SOURCE_BUFFER, and the caller finds it that buffer. */
struct operand {
    /* Of a resident tensor: UTF-8 without control characters, in the body. Otherwise empty. */
    struct word name;

    /* Inline elements: view_span_bytes() of them, at any alignment. They lie in the body, unless
     * they came as a list of numbers: then DATA is CONVERTED, which the request owns. */
    const char *data;
    char *converted;

    bool conditional; /* the name must have VERSION, or with 0 no tensor, when the request begins */
    int64_t version;

    bool shared; /* it lies in REGION, at its tensor's offset */
    int64_t region;

    enum layout layout; /* as stated; `put` stores the tensor so */

    /* For request_bind. */
    struct view claimed; /* the whole resident; DTYPE_NONE and rank -1 where that is not known */
    int64_t block[2];    /* as stated, or zeros. Without its own parts, a claim likewise */
    bool has_own_parts;  /* `scales` is given, so it takes none from a resident */
    bool picks;          /* it is only PART of a block-scaled resident */
    enum bundle_part part;
    bool transpose;
    bool sliced;                /* by `rows` */
    int64_t row_begin, row_end; /* ROLE_D's begin is put's `row` */
};

/* The rest is private to proto/. */

struct value;

/* Fill the zeroed tensor and operand of ROLE, and those of its parts, from the given VALUE. A named
 * tensor's view is left to request_bind. Converted lists may be left on failure too. */
enum status operand_decode(const struct value *value, const struct limits *limits,
                           struct operation *operation, struct operand operands[ROLE_COUNT],
                           enum role role);

/* Whether ROLE may have block scales. */
static inline bool operand_takes_scales(const struct operation *operation, enum role role)
{
    return role <= ROLE_B && operation_key(operation, role_scales(role))[0];
}

/* Fail because the tensor at PLACE has them, and may not. */
enum status operand_refuse_scales(const struct value *place);

/* Swap the last two axes of TENSOR's view and of its block. */
void operand_transpose(struct tensor *tensor);

/* Check VIEW's shape against LIMITS, blaming PLACE. Its packed strides then cannot overflow. */
enum status operand_check_size(const struct value *place, const struct view *view,
                               const struct limits *limits);

/* Replace VIEW's packed strides with STRIDES, which stand at PLACE. */
enum status operand_apply_strides(const struct value *place, const struct sizes *strides,
                                  struct view *view);

/* Check that a tensor of VIEW's rank can have LAYOUT, blaming PLACE. */
enum status operand_check_layout(const struct value *place, const struct view *view,
                                 enum layout layout);

/* The key at PLACE, if it is given, needs a NAME that is not a temporary's. */
enum status operand_check_resident(const struct value *place, struct word name);

#endif
