/* A request's body through decoding, binding, validation and placement. A refusal is clean text,
 * and whatever passes is within the limits and reaches no byte outside its own memory. A copy
 * is what decoding again would give. */
#include "proto/request.h"

#include "proto/reply.h"
#include "tests/fuzz/fuzz.h"

#define REGION_BYTES 4096
#define MAX_ENCODED_BYTES 4096

/* A name's first letter chooses one of these, or none. */
static const struct bundle residents[] = {
    {.view = {DTYPE_F32, 2, {4, 4}, {4, 1}}},
    {.view = {DTYPE_F16, 2, {4, 6}, {1, 4}}},
    {.view = {DTYPE_I8, 4, {2, 3, 4, 4}, {48, 16, 4, 1}}},
    {.view = {DTYPE_F64, 1, {4}, {1}}},
    {.view = {DTYPE_F32, 0, {0}, {0}}},
    {.view = {DTYPE_BF16, 2, {0, 4}, {4, 1}}},
    {.view = {DTYPE_U4, 2, {4, 5}, {6, 1}}},
    {{DTYPE_U4, 2, {5, 4}, {4, 1}}, {2, 3}, DTYPE_F16, DTYPE_U8},
    {{DTYPE_E4M3, 3, {2, 4, 4}, {16, 4, 1}}, {4, 1}, DTYPE_F32, DTYPE_NONE},
};

static const struct bundle *find_resident(struct word name)
{
    const size_t index = (size_t)(name.text[0] - 'a');
    return index < COUNT_OF(residents) ? &residents[index] : NULL;
}

/* From the definition, and wide enough not to share an overflow with view_span_bytes. */
static void check_within(const struct view *view, int64_t offset, int64_t bytes)
{
    long double last = 0;
    for (int axis = 0; axis < view->rank; axis++) {
        if (view->shape[axis] == 0)
            return;
        last += (long double)(view->shape[axis] - 1) * (long double)view->strides[axis];
    }
    assert(offset >= 0);
    assert((long double)offset + (last + 1) * dtype_bits(view->dtype) / 8 <= (long double)bytes);
}

static void check_tensor(const struct request *request, enum role role, const char *body,
                         size_t size, const struct limits *limits)
{
    const struct tensor *tensor = &request->operation.tensors[role];
    const enum role owner = request_implies(request, role) ? role_whole(role) : role;
    const struct operand *operand = &request->operands[owner];
    const struct view *view = &tensor->view;
    assert(view->dtype != DTYPE_NONE && view->rank >= 0 && view->rank <= MAX_RANK);
    for (int axis = 0; axis < view->rank; axis++)
        assert(view->shape[axis] >= 0 && view->strides[axis] >= 0);
    assert(view_elements(view) <= limits->max_elements);
    assert(text_is_clean(operand->name.text, operand->name.bytes));
    if (operand->shared)
        check_within(view, tensor->offset, REGION_BYTES);
    else if (request_reads(request, owner))
        check_within(view, tensor->offset, bundle_bytes(find_resident(operand->name)));
    else if (operand->converted) /* the sanitizer knows its length */
        free(padded_copy((const uint8_t *)operand->converted, (size_t)view_span_bytes(view), 0));
    else if (operand->data)
        check_within(view, operand->data - body, (int64_t)size);
}

/* The reply is well formed, and no longer than the budget is told. */
static void check_reply(const struct request *request, const struct limits *limits)
{
    static const char zeros[MAX_ENCODED_BYTES];
    const struct view *result = &request->operation.tensors[ROLE_D].view;
    assert(request_reply_bytes(request) <= limits->max_reply);
    if (request_reply_bytes(request) > MAX_ENCODED_BYTES)
        return;
    if (request->delivery == DELIVER_BYTES || request->delivery == DELIVER_LIST) {
        assert(view_is_packed(result, request->layout));
    }
    struct reply reply;
    reply_result(&reply, request, &(struct outcome){.outputs = {zeros, zeros}, .kernel = "none"});
    const size_t bytes = reply.head_bytes + reply.payload_bytes;
    char *body = padded_copy((const uint8_t *)reply.head, reply.head_bytes, reply.payload_bytes);
    assert((int64_t)bytes <= reply_result_bytes(request));
    check_is_one_map(body, bytes);
    free(body);
    reply_fini(&reply);
}

static enum status admit(struct request *request, const struct limits *limits, struct error *error)
{
    static const struct region_info files[] = {{0, REGION_BYTES}, {1, REGION_BYTES}};
    const struct region_info *regions[ROLE_COUNT] = {0};
    enum status status = STATUS_OK;
    for (int role = 0; role < ROLE_COUNT && status == STATUS_OK; role++) {
        const struct operand *operand = &request->operands[role];
        if (operand->shared)
            regions[role] = &files[operand->region & 1];
        if (request_reads(request, role) || (role == ROLE_D && request->append))
            status = request_bind(request, role, find_resident(operand->name), error);
    }
    if (status == STATUS_OK)
        status = request_validate(request, limits, error);
    return status == STATUS_OK ? request_place(request, regions, error) : status;
}

static void check_refusal(enum status status, const struct error *error)
{
    assert(error->status == status && status != STATUS_INTERNAL && error->message[0]);
    check_error(error);
}

static void check_step(struct request *step, const char *body, size_t size,
                       const struct limits *limits)
{
    struct error error;
    const enum status status = admit(step, limits, &error);
    if (status != STATUS_OK) {
        check_refusal(status, &error);
    } else if (op_has_result(step->op)) {
        for (int role = 0; role < ROLE_COUNT; role++)
            if (step->operation.tensors[role].source != SOURCE_NONE)
                check_tensor(step, role, body, size, limits);
        assert(operations[step->operation.kind].flops(&step->shape) <= limits->max_flops);
        assert(request_random_bytes(step) <= limits->max_random);
        check_reply(step, limits);
    }
}

/* Byte for byte, so that a member which is added later cannot go on pointing into the old body. */
static void check_same(const void *copied, const void *decoded, size_t bytes)
{
    assert(memcmp(copied, decoded, bytes) == 0);
}

static void check_copy(const struct request *request, const char *body, size_t size,
                       const struct limits *limits)
{
    char *twin = padded_copy((const uint8_t *)body, size, 0);
    struct request copied;
    struct request decoded;
    struct error error;
    assert(request_copy(&copied, twin, request, body));
    assert(request_decode(&decoded, twin, size, limits, &error) == STATUS_OK);
    assert(request_owned_bytes(&copied) == request_owned_bytes(request));
    if (decoded.batch)
        check_same(copied.batch, decoded.batch,
                   sizeof(struct batch) + (size_t)decoded.batch->count * sizeof decoded);
    request_fini(&copied);
    request_fini(&decoded);
    check_same(&copied, &decoded, sizeof decoded);
    free(twin);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct limits limits = LIMITS_DEFAULT;
    const char *body = (const char *)data;
    struct request request;
    struct error error;
    const enum status status = request_decode(&request, body, size, &limits, &error);
    if (status == STATUS_OK && request_can_be_copied(&request))
        check_copy(&request, body, size, &limits);
    if (status != STATUS_OK) {
        check_refusal(status, &error);
    } else if (!request.batch) {
        check_step(&request, body, size, &limits);
    } else {
        for (int i = 0; i < request.batch->count; i++)
            check_step(&request.batch->steps[i], body, size, &limits);
        if (request.batch->count < request.batch->room)
            check_refusal(request.batch->error.status, &request.batch->error);
    }
    request_fini(&request);
    return 0;
}
