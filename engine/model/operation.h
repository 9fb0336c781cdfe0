/* The plain description of a piece of work, and the table that has a row for each kind of it. */
#ifndef ENGINE_MODEL_OPERATION_H
#define ENGINE_MODEL_OPERATION_H

#include "engine/base/arith.h"
#include "engine/base/error.h"
#include "engine/model/conv.h"
#include "engine/model/convert.h"
#include "engine/model/field.h"

BEGIN_C_DECLS

enum operation_kind {
    OPERATION_GEMM,
    OPERATION_TOP_K,   /* a product, of which only each row's largest values are kept */
    OPERATION_GROUPED, /* a product in which ROLE_SELECT says which of B's matrices each row meets
                        */
    OPERATION_CONV2D,  /* ROLE_A is X and ROLE_B is W: see conv.h */
    OPERATION_CONV2D_TOP_K,
    OPERATION_LAPACK, /* see lapack.h, and for a step runtime/solver.h */
    OPERATION_COPY,   /* ROLE_A to ROLE_D: bit for bit when their dtypes agree and A has no block
                         scales, else converted */
    /* A complex epilogue alone, in which ROLE_A, if it is given, stands for the sums. Its tensors
     * have MAX_RANK axes. Only complex.h makes one. */
    OPERATION_COMBINE,
    OPERATION_COUNT
};

/* An operation's tensors: inputs, then outputs. ROLE_SCALE_A to ROLE_BIAS are a product's terms:
 * they broadcast against D, and apply in this order. */
enum role {
    ROLE_A,
    ROLE_B,
    ROLE_SCALE_A,
    ROLE_SCALE_B,
    ROLE_C,
    ROLE_BIAS,
    ROLE_ALPHA,
    ROLE_BETA,
    ROLE_A_SCALES, /* these four are parts of block-scaled operands: see scaling.h */
    ROLE_A_ZEROS,
    ROLE_B_SCALES,
    ROLE_B_ZEROS,
    ROLE_SELECT,
    ROLE_D,
    ROLE_INDICES, /* from here on, outputs are packed row-major on the host, and go in the reply */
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

/* How requests spell those. Each ends with NULL. */
extern const char *const activation_names[ACTIVATION_COUNT + 1];
extern const char *const precision_names[PRECISION_COUNT + 1];
extern const char *const rounding_names[ROUND_COUNT + 1];

struct gemm_options {
    struct scalar alpha, beta; /* unused where the tensor of that role is given */
    double uniform, threshold;
    enum activation activation;
    enum rounding rounding;
    enum precision precision;
    int64_t split_k; /* at most this many partitions of K; 0 leaves it to the back end */
};

struct lapack_options {
    int routine; /* see lapack.h */
    int upper;
    int trans; /* none, transpose or conjugate transpose */
    bool values_only;
};

/* Those that an operation does not take are zero, so two sets are compared by their bytes. */
struct parameters {
    struct gemm_options gemm; /* of every product */
    struct conv conv;
    struct lapack_options lapack;
    int64_t top_k;
    enum rounding copy_rounding;
};

struct operation {
    struct parameters parameters;
    struct tensor tensors[ROLE_COUNT];
    enum operation_kind kind;
};

/* What follows from an operation's inputs. A convolution's batch is [n, p], and its m is q. A
 * grouped product has the batch and the m of its result. */
struct shape {
    int64_t batch[2];       /* outer, inner; 1 where the result has no such axis */
    int64_t m, n, k;        /* like the batch and the accumulator, only of a product */
    int64_t groups;         /* B's matrices, in a grouped product; else 0 */
    enum dtype accumulator; /* of each part */
    int complex_operands;   /* how many of A and B are */
    struct view result;     /* D's shape, the default dtype, row-major strides */
    struct view
        extras[ROLE_COUNT - ROLE_INDICES]; /* of the outputs that follow, if there are any */
};

/* Of all the batch's matrices, stopping at INT64_MAX. */
static inline int64_t shape_rows(const struct shape *shape)
{
    return saturating_mul(saturating_mul(shape->batch[0], shape->batch[1]), shape->m);
}

#define OPERATION_KEYS 23

struct operation_traits {
    const char *op;       /* in a request; NULL where other ops stand for it */
    const char *selector; /* the key that prefers this row to an earlier one with that op */
    /* OPERATION_KEYS of them: the inputs by role, then what else fills struct parameters. */
    const struct field *keys;
    const char *outputs[ROLE_COUNT - ROLE_D]; /* their keys in the reply */
    struct parameters defaults;
    /* Optional: the rules that depend on which keys were GIVEN, a bit for each. */
    enum status (*complete)(struct parameters *parameters, uint64_t given, struct error *error);

    /* Check the inputs against each other and fill SHAPE. Looks only at each tensor's view and at
     * whether it is given. */
    enum status (*infer)(const struct operation *operation, struct shape *shape,
                         struct error *error);
    /* Whether the outputs can depend on the input ROLE. One that is not needed is never touched. */
    bool (*needs)(const struct operation *operation, const struct shape *shape, enum role role);
    /* What counts against max_flops, stopping at INT64_MAX. */
    int64_t (*flops)(const struct shape *shape);
};

extern const struct operation_traits operations[OPERATION_COUNT];

/* A product's key for ROLE, such as "scale_a". */
const char *role_name(enum role role);

/* The key of a request that describes ROLE. */
static inline const char *operation_key(const struct operation *operation, enum role role)
{
    return role < ROLE_D ? operations[operation->kind].keys[role].key : role_name(role);
}

static inline bool operation_has(const struct operation *operation, enum role role)
{
    return operation->tensors[role].source != SOURCE_NONE;
}

static inline bool operation_convolves(const struct operation *operation)
{
    return operation->kind == OPERATION_CONV2D || operation->kind == OPERATION_CONV2D_TOP_K;
}

END_C_DECLS

#endif
