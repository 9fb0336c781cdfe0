/* The steps after decoding: binding names to resident tensors, and describing the result. */
#include <inttypes.h>

#include "engine/base/arith.h"
#include "engine/model/complex.h"
#include "engine/model/gemm.h"
#include "proto/fields.h"
#include "proto/request.h"
#include "proto/wire/text.h"

#define QUOTED_NAME_BYTES 96

/* A top-level key, or a key of PARENT, to blame in errors. */
static struct value top_key(const char *key, struct error *error)
{
    return (struct value){.key = key, .error = error};
}

#define KEY_OF(owner, name)                                                                        \
    (&(struct value){.parent = (owner), .key = (name), .error = (owner)->error})

/* The map that holds ROLE's name. */
static struct value name_place(const struct request *request, enum role role, struct error *error)
{
    const bool at_top = !op_has_result(request->op) || (role == ROLE_D && request->op == OP_PUT);
    return top_key(at_top ? NULL : operation_key(&request->operation, role), error);
}

/* Whether A and B have one rank, and the same sizes from the axis FIRST on. */
static bool same_axes(const struct view *a, const struct view *b, int first)
{
    bool same = a->rank == b->rank;
    for (int axis = first; same && axis < a->rank; axis++)
        same = a->shape[axis] == b->shape[axis];
    return same;
}

/* Narrow TENSOR to COUNT indices of its first axis, from BEGIN; PLACE asked for them. */
static enum status slice(const struct value *place, struct tensor *tensor, int64_t begin,
                         int64_t count)
{
    struct view *view = &tensor->view;
    const int64_t end = saturating_add(begin, count);
    if (view->rank == 0)
        return value_fail(place, STATUS_INVALID, "needs a tensor with at least one axis");
    if (end > view->shape[0])
        return value_fail(place, STATUS_INVALID,
                          "spans [%" PRId64 ", %" PRId64 "), but the resident tensor has %" PRId64
                          " rows",
                          begin, end, view->shape[0]);
    view->shape[0] = count;
    if (view_elements(view) > 0)
        tensor->offset = begin * view->strides[0] * dtype_bytes(view->dtype);
    return STATUS_OK;
}

/* Check what the tensor at PLACE claims of the RESIDENT one, from the axis FIRST on. */
static enum status check_claim(const struct value *place, const struct view *claimed,
                               const struct view *resident, int first)
{
    if (claimed->dtype != DTYPE_NONE && claimed->dtype != resident->dtype)
        return value_fail(KEY_OF(place, "dtype"), STATUS_INVALID,
                          "is %s, but the resident tensor is %s", dtype_name(claimed->dtype),
                          dtype_name(resident->dtype));
    if (claimed->rank < 0 || same_axes(claimed, resident, first))
        return STATUS_OK;
    return value_fail(KEY_OF(place, "shape"), STATUS_INVALID,
                      "is %s, but the resident tensor is %s", SHAPE_TEXT(claimed),
                      SHAPE_TEXT(resident));
}

bool request_reads(const struct request *request, enum role role)
{
    if (role == ROLE_D)
        return request->op == OP_FREE || request->delivery == DELIVER_ROWS;
    return request->operands[role].name.bytes > 0;
}

enum status request_bind(struct request *request, enum role role, const struct view *resident,
                         struct error *error)
{
    const struct operand *operand = &request->operands[role];
    struct tensor *tensor = &request->operation.tensors[role];
    const struct value place = name_place(request, role, error);
    if (role == ROLE_D && request->append) {
        request->operands[role].claimed = resident ? *resident : (struct view){.rank = -1};
        return STATUS_OK;
    }
    if (!resident) {
        char name[QUOTED_NAME_BYTES];
        return value_fail(KEY_OF(&place, "name"), STATUS_NOT_FOUND, "\"%s\" is not %s",
                          text_quote(name, sizeof name, operand->name.text, operand->name.bytes),
                          name_is_temporary(operand->name.text)
                              ? "left by an earlier step of this batch"
                              : "a resident tensor");
    }
    tensor->view = *resident;
    tensor->offset = 0;
    if (role == ROLE_D)
        return STATUS_OK;
    enum status status = check_claim(&place, &operand->claimed, resident, 0);
    if (!status && operand->sliced)
        status = slice(KEY_OF(&place, "rows"), tensor, operand->row_begin,
                       operand->row_end - operand->row_begin);
    if (!status && operand->transpose)
        view_transpose(&tensor->view);
    return status;
}

enum status request_check_version(const struct request *request, enum role role, int64_t version,
                                  struct error *error)
{
    const struct operand *operand = &request->operands[role];
    if (!operand->conditional || operand->version == version)
        return STATUS_OK;
    const struct value place = name_place(request, role, error);
    char name[QUOTED_NAME_BYTES];
    return value_fail(KEY_OF(&place, "if_version"), STATUS_CONFLICT,
                      "is %" PRId64 ", but \"%s\" has version %" PRId64, operand->version,
                      text_quote(name, sizeof name, operand->name.text, operand->name.bytes),
                      version);
}

enum status request_refuse_lease(const struct request *request, struct error *error)
{
    const struct value place = name_place(request, ROLE_D, error);
    return value_fail(KEY_OF(&place, "lease"), STATUS_NOT_FOUND,
                      "is %" PRId64 ", which no open connection holds", request->lease);
}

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
    return status ? status : slice(&row, target, operand->row_begin, rows->shape[0]);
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
