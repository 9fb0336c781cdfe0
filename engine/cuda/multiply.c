#include "engine/cuda/multiply.h"

#include "engine/cuda/operand.h"
#include "engine/model/arith.h"

/* Make JOB write its bare sums to scratch. */
static cudaError_t divert_sums(struct lane *lane, struct tile_job *job)
{
    struct product *product = &job->product;
    const int bytes = dtype_bytes(product->accumulator);
    const int64_t row = round_up(product->n, 4); /* launch_finish reads four at a time */

    const int64_t inner = row * product->m;
    const int64_t outer = inner * product->batch[1];

    memset(product->matrices, 0, sizeof product->matrices);
    product->options = (struct gemm_options){.alpha = 1};
    struct matrix *sums = &product->matrices[ROLE_D];
    *sums = (struct matrix){NULL, {outer, inner}, row, 1, product->accumulator};
    return lane_borrow(lane, outer * product->batch[0] * job->slices * bytes, &sums->data);
}

/* Queue JOB's tiles as PLAN says, and a second pass if it needs one. */
static cudaError_t run_tiles(struct lane *lane, struct tile_job job, const struct plan *plan)
{
    const struct product product = job.product;
    job.slice_k = plan->slice_k;
    job.slices = plan->slices;
    job.cluster = plan->cluster;
    if (plan->slices == 1 && tiles_can_finish(&product))
        return plan->kernel->launch(&job, &lane->target);
    CUDA_TRY(divert_sums(lane, &job));
    CUDA_TRY(plan->kernel->launch(&job, &lane->target));
    return launch_finish(&product, &job.product.matrices[ROLE_D], plan->slices, job.gate,
                         &lane->target);
}

/* Whether f32 operands split well is known only on the device. So the product is queued twice, in
 * pieces and whole, and the flags that splitting leaves behind let just one of them work. */
static cudaError_t run_in_pieces(struct lane *lane, struct tile_job whole, const struct plan *plan)
{
    struct tile_job pieces = whole;
    CUDA_TRY(operand_split(lane, &whole.product, ROLE_A, &pieces.a, &pieces.gate.flags[0]));
    CUDA_TRY(operand_split(lane, &whole.product, ROLE_B, &pieces.b, &pieces.gate.flags[1]));
    CUDA_TRY(run_tiles(lane, pieces, plan));

    const struct plan fallback = plan_fallback(plan);
    whole.gate = pieces.gate;
    whole.gate.open = 1;
    return run_tiles(lane, whole, &fallback);
}

cudaError_t multiply(struct lane *lane, struct product product, const struct plan *plan)
{
    const bool in_pieces = plan->arithmetic == ARITHMETIC_PIECES;
    /* wgmma transposes 16-bit types only. */
    const bool k_major_only =
        plan->kernel->family == FAMILY_HOPPER && dtype_bytes(plan->dtype) != 2;
    if (plan->transposed)
        product_transpose(&product);
    struct tile_job job = {.product = product};
    for (enum role role = ROLE_A; role <= ROLE_B; role++) {
        const enum dtype own = product.matrices[role].dtype;
        const enum dtype dtype =
            plan->arithmetic == ARITHMETIC_INT8 ? own : (in_pieces ? DTYPE_F32 : plan->dtype);
        CUDA_TRY(operand_prepare(lane, &product, role, dtype, k_major_only,
                                 role == ROLE_A ? &job.a : &job.b));
    }
    return in_pieces ? run_in_pieces(lane, job, plan) : run_tiles(lane, job, plan);
}
