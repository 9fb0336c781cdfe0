/* The step after binding: checking a request as a whole, and describing its result. */
#include <inttypes.h>

#include "engine/base/arith.h"
#include "engine/model/complex.h"
#include "engine/model/gemm.h"
#include "proto/binding.h"
#include "proto/request.h"

/* ROLE_D has the whole resident tensor's view, and is left with the rows to overwrite. */
static enum status describe_rows(struct request *request, struct error *error)
{
    const struct view *rows = &request->operation.tensors[ROLE_A].view;
    struct tensor *target = &request->operation.tensors[ROLE_D];
    struct operand *operand = &request->operands[ROLE_D];
    const struct value tensor = top_key(operation_key(&request->operation, ROLE_A), error);
    const struct value row = top_key("row", error);
    operand->claimed = target->view;
    const enum status status = check_claim(&tensor, rows, &target->view, 1);
    return status ? status : slice_rows(&row, target, operand->row_begin, rows->shape[0]);
}

/* ROLE_D has the view of the new rows, and is left with that of the whole tensor. */
static enum status describe_append(struct request *request, const struct limits *limits,
                                   struct error *error)
{
    struct view *view = &request->operation.tensors[ROLE_D].view;
    const struct view *old = &request->operands[ROLE_D].claimed;
    const struct value tensor = top_key(operation_key(&request->operation, ROLE_A), error);
    const struct value append = top_key("append", error);
    if (view->rank == 0)
        return value_fail(&append, STATUS_INVALID, "needs a tensor with at least one axis");
    if (old->rank < 0)
        return STATUS_OK;
    enum status status = check_claim(&tensor, view, old, 1);
    view->shape[0] = saturating_add(view->shape[0], old->shape[0]);
    if (!status)
        status = operand_check_size(&append, view, limits);
    if (!status)
        view_pack(view, LAYOUT_ROW);
    return status;
}

int64_t request_reply_bytes(const struct request *request)
{
    const bool in_reply = request->delivery == DELIVER_BYTES || request->delivery == DELIVER_LIST;
    int64_t bytes = 0;
    for (enum role role = in_reply ? ROLE_D : ROLE_D + 1; role < ROLE_COUNT; role++)
        if (operation_has(&request->operation, role))
            bytes = saturating_add(bytes, view_span_bytes(&request->operation.tensors[role].view));
    return bytes;
}

static int64_t request_flops(const struct request *request)
{
    return operations[request->operation.kind].flops(&request->shape);
}

static enum status check_reply_size(const struct request *request, const struct value *out,
                                    const struct limits *limits)
{
    const struct view *view = &request->operation.tensors[ROLE_D].view;
    const int64_t max_reply = min_i64(limits->max_reply, MAX_BIN_BYTES);
    if (request->delivery == DELIVER_LIST && view_numbers(view) > limits->max_list)
        return value_fail(KEY_OF(out, "as"), STATUS_TOO_LARGE,
                          "would list %" PRId64 " numbers, which is past max_list (%" PRId64
                          "): ask for bytes, or see --max-list",
                          view_numbers(view), limits->max_list);
    const int64_t bytes = request_reply_bytes(request);
    if (bytes > max_reply && request->operation.parameters.top_k)
        return error_set(out->error, STATUS_TOO_LARGE, "top_k",
                         "top_k would put %" PRId64
                         " bytes in the reply, which is past max_reply (%" PRId64
                         "); see --max-reply",
                         bytes, max_reply);
    if (bytes > max_reply)
        return value_fail(
            out, STATUS_TOO_LARGE,
            "would be %" PRId64 " bytes, which is past max_reply (%" PRId64
            "): keep it resident with out.name and get it by rows, or see --max-reply",
            bytes, max_reply);
    return STATUS_OK;
}

static enum status check_shape(const struct value *place, const struct sizes *shape,
                               const struct view *result)
{
    struct view stated = {.rank = shape->count};
    memcpy(stated.shape, shape->at, sizeof stated.shape);
    if (stated.rank < 0 || same_axes(&stated, result, 0))
        return STATUS_OK;
    return value_fail(place, STATUS_INVALID, "is %s, but the result is %s", SHAPE_TEXT(&stated),
                      SHAPE_TEXT(result));
}

/* Give ROLE_D the shape of NATURAL, and its dtype too unless `out` chose one. */
static enum status describe_result(struct request *request, const struct view *natural,
                                   const struct limits *limits, struct error *error)
{
    struct view *view = &request->operation.tensors[ROLE_D].view;
    *view = *natural;
    if (request->out_dtype != DTYPE_NONE)
        view->dtype = request->out_dtype;
    const struct value out = top_key("out", error);
    enum status status = operand_check_size(&out, view, limits);
    if (!status)
        status = check_shape(KEY_OF(&out, "shape"), &request->out_shape, view);
    if (!status)
        status = operand_check_layout(KEY_OF(&out, "layout"), view, request->layout);
    if (status)
        return status;
    view_pack(view, request->layout);
    if (request->out_strides.count >= 0)
        status = operand_apply_strides(KEY_OF(&out, "strides"), &request->out_strides, view);
    return status ? status : check_reply_size(request, &out, limits);
}

static enum status check_lapack_size(const struct operation *operation, const struct limits *limits,
                                     struct error *error)
{
    for (enum role role = ROLE_A; role <= ROLE_B && operation_has(operation, role); role++) {
        const struct value place = top_key(operation_key(operation, role), error);
        const int64_t elements = view_elements(&operation->tensors[role].view);
        if (elements > limits->max_lapack)
            return value_fail(&place, STATUS_TOO_LARGE,
                              "has %" PRId64 " elements, which is past max_lapack (%" PRId64
                              "); see --max-lapack",
                              elements, limits->max_lapack);
    }
    return STATUS_OK;
}

/* Nothing converts to u4 or from bare u4, or moves its halves of a byte apart. */
static enum status check_u4(const struct request *request, struct error *error)
{
    const struct tensor *source = &request->operation.tensors[ROLE_A];
    const struct value tensor = top_key("tensor", error), out = top_key("out", error);
    const bool moves_u4 =
        source->view.dtype == DTYPE_U4 &&
        (request->op == OP_PUT || (request->op == OP_GET && !tensor_is_scaled(source)));
    if (request->out_dtype != DTYPE_NONE && (request->out_dtype == DTYPE_U4) != moves_u4)
        return value_fail(KEY_OF(&out, "dtype"), STATUS_INVALID, "is %s, but %s",
                          dtype_name(request->out_dtype),
                          moves_u4 ? "u4 without block scales cannot be converted"
                                   : "nothing is converted to u4");
    if (!moves_u4)
        return STATUS_OK;
    if (request->operands[ROLE_A].transpose)
        return value_fail(KEY_OF(&tensor, "transpose"),
                          tensor_is_scaled(source) ? STATUS_UNSUPPORTED : STATUS_INVALID,
                          "does not apply to u4 that stays u4");
    if (request->layout != LAYOUT_ROW)
        return value_fail(KEY_OF(&out, "layout"), STATUS_INVALID, "must be row for u4");
    if (request->out_strides.count >= 0)
        return value_fail(KEY_OF(&out, "strides"), STATUS_INVALID, "does not apply to u4");
    if (request->delivery == DELIVER_LIST)
        return value_fail(KEY_OF(&out, "as"), STATUS_INVALID, "must be bytes for u4");
    return STATUS_OK;
}

static enum status check_scaled(const struct request *request, struct error *error)
{
    const struct tensor *tensors = request->operation.tensors;
    if (!tensor_is_scaled(&tensors[ROLE_A]) && !tensor_is_scaled(&tensors[ROLE_B]))
        return STATUS_OK;
    if (request->append || request->delivery == DELIVER_ROWS)
        return refuse_scaled_rows(request->append, error);
    if (dtype_is_complex(request->out_dtype))
        return error_set(error, STATUS_UNSUPPORTED, "out.dtype",
                         "out.dtype is %s, but block scales do not serve complex values",
                         dtype_name(request->out_dtype));
    return STATUS_OK;
}

struct bundle request_result(const struct request *request)
{
    const struct tensor *tensors = request->operation.tensors;
    if (request->op != OP_PUT)
        return (struct bundle){.view = tensors[ROLE_D].view};
    return (struct bundle){tensors[ROLE_D].view,
                           {tensors[ROLE_A].block[0], tensors[ROLE_A].block[1]},
                           tensors[ROLE_A_SCALES].view.dtype,
                           tensors[ROLE_A_ZEROS].view.dtype};
}

static enum status validate_operation(struct request *request, const struct limits *limits,
                                      struct error *error)
{
    const struct operation_traits *traits = &operations[request->operation.kind];
    if (traits->infer(&request->operation, &request->shape, error) != STATUS_OK ||
        (request->op == OP_LAPACK && check_lapack_size(&request->operation, limits, error)))
        return error->status;
    for (enum role role = ROLE_D + 1;
         role < ROLE_COUNT && request->shape.extras[role - ROLE_D - 1].dtype != DTYPE_NONE; role++)
        request->operation.tensors[role] = (struct tensor){
            .view = request->shape.extras[role - ROLE_D - 1], .source = SOURCE_BUFFER};
    const int64_t top_k = request->operation.parameters.top_k;
    if (top_k > limits->max_top_k)
        return error_set(error, STATUS_TOO_LARGE, "top_k",
                         "top_k is %" PRId64 ", which is past max_top_k (%" PRId64
                         "); see --max-top-k",
                         top_k, limits->max_top_k);
    const int64_t flops = request_flops(request);
    if (flops > limits->max_flops)
        return error_set(error, STATUS_TOO_LARGE, NULL,
                         "the product %s %s%" PRId64 " flops, which is past max_flops (%" PRId64
                         "); see --max-flops",
                         flops > gemm_flops(&request->shape) ? "is thin, and takes as long as"
                                                             : "takes",
                         flops == INT64_MAX ? "over " : "", flops, limits->max_flops);
    if (request->op == OP_PUT) /* it keeps the stored elements, not their values */
        request->shape.result = request->operation.tensors[ROLE_A].view;
    const enum status status = describe_result(request, &request->shape.result, limits, error);
    return status ? status : complex_check(&request->operation, request->shape.result.dtype, error);
}

int64_t request_random_bytes(const struct request *request)
{
    int64_t bytes = 0;
    for (enum role role = 0; role < ROLE_D; role++) {
        const struct tensor *tensor = &request->operation.tensors[role];
        if (tensor->source == SOURCE_RANDOM)
            bytes = saturating_add(bytes, view_span_bytes(&tensor->view));
    }
    return bytes;
}

static enum status check_random_size(const struct request *request, const struct limits *limits,
                                     struct error *error)
{
    const int64_t bytes = request_random_bytes(request);
    if (bytes > limits->max_random)
        return error_set(error, STATUS_TOO_LARGE, NULL,
                         "the random tensors take %" PRId64
                         " bytes, which is past max_random (%" PRId64 "); see --max-random",
                         bytes, limits->max_random);
    return STATUS_OK;
}

enum status request_validate(struct request *request, const struct limits *limits,
                             struct error *error)
{
    if (!op_has_result(request->op))
        return STATUS_OK;
    if (check_scaled(request, error) || check_u4(request, error))
        return error->status;
    request->operation.tensors[ROLE_D].source = SOURCE_BUFFER;
    enum status status = request->delivery == DELIVER_ROWS
                             ? describe_rows(request, error)
                             : validate_operation(request, limits, error);
    if (!status && request->append)
        status = describe_append(request, limits, error);
    return status ? status : check_random_size(request, limits, error);
}

enum status request_tally(const struct request *step, const struct limits *limits,
                          struct tally *tally, struct error *error)
{
    if (!op_has_result(step->op))
        return STATUS_OK;
    const int64_t elements = view_elements(&step->operation.tensors[ROLE_D].view);
    const struct {
        int64_t *sum;
        int64_t amount, limit;
        const char *name, *unit;
    } sums[] = {
        {&tally->flops, request_flops(step), limits->max_flops, "flops", "flops"},
        {&tally->elements, elements, limits->max_elements, "elements", "elements of results"},
        {&tally->random_bytes, request_random_bytes(step), limits->max_random, "random",
         "random bytes"},
        {&tally->reply_bytes, request_reply_bytes(step), limits->max_reply, "reply",
         "bytes of reply"},
        {&tally->listed,
         step->delivery == DELIVER_LIST ? view_numbers(&step->operation.tensors[ROLE_D].view) : 0,
         limits->max_list, "list", "listed numbers"},
    };
    for (size_t i = 0; i < COUNT_OF(sums); i++) {
        *sums[i].sum = saturating_add(*sums[i].sum, sums[i].amount);
        if (*sums[i].sum > sums[i].limit)
            return error_set(error, STATUS_TOO_LARGE, NULL,
                             "the batch comes to %" PRId64 " %s, which is past max_%s (%" PRId64
                             "); see --max-%s",
                             *sums[i].sum, sums[i].unit, sums[i].name, sums[i].limit, sums[i].name);
    }
    return STATUS_OK;
}
