#include "daemon/request/footprint.h"

#include "engine/base/arith.h"

/* Past so many, extents are joined, which keeps the comparison of two batches short. */
#define EXACT_EXTENTS 16

static int64_t end_of(const struct tensor *tensor)
{
    return saturating_add(tensor->offset, view_span_bytes(&tensor->view));
}

static struct extent *cover(struct footprint *footprint, struct extent added)
{
    for (int i = footprint->count - 1; footprint->count >= EXACT_EXTENTS && i >= 0; i--) {
        struct extent *extent = &footprint->extents[i];
        if (extent->region == added.region && extent->written == added.written) {
            extent->begin = min_i64(extent->begin, added.begin);
            extent->end = max_i64(extent->end, added.end);
            return extent;
        }
    }
    region_ref(added.region);
    footprint->extents[footprint->count] = added;
    return &footprint->extents[footprint->count++];
}

enum status footprint_add(struct footprint *footprint, const struct request *step,
                          const struct regions *regions, struct extent *extents[ROLE_COUNT],
                          struct error *error)
{
    for (enum role role = 0; role < ROLE_COUNT; role++) {
        const struct operand *operand = &step->operands[role];
        const struct tensor *tensor = &step->operation.tensors[role];
        if (!operand->shared)
            continue;
        struct region *region =
            regions_find(regions, operand->region, operation_key(&step->operation, role), error);
        if (!region)
            return error->status;
        const bool written = role == ROLE_D;
        const int64_t end = written ? tensor->offset : end_of(tensor);
        extents[role] = cover(footprint, (struct extent){region, tensor->offset, end, written});
    }
    return STATUS_OK;
}

void footprint_fini(struct footprint *footprint)
{
    for (int i = 0; i < footprint->count; i++)
        region_unref(footprint->extents[i].region);
}

enum status footprint_place(struct extent *const extents[ROLE_COUNT], const struct request *step,
                            struct error *error)
{
    const struct region_info *regions[ROLE_COUNT] = {NULL};
    for (enum role role = 0; role < ROLE_COUNT; role++)
        if (extents[role])
            regions[role] = &extents[role]->region->info;
    const enum status status = request_place(step, regions, error);
    if (status == STATUS_OK && extents[ROLE_D])
        extents[ROLE_D]->end =
            max_i64(extents[ROLE_D]->end, end_of(&step->operation.tensors[ROLE_D]));
    return status;
}

bool footprints_conflict(const struct footprint *placed, const struct footprint *other)
{
    for (int j = 0; j < other->count; j++) {
        const struct extent *theirs = &other->extents[j];
        const int64_t end = theirs->written && !other->settled ? INT64_MAX : theirs->end;
        for (int i = 0; i < placed->count; i++) {
            const struct extent *ours = &placed->extents[i];
            if ((ours->written || theirs->written) && ours->begin < end &&
                theirs->begin < ours->end && ours->region->info.file == theirs->region->info.file)
                return true;
        }
    }
    return false;
}
