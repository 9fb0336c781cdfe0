/* The last check of a request: its tensors against the regions that they lie in. */
#include <inttypes.h>

#include "engine/base/arith.h"
#include "proto/fields.h"
#include "proto/overlap.h"
#include "proto/request.h"

/* ROLE's tensor. One of u4 has no gaps, and so counts as a run of bytes. */
static struct tensor placed(const struct request *request, enum role role)
{
    struct tensor tensor = request->operation.tensors[role];
    if (tensor.view.dtype == DTYPE_U4)
        tensor.view = (struct view){DTYPE_U8, 1, {view_span_bytes(&tensor.view)}, {1}};
    return tensor;
}

static enum status check_bounds(const struct request *request, enum role role,
                                const struct region_info *region, struct error *error)
{
    const struct tensor tensor = placed(request, role);
    const struct value place = {.key = operation_key(&request->operation, role), .error = error};
    const struct value offset = {.parent = &place, .key = "offset", .error = error};
    if (tensor.offset % dtype_bytes(tensor.view.dtype) != 0 && tensor.offset <= region->bytes)
        return value_fail(&offset, STATUS_INVALID,
                          "is %" PRId64 ", which is not a whole number of %s elements",
                          tensor.offset, dtype_name(tensor.view.dtype));
    const int64_t bytes = view_span_bytes(&tensor.view);
    if (saturating_add(tensor.offset, bytes) > region->bytes)
        return value_fail(&offset, STATUS_INVALID,
                          "is %" PRId64 " and the tensor spans %" PRId64
                          " bytes, which is past the end of a region of %" PRId64,
                          tensor.offset, bytes, region->bytes);
    return STATUS_OK;
}

/* Through two mappings of one file, a back end could not tell that C is D. */
static bool updates_in_place(const struct request *request)
{
    const struct tensor *tensors = request->operation.tensors;
    return request->operands[ROLE_C].region == request->operands[ROLE_D].region &&
           overlap_is_exact(&tensors[ROLE_C], &tensors[ROLE_D]);
}

static enum status check_overlap(const struct request *request,
                                 const struct region_info *const regions[ROLE_COUNT],
                                 struct error *error)
{
    const struct tensor result = placed(request, ROLE_D);
    const struct value out = {.key = "out", .error = error};
    if (overlap_within(&result.view))
        return value_fail(&(struct value){.parent = &out, .key = "strides", .error = error},
                          STATUS_INVALID, "make the result overlap itself");
    if (request->op == OP_LAPACK) /* it works on copies */
        return STATUS_OK;
    for (enum role role = 0; role < ROLE_D; role++) {
        if (!regions[role] || regions[role]->file != regions[ROLE_D]->file ||
            (role == ROLE_C && updates_in_place(request)))
            continue;
        const struct tensor input = placed(request, role);
        if (overlap_between(&input, &result))
            return value_fail(&out, STATUS_INVALID, "overlaps %s%s",
                              operation_key(&request->operation, role),
                              role == ROLE_C ? " without being exactly its view" : "");
    }
    return STATUS_OK;
}

enum status request_place(const struct request *request,
                          const struct region_info *const regions[ROLE_COUNT], struct error *error)
{
    for (enum role role = 0; role < ROLE_COUNT; role++)
        if (regions[role] && check_bounds(request, role, regions[role], error) != STATUS_OK)
            return error->status;
    return regions[ROLE_D] ? check_overlap(request, regions, error) : STATUS_OK;
}
