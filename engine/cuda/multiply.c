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

/* Whether f32 operands split well is known only on the device. So both kernels are queued, and the
 * flag that splitting leaves behind lets just one of them work. */
static cudaError_t run_in_pieces(struct lane *lane, const struct product *product,
                                 const struct plan *plan, struct tile_job whole)
{
    char *flag = NULL;
    CUDA_TRY(lane_borrow(lane, sizeof(int), &flag));
    int *unfit = (int *)flag;
    CUDA_TRY(cudaMemsetAsync(unfit, 0, sizeof *unfit, lane->target.stream));
    whole.gate = unfit;

    struct tile_job pieces = whole;
    CUDA_TRY(operand_split(lane, product, ROLE_A, unfit, &pieces.a));
    CUDA_TRY(operand_split(lane, product, ROLE_B, unfit, &pieces.b));
    CUDA_TRY(plan->kernel->launch(&pieces, &lane->target));
    whole.gate_open = 1;
    return simt_f32_128x256(&whole, &lane->target);
}

cudaError_t multiply(struct lane *lane, struct product product, const struct plan *plan)
{
    const bool in_pieces = plan->arithmetic == ARITHMETIC_PIECES;
    /* wgmma transposes 16-bit types only. */
    const bool k_major_only =
        plan->kernel->family == FAMILY_HOPPER && dtype_bytes(plan->dtype) != 2;
    if (plan->transposed)
        product_transpose(&product);
    struct tile_job job = {.product = product,
                           .slice_k = plan->slice_k,
                           .slices = plan->slices,
                           .cluster = plan->cluster};
    for (enum role role = ROLE_A; role <= ROLE_B; role++) {
        const enum dtype own = product.matrices[role].dtype;
        const enum dtype dtype =
            plan->arithmetic == ARITHMETIC_INT8 ? own : (in_pieces ? DTYPE_F32 : plan->dtype);
        CUDA_TRY(operand_prepare(lane, &product, role, dtype, k_major_only,
                                 role == ROLE_A ? &job.a : &job.b));
    }

    const bool second_pass = plan->slices > 1 || !tiles_can_finish(&product);
    if (second_pass)
        CUDA_TRY(divert_sums(lane, &job));
    CUDA_TRY(in_pieces ? run_in_pieces(lane, &product, plan, job)
                       : plan->kernel->launch(&job, &lane->target));
    if (!second_pass)
        return cudaSuccess;
    return launch_finish(&product, &job.product.matrices[ROLE_D], plan->slices, &lane->target);
}
