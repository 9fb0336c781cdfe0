/* Blocking puts, which go in slices of rows when they are larger than a message. */
#include <inttypes.h>
#include <string.h>

#include "client/abi.h"
#include "client/client.h"
#include "client/encode.h"
#include "client/layout.h"
#include "engine/model/arith.h"

/* More than a slice's keys, name and shape can take. */
#define SLICE_TEXT_BYTES 512
/* Larger slices are no faster, and hold more of the daemon's memory. */
#define SLICE_BYTES (INT64_C(64) << 20)

struct slicing {
    const char *data;
    struct view view; /* transposed already */
    uint32_t layout;  /* that the resident tensor is to have */
    int64_t rows;     /* in one slice */
};

static int put_once(struct gemmd *client, const char *name, const int64_t *row,
                    const struct gemmd_tensor *tensor)
{
    struct message message;
    message_init(&message, OP_PUT);
    const int code = encode_put(client, &message, name, row, tensor);
    return client_request(client, code, &message, NULL);
}

static int plan_slices(struct gemmd *client, const struct gemmd_tensor *given,
                       struct slicing *slicing)
{
    struct gemmd_tensor tensor;
    struct view *view = &slicing->view;
    int code = abi_import(&tensor, sizeof tensor, given, "tensor", &client->error);
    if (!code)
        code = layout_view(ARRANGEMENT_OF(&tensor), "tensor", view, &client->error);
    if (code)
        return code;
    if (!tensor.data || tensor.rows || view->rank == 0 || view_elements(view) == 0)
        return GEMMD_ETOO_LARGE; /* not by its rows: the first refusal stands */
    if (tensor.flags & GEMMD_TRANSPOSE)
        view_transpose(view);
    const int64_t row_bytes =
        saturating_mul(view_elements(view), dtype_bytes(view->dtype)) / view->shape[0];
    const int64_t room_bytes = client->max_message - SLICE_TEXT_BYTES;
    if (row_bytes > room_bytes)
        return FAIL(&client->error, GEMMD_ETOO_LARGE, "tensor.shape",
                    "one row of %" PRId64 " bytes does not fit in max_message, %" PRId64, row_bytes,
                    client->max_message);
    slicing->data = tensor.data;
    slicing->layout = tensor.layout;
    slicing->rows = max_i64(1, min_i64(room_bytes, SLICE_BYTES) / row_bytes);
    return GEMMD_OK;
}

/* A tensor with VIEW's type and shape, and no source yet. */
static struct gemmd_tensor shaped_like(const struct view *view)
{
    struct gemmd_tensor tensor = GEMMD_INIT(gemmd_tensor);
    tensor.dtype = view->dtype;
    tensor.rank = (uint32_t)view->rank;
    memcpy(tensor.shape, view->shape, sizeof tensor.shape);
    return tensor;
}

/* The last slice goes first, so that rows past the end are refused before any is overwritten. */
static int put_slices(struct gemmd *client, const char *name, int64_t first_row,
                      const struct slicing *slicing)
{
    const struct view *view = &slicing->view;
    struct gemmd_tensor slice = shaped_like(view);
    slice.strides = view->strides;
    int code = GEMMD_OK;
    for (int64_t end = view->shape[0]; end > 0 && !code; end -= slicing->rows) {
        const int64_t begin = max_i64(0, end - slicing->rows);
        const int64_t row = saturating_add(first_row, begin);
        slice.shape[0] = end - begin;
        slice.data = slicing->data + begin * view->strides[0] * dtype_bytes(view->dtype);
        code = put_once(client, name, &row, &slice);
    }
    return code;
}

static int create_from_slices(struct gemmd *client, const char *name, const struct slicing *slicing)
{
    struct gemmd_tensor zeros = shaped_like(&slicing->view);
    zeros.layout = slicing->layout;
    zeros.fill = &(double){0};
    int code = put_once(client, name, NULL, &zeros);
    if (code)
        return code;
    code = put_slices(client, name, 0, slicing);
    if (code && code < GEMMD_ECONNECT) {
        const struct error cause = client->error;
        gemmd_free(client, name);
        client->error = cause;
    }
    return code;
}

static int put(struct gemmd *client, const char *name, const int64_t *row,
               const struct gemmd_tensor *tensor)
{
    struct message message;
    message_init(&message, OP_PUT);
    const int encoded = encode_put(client, &message, name, row, tensor);
    const int64_t bytes = message_bytes(&message);
    int code = client_request(client, encoded, &message, NULL);
    /* A request past max_message is refused before any of it is sent. */
    if (encoded || code != GEMMD_ETOO_LARGE || bytes <= client->max_message)
        return code;
    struct slicing slicing;
    code = plan_slices(client, tensor, &slicing);
    if (code)
        return code;
    return row ? put_slices(client, name, *row, &slicing)
               : create_from_slices(client, name, &slicing);
}

int gemmd_put(struct gemmd *client, const char *name, const struct gemmd_tensor *tensor)
{
    return put(client, name, NULL, tensor);
}

int gemmd_put_rows(struct gemmd *client, const char *name, int64_t row,
                   const struct gemmd_tensor *tensor)
{
    client_forget_failure(client);
    if (row < 0)
        return FAIL(&client->error, GEMMD_EINVALID, "row", "row %" PRId64 " is negative", row);
    return put(client, name, &row, tensor);
}
