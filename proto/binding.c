/* The step after decoding: binding names to resident tensors. */
#include "proto/binding.h"

#include <inttypes.h>

#include "engine/base/arith.h"
#include "proto/request.h"
#include "proto/wire/text.h"

#define QUOTED_NAME_BYTES 96

/* The map that holds ROLE's name. */
static struct value name_place(const struct request *request, enum role role, struct error *error)
{
    const bool at_top = !op_has_result(request->op) || (role == ROLE_D && request->op == OP_PUT);
    return top_key(at_top ? NULL : operation_key(&request->operation, role), error);
}

bool same_axes(const struct view *a, const struct view *b, int first)
{
    bool same = a->rank == b->rank;
    for (int axis = first; same && axis < a->rank; axis++)
        same = a->shape[axis] == b->shape[axis];
    return same;
}

enum status slice_rows(const struct value *place, struct tensor *tensor, int64_t begin,
                       int64_t count)
{
    struct view *view = &tensor->view;
    const int64_t end = saturating_add(begin, count);
    if (view->rank == 0)
        return value_fail(place, STATUS_INVALID, "needs a tensor with at least one axis");
    if (end > view->shape[0])
        return value_fail(place, STATUS_INVALID,
                          "spans [%" PRId64 ", %" PRId64 "), but the resident tensor has %" PRId64
                          " rows",
                          begin, end, view->shape[0]);
    view->shape[0] = count;
    if (view_elements(view) > 0)
        tensor->offset += array_bytes(view->dtype, begin * view->strides[0]);
    return STATUS_OK;
}

enum status check_claim(const struct value *place, const struct view *claimed,
                        const struct view *resident, int first)
{
    if (claimed->dtype != DTYPE_NONE && claimed->dtype != resident->dtype)
        return value_fail(KEY_OF(place, "dtype"), STATUS_INVALID,
                          "is %s, but the resident tensor is %s", dtype_name(claimed->dtype),
                          dtype_name(resident->dtype));
    if (claimed->rank < 0 || same_axes(claimed, resident, first))
        return STATUS_OK;
    return value_fail(KEY_OF(place, "shape"), STATUS_INVALID,
                      "is %s, but the resident tensor is %s", SHAPE_TEXT(claimed),
                      SHAPE_TEXT(resident));
}

enum status refuse_scaled_rows(bool appends, struct error *error)
{
    const struct value place = top_key(appends ? "append" : "row", error);
    return value_fail(&place, STATUS_UNSUPPORTED,
                      "does not serve block scales: load the parts in rows under other names, "
                      "then put them together");
}

bool request_reads(const struct request *request, enum role role)
{
    if (role == ROLE_D)
        return request->op == OP_FREE || request->delivery == DELIVER_ROWS;
    return request->operands[role].name.bytes > 0;
}

/* Check what the tensor at PLACE says about the block scales of RESIDENT. */
static enum status check_scales(const struct value *place, const struct operand *operand,
                                const struct bundle *resident)
{
    const bool claims_block = operand->block[0] && !operand->has_own_parts;
    if (!bundle_is_scaled(resident) && (claims_block || operand->picks))
        return value_fail(KEY_OF(place, operand->picks ? "part" : "block"), STATUS_INVALID,
                          "is given, but the resident tensor has no block scales");
    if (claims_block && memcmp(operand->block, resident->block, sizeof operand->block) != 0)
        return value_fail(
            KEY_OF(place, "block"), STATUS_INVALID,
            "is %" PRId64 "x%" PRId64 ", but the resident tensor has %" PRId64 "x%" PRId64,
            operand->block[0], operand->block[1], resident->block[0], resident->block[1]);
    if (operand->part == PART_ZEROS && resident->zeros == DTYPE_NONE)
        return value_fail(KEY_OF(place, "part"), STATUS_INVALID,
                          "is zeros, but the resident tensor has none");
    if (bundle_is_scaled(resident) && operand->has_own_parts && !operand->picks)
        return value_fail(KEY_OF(place, "scales"), STATUS_INVALID,
                          "is given, but the resident tensor has its own");
    return STATUS_OK;
}

/* Make TENSOR that PART of RESIDENT, with OPERAND's rows, of which each of its own stands for
 * HEIGHT. */
static enum status bind_part(const struct value *place, const struct operand *operand,
                             const struct bundle *resident, enum bundle_part part, int64_t height,
                             struct tensor *tensor)
{
    const struct tensor found = bundle_part(resident, part, NULL);
    tensor->view = found.view;
    tensor->source = found.source;
    tensor->offset = found.offset;
    if (operand->sliced && found.source != SOURCE_NONE) {
        const int64_t rows = operand->row_end - operand->row_begin;
        if (operand->row_begin % height != 0)
            return value_fail(KEY_OF(place, "rows"), STATUS_INVALID,
                              "begins at %" PRId64 ", which is inside a block of %" PRId64 " rows",
                              operand->row_begin, height);
        if (slice_rows(KEY_OF(place, "rows"), tensor, operand->row_begin / height,
                       rows / height + (rows % height != 0)))
            return place->error->status;
    }
    if (operand->transpose)
        operand_transpose(tensor);
    return STATUS_OK;
}

static enum status bind_input(struct request *request, enum role role, const struct value *place,
                              const struct bundle *resident)
{
    const struct operand *operand = &request->operands[role];
    struct tensor *tensors = request->operation.tensors;
    if (check_claim(place, &operand->claimed, &resident->view, 0) ||
        check_scales(place, operand, resident))
        return place->error->status;
    const bool is_whole = bundle_is_scaled(resident) && !operand->picks;
    if (is_whole && !operand_takes_scales(&request->operation, role))
        return operand_refuse_scales(place);
    if (role <= ROLE_B && !operand->has_own_parts &&
        operation_has(&request->operation, role_scales(role)))
        tensors[role_scales(role)] = tensors[role_zeros(role)] =
            (struct tensor){0}; /* bound before */
    for (int axis = 0; axis < 2; axis++)
        tensors[role].block[axis] =
            is_whole ? resident->block[axis] : operand->has_own_parts * operand->block[axis];
    enum status status = bind_part(place, operand, resident, operand->part, 1, &tensors[role]);
    for (enum bundle_part part = PART_SCALES; is_whole && part < PART_COUNT && !status; part++)
        status = bind_part(place, operand, resident, part,
                           resident->view.rank == 2 ? resident->block[0] : 1,
                           &tensors[role_of_part(role, part)]);
    return status;
}

enum status request_bind(struct request *request, enum role role, const struct bundle *resident,
                         struct error *error)
{
    const struct operand *operand = &request->operands[role];
    struct tensor *tensor = &request->operation.tensors[role];
    const struct value place = name_place(request, role, error);
    if (role == ROLE_D && request->op == OP_PUT && resident && bundle_is_scaled(resident))
        return refuse_scaled_rows(request->append, error);
    if (role == ROLE_D && request->append) {
        request->operands[role].claimed = resident ? resident->view : (struct view){.rank = -1};
        return STATUS_OK;
    }
    if (!resident) {
        char name[QUOTED_NAME_BYTES];
        return value_fail(KEY_OF(&place, "name"), STATUS_NOT_FOUND, "\"%s\" is not %s",
                          text_quote(name, sizeof name, operand->name.text, operand->name.bytes),
                          name_is_temporary(operand->name.text)
                              ? "left by an earlier step of this batch"
                              : "a resident tensor");
    }
    if (role != ROLE_D)
        return bind_input(request, role, &place, resident);
    tensor->view = resident->view;
    tensor->offset = 0;
    return STATUS_OK;
}

enum status request_check_version(const struct request *request, enum role role, int64_t version,
                                  struct error *error)
{
    const struct operand *operand = &request->operands[role];
    if (!operand->conditional || operand->version == version)
        return STATUS_OK;
    const struct value place = name_place(request, role, error);
    char name[QUOTED_NAME_BYTES];
    return value_fail(KEY_OF(&place, "if_version"), STATUS_CONFLICT,
                      "is %" PRId64 ", but \"%s\" has version %" PRId64, operand->version,
                      text_quote(name, sizeof name, operand->name.text, operand->name.bytes),
                      version);
}

enum status request_refuse_lease(const struct request *request, struct error *error)
{
    const struct value place = name_place(request, ROLE_D, error);
    return value_fail(KEY_OF(&place, "lease"), STATUS_NOT_FOUND,
                      "is %" PRId64 ", which no open connection holds", request->lease);
}
