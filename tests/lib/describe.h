/* Descriptions of products, for tests that need no data. */
#ifndef TESTS_LIB_DESCRIBE_H
#define TESTS_LIB_DESCRIBE_H

#include "engine/model/gemm.h"
#include "tests/lib/unit.h"

#define F32(...) VIEW(DTYPE_F32, __VA_ARGS__)

static inline void give(struct operation *gemm, enum role role, struct view view)
{
    gemm->tensors[role] = (struct tensor){.view = view, .source = SOURCE_BUFFER};
}

static inline struct operation gemm_of(struct view a, struct view b)
{
    struct operation gemm = {.parameters.gemm.alpha.re = 1};
    give(&gemm, ROLE_A, a);
    give(&gemm, ROLE_B, b);
    return gemm;
}

static inline struct operation conv_of(struct view x, struct view w)
{
    struct operation gemm = gemm_of(x, w);
    gemm.kind = OPERATION_CONV2D;
    gemm.parameters = operations[gemm.kind].defaults;
    return gemm;
}

static inline void keep_top_k(struct operation *gemm, int64_t top_k)
{
    gemm->kind = operation_convolves(gemm) ? OPERATION_CONV2D_TOP_K : OPERATION_TOP_K;
    gemm->parameters.top_k = top_k;
}

/* Fails the test if GEMM is refused. */
static inline struct shape shape_of(struct operation gemm)
{
    struct shape shape;
    struct error error;
    if (operations[gemm.kind].infer(&gemm, &shape, &error) != STATUS_OK)
        fail_msg("%s", error.message);
    return shape;
}

#endif
