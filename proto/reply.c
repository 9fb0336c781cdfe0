#include "proto/reply.h"

#include <msgpack.h>
#include <stdlib.h>

#include "engine/model/arith.h"

/* More than any result's keys, name, shape, kernel and times take. */
#define RESULT_HEAD_BYTES 1024
#define PACKED_DOUBLE_BYTES 9

/* A packer that remembers a failed write, so that only the end needs a check. */
struct writer {
    msgpack_packer packer;
    msgpack_sbuffer buffer;
    bool failed;
};

static int writer_append(void *context, const char *data, size_t bytes)
{
    struct writer *writer = context;
    if (!writer->failed && bytes > 0)
        writer->failed = msgpack_sbuffer_write(&writer->buffer, data, bytes) != 0;
    return 0;
}

static void pack_text(msgpack_packer *packer, const char *text)
{
    const size_t length = strlen(text);
    msgpack_pack_str(packer, length);
    msgpack_pack_str_body(packer, text, length);
}

static void pack_text_pair(msgpack_packer *packer, const char *key, const char *text)
{
    pack_text(packer, key);
    pack_text(packer, text);
}

static void pack_integer_pair(msgpack_packer *packer, const char *key, int64_t value)
{
    pack_text(packer, key);
    msgpack_pack_int64(packer, value);
}

static void pack_counters(msgpack_packer *packer, const struct counter *counters, size_t count)
{
    for (size_t i = 0; i < count; i++)
        pack_integer_pair(packer, counters[i].name, counters[i].value);
}

static void pack_ok(msgpack_packer *packer, bool ok, size_t keys)
{
    msgpack_pack_map(packer, 1 + keys);
    pack_text(packer, "ok");
    (ok ? msgpack_pack_true : msgpack_pack_false)(packer);
}

static msgpack_packer *writer_init(struct writer *writer)
{
    *writer = (struct writer){0};
    msgpack_packer_init(&writer->packer, writer, writer_append);
    return &writer->packer;
}

/* Start a reply that has KEYS more keys than "ok". */
static msgpack_packer *writer_begin(struct writer *writer, bool ok, size_t keys)
{
    pack_ok(writer_init(writer), ok, keys);
    return &writer->packer;
}

static void writer_end(struct writer *writer, struct reply *reply)
{
    /* In octal, because a hexadecimal escape would swallow the letters after it. */
    static const char no_memory[] = "\202\242ok\302\245error\202\244code\251no_memory"
                                    "\247message\267no memory for the reply";
    if (writer->failed) {
        msgpack_sbuffer_destroy(&writer->buffer);
        *reply = (struct reply){.head = no_memory, .head_bytes = sizeof no_memory - 1};
        return;
    }
    /* The buffer starts at 8 KiB, and a slow reader may leave thousands of replies waiting. */
    char *fitted = realloc(writer->buffer.data, writer->buffer.size);
    char *head = fitted ? fitted : writer->buffer.data;
    *reply = (struct reply){.head = head, .head_bytes = writer->buffer.size, .storage = head};
}

void reply_ok(struct reply *reply)
{
    static const char ok[] = "\201\242ok\303";
    *reply = (struct reply){.head = ok, .head_bytes = sizeof ok - 1};
}

/* Leaves KEYS more of the error's map to the caller. */
static void pack_error(msgpack_packer *packer, const struct error *error, size_t keys)
{
    pack_text(packer, "error");
    msgpack_pack_map(packer, keys + (error->field[0] ? 3 : 2));
    pack_text_pair(packer, "code", status_name(error->status));
    if (error->field[0])
        pack_text_pair(packer, "field", error->field);
    pack_text_pair(packer, "message", error->message);
}

void reply_error(struct reply *reply, const struct error *error)
{
    struct writer writer;
    pack_error(writer_begin(&writer, false, 1), error, 0);
    writer_end(&writer, reply);
}

void reply_attached(struct reply *reply, int64_t region)
{
    struct writer writer;
    pack_integer_pair(writer_begin(&writer, true, 1), "region", region);
    writer_end(&writer, reply);
}

static void pack_limits(msgpack_packer *packer, const struct hello *hello)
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
    msgpack_pack_map(packer, COUNT_OF(stated));
    pack_counters(packer, stated, COUNT_OF(stated));
}

void reply_hello(struct reply *reply, const struct hello *hello)
{
    struct writer writer;
    msgpack_packer *packer = writer_begin(&writer, true, 7);
    pack_integer_pair(packer, "protocol", PROTOCOL_VERSION);
    pack_text_pair(packer, "version", hello->version);
    pack_text_pair(packer, "instance", hello->instance);
    pack_text_pair(packer, "backend", hello->backend);
    pack_text(packer, "devices");
    msgpack_pack_array(packer, 1);
    msgpack_pack_map(packer, 2);
    pack_text_pair(packer, "name", hello->device_name);
    pack_integer_pair(packer, "memory_bytes", hello->device_memory_bytes);
    pack_text(packer, "features");
    const enum op served = hello->shares ? OP_COUNT : OP_ATTACH;
    msgpack_pack_array(packer, served + 1);
    pack_text(packer, "top_k");
    for (enum op op = 0; op < served; op++)
        pack_text(packer, op_names[op]);
    pack_text(packer, "limits");
    pack_limits(packer, hello);
    writer_end(&writer, reply);
}

void reply_stats(struct reply *reply, const struct counter *counters, size_t count)
{
    struct writer writer;
    pack_counters(writer_begin(&writer, true, count), counters, count);
    writer_end(&writer, reply);
}

static void pack_sizes_pair(msgpack_packer *packer, const char *key, const int64_t *sizes,
                            int count)
{
    pack_text(packer, key);
    msgpack_pack_array(packer, (size_t)count);
    for (int axis = 0; axis < count; axis++)
        msgpack_pack_int64(packer, sizes[axis]);
}

/* Start a tensor's map, leaving KEYS more to the caller. */
static void pack_description(msgpack_packer *packer, const struct view *view, enum layout layout,
                             size_t keys)
{
    msgpack_pack_map(packer, keys + (layout == LAYOUT_ROW ? 2 : 3));
    pack_text_pair(packer, "dtype", dtype_name(view->dtype));
    pack_sizes_pair(packer, "shape", view->shape, view->rank);
    if (layout != LAYOUT_ROW)
        pack_text_pair(packer, "layout", layout_names[layout]);
}

/* It is a tensor that a request may name as it stands, so it has no layout. */
static void pack_resident(msgpack_packer *packer, const char *name, const struct view *view)
{
    pack_description(packer, view, LAYOUT_ROW, 1);
    pack_text_pair(packer, "name", name);
}

void reply_list(struct reply *reply, const struct listing *tensors, size_t count)
{
    struct writer writer;
    msgpack_packer *packer = writer_begin(&writer, true, 1);
    pack_text(packer, "tensors");
    msgpack_pack_array(packer, count);
    for (size_t i = 0; i < count; i++)
        pack_resident(packer, tensors[i].name, &tensors[i].view);
    writer_end(&writer, reply);
}

static void pack_numbers(msgpack_packer *packer, const struct view *view, const char *data)
{
    const enum dtype dtype = view->dtype;
    const int64_t count = view_elements(view);
    msgpack_pack_array(packer, (size_t)count);
    for (int64_t i = 0; i < count; i++) {
        const double number = decode_f64(dtype, element_read(dtype, data + i * dtype_bytes(dtype)));
        if (dtype_is_integer(dtype))
            msgpack_pack_int64(packer, (int64_t)number);
        else
            msgpack_pack_double(packer, number);
    }
}

static void pack_shared(msgpack_packer *packer, const struct request *request)
{
    const struct tensor *result = &request->gemm.tensors[ROLE_D];
    const struct sizes *strides = &request->out_strides;
    pack_description(packer, &result->view, request->layout, strides->count >= 0 ? 3 : 2);
    pack_integer_pair(packer, "region", request->operands[ROLE_D].region);
    pack_integer_pair(packer, "offset", result->offset);
    if (strides->count >= 0)
        pack_sizes_pair(packer, "strides", strides->at, strides->count);
}

/* With DELIVER_BYTES this ends in the bin's header, for the payload to follow. */
static void pack_result(msgpack_packer *packer, const struct request *request, const char *data)
{
    const struct view *view = &request->gemm.tensors[ROLE_D].view;
    const struct operand *operand = &request->operands[ROLE_D];
    if (operand->name[0]) {
        pack_resident(packer, operand->name,
                      request->delivery == DELIVER_ROWS ? &operand->claimed : view);
        return;
    }
    if (operand->shared) {
        pack_shared(packer, request);
        return;
    }
    pack_description(packer, view, request->layout, 1);
    pack_text(packer, "data");
    if (request->delivery == DELIVER_LIST)
        pack_numbers(packer, view, data);
    else
        msgpack_pack_bin(packer, (size_t)view_span_bytes(view));
}

static void pack_times(msgpack_packer *packer, const struct outcome *outcome)
{
    const struct counter times[] = {
        {"queue", outcome->queue_ns / 1000},
        {"compute", outcome->compute_ns / 1000},
        {"total", outcome->total_ns / 1000},
    };
    pack_text(packer, "time_us");
    msgpack_pack_map(packer, COUNT_OF(times));
    pack_counters(packer, times, COUNT_OF(times));
}

static void pack_indices(msgpack_packer *packer, const struct request *request, const char *data)
{
    const struct view view = request_indices(request);
    pack_text(packer, "indices");
    pack_description(packer, &view, LAYOUT_ROW, 1);
    pack_text(packer, "data");
    if (request->delivery == DELIVER_LIST) {
        pack_numbers(packer, &view, data);
        return;
    }
    msgpack_pack_bin(packer, (size_t)view_span_bytes(&view));
    msgpack_pack_bin_body(packer, data, (size_t)view_span_bytes(&view));
}

/* The bytes that must follow what pack_step wrote. */
static size_t payload_bytes(const struct request *step)
{
    const bool has_payload = op_has_result(step->op) && step->delivery == DELIVER_BYTES;
    return has_payload ? (size_t)view_span_bytes(&step->gemm.tensors[ROLE_D].view) : 0;
}

static void pack_step(msgpack_packer *packer, const struct request *step,
                      const struct outcome *outcome)
{
    const bool multiplies = op_multiplies(step->op);
    const bool ranks = step->gemm.options.top_k != 0;
    pack_ok(packer, true, multiplies ? 3 + ranks : op_has_result(step->op));
    if (multiplies) {
        pack_text_pair(packer, "kernel", outcome->kernel);
        pack_times(packer, outcome);
    }
    if (ranks)
        pack_indices(packer, step, outcome->indices);
    if (op_has_result(step->op)) {
        pack_text(packer, multiplies ? "d" : "tensor");
        pack_result(packer, step, outcome->data);
    }
}

/* End a reply with the maps of COUNT STEPS. SUCCEEDS says that it reports no error. */
static void end_with_steps(struct writer *writer, struct reply *reply, const struct request *steps,
                           const struct outcome *outcomes, int count, bool succeeds)
{
    bool has_data = false;
    for (int i = 0; i < count; i++) {
        if (i > 0)
            writer_append(writer, outcomes[i - 1].data, payload_bytes(&steps[i - 1]));
        pack_step(&writer->packer, &steps[i], &outcomes[i]);
        has_data |= request_reply_bytes(&steps[i]) > 0;
    }
    writer_end(writer, reply);
    /* An error would say that nothing has changed. */
    if (writer->failed && succeeds && !has_data)
        reply_ok(reply);
    if (!writer->failed && count > 0 && payload_bytes(&steps[count - 1]) > 0) {
        reply->payload = outcomes[count - 1].data;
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
    msgpack_packer *packer = writer_begin(&writer, ok, 1 + !ok + (count > 0));
    if (count > 0)
        pack_times(packer, outcomes);
    if (!ok) {
        pack_error(packer, halt, 1);
        pack_integer_pair(packer, "index", count);
    }
    pack_text(packer, "replies");
    msgpack_pack_array(packer, (size_t)count);
    end_with_steps(&writer, reply, steps, outcomes, count, ok);
}

int64_t reply_result_bytes(const struct request *request)
{
    const struct view *view = &request->gemm.tensors[ROLE_D].view;
    const struct view indices = request_indices(request);
    if (request->delivery == DELIVER_LIST)
        return RESULT_HEAD_BYTES +
               (view_elements(view) + view_elements(&indices)) * PACKED_DOUBLE_BYTES;
    return RESULT_HEAD_BYTES + request_reply_bytes(request);
}

void reply_fini(struct reply *reply)
{
    free(reply->storage);
    *reply = (struct reply){0};
}
