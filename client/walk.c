#include "client/walk.h"

#include <string.h>

#include "engine/model/arith.h"

struct walk walk_view(const void *data, const struct view *view)
{
    const int64_t element_bytes = dtype_bytes(view->dtype);
    struct walk walk = walk_flat(data, element_bytes);
    walk.left_bytes = saturating_mul(view_elements(view), element_bytes);
    for (int axis = view->rank - 1; axis >= 0 && walk.left_bytes > 0; axis--) {
        if (view->shape[axis] == 1)
            continue;
        const int64_t stride_bytes = view->strides[axis] * element_bytes;
        if (walk.rank == 0 && stride_bytes == walk.run_bytes) {
            walk.run_bytes *= view->shape[axis];
        } else {
            walk.shape[walk.rank] = view->shape[axis];
            walk.stride_bytes[walk.rank++] = stride_bytes;
        }
    }
    return walk;
}

static void next_run(struct walk *walk)
{
    walk->run_done = 0;
    for (int axis = 0; axis < walk->rank; axis++) {
        if (++walk->index[axis] < walk->shape[axis]) {
            walk->run_offset += walk->stride_bytes[axis];
            return;
        }
        walk->index[axis] = 0;
        walk->run_offset -= (walk->shape[axis] - 1) * walk->stride_bytes[axis];
    }
}

struct iovec walk_take(struct walk *walk, int64_t max_bytes)
{
    const int64_t bytes = min_i64(max_bytes, walk->run_bytes - walk->run_done);
    const struct iovec piece = {walk->base + walk->run_offset + walk->run_done, (size_t)bytes};
    walk->left_bytes -= bytes;
    walk->run_done += bytes;
    if (walk->run_done == walk->run_bytes)
        next_run(walk);
    return piece;
}

void walk_scatter(struct walk *walk, const char *source, int64_t bytes)
{
    for (int64_t done = 0; done < bytes;) {
        const struct iovec piece = walk_take(walk, bytes - done);
        if (source)
            memcpy(piece.iov_base, source + done, piece.iov_len);
        done += (int64_t)piece.iov_len;
    }
}
