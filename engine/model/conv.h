/* A convolution as a product. X is [n, h, w, c] and W is [k, r, s, c]. A has one row for each pixel
 * of the result, holding the r * s * c elements under that pixel's window, and B is W transposed.
 */
#ifndef ENGINE_MODEL_CONV_H
#define ENGINE_MODEL_CONV_H

#include "engine/base/error.h"
#include "engine/model/tensor.h"

BEGIN_C_DECLS

/* Each pair is {down, across}. */
struct conv {
    int64_t stride[2], padding[2], dilation[2];
};

/* Check X, W and CONV against each other, and give SHAPE the result's sizes: [n, p, q, k]. */
enum status conv_infer(const struct conv *conv, const struct view *x, const struct view *w,
                       int64_t shape[MAX_RANK], struct error *error);

/* Whether each window is the result's own pixel, so that X is A as it stands. */
bool conv_is_pointwise(const struct conv *conv, const struct view *w);

/* Whether one stride steps through each of W's filters, as a column of B needs. */
bool conv_filters_are_flat(const struct view *w);

/* B, [r * s * c, k], for a W with flat filters. */
struct view conv_filter_matrix(const struct view *w);

END_C_DECLS

#endif
