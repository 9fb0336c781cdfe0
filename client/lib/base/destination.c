#include "client/lib/base/destination.h"

#include <stdlib.h>

#include "client/lib/base/layout.h"
#include "engine/base/arith.h"
#include "proto/overlap.h"

static int64_t rows_of(const struct destinations *destinations)
{
    return destinations->is_batch ? destinations->steps : 1;
}

void destinations_fini(struct destinations *destinations)
{
    free(destinations->slots);
    destinations->slots = NULL;
}

bool destinations_set(struct destinations *destinations, int64_t step, enum output_kind kind,
                      const struct destination *destination)
{
    if (!destinations->slots)
        destinations->slots = calloc((size_t)rows_of(destinations), sizeof *destinations->slots);
    if (destinations->slots)
        destinations->slots[max_i64(step, 0)][kind] = *destination;
    destinations->awaits_bytes |= destination->key != NULL;
    return destinations->slots != NULL;
}

struct destination *destinations_at(const struct destinations *destinations, int64_t step,
                                    enum output_kind kind)
{
    if (!destinations->slots || destinations->is_batch != (step >= 0) ||
        step >= rows_of(destinations))
        return NULL;
    struct destination *destination = &destinations->slots[max_i64(step, 0)][kind];
    return destination->key ? destination : NULL;
}

int64_t destinations_bytes(const struct destinations *destinations)
{
    int64_t bytes = 0;
    for (int64_t row = 0; destinations->slots && row < rows_of(destinations); row++) {
        for (enum output_kind kind = 0; kind < OUTPUT_KINDS; kind++)
            bytes = saturating_add(bytes, destinations->slots[row][kind].iter.left_bytes);
    }
    return bytes;
}

/* For HIGH at or after LOW. */
static bool reaches(const void *low, const struct view *low_view, const void *high,
                    const struct view *high_view)
{
    const uintptr_t distance = (uintptr_t)high - (uintptr_t)low;
    return distance < (uintptr_t)view_span_bytes(low_view) &&
           overlap_between(
               &(struct tensor){.view = layout_addressed(low_view)},
               &(struct tensor){.view = layout_addressed(high_view), .offset = (int64_t)distance});
}

static bool writes(const struct destination *own, const void *data, const struct view *view)
{
    if (!own->data)
        return false;
    return (uintptr_t)own->data <= (uintptr_t)data ? reaches(own->data, &own->view, data, view)
                                                   : reaches(data, view, own->data, &own->view);
}

int64_t destinations_writer(const struct destinations *destinations, int64_t step, const void *data,
                            const struct view *view)
{
    for (int64_t earlier = 0; destinations->slots && earlier < step; earlier++) {
        for (enum output_kind kind = 0; kind < OUTPUT_KINDS; kind++) {
            if (writes(&destinations->slots[earlier][kind], data, view))
                return earlier;
        }
    }
    return -1;
}
