#include "client/body.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/value.h"
#include "engine/model/arith.h"
#include "proto/text.h"

/* The most that a reply may hold besides its result. */
#define MAX_TEXT_BYTES (INT64_C(256) << 20)

/* The key "data" and the tag of a bin 32, which its length follows. Finding these bytes is only a
 * guess at where the result is: body_finish confirms it from the unpacked reply. A result that is
 * not found this way arrives in the text and is copied from there. */
static const char result_marker[] = {(char)0xa4, 'd', 'a', 't', 'a', (char)0xc6};

/* What replaces that tag and length once the result is cut out: a bin 8 of the same extent. */
static const char placeholder[] = {(char)0xc4, 3, 0, 0, 0};

static void find_result(struct body *body, const char *lead, int64_t bytes)
{
    uint32_t length;
    if (!body->destination->key || bytes < BODY_LEAD_BYTES)
        return;
    const char *marker =
        memmem(lead, BODY_LEAD_BYTES - sizeof length, result_marker, sizeof result_marker);
    if (!marker)
        return;
    memcpy(&length, marker + sizeof result_marker, sizeof length);
    const int64_t at = marker + sizeof result_marker + sizeof length - lead;
    if (ntohl(length) <= bytes - at) {
        body->result_at = at;
        body->result_bytes = ntohl(length);
    }
}

int body_init(struct body *body, const struct destination *destination, const char *lead,
              int64_t bytes, struct error *error)
{
    *body = (struct body){.destination = destination};
    find_result(body, lead, bytes);
    const int64_t wanted_bytes = destination->walk.left_bytes;
    body->text_bytes = bytes - body->result_bytes;
    if (bytes == 0 || body->text_bytes > saturating_add(MAX_TEXT_BYTES, wanted_bytes))
        return FAIL(error, GEMMD_EPROTOCOL, NULL,
                    "a reply of %" PRId64 " bytes cannot answer its request", bytes);
    body->text = malloc((size_t)body->text_bytes);
    if (!body->text)
        return FAIL_REPLY_LOST(error);
    body->parts[0] = walk_flat(body->text, body->result_at);
    body->parts[1] = body->result_bytes == wanted_bytes ? destination->walk
                                                        : walk_flat(NULL, body->result_bytes);
    body->parts[2] = walk_flat(body->text + body->result_at, body->text_bytes - body->result_at);
    return GEMMD_OK;
}

struct walk *body_next(struct body *body)
{
    for (size_t i = 0; i < COUNT_OF(body->parts); i++) {
        if (body->parts[i].left_bytes > 0)
            return &body->parts[i];
    }
    return NULL;
}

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

/* Read the dtype and shape of the reply's TENSOR, and say whether they are well formed. */
static bool read_view(const struct gemmd_value *tensor, struct view *view)
{
    const char *dtype = gemmd_value_text(tensor, "dtype", "");
    const size_t rank = gemmd_value_count(tensor, "shape");
    if (gemmd_value_kind(tensor, "shape") != GEMMD_KIND_ARRAY || rank > MAX_RANK)
        return false;
    *view = (struct view){.dtype = dtype_parse(dtype, strlen(dtype)), .rank = (int)rank};
    for (size_t axis = 0; axis < rank; axis++) {
        view->shape[axis] = gemmd_value_int(gemmd_value_at(tensor, "shape", axis), NULL, -1);
        if (view->shape[axis] < 0)
            return false;
    }
    return true;
}

/* CUT is where the result's bytes were cut from the text, or NULL if they are still in it. */
static int accept_result(const struct body *body, const struct gemmd_value *reply, const char *cut,
                         struct error *error)
{
    const struct view *wanted = &body->destination->view;
    const struct gemmd_value *tensor = value_find(reply, body->destination->key);
    const msgpack_object *data = value_object(tensor, "data");
    struct view view;
    if (!read_view(tensor, &view) || view.dtype != wanted->dtype ||
        data->type != MSGPACK_OBJECT_BIN)
        return FAIL(error, GEMMD_EPROTOCOL, NULL, "a reply lacks the tensor that was asked for");
    if (view.rank != wanted->rank || memcmp(view.shape, wanted->shape, sizeof view.shape) != 0) {
        char have[SHAPE_TEXT_BYTES];
        char want[SHAPE_TEXT_BYTES];
        return FAIL(error, GEMMD_EINVALID, "out.shape", "the result is %s but the output is %s",
                    view_shape_text(&view, have), view_shape_text(wanted, want));
    }
    struct walk walk = body->destination->walk;
    const int64_t bytes = cut ? body->result_bytes : data->via.bin.size;
    if (bytes != walk.left_bytes || (cut && data->via.bin.ptr + data->via.bin.size != cut))
        return FAIL(error, GEMMD_EPROTOCOL, NULL, "a reply's data does not fit its shape");
    if (!cut)
        walk_scatter(&walk, data->via.bin.ptr, bytes);
    return GEMMD_OK;
}

static int judge(const struct body *body, const struct gemmd_value *reply, const char *cut,
                 struct error *error)
{
    if (gemmd_value_kind(reply, "ok") != GEMMD_KIND_BOOL)
        return FAIL(error, GEMMD_EPROTOCOL, NULL, "a reply says neither success nor failure");
    if (!gemmd_value_int(reply, "ok", false))
        return read_refusal(reply, error);
    return body->destination->key ? accept_result(body, reply, cut, error) : GEMMD_OK;
}

int body_finish(struct body *body, struct gemmd_value **reply, struct error *error)
{
    char *cut = body->result_at ? body->text + body->result_at : NULL;
    if (cut)
        memcpy(cut - sizeof placeholder, placeholder, sizeof placeholder);
    struct gemmd_value *parsed = NULL;
    int code = value_parse(body->text, (size_t)body->text_bytes, &parsed, error);
    body->text = NULL;
    if (!code)
        code = judge(body, parsed, cut, error);
    if (code)
        gemmd_value_free(parsed);
    else
        *reply = parsed;
    return code;
}

void body_fini(struct body *body)
{
    free(body->text);
    body->text = NULL;
}
