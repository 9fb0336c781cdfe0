/* Decodes one tensor of a request. Private to proto/. */
#ifndef PROTO_OPERAND_H
#define PROTO_OPERAND_H

#include "proto/fields.h"
#include "proto/request.h"

/* Fill the zeroed TENSOR and OPERAND from the given VALUE. A named tensor's view is left to
 * request_bind. OPERAND->converted may be set on failure too. */
enum status operand_decode(const struct value *value, const struct limits *limits,
                           struct tensor *tensor, struct operand *operand);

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
