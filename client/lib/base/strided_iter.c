#include "client/lib/base/strided_iter.h"

#include <string.h>

#include "engine/base/arith.h"

struct strided_iter strided_iter_view(const void *data, const struct view *view)
{
    const int64_t element_bytes = dtype_bytes(view->dtype);
    struct strided_iter strided_iter = strided_iter_flat(data, element_bytes);
    strided_iter.left_bytes = saturating_mul(view_elements(view), element_bytes);
    for (int axis = view->rank - 1; axis >= 0 && strided_iter.left_bytes > 0; axis--) {
        if (view->shape[axis] == 1)
            continue;
        const int64_t stride_bytes = view->strides[axis] * element_bytes;
        if (strided_iter.rank == 0 && stride_bytes == strided_iter.run_bytes) {
            strided_iter.run_bytes *= view->shape[axis];
        } else {
            strided_iter.shape[strided_iter.rank] = view->shape[axis];
            strided_iter.stride_bytes[strided_iter.rank++] = stride_bytes;
        }
    }
    return strided_iter;
}

static void next_run(struct strided_iter *strided_iter)
{
    strided_iter->run_done = 0;
    for (int axis = 0; axis < strided_iter->rank; axis++) {
        if (++strided_iter->index[axis] < strided_iter->shape[axis]) {
            strided_iter->run_offset += strided_iter->stride_bytes[axis];
            return;
        }
        strided_iter->index[axis] = 0;
        strided_iter->run_offset -=
            (strided_iter->shape[axis] - 1) * strided_iter->stride_bytes[axis];
    }
}

struct iovec strided_iter_take(struct strided_iter *strided_iter, int64_t max_bytes)
{
    const int64_t bytes = min_i64(max_bytes, strided_iter->run_bytes - strided_iter->run_done);
    const struct iovec piece = {
        strided_iter->base + strided_iter->run_offset + strided_iter->run_done, (size_t)bytes};
    strided_iter->left_bytes -= bytes;
    strided_iter->run_done += bytes;
    if (strided_iter->run_done == strided_iter->run_bytes)
        next_run(strided_iter);
    return piece;
}

void strided_iter_scatter(struct strided_iter *strided_iter, const char *source, int64_t bytes)
{
    for (int64_t done = 0; done < bytes;) {
        const struct iovec piece = strided_iter_take(strided_iter, bytes - done);
        if (source)
            memcpy(piece.iov_base, source + done, piece.iov_len);
        done += (int64_t)piece.iov_len;
    }
}
