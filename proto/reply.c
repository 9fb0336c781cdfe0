#include "proto/reply.h"

#include <stdlib.h>

#include "engine/base/arith.h"
#include "proto/wire/writer.h"

/* More than any result's keys, name, shape, kernel and times take. */
#define RESULT_HEAD_BYTES 1024
#define PACKED_DOUBLE_BYTES 9

static inline void pack_text_pair(struct writer *writer, const char *key, const char *text)
{
    write_text(writer, key);
    write_text(writer, text);
}

static inline void pack_integer_pair(struct writer *writer, const char *key, int64_t value)
{
    write_text(writer, key);
    write_int(writer, value);
}

static void pack_counters(struct writer *writer, const struct counter *counters, size_t count)
{
    for (size_t i = 0; i < count; i++)
        pack_integer_pair(writer, counters[i].name, counters[i].value);
}

static void pack_ok(struct writer *writer, bool ok, size_t keys)
{
    write_map(writer, 1 + keys);
    write_text(writer, "ok");
    write_bool(writer, ok);
}

/* Start a reply that has KEYS more keys than "ok". */
static void begin(struct writer *writer, bool ok, size_t keys)
{
    writer_init(writer);
    pack_ok(writer, ok, keys);
}

/* False if REPLY has become an error for want of memory. */
static bool end(struct writer *writer, struct reply *reply)
{
    /* In octal, because a hexadecimal escape would swallow the letters after it. */
    static const char no_memory[] = "\202\242ok\302\245error\202\244code\251no_memory"
                                    "\247message\267no memory for the reply";
    char *head = writer_take(writer);
    if (head)
        *reply = (struct reply){.head = head, .head_bytes = writer->size, .storage = head};
    else
        *reply = (struct reply){.head = no_memory, .head_bytes = sizeof no_memory - 1};
    return head != NULL;
}

void reply_ok(struct reply *reply)
{
    static const char ok[] = "\201\242ok\303";
    *reply = (struct reply){.head = ok, .head_bytes = sizeof ok - 1};
}

/* Leaves KEYS more of the error's map to the caller. */
static void pack_error(struct writer *writer, const struct error *error, size_t keys)
{
    write_text(writer, "error");
    write_map(writer, keys + (error->field[0] ? 3 : 2));
    pack_text_pair(writer, "code", status_name(error->status));
    if (error->field[0])
        pack_text_pair(writer, "field", error->field);
    pack_text_pair(writer, "message", error->message);
}

void reply_error(struct reply *reply, const struct error *error)
{
    struct writer writer;
    begin(&writer, false, 1);
    pack_error(&writer, error, 0);
    end(&writer, reply);
}

static void pack_limits(struct writer *writer, const struct hello *hello)
{
    const struct limits *limits = hello->limits;
    const struct counter stated[] = {
        {"max_message", limits->max_message},
        {"max_reply", min_i64(limits->max_reply, MAX_BIN_BYTES)},
        {"max_elements", limits->max_elements},
        {"max_random", limits->max_random},
        {"max_flops", limits->max_flops},
        {"max_list", limits->max_list},
        {"max_tensors", limits->max_tensors},
        {"max_resident", hello->max_resident},
        {"max_rank", limits->max_rank},
        {"max_top_k", limits->max_top_k},
        {"max_lapack", limits->max_lapack},
        {"max_batch", limits_max_steps(limits)},
        {"max_regions", limits->max_regions},
        {"max_connections", limits->max_connections},
        {"max_shared", hello->max_shared},
        {"tenant_resident", hello->tenant_resident},
        {"tenant_tensors", hello->tenant_tensors},
        {"tenant_shared", hello->tenant_shared},
        {"max_once", hello->max_once},
        {"once_ms", hello->once_ms},
    };
    write_map(writer, COUNT_OF(stated));
    pack_counters(writer, stated, COUNT_OF(stated));
}

void reply_hello(struct reply *reply, const struct hello *hello)
{
    struct writer writer;
    begin(&writer, true, 7);
    pack_integer_pair(&writer, "protocol", PROTOCOL_VERSION);
    pack_text_pair(&writer, "version", hello->version);
    pack_text_pair(&writer, "instance", hello->instance);
    pack_text_pair(&writer, "backend", hello->backend);
    write_text(&writer, "devices");
    write_array(&writer, 1);
    write_map(&writer, 2 + (hello->rate_count > 0));
    pack_text_pair(&writer, "name", hello->device_name);
    pack_integer_pair(&writer, "memory_bytes", hello->device_memory_bytes);
    if (hello->rate_count > 0) {
        write_text(&writer, "rates");
        write_map(&writer, hello->rate_count);
        pack_counters(&writer, hello->rates, hello->rate_count);
    }
    write_text(&writer, "features");
    write_array(&writer, 2 + hello->served + hello->saves - !hello->solves);
    write_text(&writer, "top_k");
    write_text(&writer, "block");
    write_text(&writer, "select");
    for (enum op op = 0; op < hello->served; op++)
        if ((op != OP_SAVE || hello->saves) && (op != OP_LAPACK || hello->solves))
            write_text(&writer, op_names[op]);
    write_text(&writer, "limits");
    pack_limits(&writer, hello);
    end(&writer, reply);
}

void reply_counters(struct reply *reply, const struct counter *counters, size_t count)
{
    struct writer writer;
    begin(&writer, true, count);
    pack_counters(&writer, counters, count);
    end(&writer, reply);
}

static void pack_sizes_pair(struct writer *writer, const char *key, const int64_t *sizes, int count)
{
    write_text(writer, key);
    write_ints(writer, sizes, count);
}

/* Start a tensor's map, leaving KEYS more to the caller. */
static void pack_description(struct writer *writer, const struct view *view, enum layout layout,
                             size_t keys)
{
    write_map(writer, keys + (layout == LAYOUT_ROW ? 2 : 3));
    pack_text_pair(writer, "dtype", dtype_name(view->dtype));
    pack_sizes_pair(writer, "shape", view->shape, view->rank);
    if (layout != LAYOUT_ROW)
        pack_text_pair(writer, "layout", layout_names[layout]);
}

/* It is a tensor that a request may name as it stands, so it has no layout. */
static void pack_resident(struct writer *writer, struct word name, const struct bundle *bundle)
{
    pack_description(writer, &bundle->view, LAYOUT_ROW, 1 + bundle_is_scaled(bundle));
    if (bundle_is_scaled(bundle))
        pack_sizes_pair(writer, "block", bundle->block, 2);
    write_text(writer, "name");
    write_string(writer, name.text, name.bytes);
}

static void pack_listing(struct writer *writer, const struct listing *tensor)
{
    pack_resident(writer, (struct word){tensor->name, strlen(tensor->name)}, &tensor->bundle);
}

void reply_description(struct reply *reply, const struct listing *tensor, int64_t version)
{
    struct writer writer;
    begin(&writer, true, 2);
    pack_integer_pair(&writer, "version", version);
    write_text(&writer, "tensor");
    pack_listing(&writer, tensor);
    end(&writer, reply);
}

void reply_list(struct reply *reply, const struct listing *tensors, size_t count)
{
    struct writer writer;
    begin(&writer, true, 1);
    write_text(&writer, "tensors");
    write_array(&writer, count);
    for (size_t i = 0; i < count; i++)
        pack_listing(&writer, &tensors[i]);
    end(&writer, reply);
}

static void pack_numbers(struct writer *writer, const struct view *view, const char *data)
{
    const enum dtype dtype = dtype_part(view->dtype);
    const int64_t count = view_numbers(view);
    write_array(writer, (size_t)count);
    for (int64_t i = 0; i < count; i++) {
        const double number = element_get(dtype, data, i).re;
        if (dtype_is_integer(dtype))
            write_int(writer, (int64_t)number);
        else
            write_real(writer, number);
    }
}

static void pack_shared(struct writer *writer, const struct request *request)
{
    const struct tensor *result = &request->operation.tensors[ROLE_D];
    const struct sizes *strides = &request->out_strides;
    pack_description(writer, &result->view, request->layout, strides->count >= 0 ? 3 : 2);
    pack_integer_pair(writer, "region", request->operands[ROLE_D].region);
    pack_integer_pair(writer, "offset", result->offset);
    if (strides->count >= 0)
        pack_sizes_pair(writer, "strides", strides->at, strides->count);
}

/* An output that goes in the reply. D's bytes are left to follow their bin's header. */
static void pack_inline(struct writer *writer, const struct request *request, enum role role,
                        const char *data)
{
    const struct view *view = &request->operation.tensors[role].view;
    pack_description(writer, view, role == ROLE_D ? request->layout : LAYOUT_ROW, 1);
    write_text(writer, "data");
    if (request->delivery == DELIVER_LIST) {
        pack_numbers(writer, view, data);
        return;
    }
    write_bin(writer, (size_t)view_span_bytes(view));
    if (role != ROLE_D)
        write_raw(writer, data, (size_t)view_span_bytes(view));
}

static void pack_result(struct writer *writer, const struct request *request, const char *data)
{
    const struct operand *operand = &request->operands[ROLE_D];
    const struct bundle whole = request->delivery == DELIVER_ROWS
                                    ? (struct bundle){.view = operand->claimed}
                                    : request_result(request);
    if (operand->name.bytes > 0)
        pack_resident(writer, operand->name, &whole);
    else if (operand->shared)
        pack_shared(writer, request);
    else
        pack_inline(writer, request, ROLE_D, data);
}

static void pack_times(struct writer *writer, const struct outcome *outcome)
{
    const struct counter times[] = {
        {"queue", outcome->queue_ns / 1000},
        {"compute", outcome->compute_ns / 1000},
        {"total", outcome->total_ns / 1000},
    };
    write_text(writer, "time_us");
    write_map(writer, COUNT_OF(times));
    pack_counters(writer, times, COUNT_OF(times));
}

/* The bytes that must follow what pack_step wrote. */
static size_t payload_bytes(const struct request *step)
{
    const bool has_payload = op_has_result(step->op) && step->delivery == DELIVER_BYTES;
    return has_payload ? (size_t)view_span_bytes(&step->operation.tensors[ROLE_D].view) : 0;
}

static void pack_step(struct writer *writer, const struct request *step,
                      const struct outcome *outcome)
{
    const bool computes = op_computes(step->op), solves = step->op == OP_LAPACK;
    const char *const *outputs = operations[step->operation.kind].outputs;
    int count = 0;
    while (ROLE_D + count < ROLE_COUNT && operation_has(&step->operation, ROLE_D + count))
        count++;
    const bool versioned = outcome->version != 0;
    pack_ok(writer, true, versioned + (computes ? 2 : 0) + solves + count);
    if (solves)
        pack_integer_pair(writer, "info", outcome->info);
    if (versioned)
        pack_integer_pair(writer, "version", outcome->version);
    if (computes) {
        pack_text_pair(writer, "kernel", outcome->kernel);
        pack_times(writer, outcome);
    }
    /* D comes last, as its bytes follow the head. */
    while (count-- > 0) {
        write_text(writer, outputs[count]);
        if (count > 0)
            pack_inline(writer, step, ROLE_D + count, outcome->outputs[count]);
        else
            pack_result(writer, step, outcome->outputs[0]);
    }
}

/* End a reply with the maps of COUNT STEPS. SUCCEEDS says that it reports no error. */
static void end_with_steps(struct writer *writer, struct reply *reply, const struct request *steps,
                           const struct outcome *outcomes, int count, bool succeeds)
{
    bool has_data = false;
    for (int i = 0; i < count; i++) {
        if (i > 0)
            write_raw(writer, outcomes[i - 1].outputs[0], payload_bytes(&steps[i - 1]));
        pack_step(writer, &steps[i], &outcomes[i]);
        has_data |= request_reply_bytes(&steps[i]) > 0;
    }
    if (!end(writer, reply)) {
        /* An error would say that nothing has changed. */
        if (succeeds && !has_data)
            reply_ok(reply);
    } else if (count > 0 && payload_bytes(&steps[count - 1]) > 0) {
        reply->payload = outcomes[count - 1].outputs[0];
        reply->payload_bytes = payload_bytes(&steps[count - 1]);
    }
}

void reply_result(struct reply *reply, const struct request *request, const struct outcome *outcome)
{
    struct writer writer;
    writer_init(&writer);
    end_with_steps(&writer, reply, request, outcome, 1, true);
}

void reply_batch(struct reply *reply, const struct request *steps, const struct outcome *outcomes,
                 int count, const struct error *halt)
{
    const bool ok = halt->status == STATUS_OK;
    struct writer writer;
    begin(&writer, ok, 1 + !ok + (count > 0));
    if (count > 0)
        pack_times(&writer, outcomes);
    if (!ok) {
        pack_error(&writer, halt, 1);
        pack_integer_pair(&writer, "index", count);
    }
    write_text(&writer, "replies");
    write_array(&writer, (size_t)count);
    end_with_steps(&writer, reply, steps, outcomes, count, ok);
}

int64_t reply_result_bytes(const struct request *request)
{
    if (request->delivery != DELIVER_LIST)
        return RESULT_HEAD_BYTES + request_reply_bytes(request);
    int64_t numbers = 0;
    for (enum role role = ROLE_D; role < ROLE_COUNT && operation_has(&request->operation, role);
         role++)
        numbers += view_elements(&request->operation.tensors[role].view);
    return RESULT_HEAD_BYTES + numbers * PACKED_DOUBLE_BYTES;
}

bool reply_copy(struct reply *reply, const char *head, size_t bytes)
{
    char *copy = head ? malloc(bytes) : NULL;
    if (copy)
        *reply =
            (struct reply){.head = memcpy(copy, head, bytes), .head_bytes = bytes, .storage = copy};
    return copy != NULL;
}

void reply_fini(struct reply *reply)
{
    free(reply->storage);
    *reply = (struct reply){0};
}
