#include "client/blas/offload/sweep.h"

#include <inttypes.h>
#include <stdio.h>

#include "client/blas/offload/diagonal.h"
#include "client/blas/offload/operand.h"
#include "client/blas/offload/transfer.h"

/* Of a solve: to make the strip, to update, to solve, to refine, to keep and to fetch. */
#define MAX_STEPS (5 + 2 * DIAGONAL_MAX_REFINEMENTS)

struct sweep {
    struct gemmd *client;
    struct thread_pool *pool;
    char *workspace;
    const struct blas_product *product;
    struct progress *progress;
    enum blas_outcome outcome;
    int64_t lease;
    char name[sizeof "gemmd-blas.-9223372036854775808"];
    int64_t submitted, finished; /* requests */
    struct gemmd_call *calls[PLAN_MAX_IN_FLIGHT];
    bool gives_tile[PLAN_MAX_IN_FLIGHT];
};

/* A tensor with the numbers that it points to. */
struct sweep_operand {
    struct gemmd_tensor tensor;
    int64_t strides[2], rows[2];
};

/* One request as it is made. Its tile comes first in the workspace's slot, then all else. */
struct sweep_request {
    struct sweep *sweep;
    struct range rows, strip;
    char *tile, *unused;
    size_t count;
    struct gemmd_step steps[MAX_STEPS];
    struct step_arguments {
        struct sweep_operand a, b, c;
        struct scalar alpha, beta;
        struct gemmd_gemm_options options;
        struct gemmd_output output;
    } arguments[MAX_STEPS];
};

static const struct scalar one = {1, 0}, minus_one = {-1, 0};

/* ---- Results ---- */

static char *slot_of(const struct sweep *sweep, int64_t index)
{
    return sweep->workspace + index % PLAN_MAX_IN_FLIGHT * sweep->progress->plan.result_bytes;
}

struct scanning {
    const struct blas_product *block;
    const char *result;
    atomic_int *holds;
};

static void scan_columns(const void *context, int64_t begin, int64_t end)
{
    const struct scanning *job = context;
    const struct blas_product *block = job->block;
    *job->holds |= exceptions_scan(block, job->result + begin * block->m * block->element_bytes,
                                   (end - begin) * block->m);
}

static void merge(struct sweep *sweep, const char *result)
{
    struct progress *progress = sweep->progress;
    const struct blas_plan *plan = &progress->plan;
    const struct blas_product block =
        square_on_diagonal(sweep->product, plan_rows(plan, sweep->product, progress->next),
                           plan_strip(plan, sweep->product, progress->next));
    atomic_int holds = 0;
    parallel_for(sweep->pool, scan_columns, &(struct scanning){&block, result, &holds}, block.n,
                 block.m * block.element_bytes);
    if (holds & HOLDS_NON_FINITE) {
        sweep->outcome = OUTCOME_NOT_FINITE_RESULT;
        return;
    }
    progress->exceptions |= transfer_result(sweep->pool, &block, result).raised;
    progress->has_written = true;
    plan_advance(plan, &progress->next);
}

/* Wait until the first COUNT requests have finished. */
static int finish(struct sweep *sweep, int64_t count)
{
    while (sweep->finished < count) {
        const int64_t index = sweep->finished++, slot = index % PLAN_MAX_IN_FLIGHT;
        const int code = gemmd_wait(sweep->client, sweep->calls[slot], NULL);
        if (code)
            return code;
        if (sweep->gives_tile[slot] && sweep->outcome != OUTCOME_NOT_FINITE_RESULT)
            merge(sweep, slot_of(sweep, index));
    }
    return GEMMD_OK;
}

/* ---- Operands ---- */

static struct sweep_operand named(const char *name)
{
    return (struct sweep_operand){.tensor = gemmd_resident(name)};
}

static struct sweep_operand strip_rows(const struct sweep_request *request, struct range rows)
{
    return (struct sweep_operand){.tensor = gemmd_resident(request->sweep->name),
                                  .rows = {rows.begin, rows.begin + rows.count}};
}

/* Room in the slot for the request's rows by so many COLUMNS. */
static char *reserve(struct sweep_request *request, int64_t columns)
{
    char *data = request->unused;
    request->unused += request->rows.count * columns * request->sweep->product->element_bytes;
    return data;
}

static struct sweep_operand packed(const struct sweep_request *request, const char *data,
                                   struct blas_factor like, int64_t columns)
{
    const int64_t rows = request->rows.count;
    struct sweep_operand matrix = {0};
    matrix.tensor = operand_of(request->sweep->product, transfer_packed(data, like, rows, columns),
                               rows, columns, matrix.strides);
    return matrix;
}

static struct sweep_operand staged(const struct sweep_request *request, char *data,
                                   struct blas_factor factor, int64_t columns)
{
    const struct sweep *sweep = request->sweep;
    if (columns > 0)
        transfer_panel(sweep->pool, data, factor, request->rows.count, columns,
                       sweep->product->element_bytes);
    return packed(request, data, factor, columns);
}

/* The request's rows of the strip, as the program has them. */
static struct sweep_operand stage_vectors(struct sweep_request *request)
{
    const struct blas_product part =
        square_on_diagonal(request->sweep->product, request->rows, request->strip);
    return staged(request, request->tile, operand_transposed(square_vectors(&part)),
                  request->strip.count);
}

static struct sweep_operand stage_flank(struct sweep_request *request, struct range columns)
{
    const struct blas_product part =
        square_off_diagonal(request->sweep->product, request->rows, columns, request->strip);
    return staged(request, reserve(request, columns.count), square_factor(&part), columns.count);
}

static struct sweep_operand stage_diagonal(struct sweep_request *request)
{
    char *data = reserve(request, request->rows.count);
    diagonal_copy(request->sweep->pool, request->sweep->product, request->rows, data);
    return packed(request, data, (struct blas_factor){0}, request->rows.count);
}

/* ---- Steps ---- */

static const struct gemmd_tensor *keep(struct sweep_operand *place, struct sweep_operand matrix)
{
    *place = matrix;
    place->tensor.strides = matrix.tensor.data ? place->strides : NULL;
    place->tensor.rows = matrix.tensor.name && *matrix.tensor.name != '$' ? place->rows : NULL;
    return &place->tensor;
}

/* TO = ALPHA * A * B + BETA * C, where C may be NULL. */
static void add_gemm(struct sweep_request *request, const char *to, struct scalar alpha,
                     struct sweep_operand a, struct sweep_operand b, struct scalar beta,
                     const struct sweep_operand *c)
{
    struct step_arguments *its = &request->arguments[request->count];
    *its = (struct step_arguments){.alpha = alpha,
                                   .beta = beta,
                                   .options = GEMMD_INIT(gemmd_gemm_options),
                                   .output = gemmd_output_resident(to)};
    its->options.alpha = &its->alpha.re;
    its->options.alpha_imag = alpha.im;
    if (c) {
        its->options.c = keep(&its->c, *c);
        its->options.beta = &its->beta.re;
        its->options.beta_imag = beta.im;
    }
    request->steps[request->count++] =
        gemmd_step_gemm(keep(&its->a, a), keep(&its->b, b), &its->output, &its->options);
}

static void add_new_strip(struct sweep_request *request)
{
    static const double zero = 0;
    const struct sweep *sweep = request->sweep;
    struct step_arguments *its = &request->arguments[request->count];
    its->a.tensor =
        gemmd_matrix(operand_dtype(sweep->product), sweep->product->k, request->strip.count, NULL);
    its->a.tensor.fill = &zero;
    its->output = gemmd_output_resident(sweep->name);
    its->output.lease = sweep->lease;
    request->steps[request->count++] = gemmd_step_get(&its->a.tensor, &its->output);
}

/* Make MATRIX the request's rows of the strip. */
static void add_put(struct sweep_request *request, struct sweep_operand matrix)
{
    struct gemmd_step *step = &request->steps[request->count];
    *step =
        gemmd_step_put(request->sweep->name, keep(&request->arguments[request->count++].a, matrix));
    step->row = &request->rows.begin;
}

/* Fetch MATRIX as the tile, in the order of C. */
static void add_fetch(struct sweep_request *request, struct sweep_operand matrix)
{
    const struct blas_product *product = request->sweep->product;
    struct step_arguments *its = &request->arguments[request->count];
    its->output = gemmd_output_matrix(operand_dtype(product), request->rows.count,
                                      request->strip.count, request->tile);
    its->output.layout = product->right ? GEMMD_LAYOUT_ROW : GEMMD_LAYOUT_COL;
    request->steps[request->count++] = gemmd_step_get(keep(&its->a, matrix), &its->output);
}

/* ---- Requests ---- */

static void add_multiplication(struct sweep_request *request)
{
    const struct blas_product *product = request->sweep->product;
    const struct sweep_operand sum = named("$sum");
    add_gemm(request, "$sum", product->alpha, stage_diagonal(request),
             strip_rows(request, request->rows), one, NULL);
    for (int before = 0; before <= 1; before++) {
        const struct range flank = square_flank(product, request->rows, before);
        if (flank.count > 0)
            add_gemm(request, "$sum", product->alpha, stage_flank(request, flank),
                     strip_rows(request, flank), one, &sum);
    }
    add_fetch(request, sum);
}

/* False if the block on the diagonal is too ill-conditioned. */
static bool add_solve(struct sweep_request *request)
{
    const struct blas_product *product = request->sweep->product;
    const int64_t rows = request->rows.count;
    const struct sweep_operand block = stage_diagonal(request);
    char *data = reserve(request, rows);
    const int refinements =
        diagonal_invert(request->sweep->pool, product, rows, block.tensor.data, data);
    if (refinements == 0)
        return false;
    const struct sweep_operand inverse = packed(request, data, (struct blas_factor){0}, rows);
    const struct sweep_operand given = stage_vectors(request), b = named("$b"), x = named("$x");
    const struct range solved =
        square_flank(product, request->rows, product->stored == TRIANGLE_LOWER);
    add_gemm(request, "$b", minus_one, stage_flank(request, solved), strip_rows(request, solved),
             product->alpha, &given);
    add_gemm(request, "$x", one, inverse, b, one, NULL);
    for (int i = 0; i < refinements; i++) {
        add_gemm(request, "$residual", minus_one, block, x, one, &b);
        add_gemm(request, "$x", one, inverse, named("$residual"), one, &x);
    }
    add_put(request, x);
    add_fetch(request, x);
    return true;
}

/* Submit the request that gives TILE, or if LOADS the one that puts its vectors in the strip. */
static int start(struct sweep *sweep, struct tile tile, bool loads)
{
    const struct blas_product *product = sweep->product;
    const bool solves = product->family == FAMILY_TRSM;
    int code = finish(sweep, sweep->submitted + 1 - PLAN_MAX_IN_FLIGHT);
    if (code || sweep->outcome != OUTCOME_SENT)
        return code;
    struct sweep_request request = {.sweep = sweep,
                                    .rows = plan_rows(&sweep->progress->plan, product, tile),
                                    .strip = plan_strip(&sweep->progress->plan, product, tile),
                                    .unused = slot_of(sweep, sweep->submitted)};
    request.tile = reserve(&request, request.strip.count);
    if (tile.row == 0 && (loads || solves))
        add_new_strip(&request);
    if (loads) {
        add_put(&request, stage_vectors(&request));
    } else if (!solves) {
        add_multiplication(&request);
    } else if (!add_solve(&request)) {
        sweep->outcome = OUTCOME_ILL_CONDITIONED;
        return GEMMD_OK;
    }
    const int64_t slot = sweep->submitted % PLAN_MAX_IN_FLIGHT;
    sweep->gives_tile[slot] = !loads;
    code =
        gemmd_submit_batch(sweep->client, request.steps, request.count, NULL, &sweep->calls[slot]);
    sweep->submitted += !code;
    return code;
}

/* After a failure with CODE, leave the connection fit for other calls, or return why it is not. */
static int abandon(struct sweep *sweep, int code)
{
    report_failure(gemmd_error_message(sweep->client));
    int latest = code;
    while (latest < GEMMD_ECONNECT && sweep->finished < sweep->submitted)
        latest =
            gemmd_wait(sweep->client, sweep->calls[sweep->finished++ % PLAN_MAX_IN_FLIGHT], NULL);
    if (latest < GEMMD_ECONNECT && sweep->submitted > 0)
        latest = gemmd_free(sweep->client, sweep->name);
    return latest < GEMMD_ECONNECT ? code : latest;
}

int sweep_run(struct gemmd *client, struct thread_pool *pool, void *workspace,
              const struct blas_product *product, struct progress *progress,
              enum blas_outcome *outcome)
{
    const struct blas_plan *plan = &progress->plan;
    struct sweep sweep = {.client = client,
                          .pool = pool,
                          .workspace = workspace,
                          .product = product,
                          .progress = progress,
                          .outcome = OUTCOME_SENT};
    int code = gemmd_lease(client, &sweep.lease);
    (void)snprintf(sweep.name, sizeof sweep.name, "gemmd-blas.%" PRId64, sweep.lease);
    for (int64_t strip = 0; strip < plan->columns; strip++) {
        for (int64_t row = 0; !code && product->family != FAMILY_TRSM && row < plan->rows; row++)
            code = start(&sweep, (struct tile){row, strip}, true);
        for (int64_t row = 0; !code && row < plan->rows; row++)
            code = start(&sweep, (struct tile){row, strip}, false);
    }
    if (!code)
        code = finish(&sweep, sweep.submitted);
    if (code)
        return abandon(&sweep, code);
    *outcome = sweep.outcome;
    /* C may be whole by now, so a failure is left for the next call to find. */
    if (sweep.submitted > 0)
        (void)gemmd_free(client, sweep.name);
    return GEMMD_OK;
}
