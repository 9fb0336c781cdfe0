#include "client/lib/base/strided_iter.h"

#include <string.h>

#include "engine/base/arith.h"

struct strided_iter strided_iter_view(const void *data, const struct view *view)
{
    const int64_t element_bytes = dtype_bytes(view->dtype);
    struct strided_iter iter = strided_iter_flat(data, element_bytes);
    iter.left_bytes = saturating_mul(view_elements(view), element_bytes);
    for (int axis = view->rank - 1; axis >= 0 && iter.left_bytes > 0; axis--) {
        if (view->shape[axis] == 1)
            continue;
        const int64_t stride_bytes = view->strides[axis] * element_bytes;
        if (iter.rank == 0 && stride_bytes == iter.run_bytes) {
            iter.run_bytes *= view->shape[axis];
        } else {
            iter.shape[iter.rank] = view->shape[axis];
            iter.stride_bytes[iter.rank++] = stride_bytes;
        }
    }
    return iter;
}

static void next_run(struct strided_iter *iter)
{
    iter->run_done = 0;
    for (int axis = 0; axis < iter->rank; axis++) {
        if (++iter->index[axis] < iter->shape[axis]) {
            iter->run_offset += iter->stride_bytes[axis];
            return;
        }
        iter->index[axis] = 0;
        iter->run_offset -= (iter->shape[axis] - 1) * iter->stride_bytes[axis];
    }
}

struct iovec strided_iter_take(struct strided_iter *iter, int64_t max_bytes)
{
    const int64_t bytes = min_i64(max_bytes, iter->run_bytes - iter->run_done);
    const struct iovec piece = {iter->base + iter->run_offset + iter->run_done, (size_t)bytes};
    iter->left_bytes -= bytes;
    iter->run_done += bytes;
    if (iter->run_done == iter->run_bytes)
        next_run(iter);
    return piece;
}

void strided_iter_scatter(struct strided_iter *iter, const char *source, int64_t bytes)
{
    for (int64_t done = 0; done < bytes;) {
        const struct iovec piece = strided_iter_take(iter, bytes - done);
        if (source)
            memcpy(piece.iov_base, source + done, piece.iov_len);
        done += (int64_t)piece.iov_len;
    }
}
