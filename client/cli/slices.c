#include "client/cli/slices.h"

#include <string.h>

#include "client/cli/progress.h"
#include "client/cli/scratch.h"
#include "engine/model/arith.h"

/* More than the keys, names and shapes of a request take. */
#define TEXT_BYTES 4096

int64_t request_room(const struct link *link)
{
    const int64_t limit = min_i64(gemmd_value_int(link->hello, "limits.max_message", 0), INT32_MAX);
    return max_i64(limit / 2, limit - TEXT_BYTES);
}

int64_t reply_room(const struct link *link)
{
    return gemmd_value_int(link->hello, "limits.max_reply", 0);
}

struct gemmd_output output_like(const struct view *view, void *data)
{
    struct gemmd_output output = GEMMD_INIT(gemmd_output);
    output.dtype = view->dtype;
    output.rank = (uint32_t)view->rank;
    memcpy(output.shape, view->shape, sizeof output.shape);
    output.data = data;
    return output;
}

static int64_t row_bytes(const struct view *view)
{
    return view_span_bytes(view) / max_i64(view->shape[0], 1);
}

static int64_t rows_in_slice(const struct view *view, int64_t room)
{
    return max_i64(1, min_i64(room, SLICE_BYTES) / max_i64(row_bytes(view), 1));
}

int slices_send(const struct link *link, const struct operand *operand, const char *name)
{
    const struct view *view = &operand->view;
    const int64_t step = rows_in_slice(view, request_room(link));
    struct gemmd_tensor zeros = tensor_like(view);
    zeros.layout = operand->tensor.layout;
    zeros.fill = &(double){0};
    struct gemmd_tensor slice = tensor_like(view);
    slice.strides = view->strides;
    int code = gemmd_put(link->client, name, &zeros);
    for (int64_t row = 0; row < view->shape[0] && !code; row += step) {
        if (scratch_interrupted())
            return SLICES_INTERRUPTED;
        progress_show("sending", operand->label, row * row_bytes(view), view_span_bytes(view));
        slice.shape[0] = min_i64(step, view->shape[0] - row);
        slice.data =
            (const char *)operand->tensor.data + row * view->strides[0] * dtype_bytes(view->dtype);
        code = gemmd_put_rows(link->client, name, row, &slice);
    }
    return code;
}

int slices_receive(const struct link *link, const struct gemmd_tensor *source, const char *label,
                   const struct view *view, void *data)
{
    const int64_t step = rows_in_slice(view, reply_room(link));
    const int64_t first = source->rows ? source->rows[0] : 0;
    int64_t rows[2];
    struct gemmd_tensor slice = *source;
    slice.rows = rows;
    int code = GEMMD_OK;
    for (int64_t row = 0; row < view->shape[0] && !code; row += step) {
        if (scratch_interrupted())
            return SLICES_INTERRUPTED;
        progress_show("receiving", label, row * row_bytes(view), view_span_bytes(view));
        struct gemmd_output output = output_like(view, (char *)data + row * row_bytes(view));
        output.shape[0] = min_i64(step, view->shape[0] - row);
        rows[0] = first + row;
        rows[1] = rows[0] + output.shape[0];
        code = gemmd_get(link->client, &slice, &output);
    }
    return code;
}
