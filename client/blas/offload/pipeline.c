#include "client/blas/offload/pipeline.h"

#include "client/blas/offload/operand.h"
#include "client/blas/offload/transfer.h"
#include "engine/base/arith.h"

/* What a panel of the workspace holds. */
struct panel {
    struct blas_factor source;
    int64_t rows, depth;
    int64_t needed_until; /* so many requests have finished; 0 while it is empty */
};

struct offload_pipeline {
    struct gemmd *client;
    struct thread_pool *pool;
    char *workspace;
    const struct blas_product *product;
    const struct blas_plan *plan;
    struct progress *progress;
    struct exceptions *exceptions;
    int64_t submitted, finished; /* requests */
    struct gemmd_call *calls[PLAN_MAX_IN_FLIGHT];
    struct panel panels[PLAN_MAX_PANELS];
};

static char *result_of(const struct offload_pipeline *pipeline, int64_t request)
{
    const struct blas_plan *plan = pipeline->plan;
    return pipeline->workspace + request / plan->steps % plan->results * plan->result_bytes;
}

static void merge(struct offload_pipeline *pipeline, const char *result)
{
    struct progress *progress = pipeline->progress;
    const struct blas_product block = plan_block(pipeline->plan, pipeline->product, progress->next);
    const struct merged merged = transfer_result(pipeline->pool, &block, result);
    const int64_t side = pipeline->plan->side;
    progress->exceptions |= merged.raised;
    exceptions_note(pipeline->exceptions, &block, progress->next.row * side,
                    progress->next.column * side, result, merged.holds);
    progress->has_written = true;
    plan_advance(pipeline->plan, &progress->next);
}

/* Wait until the first COUNT requests have finished. */
static int finish(struct offload_pipeline *pipeline, int64_t count)
{
    while (pipeline->finished < count) {
        const int64_t request = pipeline->finished++;
        const int code =
            gemmd_wait(pipeline->client, pipeline->calls[request % PLAN_MAX_IN_FLIGHT], NULL);
        if (code)
            return code;
        if (pipeline->finished % pipeline->plan->steps == 0)
            merge(pipeline, result_of(pipeline, request));
    }
    return GEMMD_OK;
}

/* Panels are known by where they came from, so A and B share them wherever they are one matrix. */
static bool holds(const struct panel *panel, struct blas_factor source, int64_t rows)
{
    return panel->source.data == source.data && panel->source.ld == source.ld &&
           panel->source.row_major == source.row_major && panel->rows == rows;
}

/* The panel that holds ROWS of SOURCE, else the one that has gone unused for longest. */
static int64_t choose_panel(const struct offload_pipeline *pipeline, struct blas_factor source,
                            int64_t rows)
{
    int64_t oldest = 0;
    for (int64_t i = 0; i < pipeline->plan->panels; i++) {
        if (holds(&pipeline->panels[i], source, rows))
            return i;
        if (pipeline->panels[i].needed_until < pipeline->panels[oldest].needed_until)
            oldest = i;
    }
    return oldest;
}

/* Point *FACTOR at a staged copy of ROWS by DEPTH of it, for the next request. */
static int stage(struct offload_pipeline *pipeline, struct blas_factor *factor, int64_t rows,
                 int64_t depth)
{
    const struct blas_plan *plan = pipeline->plan;
    const int64_t index = choose_panel(pipeline, *factor, rows);
    struct panel *panel = &pipeline->panels[index];
    char *data =
        pipeline->workspace + plan->results * plan->result_bytes + index * plan->panel_bytes;
    if (!holds(panel, *factor, rows) || panel->depth != depth) {
        const int code = finish(pipeline, panel->needed_until);
        if (code)
            return code;
        transfer_panel(pipeline->pool, data, *factor, rows, depth,
                       pipeline->product->element_bytes);
    }
    *panel = (struct panel){*factor, rows, depth, pipeline->submitted + 1};
    *factor = transfer_packed(data, *factor, rows, depth);
    return GEMMD_OK;
}

/* The daemon's results are row-major, so it is asked for the transpose: B times A transposed. */
static int submit(struct offload_pipeline *pipeline, const struct blas_product *step, bool adds)
{
    const uint32_t dtype = operand_dtype(step);
    int64_t strides[2][2];
    const struct gemmd_tensor left = operand_of(step, step->b, step->n, step->k, strides[0]);
    const struct gemmd_tensor right =
        operand_of(step, operand_transposed(step->a), step->k, step->m, strides[1]);

    char *result = result_of(pipeline, pipeline->submitted);
    const struct gemmd_tensor sum = gemmd_matrix(dtype, step->n, step->m, result);
    const struct gemmd_output output = gemmd_output_matrix(dtype, step->n, step->m, result);
    struct gemmd_gemm_options options = GEMMD_INIT(gemmd_gemm_options);
    options.alpha = &step->alpha.re;
    options.alpha_imag = step->alpha.im;
    options.c = adds ? &sum : NULL;
    return gemmd_submit_gemm(pipeline->client, &left, &right, &output, &options,
                             &pipeline->calls[pipeline->submitted++ % PLAN_MAX_IN_FLIGHT]);
}

/* Submit the INDEX-th step of TILE. */
static int start_step(struct offload_pipeline *pipeline, struct tile tile, int64_t index)
{
    const struct blas_plan *plan = pipeline->plan;
    const bool staged = plan->panels > 0;
    const int64_t terms = product_terms(pipeline->product), begin = index / terms * plan->depth;
    const struct blas_product term = product_term(pipeline->product, index % terms);
    struct blas_product step = plan_block(plan, &term, tile);
    step.k = min_i64(plan->depth, step.k - begin);
    step.a = factor_from(step.a, 0, begin, step.element_bytes);
    step.b = factor_from(step.b, 0, begin, step.element_bytes);
    int code = staged ? stage(pipeline, &step.a, step.m, step.k) : GEMMD_OK;
    if (!code && staged)
        code = stage(pipeline, &step.b, step.n, step.k);
    /* A message carries the sum so far and lands in the only result, so it goes alone. */
    if (!code)
        code = finish(pipeline, pipeline->submitted + 1 - (staged ? PLAN_MAX_IN_FLIGHT : 1));
    return code ? code : submit(pipeline, &step, index > 0);
}

int pipeline_run(struct gemmd *client, struct thread_pool *pool, void *workspace,
                 const struct blas_product *product, struct progress *progress,
                 struct exceptions *exceptions)
{
    const struct blas_plan *plan = &progress->plan;
    struct offload_pipeline pipeline = {.client = client,
                                        .pool = pool,
                                        .workspace = workspace,
                                        .product = product,
                                        .plan = plan,
                                        .progress = progress,
                                        .exceptions = exceptions};
    struct tile tile = {0, 0};
    do {
        for (int64_t step = 0; step < plan->steps; step++) {
            const int code = start_step(&pipeline, tile, step);
            if (code)
                return code;
        }
    } while (plan_advance(plan, &tile));
    return finish(&pipeline, pipeline.submitted);
}
