#include "engine/cuda/run/multiply.h"

#include "engine/base/arith.h"
#include "engine/cuda/memory/operand.h"
#include "engine/cuda/plan/partition.h"

bool product_turn_to_rows(struct product *product)
{
    const struct matrix *d = &product->matrices[ROLE_D];
    const bool turns = d->col_stride != 1 && d->row_stride == 1;
    if (turns)
        product_transpose(product);
    return turns;
}

struct product product_of_sums(struct product product, struct matrix sums)
{
    for (enum role role = ROLE_SCALE_A; role <= ROLE_BETA; role++)
        product.matrices[role] = (struct matrix){0};
    product.options = (struct gemm_options){.alpha.re = 1};
    product.top_k = 0;
    product.matrices[ROLE_D] = sums;
    return product;
}

/* Launch JOB's tiles from its span up to END. */
static cudaError_t launch_spans(struct lane *lane, struct tile_job *job, const struct plan *plan,
                                int end)
{
    for (; job->part.span < end; job->part.span++)
        CUDA_TRY(plan->kernel->launch(job, &lane->target));
    return cudaSuccess;
}

/* Make JOB write its bare sums to scratch, and add and finish them in a second pass. */
static cudaError_t run_two_passes(struct lane *lane, struct tile_job job, const struct plan *plan,
                                  int end, int copies)
{
    assert(job.part.span == 0 && end == job.part.spans);
    struct product finished = job.product;
    const bool turns = product_turn_to_rows(&finished);
    struct matrix sums = {.dtype = finished.accumulator};
    CUDA_TRY(matrix_borrow(lane, &finished, round_up(finished.n, 4), copies, &sums));
    job.product = product_of_sums(job.product, turns ? matrix_transposed(sums) : sums);
    CUDA_TRY(launch_spans(lane, &job, plan, end));
    return launch_finish(&finished, &sums, copies, &lane->target);
}

/* Queue JOB's tiles as PLAN says, and a second pass if it needs one. */
static cudaError_t run_tiles(struct lane *lane, struct tile_job job, const struct plan *plan,
                             int end, bool keeps_slices)
{
    const struct product product = job.product;
    const struct schedule *schedule = &plan->schedule;
    job.schedule = *schedule;
    job.schedule.groups = (const struct group_tile *)product.matrices[ROLE_SELECT].data;
    job.schedule.groups_are_columns = plan->transposed;
    job.schedule.gathers = product.order != NULL;
    if (schedule->adds_slices) {
        const struct gpu_tiling tiling = plan_tiling(plan);
        const int64_t tiles = product.batch[0] * product.batch[1] *
                              (plan->transposed ? tiling_count(tiling, product.n, product.m)
                                                : tiling_count(tiling, product.m, product.n));
        job.arrivals = lane->arrivals;
        CUDA_TRY(lane_borrow(
            lane, (tiles - schedule->whole_tiles * tiling.tiles) * plan_partial_bytes(plan),
            &job.partials));
    }
    const int copies = schedule->adds_slices || keeps_slices ? 1 : schedule->slices;
    return copies == 1 && tiles_can_finish(&product) ? launch_spans(lane, &job, plan, end)
                                                     : run_two_passes(lane, job, plan, end, copies);
}

enum dtype dtype_read(const struct product *product, const struct plan *plan, enum role role)
{
    return plan->arithmetic == ARITHMETIC_INT8 ? product->matrices[role].dtype : plan->dtype;
}

bool factor_is_ready(const struct product *product, const struct plan *plan, enum role role)
{
    return !plan->by_residues && !plan_splits(plan, role) &&
           (!product_scales(product, role) || plan_reads_stored(plan)) &&
           operand_is_ready(product, role, dtype_read(product, plan, role),
                            plan_needs_k_major(plan));
}

cudaError_t factor_prepare(struct lane *lane, const struct product *product,
                           const struct plan *plan, enum role role, struct factor *factor)
{
    if (product->order && role == ROLE_A) {
        const struct matrix *a = &product->matrices[ROLE_A];
        factor->whole = (struct tile_operand){a->data, .dtype = a->dtype, .k_major = true};
        return cudaSuccess;
    }
    if (product_scales(product, role) && plan_reads_stored(plan))
        return operand_prepare_stored(lane, product, role, &factor->whole);
    struct product plain;
    if (product_scales(product, role)) {
        plain = *product;
        product = &plain;
        CUDA_TRY(operand_dequantize(lane, &plain, role));
    }
    if (plan->by_residues)
        return operand_prepare(lane, product, role, DTYPE_F64, false, &factor->whole);
    const enum dtype dtype = dtype_read(product, plan, role);
    if (plan->implicit)
        return operand_prepare_channels(lane, product, role, dtype, &factor->whole);
    CUDA_TRY(operand_prepare(lane, product, role, dtype, plan_needs_k_major(plan), &factor->whole));
    return plan_splits(plan, role)
               ? operand_split(lane, product, role, &factor->pieces, &factor->split_report)
               : cudaSuccess;
}

static void advance(struct tile_operand *operand, int64_t outer, int64_t inner, int64_t line,
                    int64_t k)
{
    if (operand->data)
        operand->data += array_bytes(
            operand->dtype, outer * operand->batch_strides[0] + inner * operand->batch_strides[1] +
                                (operand->k_major ? line * operand->line_stride + k
                                                  : k * operand->line_stride + line));
}

struct factor factor_from(struct factor factor, int64_t outer, int64_t inner, int64_t line,
                          int64_t k)
{
    advance(&factor.whole, outer, inner, line, k);
    advance(&factor.pieces, outer, inner, line, k);
    return factor;
}

cudaError_t factors_complete(struct lane *lane, const struct product *product,
                             const struct plan *plan, struct factor factors[2])
{
    for (enum role role = ROLE_A; role <= ROLE_B; role++) {
        if (!factors[role].whole.data)
            CUDA_TRY(factor_prepare(lane, product, plan, role, &factors[role]));
    }
    return cudaSuccess;
}

struct multiplication k_block_of(struct multiplication whole, int64_t index,
                                 const struct matrix *sums)
{
    if (!whole.plan.block_k)
        return whole;
    const int64_t first = index * whole.plan.block_k;
    struct product *product = &whole.product;
    product_shorten(product, first, min_i64(whole.plan.block_k, product->k - first));
    *product = product_of_sums(*product, *sums);
    if (index > 0) {
        product->matrices[ROLE_C] = *sums;
        product->options.beta.re = 1;
    }
    whole.plan.schedule.adds_slices &= !whole.keeps_slices;
    plan_slice(&whole.plan, product->k, whole.plan.schedule.slices);
    for (enum role role = ROLE_A; role <= ROLE_B; role++)
        whole.factors[role] = factor_from(whole.factors[role], 0, 0, 0, first);
    return whole;
}

cudaError_t multiplication_queue(struct lane *lane, struct multiplication multiplication,
                                 struct launch_part part)
{
    struct product *product = &multiplication.product;
    const struct plan *plan = &multiplication.plan;
    assert(!plan->by_residues);
    CUDA_TRY(factors_complete(lane, product, plan, multiplication.factors));
    int end = part.span + 1;
    /* Hopper's blocks stay until their launch ends, and no other lane gets in before. */
    if (part.spans == 0)
        end = part.spans = plan->kernel->family == FAMILY_HOPPER
                               ? plan_spans(lane->target.device, product, plan)
                               : 1;
    if (plan->transposed)
        product_transpose(product);
    const struct factor *left = &multiplication.factors[plan->transposed];
    const struct factor *right = &multiplication.factors[!plan->transposed];
    const struct tile_job job = {.product = *product,
                                 .a = left->whole,
                                 .b = right->pieces.data ? right->pieces : right->whole,
                                 .part = part,
                                 .unsplit_b = right->whole,
                                 .split_report = right->split_report};
    return run_tiles(lane, job, plan, end, multiplication.keeps_slices);
}
