/* Decoding: each op's table of keys, and the rules that need no resident tensor. */
#include "proto/request.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/arith.h"
#include "proto/fields.h"
#include "proto/wire/scan.h"

/* A message may hold this many lists of the greatest length, and this many other values: for
 * itself, and for each step that a batch may have. */
#define FULL_LISTS 4
#define OTHER_VALUES 1024
#define STEP_VALUES 128
/* With the longest token, and room to spare. */
#define MAX_CANCEL_BYTES 512

/* An op's own table is indexed by these. Its operation's keys come before them. */
enum key {
    KEY_OUT,
    KEY_NAME,
    KEY_ROW,
    KEY_APPEND,
    KEY_IF_VERSION,
    KEY_LEASE,
    KEY_REGION,
    KEY_REQUESTS,
    KEY_ID,
    KEY_OP,
    KEY_TOKEN,
    KEY_DEADLINE_MS,
    KEY_ONCE,
    KEY_COUNT
};

/* The keys of one request or step, and what it gives for each. */
struct request_keys {
    struct field fields[OPERATION_KEYS + KEY_COUNT];
    struct value values[OPERATION_KEYS + KEY_COUNT];
};

#define AT(member) offsetof(struct request, member)
_Static_assert(AT(operation.parameters) == 0,
               "the offsets of an operation's keys hold in a request");

/* clang-format off */
#define COMMON_FIELDS                                                                              \
    [KEY_OP] = {"op", .type = FIELD_ANY},                                                          \
    [KEY_TOKEN] = {"token", .type = FIELD_ANY},                                                    \
    [KEY_DEADLINE_MS] = {"deadline_ms", AT(deadline_ms), .type = FIELD_SIZE},                      \
    [KEY_ONCE] = {"once", .type = FIELD_ANY}
#define IF_VERSION_FIELD {"if_version", AT(operands[ROLE_D].version), .type = FIELD_SIZE}
#define LEASE_FIELD {"lease", AT(lease), .type = FIELD_POSITIVE}
#define NAME_FIELD(role) {"name", AT(operands[role].name), .type = FIELD_NAME, .required = true}
#define OUT_FIELD {"out", .type = FIELD_ANY}

static const struct field op_fields[OP_COUNT][KEY_COUNT] = {
    [OP_HELLO] = {COMMON_FIELDS},
    [OP_GEMM] = {COMMON_FIELDS, [KEY_OUT] = OUT_FIELD},
    [OP_CONV2D] = {COMMON_FIELDS, [KEY_OUT] = OUT_FIELD},
    [OP_LAPACK] = {COMMON_FIELDS, [KEY_OUT] = OUT_FIELD},
    [OP_GET] = {COMMON_FIELDS, [KEY_OUT] = OUT_FIELD},
    [OP_PUT] = {COMMON_FIELDS, [KEY_NAME] = NAME_FIELD(ROLE_D), [KEY_LEASE] = LEASE_FIELD,
                [KEY_ROW] = {"row", AT(operands[ROLE_D].row_begin), .type = FIELD_SIZE},
                [KEY_APPEND] = {"append", AT(append), .type = FIELD_BOOL},
                [KEY_IF_VERSION] = IF_VERSION_FIELD},
    [OP_FREE] = {COMMON_FIELDS, [KEY_NAME] = NAME_FIELD(ROLE_D),
                 [KEY_IF_VERSION] = IF_VERSION_FIELD},
    [OP_DESCRIBE] = {COMMON_FIELDS, [KEY_NAME] = NAME_FIELD(ROLE_A)},
    [OP_BATCH] = {COMMON_FIELDS, [KEY_REQUESTS] = {"requests", .type = FIELD_ANY, .required = true}},
    [OP_LIST] = {COMMON_FIELDS},
    [OP_STATS] = {COMMON_FIELDS},
    [OP_SAVE] = {COMMON_FIELDS},
    [OP_CANCEL] = {COMMON_FIELDS, [KEY_ID] = {"id", AT(id), .type = FIELD_SIZE, .required = true}},
    [OP_LEASE] = {COMMON_FIELDS},
    [OP_ATTACH] = {COMMON_FIELDS},
    [OP_DETACH] = {COMMON_FIELDS,
                   [KEY_REGION] = {"region", AT(region), .type = FIELD_SIZE, .required = true}},
};
/* clang-format on */

enum out_key {
    OUT_REGION,
    OUT_OFFSET,
    OUT_STRIDES,
    OUT_DTYPE,
    OUT_SHAPE,
    OUT_LAYOUT,
    OUT_AS,
    OUT_NAME,
    OUT_IF_VERSION,
    OUT_LEASE,
    OUT_KEYS
};

static const char *const as_names[] = {[DELIVER_BYTES] = "bytes", [DELIVER_LIST] = "list", NULL};

static const struct field out_fields[OUT_KEYS] = {
    [OUT_REGION] = {"region", AT(operands[ROLE_D].region), .type = FIELD_SIZE},
    [OUT_OFFSET] = {"offset", AT(operation.tensors[ROLE_D].offset), .type = FIELD_SIZE},
    [OUT_STRIDES] = {"strides", AT(out_strides), .type = FIELD_SIZES},
    [OUT_DTYPE] = {"dtype", AT(out_dtype), .type = FIELD_DTYPE},
    [OUT_SHAPE] = {"shape", AT(out_shape), .type = FIELD_SIZES},
    [OUT_LAYOUT] = {"layout", AT(layout), layout_names, .type = FIELD_CHOICE},
    [OUT_AS] = {"as", AT(delivery), as_names, .type = FIELD_CHOICE},
    [OUT_NAME] = {"name", AT(operands[ROLE_D].name), .type = FIELD_NAME},
    [OUT_IF_VERSION] = IF_VERSION_FIELD,
    [OUT_LEASE] = LEASE_FIELD,
};

static enum status decode_op(struct request *request, const struct value *root)
{
    static const struct field field = {"op", AT(op), op_names, .type = FIELD_CHOICE};
    const struct value op = field_find(root, field.key);
    if (!op.object)
        return value_fail(&op, STATUS_INVALID, "is missing");
    return field_read(&op, &field, request);
}

/* The keys that go with the name that a request writes. */
static enum status decode_binding(struct request *request, const struct value *if_version,
                                  const struct value *lease)
{
    struct operand *target = &request->operands[ROLE_D];
    target->conditional |= if_version->object != NULL;
    const enum status status = operand_check_resident(if_version, target->name);
    return status ? status : operand_check_resident(lease, target->name);
}

static enum status decode_out(struct request *request, const struct value *out)
{
    struct value values[OUT_KEYS];
    enum status status = fields_read(out, out_fields, OUT_KEYS, request, values);
    if (!status)
        status = decode_binding(request, &values[OUT_IF_VERSION], &values[OUT_LEASE]);
    if (status)
        return status;
    if (values[OUT_REGION].object) {
        for (int key = OUT_AS; key <= OUT_NAME; key++)
            if (values[key].object)
                return value_fail(&values[key], STATUS_INVALID, "does not apply with out.region");
        request->delivery = DELIVER_REGION;
        request->operands[ROLE_D].shared = true;
        return STATUS_OK;
    }
    for (int key = OUT_OFFSET; key <= OUT_STRIDES; key++)
        if (values[key].object)
            return value_fail(&values[key], STATUS_INVALID, "applies only with out.region");
    if (!values[OUT_NAME].object)
        return STATUS_OK;
    if (values[OUT_AS].object)
        return value_fail(&values[OUT_AS], STATUS_INVALID,
                          "does not apply with out.name, which keeps the result resident");
    request->delivery = DELIVER_RESIDENT;
    return STATUS_OK;
}

/* A FIELD_SCALAR. A value that the request itself holds becomes NUMBER, which spares the engine an
 * upload and lets a zero cancel its operands. */
static enum status decode_scalar(struct request *request, enum role role, const struct value *value,
                                 const struct limits *limits, struct scalar *number)
{
    if (object_scalar(value->object, number))
        return STATUS_OK;
    if (value->object->type != MSGPACK_OBJECT_MAP)
        return value_mistyped(value, "a number, [real, imaginary] or a one-element tensor");
    struct tensor *tensor = &request->operation.tensors[role];
    struct operand *operand = &request->operands[role];
    const enum status status =
        operand_decode(value, limits, &request->operation, request->operands, role);
    if (status || operand->name.bytes || operand->shared || tensor->source == SOURCE_RANDOM ||
        view_elements(&tensor->view) != 1 || tensor->view.dtype == DTYPE_U4)
        return status;
    const enum dtype dtype = tensor->view.dtype;
    *number = operand->data ? element_get(dtype, operand->data, 0) : tensor->fill;
    number->im = tensor->conjugate ? -number->im : number->im;
    free(operand->converted);
    *operand = (struct operand){0};
    *tensor = (struct tensor){0};
    return STATUS_OK;
}

/* The last row of the table that REQUEST's op and keys select. */
static enum operation_kind choose_operation(const struct request *request, const struct value *root)
{
    for (int kind = OPERATION_COUNT - 1; kind >= 0; kind--) {
        const struct operation_traits *traits = &operations[kind];
        if (traits->op && strcmp(traits->op, op_names[request->op]) == 0 &&
            (!traits->selector || field_find(root, traits->selector).object))
            return kind;
    }
    return OPERATION_COPY;
}

static enum status decode_inputs(struct request *request, const struct request_keys *keys,
                                 const struct limits *limits)
{
    struct operation *operation = &request->operation;
    enum status status = STATUS_OK;
    uint64_t given = 0;
    for (int key = 0; key < OPERATION_KEYS && !status; key++) {
        const struct field *field = &keys->fields[key];
        const struct value *value = &keys->values[key];
        if (!value->object)
            continue;
        given |= UINT64_C(1) << key;
        if (field->type == FIELD_TENSOR)
            status = operand_decode(value, limits, operation, request->operands, key);
        else if (field->type == FIELD_SCALAR)
            status = decode_scalar(request, key, value, limits,
                                   (void *)((char *)request + field->offset));
    }
    const struct operation_traits *traits = &operations[operation->kind];
    if (status || !traits->complete)
        return status;
    return traits->complete(&operation->parameters, given, keys->values->error);
}

/* Scripts send either a string or bytes. NULL if OBJECT is neither. */
static const char *object_text(const msgpack_object *object, size_t *bytes)
{
    if (object->type == MSGPACK_OBJECT_STR) {
        *bytes = object->via.str.size;
        return object->via.str.ptr;
    }
    *bytes = object->type == MSGPACK_OBJECT_BIN ? object->via.bin.size : 0;
    return object->type == MSGPACK_OBJECT_BIN ? object->via.bin.ptr : NULL;
}

static void decode_token(struct request *request, const struct value *root)
{
    const struct value token = field_find(root, "token");
    if (!token.object)
        return;
    const char *text = object_text(token.object, &request->token_bytes);
    request->token = text ? text : "";
}

static enum status check_stays_resident(const struct request *step, const struct value *once)
{
    if (!step->operands[ROLE_D].name.bytes)
        return value_fail(once, STATUS_INVALID,
                          "applies only where results stay resident: put, free, or out.name");
    const struct operation_traits *traits = &operations[step->operation.kind];
    if (traits->outputs[1])
        return value_fail(once, STATUS_INVALID,
                          "does not apply with %s, whose reply carries its %s",
                          traits->selector ? traits->selector : traits->op, traits->outputs[1]);
    return STATUS_OK;
}

static enum status decode_once(struct request *request, const struct value *once)
{
    size_t bytes;
    const char *text = object_text(once->object, &bytes);
    if (!text)
        return value_mistyped(once, "a string or bytes");
    if (bytes == 0 || bytes > MAX_ONCE_BYTES)
        return value_fail(once, STATUS_INVALID, "must have 1 to %d bytes, not %zu", MAX_ONCE_BYTES,
                          bytes);
    const struct batch *batch = request->batch;
    for (int i = 0; i < (batch ? batch->count : 1); i++)
        if (check_stays_resident(batch ? &batch->steps[i] : request, once) != STATUS_OK)
            return once->error->status;
    request->once.bytes = (uint8_t)bytes;
    memcpy(request->once.text, text, bytes);
    return STATUS_OK;
}

/* What a request and a step have in common. The op is known. */
static enum status decode_keys(struct request *request, const struct value *root,
                               const struct limits *limits, struct request_keys *keys)
{
    static const struct field none[OPERATION_KEYS];
    request->operation.kind = choose_operation(request, root);
    const struct operation_traits *traits = &operations[request->operation.kind];
    request->operation.parameters = traits->defaults;
    memcpy(keys->fields, op_has_result(request->op) ? traits->keys : none, sizeof none);
    memcpy(keys->fields + OPERATION_KEYS, op_fields[request->op], sizeof *op_fields);

    const struct value *values = keys->values + OPERATION_KEYS;
    enum status status =
        fields_read(root, keys->fields, COUNT_OF(keys->fields), request, keys->values);
    if (!status)
        status = decode_inputs(request, keys, limits);
    if (!status)
        status = decode_binding(request, &values[KEY_IF_VERSION], &values[KEY_LEASE]);
    if (!status && values[KEY_OUT].object)
        status = decode_out(request, &values[KEY_OUT]);
    if (!status && request->op == OP_PUT) {
        request->delivery = values[KEY_ROW].object ? DELIVER_ROWS : DELIVER_RESIDENT;
        const struct operand *source = &request->operands[ROLE_A];
        request->layout = request->append || source->has_own_parts ? LAYOUT_ROW : source->layout;
        if (request->append && values[KEY_ROW].object)
            status = value_fail(&values[KEY_ROW], STATUS_INVALID, "does not apply with append");
    }
    return status;
}

static void request_init(struct request *request)
{
    *request = (struct request){.operation.kind = OPERATION_COPY,
                                .operands[ROLE_A].claimed.rank = -1,
                                .operands[ROLE_D].claimed.rank = -1,
                                .out_shape.count = -1,
                                .out_strides.count = -1,
                                .deadline_ms = INT64_MAX};
}

static enum status decode_step(struct request *step, const struct value *root,
                               const struct limits *limits)
{
    request_init(step);
    if (root->object->type != MSGPACK_OBJECT_MAP)
        return value_mistyped(root, "a map");
    enum status status = decode_op(step, root);
    if (status)
        return status;
    if (!op_is_step(step->op))
        return error_set(root->error, STATUS_INVALID, "op",
                         "op is %s, but a step is one of gemm, conv2d, lapack, put, get and free",
                         op_names[step->op]);
    struct request_keys keys;
    const struct value *values = keys.values + OPERATION_KEYS;
    status = decode_keys(step, root, limits, &keys);
    for (int key = KEY_TOKEN; key <= KEY_ONCE && !status; key++)
        if (values[key].object)
            status =
                value_fail(&values[key], STATUS_INVALID, "belongs on the batch, not on a step");
    return status;
}

/* A step that cannot be decoded does not fail the request, as those before it are to run. */
static enum status decode_batch(struct request *request, const struct value *requests,
                                const struct limits *limits)
{
    if (requests->object->type != MSGPACK_OBJECT_ARRAY)
        return value_mistyped(requests, "a list of requests");
    const msgpack_object_array *list = &requests->object->via.array;
    if (list->size > limits->max_batch)
        return value_fail(requests, STATUS_TOO_LARGE,
                          "has %u steps, which is past max_batch (%" PRId64 "); see --max-batch",
                          list->size, limits->max_batch);
    struct batch *batch = malloc(sizeof *batch + list->size * sizeof *batch->steps);
    if (!batch)
        return value_fail(requests, STATUS_NO_MEMORY, "does not fit in memory");
    *batch = (struct batch){.room = (int)list->size};
    request->batch = batch;
    for (; batch->count < batch->room; batch->count++) {
        const struct value root = {.object = &list->ptr[batch->count], .error = &batch->error};
        if (decode_step(&batch->steps[batch->count], &root, limits) != STATUS_OK) {
            request_drop_lists(&batch->steps[batch->count]);
            break;
        }
    }
    return STATUS_OK;
}

static enum status refuse_temporaries(const struct request *request, const struct value *values)
{
    for (enum role role = ROLE_A; role <= ROLE_D; role++) {
        const struct value *owner = &values[role == ROLE_D ? OPERATION_KEYS + KEY_OUT : role];
        const bool is_nested = owner->object || role_whole(role) != role;
        const struct value name = {NULL, is_nested ? owner : NULL, "name", owner->error};
        if (name_is_temporary(request->operands[role].name.text))
            return value_fail(&name, STATUS_INVALID,
                              "may not start with $, which is kept for batches");
    }
    return STATUS_OK;
}

static enum status decode_map(struct request *request, const struct value *root,
                              const struct limits *limits)
{
    struct request_keys keys;
    const struct value *values = keys.values + OPERATION_KEYS;
    enum status status = decode_op(request, root);
    if (!status)
        status = decode_keys(request, root, limits, &keys);
    if (!status)
        status = request->op == OP_BATCH ? decode_batch(request, &values[KEY_REQUESTS], limits)
                                         : refuse_temporaries(request, keys.values);
    if (!status && request->id > UINT32_MAX)
        status = value_fail(&values[KEY_ID], STATUS_INVALID, "must fit an id's word of 32 bits");
    if (!status && values[KEY_ONCE].object)
        status = decode_once(request, &values[KEY_ONCE]);
    return status;
}

enum status request_decode(struct request *request, const char *body, size_t bytes,
                           const struct limits *limits, struct error *error)
{
    request_init(request);
    const int64_t others = OTHER_VALUES + limits_max_steps(limits) * STEP_VALUES;
    const struct scan_bounds bounds = {
        .max_list = limits->max_list,
        .max_values = saturating_add(saturating_mul(limits->max_list, FULL_LISTS), others),
    };
    msgpack_unpacked message;
    enum status status = scan_unpack(body, bytes, &bounds, &message, error);
    if (status)
        return status;
    const struct value root = {.object = &message.data, .error = error};
    decode_token(request, &root);
    status = decode_map(request, &root, limits);
    msgpack_unpacked_destroy(&message);
    return status;
}

bool request_is_cancel(const char *body, size_t bytes, const struct limits *limits)
{
    if (bytes > MAX_CANCEL_BYTES || !memmem(body, bytes, "id", 2))
        return false;
    struct request request;
    struct error error;
    const enum status status = request_decode(&request, body, bytes, limits, &error);
    request_fini(&request);
    return status == STATUS_OK && request.op == OP_CANCEL;
}
