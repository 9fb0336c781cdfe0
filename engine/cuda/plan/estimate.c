#include "engine/cuda/plan/estimate.h"

#include "engine/base/arith.h"
#include "engine/cuda/memory/place.h"
#include "engine/runtime/backend.h"

#define SHORT_NS 300e3

/* Roughly an H100's rates. */
#define STEP_NS 5e3
#define BUS_BYTES_PER_NS 50.0
#define DRAM_BYTES_PER_NS 2500.0
#define SCORES_PER_NS 500.0
#define RANKED_NS 5.0
#define SORTED_NS 200.0 /* for each entry of one row, which one block sorts */
#define LEAST_SIDE 64

static double flops_per_ns(const struct gemm *gemm)
{
    const int64_t bytes = max_i64(dtype_bytes(gemm->tensors[ROLE_A].view.dtype),
                                  dtype_bytes(gemm->tensors[ROLE_B].view.dtype));
    if (bytes <= 2)
        return 700e3;
    return bytes == 4 && gemm->options.precision == PRECISION_TF32 ? 350e3 : 50e3;
}

/* A tile takes as long however little of it is used. */
static double tiled_flops(const struct gemm_shape *shape)
{
    return 2.0 * (double)shape->batch[0] * (double)shape->batch[1] *
           (double)max_i64(shape->m, LEAST_SIDE) * (double)max_i64(shape->n, LEAST_SIDE) *
           (double)max_i64(shape->k, LEAST_SIDE);
}

static double ranking_ns(const struct gemm_shape *shape, int64_t top_k)
{
    const double rows = (double)view_elements(&shape->result) / (double)top_k;
    return rows * ((double)shape->n / SCORES_PER_NS + (double)top_k * RANKED_NS) +
           (double)top_k * SORTED_NS;
}

static double step_ns(const struct step *step)
{
    double ns = STEP_NS;
    if (step->kind == STEP_GEMM)
        ns += tiled_flops(&step->shape) / flops_per_ns(&step->gemm);
    if (step->gemm.options.top_k)
        ns += ranking_ns(&step->shape, step->gemm.options.top_k);
    for (int role = 0; role < ROLE_COUNT; role++) {
        const struct tensor *tensor = &step->gemm.tensors[role];
        if (tensor->source != SOURCE_NONE)
            ns += (double)view_span_bytes(&tensor->view) /
                  (tensor_is_on_host(tensor) ? BUS_BYTES_PER_NS : DRAM_BYTES_PER_NS);
    }
    return ns;
}

bool step_is_short(const struct step *step)
{
    return step_ns(step) <= SHORT_NS;
}

bool task_is_short(const struct task *task)
{
    double ns = 0;
    for (int i = 0; i < task->step_count && ns <= SHORT_NS; i++)
        ns += step_ns(&task->steps[i]);
    return ns <= SHORT_NS;
}

bool task_is_ready(const struct task *task)
{
    for (int i = 0; i < task->step_count; i++) {
        for (int role = 0; role < ROLE_COUNT; role++) {
            const struct tensor *tensor = &task->steps[i].gemm.tensors[role];
            if (tensor_is_on_host(tensor) && !buffer_is_pin_settled(tensor->buffer))
                return false;
        }
    }
    return true;
}
