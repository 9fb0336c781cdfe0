#include "engine/cuda/run/residues.h"

#include "engine/base/arith.h"
#include "engine/cuda/plan/residue_blocks.h"

#define SUM_ROW_UNIT 32

static struct residue_panel panel_of(int64_t lines, int64_t k)
{
    const int64_t stride = round_up(k, RESIDUE_LINE_UNIT);
    return (struct residue_panel){
        .lines = lines, .k = k, .line_stride = stride, .modulus_stride = lines * stride};
}

static cudaError_t borrow_panel(struct lane *lane, int64_t lines, int64_t k,
                                struct residue_panel *panel)
{
    *panel = panel_of(lines, k);
    CUDA_TRY(
        lane_borrow(lane, lines * (int64_t)sizeof *panel->summaries, (char **)&panel->summaries));
    return lane_borrow(lane, MODULI * panel->modulus_stride, &panel->residues);
}

cudaError_t residues_begin(struct lane *lane, const struct product *product,
                           struct partition *partition, struct residue_scratch *scratch)
{
    const struct residue_blocks most =
        residue_blocks_of(lane->target.device, product->m, product->n, product->k);
    partition_bound_sides(partition, most.lines[ROLE_A], most.lines[ROLE_B]);

    const int64_t all[] = {product->m, product->n}, own[] = {partition->rows, partition->cols};
    for (enum role role = ROLE_A; role <= ROLE_B; role++) {
        scratch->is_whole[role] = most.is_whole[role];
        CUDA_TRY(borrow_panel(lane, most.is_whole[role] ? all[role] : own[role], product->k,
                              &scratch->panels[role]));
    }
    /* A block may be transposed. */
    const int64_t sums = round_up(own[0], SUM_ROW_UNIT) * round_up(own[1], SUM_ROW_UNIT);
    CUDA_TRY(lane_borrow(lane, MODULI * sums * (int64_t)sizeof(int32_t), &scratch->residue_sums));
    CUDA_TRY(lane_borrow(lane, sums * (int64_t)sizeof(double), &scratch->sums));
    return lane_borrow(lane, sizeof *scratch->verdict, (char **)&scratch->verdict);
}

/* Queue a SLICE of the launches of PRODUCT, which has no epilogue, behind GATE. */
static cudaError_t multiply_gated(struct lane *lane, struct multiplication whole, const int *gate,
                                  struct slice slice)
{
    const struct product *product = &whole.product;
    whole.plan = plan_product(lane->target.device, product, NULL);
    const int spans = plan_spans(lane->target.device, product, &whole.plan);
    const int64_t launches = plan_k_blocks(&whole.plan, product->k) * spans;
    for (int64_t i = launches * slice.index / slice.count;
         i < launches * (slice.index + 1) / slice.count; i++) {
        const struct lane_mark mark = lane_mark(lane);
        CUDA_TRY(multiplication_queue(lane,
                                      k_block_of(whole, i / spans, &product->matrices[ROLE_D]),
                                      (struct launch_part){(int)(i % spans), spans, gate}));
        lane_rewind(lane, mark);
    }
    return cudaSuccess;
}

static struct matrix residues_of(const struct residue_panel *panel)
{
    return (struct matrix){
        panel->residues, {0, panel->modulus_stride}, panel->line_stride, 1, DTYPE_I8};
}

static struct product product_of_residues(const struct residue_panel panels[2], char *sums)
{
    const int64_t m = panels[ROLE_A].lines, n = panels[ROLE_B].lines,
                  row = round_up(n, SUM_ROW_UNIT);
    return (struct product){.batch = {1, MODULI},
                            .m = m,
                            .n = n,
                            .k = panels[ROLE_A].k,
                            .accumulator = DTYPE_I32,
                            .options.alpha.re = 1,
                            .matrices = {[ROLE_A] = residues_of(&panels[ROLE_A]),
                                         [ROLE_B] = matrix_transposed(residues_of(&panels[ROLE_B])),
                                         [ROLE_D] = {sums, {0, m * row}, row, 1, DTYPE_I32}}};
}

int64_t residues_slices(const struct device *device, const struct product *block)
{
    if (block->batch[0] * block->batch[1] > 1)
        return 1;
    const struct residue_panel panels[] = {panel_of(block->m, block->k),
                                           panel_of(block->n, block->k)};
    const struct product product = product_of_residues(panels, NULL);
    const struct plan plan = plan_product(device, &product, NULL);
    return plan_spans(device, &product, &plan);
}

/* For one matrix of the batch, whose PANELS have their summaries. */
static cudaError_t multiply_either_way(struct lane *lane, const struct residue_scratch *scratch,
                                       struct product product, const struct residue_panel given[2],
                                       struct slice slice)
{
    const bool turns = product_turn_to_rows(&product);
    const struct residue_panel panels[] = {given[turns], given[!turns]};
    const bool finishes =
        !product_is_plain(&product) || product.matrices[ROLE_D].dtype != DTYPE_F64;
    const struct matrix aside = {
        scratch->sums, {0, 0}, round_up(product.n, SUM_ROW_UNIT), 1, DTYPE_F64};
    const struct matrix sums = finishes ? aside : product.matrices[ROLE_D];
    struct multiplication in_f64 = {
        product_of_sums(product, sums),
        .factors = {{.whole = panels[ROLE_A].values}, {.whole = panels[ROLE_B].values}}};
    in_f64.product.options.precision = PRECISION_IEEE;
    in_f64.product.options.split_k = product.options.split_k;
    const struct multiplication in_i8 = {.product =
                                             product_of_residues(panels, scratch->residue_sums)};
    struct verdict *verdict = scratch->verdict;

    if (slice.index == 0) {
        CUDA_TRY(launch_guard(panels, verdict, &lane->target));
        for (enum role role = ROLE_A; role <= ROLE_B; role++)
            CUDA_TRY(launch_convert(&panels[role], &verdict->converts[role], &lane->target));
    }
    /* This goes first, since a pass that adds its slices has no gate. */
    CUDA_TRY(multiply_gated(lane, in_f64, &verdict->by_f64_units, slice));
    CUDA_TRY(multiply_gated(lane, in_i8, &verdict->by_residues, slice));
    if (slice.index + 1 < slice.count)
        return cudaSuccess;
    CUDA_TRY(launch_rebuild(panels, &in_i8.product.matrices[ROLE_D], &sums, &verdict->by_residues,
                            &lane->target));
    return finishes ? launch_finish(&product, &sums, 1, &lane->target) : cudaSuccess;
}

cudaError_t residues_queue(struct lane *lane, const struct residue_scratch *scratch,
                           const struct product *block, const struct factor factors[2],
                           const struct block_iter *at, struct slice slice)
{
    const int64_t firsts[] = {at->row, at->col};
    for (int64_t i = 0; i < block->batch[0] * block->batch[1]; i++) {
        const int64_t outer = i / block->batch[1], inner = i % block->batch[1];
        struct residue_panel panels[2];
        for (enum role role = ROLE_A; role <= ROLE_B; role++) {
            struct residue_panel *panel = &panels[role];
            const int64_t first = scratch->is_whole[role] ? firsts[role] : 0;
            *panel = scratch->panels[role];
            panel->values = factor_from(factors[role], outer, inner, 0, 0).whole;
            panel->lines = role == ROLE_A ? block->m : block->n;
            panel->summaries += first;
            panel->residues += first * panel->line_stride;
            /* Each panel meets the other operand's first before any other. */
            if (slice.index == 0 && (!scratch->is_whole[role] || firsts[!role] == 0))
                CUDA_TRY(launch_summarise(panel, &lane->target));
        }
        struct product one = *block;
        product_select(&one, outer, 1, inner, 1);
        CUDA_TRY(multiply_either_way(lane, scratch, one, panels, slice));
    }
    return cudaSuccess;
}
