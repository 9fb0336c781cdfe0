#include "client/lib/request/operands.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "client/lib/base/abi.h"
#include "client/lib/base/layout.h"
#include "client/lib/request/share.h"
#include "engine/model/bundle.h"
#include "proto/overlap.h"

int refuse_missing(const char *field, struct error *error)
{
    return FAIL(error, GEMMD_EINVALID, field, "%s is required, but is NULL", field);
}

static int encode_random(struct message *message, const char *key, const struct gemmd_random *given,
                         struct error *error)
{
    struct gemmd_random random;
    const int code = abi_import(&random, sizeof random, given, key, error);
    if (code)
        return code;
    if (random.distribution >= DIST_COUNT)
        return layout_refuse(error, GEMMD_EINVALID, key, "random.dist",
                             "is no enum gemmd_distribution");
    message_open(message, "random");
    write_unsigned(message_key(message, "seed"), random.seed);
    message_text(message, "dist", distribution_names[random.distribution]);
    if (random.parameters) {
        const bool uniform = random.distribution == DIST_UNIFORM;
        message_real(message, uniform ? "min" : "mean", random.parameters[0]);
        message_real(message, uniform ? "max" : "stddev", random.parameters[1]);
    }
    if (random.int_scale)
        message_int(message, "int_scale", *random.int_scale);
    message_close(message);
    return GEMMD_OK;
}

/* Choose the bytes to send for VIEW at DATA, and give VIEW their strides. Padding is left out and a
 * broadcast goes once. The axes keep their order in memory, so that the runs are long. */
static struct strided_iter gather(const void *data, struct view *view)
{
    int order[MAX_RANK] = {0};
    layout_order(view, order);
    struct view distinct = *view;
    for (int i = 0; i < view->rank; i++) {
        distinct.strides[i] = view->strides[order[i]];
        distinct.shape[i] = distinct.strides[i] == 0 ? 1 : view->shape[order[i]];
    }
    if (view->dtype == DTYPE_U4 || view_span(view) <= view_elements(&distinct))
        return strided_iter_flat(data, view_span_bytes(view));

    const struct strided_iter iter = strided_iter_view(data, &distinct);
    view_pack(&distinct, LAYOUT_ROW);
    for (int i = 0; i < view->rank; i++) {
        if (view->strides[order[i]] != 0)
            view->strides[order[i]] = distinct.strides[i];
    }
    return iter;
}

static int check_source(const struct gemmd_tensor *tensor, const struct view *view, const char *key,
                        struct error *error)
{
    const int sources = !!tensor->data + !!tensor->name + !!tensor->fill + !!tensor->random;
    if (sources > 1 || (sources == 0 && view_elements(view) > 0))
        return FAIL(error, GEMMD_EINVALID, key,
                    "%s needs exactly one of data, name, fill and random, but has %d", key,
                    sources);
    if (!tensor->name && view->dtype == DTYPE_NONE)
        return layout_refuse(error, GEMMD_EINVALID, key, "dtype", "is required");
    if (tensor->fill_imag != 0 && !tensor->fill)
        return layout_refuse(error, GEMMD_EINVALID, key, "fill", "is NULL, but fill_imag is given");
    if (tensor->part > PART_COUNT)
        return layout_refuse(error, GEMMD_EINVALID, key, "part", "is no enum gemmd_part");
    if (tensor->flags & ~(uint64_t)GEMMD_TRANSPOSE)
        return layout_refuse(error, GEMMD_EUNSUPPORTED, key, "flags", "has an unknown flag");
    return GEMMD_OK;
}

static void encode_arrangement(struct message *message, const struct gemmd_tensor *tensor,
                               const struct view *view)
{
    if (view->dtype != DTYPE_NONE)
        message_text(message, "dtype", dtype_name(view->dtype));
    if (!tensor->name || view->rank > 0)
        message_ints(message, "shape", view->shape, view->rank);
    if (tensor->layout != LAYOUT_ROW)
        message_text(message, "layout", layout_names[tensor->layout]);
    if (tensor->strides)
        message_ints(message, "strides", view->strides, view->rank);
    if (tensor->rows)
        message_ints(message, "rows", tensor->rows, 2);
    if (tensor->if_version)
        message_int(message, "if_version", *tensor->if_version);
    if (tensor->flags & GEMMD_TRANSPOSE)
        write_bool(message_key(message, "transpose"), true);
    if (tensor->conjugate)
        write_bool(message_key(message, "conjugate"), true);
    if (tensor->block[0] || tensor->block[1])
        message_ints(message, "block", tensor->block, 2);
    if (tensor->part)
        message_text(message, "part", part_names[tensor->part - 1]);
}

/* Bytes that travel are sent before any step runs, and written after all have, while shared ones
 * are used in turn. A batch in which the two could differ is refused. */
static int check_unwritten(const struct encoder *encoder, const char *key, const void *data,
                           const struct view *view)
{
    const struct message *message = encoder->message;
    const int64_t writer = destinations_writer(&message->destinations, message->step, data, view);
    if (writer < 0)
        return GEMMD_OK;
    return FAIL(&encoder->client->error, GEMMD_EINVALID, key,
                "%s overlaps an output of step %" PRId64 ": pass results on by a name such as $x",
                key, writer);
}

/* Name TENSOR's bytes in a region or else send them, which may change VIEW's strides. */
static int encode_data(struct encoder *encoder, const char *key, const struct gemmd_tensor *tensor,
                       struct view *view)
{
    bool shared = false;
    int code = check_unwritten(encoder, key, tensor->data, view);
    if (!code)
        code = share_tensor(encoder->client, encoder->message, key, tensor->data, view, &shared);
    if (!shared) {
        message_payload(encoder->message, "data", gather(tensor->data, view));
        return code;
    }
    struct shared_input *input = &encoder->shared[encoder->shared_count++];
    const bool is_c = strcmp(key, role_name(ROLE_C)) == 0 && !tensor->conjugate;
    *input = (struct shared_input){tensor->data, *view, is_c};
    if (tensor->flags & GEMMD_TRANSPOSE)
        view_transpose(&input->view);
    return code;
}

/* Add all of TENSOR but its scales and zeros to the open map, which FIELD names. */
static int encode_elements(struct encoder *encoder, const char *field, struct gemmd_tensor tensor,
                           bool cancelled)
{
    static const double zero = 0;
    struct message *message = encoder->message;
    struct error *error = &encoder->client->error;
    struct view view;
    int code = layout_view(ARRANGEMENT_OF(&tensor), field, &view, error);
    if (!code)
        code = check_source(&tensor, &view, field, error);
    if (code)
        return code;
    if (cancelled && tensor.data) {
        tensor.fill = &zero;
        tensor.layout = LAYOUT_ROW;
        tensor.strides = NULL;
    }

    if (tensor.name)
        message_text(message, "name", tensor.name);
    else if (tensor.fill)
        message_scalar(message, "fill", (struct scalar){*tensor.fill, tensor.fill_imag});
    else if (tensor.random)
        code = encode_random(message, field, tensor.random, error);
    else
        code = encode_data(encoder, field, &tensor, &view);
    encode_arrangement(message, &tensor, &view);
    return code;
}

/* Add GIVEN, unless it is NULL, as the PART of the tensor OWNER. */
static int encode_part(struct encoder *encoder, const char *owner, enum bundle_part part,
                       const struct gemmd_tensor *given, bool cancelled)
{
    if (!given)
        return GEMMD_OK;
    struct error *error = &encoder->client->error;
    char field[sizeof error->field];
    (void)snprintf(field, sizeof field, "%s.%s", owner, part_names[part]);
    struct gemmd_tensor tensor;
    int code = abi_import(&tensor, sizeof tensor, given, field, error);
    if (code)
        return code;
    if (tensor.scales || tensor.zeros)
        return FAIL(error, GEMMD_EINVALID, field, "%s can have no scales or zeros itself", field);
    message_open(encoder->message, part_names[part]);
    code = encode_elements(encoder, field, tensor, cancelled);
    message_close(encoder->message);
    return code;
}

int encode_tensor(struct encoder *encoder, const char *key, const struct gemmd_tensor *given,
                  bool cancelled)
{
    struct error *error = &encoder->client->error;
    if (!given)
        return refuse_missing(key, error);
    struct gemmd_tensor tensor;
    int code = abi_import(&tensor, sizeof tensor, given, key, error);
    if (code)
        return code;
    message_open(encoder->message, key);
    code = encode_elements(encoder, key, tensor, cancelled);
    if (!code)
        code = encode_part(encoder, key, PART_SCALES, tensor.scales, cancelled);
    if (!code)
        code = encode_part(encoder, key, PART_ZEROS, tensor.zeros, cancelled);
    message_close(encoder->message);
    return code;
}

static int check_in_memory(const struct encoder *encoder, const char *key,
                           const struct gemmd_output *output, struct view *view)
{
    struct error *error = &encoder->client->error;
    const int code = layout_view(ARRANGEMENT_OF(output), key, view, error);
    if (code)
        return code;
    if (!output->data && view_elements(view) > 0)
        return FAIL(error, GEMMD_EINVALID, key, "the output needs data or a name");
    if (view->dtype == DTYPE_NONE)
        return layout_refuse(error, GEMMD_EINVALID, key, "dtype", "is required with data");
    if (view->dtype != DTYPE_U4 && overlap_within(view))
        return layout_refuse(error, GEMMD_EINVALID, key, "strides", "make axes overlap");
    return check_unwritten(encoder, key, output->data, view);
}

/* Note that the current step writes VIEW at DATA. */
static int add_destination(struct encoder *encoder, enum output_kind kind,
                           struct destination destination)
{
    struct message *message = encoder->message;
    if (!destinations_set(&message->destinations, message->step, kind, &destination))
        return FAIL_NO_MEMORY(&encoder->client->error);
    return GEMMD_OK;
}

/* Have the result come in the reply, in the layout that gives longer runs. */
static struct strided_iter plan_scatter(struct message *message, void *data, struct view view)
{
    const int last = view.rank - 1;
    const bool by_column = last >= 1 && view.strides[last - 1] < view.strides[last];
    message_text(message, "layout", layout_names[by_column ? LAYOUT_COL : LAYOUT_ROW]);
    if (by_column)
        view_transpose(&view);
    view = layout_addressed(&view);
    return strided_iter_view(data, &view);
}

static bool is_same_view(const struct view *x, const struct view *y)
{
    return x->dtype == y->dtype && x->rank == y->rank &&
           memcmp(x->shape, y->shape, sizeof x->shape) == 0 &&
           memcmp(x->strides, y->strides, sizeof x->strides) == 0;
}

/* Whether writing VIEW at DATA in place could spoil an input that the daemon has yet to read. */
static bool overlaps_input(const struct encoder *encoder, const void *data, const struct view *view)
{
    for (int i = 0; i < encoder->shared_count; i++) {
        const struct shared_input *input = &encoder->shared[i];
        if (input->is_c && input->data == data && is_same_view(&input->view, view))
            continue;
        const uintptr_t from = (uintptr_t)input->data;
        const uintptr_t to = (uintptr_t)data;
        if (from <= to ? to - from < (uintptr_t)view_span_bytes(&input->view)
                       : from - to < (uintptr_t)view_span_bytes(view))
            return true;
    }
    return false;
}

static int encode_in_memory(struct encoder *encoder, const struct gemmd_output *output,
                            const char *reply_key)
{
    struct message *message = encoder->message;
    struct view view;
    bool shared = false;
    int code = check_in_memory(encoder, "out", output, &view);
    if (!code)
        code = overlaps_input(encoder, output->data, &view)
                   ? share_check(encoder->client, "out", output->data, &view)
                   : share_tensor(encoder->client, message, "out", output->data, &view, &shared);
    if (code)
        return code;
    /* The daemon then refuses a result of another shape, which would land outside a shared output,
     * or let a batch go on. */
    if (shared || message->step >= 0)
        message_ints(message, "shape", view.shape, view.rank);
    struct destination destination = {.data = output->data, .view = view};
    if (!shared) {
        destination.key = reply_key;
        destination.iter = plan_scatter(message, output->data, view);
    } else if (view.dtype != DTYPE_U4) {
        message_ints(message, "strides", view.strides, view.rank);
    }
    return add_destination(encoder, OUTPUT_RESULT, destination);
}

static int encode_resident(struct message *message, const struct gemmd_output *output,
                           struct error *error)
{
    if (output->data || output->rank || output->strides)
        return FAIL(error, GEMMD_EINVALID, "out",
                    "an output with a name takes no data, shape or strides");
    /* The result's rank is not known here: any layout fits the highest. */
    struct arrangement arrangement = ARRANGEMENT_OF(output);
    arrangement.rank = MAX_RANK;
    struct view unused;
    const int code = layout_view(arrangement, "out", &unused, error);
    if (code)
        return code;
    message_text(message, "name", output->name);
    message_text(message, "layout", layout_names[output->layout]);
    return GEMMD_OK;
}

int encode_output(struct encoder *encoder, const struct gemmd_output *given, const char *reply_key)
{
    struct message *message = encoder->message;
    struct error *error = &encoder->client->error;
    if (!given)
        return refuse_missing("out", error);
    struct gemmd_output output;
    int code = abi_import(&output, sizeof output, given, "out", error);
    if (code)
        return code;
    message_open(message, "out");
    code = output.name ? encode_resident(message, &output, error)
                       : encode_in_memory(encoder, &output, reply_key);
    if (output.if_version)
        message_int(message, "if_version", *output.if_version);
    if (output.lease != 0)
        message_int(message, "lease", output.lease);
    if (!code && output.dtype != DTYPE_NONE)
        message_text(message, "dtype", dtype_name((enum dtype)output.dtype));
    message_close(message);
    return code;
}

int encode_extra(struct encoder *encoder, const struct gemmd_output *given, const char *key)
{
    struct error *error = &encoder->client->error;
    if (!given)
        return refuse_missing(key, error);
    struct gemmd_output output;
    struct view view;
    int code = abi_import(&output, sizeof output, given, key, error);
    if (code)
        return code;
    if (output.name)
        return FAIL(error, GEMMD_EINVALID, key, "%s must have data and no name", key);
    code = check_in_memory(encoder, key, &output, &view);
    if (!code)
        code = share_check(encoder->client, key, output.data, &view);
    if (code)
        return code;
    const struct view addressed = layout_addressed(&view);
    return add_destination(
        encoder, OUTPUT_INDICES,
        (struct destination){.key = key,
                             .data = output.data,
                             .view = view,
                             .iter = strided_iter_view(output.data, &addressed)});
}
