#include "client/lib/reply/call_result.h"

#include <stdio.h>
#include <string.h>

#include "client/lib/reply/value.h"
#include "engine/base/arith.h"
#include "proto/names.h"
#include "proto/wire/text.h"

static int read_refusal(const struct gemmd_value *reply, struct error *error)
{
    const char *code = gemmd_value_text(reply, "error.code", "");
    const char *field = gemmd_value_text(reply, "error.field", "");
    const char *message = gemmd_value_text(reply, "error.message", "the daemon gave no reason");
    const enum status status = status_parse(code, strlen(code));
    error->status = status == STATUS_OK ? STATUS_INTERNAL : status;
    text_quote(error->field, sizeof error->field, field, strlen(field));
    text_quote(error->message, sizeof error->message, message, strlen(message));
    return (int)error->status;
}

static int check_tensor(const struct gemmd_value *reply, const struct destination *destination,
                        enum output_kind kind, struct error *error)
{
    const struct view *wanted = &destination->view;
    const struct gemmd_value *tensor = value_find(reply, destination->key);
    const struct view view = view_of_value(tensor);
    const bool is_extra = kind == OUTPUT_INDICES; /* the request did not state its type */
    if (is_extra && view.dtype != wanted->dtype)
        return FAIL(error, GEMMD_EINVALID, destination->key, "the reply has no %s of %s",
                    destination->key, dtype_name(wanted->dtype));
    if (view.dtype != wanted->dtype || value_object(tensor, "data")->type != MSGPACK_OBJECT_BIN)
        return FAIL(error, GEMMD_EPROTOCOL, NULL, "a reply lacks the tensor that was asked for");
    if (view.rank != wanted->rank || memcmp(view.shape, wanted->shape, sizeof view.shape) != 0) {
        char field[sizeof error->field];
        snprintf(field, sizeof field, "%s.shape", is_extra ? destination->key : "out");
        return FAIL(error, GEMMD_EINVALID, field, "the result is %s but %s is %s",
                    SHAPE_TEXT(&view), is_extra ? destination->key : "the output",
                    SHAPE_TEXT(wanted));
    }
    if (destination->state != BYTES_PLACED)
        return FAIL(error, GEMMD_EPROTOCOL, NULL, "a reply's data does not fit its shape");
    return GEMMD_OK;
}

/* REPLY is STEP's own. */
static int check_tensors(const struct gemmd_value *reply, const struct destinations *destinations,
                         int64_t step, struct error *error)
{
    int code = GEMMD_OK;
    for (enum output_kind kind = 0; kind < OUTPUT_KINDS && !code; kind++) {
        const struct destination *destination = destinations_at(destinations, step, kind);
        if (destination)
            code = check_tensor(reply, destination, kind, error);
    }
    return code;
}

static int check_steps(struct call_result *answer, const struct destinations *destinations, bool ok,
                       struct error *error)
{
    const struct gemmd_value *replies = value_find(answer->reply, "replies");
    const int64_t finished = (int64_t)gemmd_value_count(replies, NULL);
    const int64_t index = ok ? -1 : gemmd_value_int(answer->reply, "error.index", -1);
    if (finished > destinations->steps || (ok && finished < destinations->steps) ||
        index >= destinations->steps)
        return FAIL(error, GEMMD_EPROTOCOL, NULL, "a reply does not match its batch's steps");
    for (int64_t step = 0; step < finished; step++) {
        const int code =
            check_tensors(gemmd_value_at(replies, NULL, (size_t)step), destinations, step, error);
        if (code) {
            answer->failed_step = step;
            return code;
        }
    }
    return GEMMD_OK;
}

static int judge(struct call_result *answer, const struct destinations *destinations,
                 struct error *error)
{
    const struct gemmd_value *reply = answer->reply;
    if (gemmd_value_kind(reply, "ok") != GEMMD_KIND_BOOL)
        return FAIL(error, GEMMD_EPROTOCOL, NULL, "a reply says neither success nor failure");
    const bool ok = gemmd_value_int(reply, "ok", false);
    const int code =
        destinations->is_batch ? check_steps(answer, destinations, ok, error) : GEMMD_OK;
    if (code)
        return code;
    if (ok)
        return check_tensors(reply, destinations, -1, error);
    answer->failed_step = max_i64(gemmd_value_int(reply, "error.index", -1), -1);
    return read_refusal(reply, error);
}

int call_result_judge(struct call_result *answer, const struct destinations *destinations,
                      struct error *error)
{
    const int code = judge(answer, destinations, error);
    if (code == GEMMD_EPROTOCOL) {
        gemmd_value_free(answer->reply);
        *answer = NO_ANSWER;
    }
    return code;
}
