#include "daemon/footprint.h"

#include "engine/model/arith.h"

static int64_t end_of(const struct tensor *tensor)
{
    return saturating_add(tensor->offset, view_span_bytes(&tensor->view));
}

enum status footprint_init(struct footprint *footprint, const struct request *request,
                           const struct regions *regions, struct error *error)
{
    for (enum role role = 0; role < ROLE_COUNT; role++) {
        const struct operand *operand = &request->operands[role];
        const struct tensor *tensor = &request->gemm.tensors[role];
        if (!operand->shared)
            continue;
        struct region *region =
            regions_find(regions, operand->region, operand_key(request, role), error);
        if (!region)
            return error->status;
        footprint->roles |= 1U << role;
        footprint->extents[role] = (struct extent){region_ref(region), tensor->offset,
                                                   role == ROLE_D ? INT64_MAX : end_of(tensor)};
    }
    return STATUS_OK;
}

void footprint_fini(struct footprint *footprint)
{
    for (enum role role = 0; role < ROLE_COUNT; role++)
        region_unref(footprint->extents[role].region);
}

enum status footprint_check(const struct footprint *footprint, const struct request *request,
                            struct error *error)
{
    const struct region_info *regions[ROLE_COUNT] = {NULL};
    for (enum role role = 0; role < ROLE_COUNT; role++)
        if (footprint->extents[role].region)
            regions[role] = &footprint->extents[role].region->info;
    return request_place(request, regions, error);
}

void footprint_settle(struct footprint *footprint, const struct request *request)
{
    footprint->extents[ROLE_D].end = end_of(&request->gemm.tensors[ROLE_D]);
}

static bool writes_into(const struct footprint *writer, const struct footprint *other)
{
    const struct extent *written = &writer->extents[ROLE_D];
    for (int role = 0; written->region && other->roles >> role != 0; role++) {
        const struct extent *used = &other->extents[role];
        if (used->region && used->begin < written->end && written->begin < used->end &&
            used->region->info.file == written->region->info.file)
            return true;
    }
    return false;
}

bool footprints_conflict(const struct footprint *a, const struct footprint *b)
{
    return writes_into(a, b) || writes_into(b, a);
}
