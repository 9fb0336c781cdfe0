#include "engine/cuda/plan/estimate.h"

#include "engine/base/arith.h"
#include "engine/runtime/buffer.h"

/* Roughly an H100's rates. */
#define STEP_NS 5e3
#define BUS_BYTES_PER_NS 50.0
#define DRAM_BYTES_PER_NS 2500.0
#define SCORES_PER_NS 500.0
#define RANKED_NS 5.0
#define SORTED_NS 200.0 /* for each entry of one row, which one block sorts */
#define LEAST_SIDE 64

static double flops_per_ns(const struct operation *gemm)
{
    const int64_t bytes = max_i64(dtype_bytes(gemm->tensors[ROLE_A].view.dtype),
                                  dtype_bytes(gemm->tensors[ROLE_B].view.dtype));
    if (bytes <= 2)
        return 700e3;
    return bytes == 4 && gemm->parameters.gemm.precision == PRECISION_TF32 ? 350e3 : 50e3;
}

/* A tile takes as long however little of it is used. */
static double tiled_flops(const struct step *step)
{
    const struct shape *shape = &step->shape;
    const double batch = (double)shape->batch[0] * (double)shape->batch[1];
    const bool spans_images = operation_convolves(&step->operation) &&
                              view_is_packed(&step->operation.tensors[ROLE_A].view, LAYOUT_ROW);
    const double rows = spans_images ? fmax(batch * (double)shape->m, LEAST_SIDE)
                                     : batch * (double)max_i64(shape->m, LEAST_SIDE);
    return 2 * rows * (double)max_i64(shape->n, LEAST_SIDE) * (double)max_i64(shape->k, LEAST_SIDE);
}

double estimate_copy(const struct step *step)
{
    double ns = STEP_NS;
    for (int role = 0; role < ROLE_COUNT; role++) {
        const struct tensor *tensor = &step->operation.tensors[role];
        if (tensor->source != SOURCE_NONE)
            ns += (double)view_span_bytes(&tensor->view) /
                  (tensor_is_on_host(tensor) ? BUS_BYTES_PER_NS : DRAM_BYTES_PER_NS);
    }
    return ns;
}

double estimate_product(const struct step *step)
{
    return estimate_copy(step) + tiled_flops(step) / flops_per_ns(&step->operation);
}

double estimate_top_k(const struct step *step)
{
    const double top_k = (double)step->operation.parameters.top_k;
    const double rows = (double)view_elements(&step->shape.result) / top_k;
    return estimate_product(step) +
           rows * ((double)step->shape.n / SCORES_PER_NS + top_k * RANKED_NS) + top_k * SORTED_NS;
}
