#include "engine/cuda/run/multiply.h"

#include "engine/base/arith.h"
#include "engine/cuda/memory/operand.h"

/* Make JOB write its bare sums to scratch. */
static cudaError_t divert_sums(struct lane *lane, struct tile_job *job)
{
    struct product *product = &job->product;
    for (enum role role = ROLE_SCALE_A; role < ROLE_D; role++)
        product->matrices[role] = (struct matrix){0};
    product->options = (struct gemm_options){.alpha.re = 1};
    struct matrix *sums = &product->matrices[ROLE_D];
    sums->dtype = product->accumulator;
    /* launch_finish reads four at a time. */
    return matrix_borrow(lane, product, round_up(product->n, 4), job->slices, sums);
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
static cudaError_t run_in_pieces(struct lane *lane, const struct product *product,
                                 const struct plan *plan, const struct factor *a,
                                 const struct factor *b)
{
    struct tile_job job = {*product, a->pieces, b->pieces, .gate.flags = {a->unfit, b->unfit}};
    CUDA_TRY(run_tiles(lane, job, plan));

    const struct plan fallback = plan_fallback(plan);
    job.a = a->whole;
    job.b = b->whole;
    job.gate.open = 1;
    return run_tiles(lane, job, &fallback);
}

cudaError_t factor_prepare(struct lane *lane, const struct product *product,
                           const struct plan *plan, enum role role, struct factor *factor)
{
    const bool in_pieces = plan->arithmetic == ARITHMETIC_PIECES;
    const enum dtype dtype = plan->arithmetic == ARITHMETIC_INT8
                                 ? product->matrices[role].dtype
                                 : (in_pieces ? DTYPE_F32 : plan->dtype);
    if (plan->implicit)
        return operand_prepare_channels(lane, product, role, dtype, &factor->whole);
    CUDA_TRY(operand_prepare(lane, product, role, dtype, plan_needs_k_major(plan), &factor->whole));
    return in_pieces ? operand_split(lane, product, role, &factor->pieces, &factor->unfit)
                     : cudaSuccess;
}

static void advance(struct tile_operand *operand, int64_t outer, int64_t inner, int64_t line)
{
    if (operand->data)
        operand->data += dtype_bytes(operand->dtype) *
                         (outer * operand->batch_strides[0] + inner * operand->batch_strides[1] +
                          line * (operand->k_major ? operand->line_stride : 1));
}

struct factor factor_from(struct factor factor, int64_t outer, int64_t inner, int64_t line)
{
    advance(&factor.whole, outer, inner, line);
    advance(&factor.pieces, outer, inner, line);
    return factor;
}

cudaError_t multiply_factors(struct lane *lane, struct product product, const struct plan *plan,
                             struct factor a, struct factor b)
{
    if (!a.whole.data)
        CUDA_TRY(factor_prepare(lane, &product, plan, ROLE_A, &a));
    if (!b.whole.data)
        CUDA_TRY(factor_prepare(lane, &product, plan, ROLE_B, &b));
    if (plan->transposed)
        product_transpose(&product);
    const struct factor *left = plan->transposed ? &b : &a;
    const struct factor *right = plan->transposed ? &a : &b;
    if (plan->arithmetic == ARITHMETIC_PIECES)
        return run_in_pieces(lane, &product, plan, left, right);
    return run_tiles(
        lane, (struct tile_job){.product = product, .a = left->whole, .b = right->whole}, plan);
}

cudaError_t multiply(struct lane *lane, struct product product, const struct plan *plan)
{
    return multiply_factors(lane, product, plan, (struct factor){0}, (struct factor){0});
}
