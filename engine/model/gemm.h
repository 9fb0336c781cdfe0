/* The rules that give a product's result a shape and a type:
 *
 *     D = convert(activation(alpha * scale_a * scale_b * A*B + beta * C + bias + uniform))
 */
#ifndef ENGINE_MODEL_GEMM_H
#define ENGINE_MODEL_GEMM_H

#include "engine/model/operation.h"

BEGIN_C_DECLS

/* For a convolution and a grouped product too. */
enum status gemm_infer(const struct operation *gemm, struct shape *shape, struct error *error);

/* Turn the SHAPE that it gave into that of each row's best values, and their indices. */
enum status gemm_keep_top_k(const struct operation *gemm, struct shape *shape, struct error *error);

/* ROLE's view, with an axis of size 1 in the place of each that a vector lacks or takes from the
 * result, so that it aligns to the right of [..., rows, cols]. ROLE_SELECT becomes a column, and an
 * A whose rows each meet several matrices a batch of single rows. */
struct view gemm_matrix_view(const struct operation *gemm, const struct shape *shape,
                             enum role role);

/* An input is needed if it is given, the result is not empty, and no plain zero in alpha, beta or k
 * cancels it. */
bool gemm_needs(const struct operation *gemm, const struct shape *shape, enum role role);

/* 2 * batch * m * n * k, doubled for each complex operand, and stopping at INT64_MAX. */
int64_t gemm_flops(const struct shape *shape);

END_C_DECLS

#endif
