/* Descriptions of products, for tests that need no data. */
#ifndef TESTS_LIB_DESCRIBE_H
#define TESTS_LIB_DESCRIBE_H

#include "engine/model/gemm.h"
#include "tests/lib/unit.h"

#define F32(...) VIEW(DTYPE_F32, __VA_ARGS__)

static inline void give(struct gemm *gemm, enum role role, struct view view)
{
    gemm->tensors[role] = (struct tensor){.view = view, .source = SOURCE_BUFFER};
}

static inline struct gemm gemm_of(struct view a, struct view b)
{
    struct gemm gemm = {.options.alpha = 1};
    give(&gemm, ROLE_A, a);
    give(&gemm, ROLE_B, b);
    return gemm;
}

static inline struct gemm conv_of(struct view x, struct view w)
{
    struct gemm gemm = gemm_of(x, w);
    gemm.convolves = true;
    gemm.conv = (struct conv){.stride = {1, 1}, .dilation = {1, 1}};
    return gemm;
}

/* Fails the test if GEMM is refused. */
static inline struct gemm_shape shape_of(struct gemm gemm)
{
    struct gemm_shape shape;
    struct error error;
    if (gemm_infer(&gemm, &shape, &error) != STATUS_OK)
        fail_msg("%s", error.message);
    return shape;
}

#endif
