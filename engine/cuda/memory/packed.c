#include "engine/cuda/memory/packed.h"

#include <assert.h>
#include <stdlib.h>

#include "engine/runtime/pack_cache.h"

struct held_copy {
    struct packed_copy *copy;
    bool is_new;
    struct held_copy *next;
};

void packed_begin(struct packed *packed, const struct step *step)
{
    for (enum role role = ROLE_A; role <= ROLE_B; role++) {
        const struct tensor *tensor = &step->operation.tensors[role];
        packed->sources[role] = tensor_is_resident(tensor) ? tensor->buffer : NULL;
    }
}

static struct buffer *source_of(const struct packed *packed, const char *address)
{
    for (enum role role = ROLE_A; role <= ROLE_B; role++) {
        struct buffer *source = packed->sources[role];
        if (source && (uintptr_t)address - (uintptr_t)buffer_storage(source) <
                          (uintptr_t)buffer_bytes(source))
            return source;
    }
    return NULL;
}

/* Find or reserve the copy for TRANSFER, with storage. HELD->copy stays NULL if neither works. */
static void obtain(struct lane *lane, struct buffer *source, const struct transfer *transfer,
                   int64_t bytes, struct held_copy *held)
{
    const struct matrix *from = &transfer->from;
    static_assert(sizeof *transfer == 128,
                  "the key must hold all of a transfer, without its padding");
    const int64_t key[] = {from->data - buffer_storage(source),
                           from->batch_strides[0],
                           from->batch_strides[1],
                           from->row_stride,
                           from->col_stride,
                           from->dtype,
                           transfer->extent[0],
                           transfer->extent[1],
                           transfer->extent[2],
                           transfer->extent[3],
                           transfer->to.dtype,
                           bytes};
    held->copy = pack_cache_find(source, key, sizeof key);
    held->is_new = !held->copy;
    if (held->is_new)
        held->copy = pack_cache_reserve(source, key, sizeof key, bytes);
    if (!held->copy || !held->is_new)
        return;
    void *storage = NULL;
    if (lane_allocate(lane, bytes, &storage) == cudaSuccess) {
        buffer_set_storage(packed_copy_buffer(held->copy), storage);
    } else {
        packed_copy_unref(held->copy);
        held->copy = NULL;
    }
}

cudaError_t packed_borrow(struct lane *lane, struct transfer *transfer, int64_t bytes, bool *filled)
{
    struct buffer *source = source_of(&lane->packed, transfer->from.data);
    if (source && lane->is_capturing)
        return cudaErrorStreamCaptureUnsupported; /* a copy may come or go at any time */
    struct held_copy *held = source ? malloc(sizeof *held) : NULL;
    if (held)
        obtain(lane, source, transfer, bytes, held);
    if (!held || !held->copy) {
        free(held);
        *filled = false;
        return lane_borrow(lane, bytes, &transfer->to.data);
    }
    held->next = lane->packed.held;
    lane->packed.held = held;
    *filled = !held->is_new;
    transfer->to.data = buffer_storage(packed_copy_buffer(held->copy));
    return cudaSuccess;
}

void packed_end(struct packed *packed, bool succeeded)
{
    for (struct held_copy *held = packed->held, *next; held; held = next) {
        next = held->next;
        if (held->is_new && succeeded)
            packed_copy_publish(held->copy);
        packed_copy_unref(held->copy);
        free(held);
    }
    *packed = (struct packed){0};
}
