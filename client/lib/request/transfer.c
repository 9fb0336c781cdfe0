/* Blocking puts and gets. A tensor too large for one message goes in slices of rows, by way of a
 * leased temporary, so that the transfer is still atomic and leaves nothing behind. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "client/lib/base/abi.h"
#include "client/lib/base/layout.h"
#include "client/lib/base/split.h"
#include "client/lib/net/client.h"
#include "client/lib/request/encode.h"
#include "engine/base/clock.h"

struct temporary {
    char name[64];
    struct gemmd_tensor tensor;
};

/* STEP is a put, an append or a get. *OVERSIZE says that it was past max_message, and so was never
 * sent. */
static int copy_once(struct gemmd *client, struct gemmd_step step, bool *oversize,
                     struct gemmd_value **reply)
{
    struct message message;
    const int code =
        client_request(client, encode_request(client, &message, &step), &message, reply);
    if (oversize)
        *oversize = message.is_oversize;
    return code;
}

static int temporary_init(struct temporary *temporary, struct gemmd *client,
                          const struct gemmd_tensor *source, uint32_t layout)
{
    struct gemmd_output output = gemmd_output_resident(temporary->name);
    output.layout = layout;
    const int code = gemmd_lease(client, &output.lease);
    (void)snprintf(temporary->name, sizeof temporary->name, "libgemmd-tmp-%d-%" PRIx64, getpid(),
                   clock_ns());
    temporary->tensor = gemmd_resident(temporary->name);
    return code ? code : copy_once(client, gemmd_step_get(source, &output), NULL, NULL);
}

/* Of a whole resident the daemon copies nothing, where a get would widen one with block scales. */
static int snapshot_init(struct temporary *snapshot, struct gemmd *client,
                         const struct gemmd_tensor *source)
{
    if (!source->name || source->flags)
        return temporary_init(snapshot, client, source, GEMMD_LAYOUT_ROW);
    const struct gemmd_tensor empty = gemmd_matrix(GEMMD_U8, 0, 0, NULL);
    const int code = temporary_init(snapshot, client, &empty, GEMMD_LAYOUT_ROW);
    return code ? code : copy_once(client, gemmd_step_put(snapshot->name, source), NULL, NULL);
}

/* Returns CODE, the outcome of using TEMPORARY. A lost connection has taken it along. */
static int temporary_fini(struct temporary *temporary, struct gemmd *client, int code)
{
    if (code >= GEMMD_ECONNECT || !temporary->name[0])
        return code;
    const struct error cause = client->error;
    const struct call_result failure = client->failure;
    client->failure = NO_ANSWER;
    gemmd_free(client, temporary->name);
    client_forget_failure(client);
    client->error = cause;
    client->failure = failure;
    return code;
}

static int64_t packed_bytes(struct view view)
{
    view_pack(&view, LAYOUT_ROW);
    return view_span_bytes(&view);
}

/* Whether VIEW has rows, each of which starts on a byte. */
static bool has_rows(const struct view *view)
{
    return view->rank > (view->dtype == DTYPE_U4) && view_elements(view) > 0;
}

/* How many ROWS of VIEW go in one slice, where the LIMIT of that name leaves ROOM_BYTES. */
static int count_rows(struct gemmd *client, const struct view *view, int64_t room_bytes,
                      const char *limit, int64_t *rows)
{
    const int64_t row_bytes = packed_bytes(*view) / view->shape[0];
    *rows = split_rows(row_bytes, room_bytes);
    if (*rows > 0)
        return GEMMD_OK;
    return FAIL(&client->error, GEMMD_ETOO_LARGE, "tensor.shape",
                "one row of %" PRId64 " bytes does not fit in %s", row_bytes, limit);
}

static int64_t row_offset(const struct view *view, int64_t row)
{
    return array_bytes(view->dtype, row * view->strides[0]);
}

static const int64_t *strides_of(const struct view *view)
{
    return view->dtype == DTYPE_U4 ? NULL : view->strides;
}

static struct gemmd_step put_at(const char *name, const int64_t *row,
                                const struct gemmd_tensor *tensor)
{
    struct gemmd_step step = gemmd_step_put(name, tensor);
    step.row = row;
    return step;
}

/* Make STAGED's tensor stand for GIVEN, as a temporary if its data can go by rows. Whatever the
 * outcome, STAGED needs temporary_fini. */
static int upload(struct gemmd *client, const struct gemmd_tensor *given, struct temporary *staged)
{
    struct gemmd_tensor tensor;
    struct view view;
    int code = abi_import(&tensor, sizeof tensor, given, "tensor", &client->error);
    if (!code)
        code = layout_view(ARRANGEMENT_OF(&tensor), "tensor", &view, &client->error);
    staged->tensor = tensor;
    staged->tensor.size = sizeof tensor;
    if (code || !tensor.data || tensor.rows || tensor.if_version || tensor.part || !has_rows(&view))
        return code;
    /* Blocks and the halves of bytes lie along the axes as they are stored. */
    const bool as_stored = tensor.scales || view.dtype == DTYPE_U4;
    if (tensor.flags & GEMMD_TRANSPOSE && !as_stored)
        view_transpose(&view);
    struct gemmd_tensor slice = GEMMD_INIT(gemmd_tensor);
    slice.dtype = view.dtype;
    slice.rank = (uint32_t)view.rank;
    memcpy(slice.shape, view.shape, sizeof slice.shape);
    struct gemmd_tensor zeros = slice;
    zeros.fill = &(double){0};
    int64_t rows;
    code = count_rows(client, &view, split_room(client->max_message, 1), "max_message", &rows);
    if (!code)
        code = temporary_init(staged, client, &zeros, tensor.layout);
    if (code)
        return code;
    staged->tensor.flags = as_stored ? tensor.flags : 0;
    memcpy(staged->tensor.block, tensor.block, sizeof tensor.block);
    staged->tensor.scales = tensor.scales;
    staged->tensor.zeros = tensor.zeros;
    slice.strides = strides_of(&view);
    slice.conjugate = tensor.conjugate;
    for (int64_t row = 0; row < view.shape[0] && !code; row += rows) {
        slice.shape[0] = min_i64(rows, view.shape[0] - row);
        slice.data = (const char *)tensor.data + row_offset(&view, row);
        code = copy_once(client, put_at(staged->name, &row, &slice), NULL, NULL);
    }
    return code;
}

/* Fill VIEW, which is that of SLICE, from the rows of SOURCE that start at FIRST. */
static int get_slices(struct gemmd *client, struct gemmd_tensor source, int64_t first,
                      const struct view *view, int64_t rows, struct gemmd_output slice)
{
    char *data = slice.data;
    slice.strides = strides_of(view);
    int code = GEMMD_OK;
    for (int64_t row = 0; row < view->shape[0] && !code; row += rows) {
        slice.shape[0] = min_i64(rows, view->shape[0] - row);
        slice.data = data + row_offset(view, row);
        source.rows = (const int64_t[]){first + row, first + row + slice.shape[0]};
        code = copy_once(client, gemmd_step_get(&source, &slice), NULL, NULL);
    }
    return code;
}

/* Whether SNAPSHOT, or RANGE of it unless that is NULL, has as many rows as VIEW. Makes the
 * SLICE_ROWS whole blocks. */
static int check_rows(struct gemmd *client, const struct temporary *snapshot, const int64_t *range,
                      const struct view *view, int64_t *slice_rows)
{
    struct gemmd_value *reply;
    const int code = gemmd_describe(client, snapshot->name, &reply);
    const int64_t rows = range ? range[1] - range[0] : gemmd_value_int(reply, "tensor.shape.0", 0);
    const int64_t block_rows = gemmd_value_int(reply, "tensor.block.0", 1);
    gemmd_value_free(reply);
    if (view->rank == 2 && block_rows > 1)
        *slice_rows = max_i64(*slice_rows / block_rows, 1) * block_rows;
    if (code || rows == view->shape[0])
        return code;
    return FAIL(&client->error, GEMMD_EINVALID, "out.shape",
                "the output has %" PRId64 " rows, but the tensor has %" PRId64, view->shape[0],
                rows);
}

/* After a refusal as too large of arguments that are otherwise sound. */
static int download(struct gemmd *client, const struct gemmd_tensor *given_tensor,
                    const struct gemmd_output *given_output)
{
    const struct error refusal = client->error;
    struct gemmd_tensor tensor;
    struct gemmd_output output;
    struct view view;
    if (abi_import(&tensor, sizeof tensor, given_tensor, "tensor", &client->error) ||
        abi_import(&output, sizeof output, given_output, "out", &client->error) || !output.data ||
        layout_view(ARRANGEMENT_OF(&output), "out", &view, &client->error) || !has_rows(&view) ||
        packed_bytes(view) <= client->max_reply) {
        client->error = refusal;
        return GEMMD_ETOO_LARGE;
    }
    const int64_t *range = tensor.flags & GEMMD_TRANSPOSE ? NULL : tensor.rows;
    if (range)
        tensor.rows = NULL;
    int64_t rows;
    struct temporary snapshot = {0};
    int code = count_rows(client, &view, client->max_reply, "max_reply", &rows);
    if (!code)
        code = snapshot_init(&snapshot, client, &tensor);
    if (!code)
        code = check_rows(client, &snapshot, range, &view, &rows);
    if (!code)
        code = get_slices(client, snapshot.tensor, range ? range[0] : 0, &view, rows, output);
    return temporary_fini(&snapshot, client, code);
}

static int copy(struct gemmd *client, struct gemmd_step step, bool *oversize,
                struct gemmd_value **reply)
{
    const int code = copy_once(client, step, oversize, reply);
    const bool reply_is_long = code == GEMMD_ETOO_LARGE && step.op == GEMMD_OP_GET && !*oversize;
    return reply_is_long ? download(client, step.a, step.output) : code;
}

static int transfer(struct gemmd *client, struct gemmd_step step, struct gemmd_value **reply)
{
    bool oversize;
    int code = copy(client, step, &oversize, reply);
    if (!oversize)
        return code;
    struct temporary stored = {0}, parts[2] = {0};
    const struct gemmd_tensor **given[] = {&stored.tensor.scales, &stored.tensor.zeros};
    code = upload(client, step.a, &stored);
    for (size_t i = 0; i < COUNT_OF(parts) && !code; i++) {
        if (*given[i]) {
            code = upload(client, *given[i], &parts[i]);
            *given[i] = &parts[i].tensor;
        }
    }
    step.a = &stored.tensor;
    if (!code)
        code = copy(client, step, &oversize, reply);
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        temporary_fini(&parts[i], client, code);
    return temporary_fini(&stored, client, code);
}

int gemmd_put(struct gemmd *client, const char *name, const struct gemmd_tensor *tensor)
{
    return transfer(client, gemmd_step_put(name, tensor), NULL);
}

int gemmd_put_rows(struct gemmd *client, const char *name, int64_t row,
                   const struct gemmd_tensor *tensor)
{
    client_forget_failure(client);
    if (row < 0)
        return FAIL(&client->error, GEMMD_EINVALID, "row", "row %" PRId64 " is negative", row);
    return transfer(client, put_at(name, &row, tensor), NULL);
}

int gemmd_append(struct gemmd *client, const char *name, const struct gemmd_tensor *tensor,
                 struct gemmd_value **reply)
{
    return transfer(client, gemmd_step_append(name, tensor), reply);
}

int gemmd_get(struct gemmd *client, const struct gemmd_tensor *tensor,
              const struct gemmd_output *output)
{
    return transfer(client, gemmd_step_get(tensor, output), NULL);
}
