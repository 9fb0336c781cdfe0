/* The plain description of a product, and the rules that give its result a shape and a type:
 *
 *     D = convert(activation(alpha * scale_a * scale_b * A*B + beta * C + bias + uniform))
 */
#ifndef ENGINE_MODEL_GEMM_H
#define ENGINE_MODEL_GEMM_H

#include "engine/base/error.h"
#include "engine/model/conv.h"
#include "engine/model/convert.h"
#include "engine/model/tensor.h"

BEGIN_C_DECLS

/* ROLE_SCALE_A to ROLE_BIAS are the terms: they broadcast against D, and apply in this order. */
enum role {
    ROLE_A,
    ROLE_B,
    ROLE_SCALE_A,
    ROLE_SCALE_B,
    ROLE_C,
    ROLE_BIAS,
    ROLE_ALPHA,
    ROLE_BETA,
    ROLE_D,
    ROLE_COUNT
};

enum activation {
    ACTIVATION_NONE,
    ACTIVATION_RELU,
    ACTIVATION_GELU,
    ACTIVATION_GELU_TANH,
    ACTIVATION_SILU,
    ACTIVATION_COUNT
};

enum precision {
    PRECISION_FULL,
    PRECISION_IEEE,
    PRECISION_TF32,
    PRECISION_COUNT
};

struct gemm_options {
    double alpha, beta; /* unused where the tensor of that role is given */
    double uniform, threshold;
    enum activation activation;
    enum rounding rounding;
    enum precision precision;
    int64_t split_k; /* at most this many partitions of K; 0 leaves it to the back end */
    int64_t top_k;   /* unless 0, D has only so many of each row's largest values */
};

struct gemm {
    struct tensor tensors[ROLE_COUNT];
    struct gemm_options options;
    bool convolves; /* ROLE_A is X and ROLE_B is W: see conv.h */
    struct conv conv;
};

/* What follows from a product's inputs. A convolution's batch is [n, p], and its m is q. */
struct gemm_shape {
    int64_t batch[2]; /* outer, inner; 1 where the result has no such axis */
    int64_t m, n, k;
    enum dtype accumulator;
    struct view result; /* D's shape, the default dtype, row-major strides */
};

/* The request's key for ROLE, such as "scale_a". */
const char *role_name(enum role role);
/* The same, but "x" and "w" in a convolution. */
const char *gemm_role_name(const struct gemm *gemm, enum role role);

/* Check the inputs (all roles but ROLE_D) against each other and fill SHAPE. Looks only at each
 * tensor's view and at whether it is given. */
enum status gemm_infer(const struct gemm *gemm, struct gemm_shape *shape, struct error *error);

/* ROLE's view, with an axis of size 1 in the place of each that a vector lacks or takes from the
 * result, so that it aligns to the right of [..., rows, cols]. Two views only number their rows,
 * and have a column stride of 0: a convolution's A counts pixels, unless it is pointwise, and with
 * top_k D is packed and row-major whatever its tensor says. A convolution's filters must be flat.
 */
struct view gemm_matrix_view(const struct gemm *gemm, const struct gemm_shape *shape,
                             enum role role);

/* Whether the result can depend on the input ROLE: it is given, the result is not empty, and no
 * plain zero in alpha, beta or k cancels it. An input that is not needed is never touched. */
bool gemm_needs(const struct gemm *gemm, const struct gemm_shape *shape, enum role role);

/* 2 * batch * m * n * k, stopping at INT64_MAX. */
int64_t gemm_flops(const struct gemm_shape *shape);

END_C_DECLS

#endif
