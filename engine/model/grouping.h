/* The rules of a grouped product's tensors. B is [e, k, n] and ROLE_SELECT is [m] or [m, t]. A is
 * [m, k] or, for the latter, [m, t, k] or [m, 1, k]. */
#ifndef ENGINE_MODEL_GROUPING_H
#define ENGINE_MODEL_GROUPING_H

#include "engine/model/operation.h"

/* One thread sorts the rows, and is not interrupted. */
#define MOST_GROUPS (1 << 16)
#define MOST_SELECTED (1 << 20)

/* All of those but that the inner sizes agree. Back ends check the indices. */
enum status grouping_check(const struct operation *gemm, struct error *error);

enum status grouping_refuse_complex(struct error *error);

#endif
