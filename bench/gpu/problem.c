#include "bench/gpu/problem.h"

#include <stdio.h>
#include <stdlib.h>

#include "engine/base/arith.h"
#include "engine/cuda/memory/operand.h"
#include "engine/cuda/memory/place.h"
#include "engine/cuda/open.h"
#include "engine/cuda/run/step.h"

#define ROTATED_BYTES (256L << 20)
#define BLOCK 128
#define MOST_SETS 128
#define SAMPLES 12 /* along each axis of D */

void must(int failure, const char *call)
{
    if (!failure)
        return;
    fprintf(stderr, "%s failed with code %d (%s)\n", call, failure,
            cudaGetErrorString(cudaGetLastError()));
    exit(EXIT_FAILURE);
}

struct card *card_open(void)
{
    static struct card card = {.block_cache.lock = PTHREAD_MUTEX_INITIALIZER};
    struct error error;
    MUST(device_open(0, &card.device, &card.properties, &error));
    MUST(engine_open(&(struct engine_options){.backend = BACKEND_CUDA}, &card.engine, &error));
    card.runner.lane.block_cache = &card.block_cache;
    MUST(runner_init(&card.runner, &card.device, false, SCRATCH_BYTES));
    return &card;
}

static struct tensor random_tensor(enum dtype dtype, int64_t batch, int64_t rows, int64_t cols,
                                   char order)
{
    struct tensor tensor = {.view = {dtype, 3, {batch, rows, cols}, {0}},
                            .source = SOURCE_RANDOM,
                            .random = {.distribution = DIST_GAUSSIAN,
                                       .stddev = dtype == DTYPE_I8 ? 32 : 1,
                                       .int_scale = -1}};
    view_pack(&tensor.view, order == 'c' ? LAYOUT_COL : LAYOUT_ROW);
    return tensor;
}

static int64_t set_bytes(const struct tensor *tensor)
{
    return tensor->source ? round_up(view_span_bytes(&tensor->view), 256) : 0;
}

static void make_convolution(struct operation *operation, const struct bench_case *bench)
{
    const int64_t side = bench->side, channels = bench->k / 9;
    struct view *x = &operation->tensors[ROLE_A].view, *w = &operation->tensors[ROLE_B].view;
    *x = (struct view){bench->dtype, 4, {bench->m / (side * side), side, side, channels}, {0}};
    *w = (struct view){bench->dtype, 4, {bench->n, 3, 3, channels}, {0}};
    view_pack(x, LAYOUT_ROW);
    view_pack(w, LAYOUT_ROW);
    operation->kind = OPERATION_CONV2D;
    operation->parameters.conv =
        (struct conv){.stride = {1, 1}, .padding = {1, 1}, .dilation = {1, 1}};
}

/* Give ROLE, which has its view, blocks of ROWS x COLS and scales of that DTYPE and ORDER. */
static void give_scales(struct tensor *tensors, enum role role, int64_t rows, int64_t cols,
                        enum dtype dtype, char order)
{
    struct tensor *tensor = &tensors[role];
    const int64_t *shape = tensor->view.shape;
    tensor->block[0] = rows;
    tensor->block[1] = cols;
    tensors[role_scales(role)] =
        random_tensor(dtype, shape[0], ceil_div(shape[1], rows), ceil_div(shape[2], cols), order);
}

static void quantize(struct tensor *tensors, const struct bench_case *bench)
{
    struct tensor *b = &tensors[ROLE_B], *zeros = &tensors[ROLE_B_ZEROS];
    b->view.dtype = bench->stored;
    if (bench->dtype == DTYPE_E4M3)
        give_scales(tensors, ROLE_A, 1, BLOCK, DTYPE_F32, bench->is_peers ? 'c' : 'r');
    if (bench->stored == DTYPE_E4M3) {
        give_scales(tensors, ROLE_B, BLOCK, BLOCK, DTYPE_F32, 'c');
        return;
    }
    give_scales(tensors, ROLE_B, BLOCK, 1, DTYPE_F16, 'c');
    b->random = (struct random_spec){.max = UINT8_MAX, .int_scale = -1};
    *zeros = tensors[ROLE_B_SCALES];
    zeros->view.dtype = DTYPE_U8;
    zeros->random =
        (struct random_spec){.max = (1 << dtype_bits(bench->stored)) - 1, .int_scale = -1};
}

void problem_init(struct problem *problem, const struct bench_case *bench, struct card *card)
{
    struct lane *lane = &card->runner.lane;
    *problem = (struct problem){.bench = bench, .lane = lane, .pipeline = &card->runner.pipeline};
    problem->step.operation.parameters.gemm = (struct gemm_options){
        .alpha.re = 1, .activation = bench->activation, .precision = bench->precision};
    struct tensor *tensors = problem->step.operation.tensors;
    tensors[ROLE_A] =
        random_tensor(bench->dtype, bench->batch, bench->m, bench->k, bench->orders[0]);
    tensors[ROLE_B] =
        random_tensor(bench->dtype, bench->batch, bench->k, bench->n, bench->orders[1]);
    if (bench->activation)
        tensors[ROLE_BIAS] = random_tensor(bench->dtype, 1, 1, bench->n, 'r');
    if (bench->stored)
        quantize(tensors, bench);
    if (bench->side)
        make_convolution(&problem->step.operation, bench);
    struct error error;
    MUST(gemm_infer(&problem->step.operation, &problem->step.shape, &error));
    tensors[ROLE_D] = (struct tensor){.view = problem->step.shape.result, .source = SOURCE_RANDOM};
    tensors[ROLE_D].view.dtype = bench_result_type(bench);
    view_pack(&tensors[ROLE_D].view, LAYOUT_ROW);

    problem->bytes =
        set_bytes(&tensors[ROLE_A]) + set_bytes(&tensors[ROLE_B]) + set_bytes(&tensors[ROLE_D]);
    problem->sets = (int)min_i64(ceil_div(ROTATED_BYTES, max_i64(problem->bytes, 1)), MOST_SETS);
    for (enum role role = ROLE_A; role <= ROLE_D; role++) {
        struct tensor *tensor = &tensors[role];
        if (!tensor->source)
            continue;
        const struct tensor stored = {
            .view = tensor->view,
            .source = SOURCE_BUFFER,
            .block = {tensor->block[0], tensor->block[1]},
            .buffer = buffer_new_device(card->engine, problem->sets * set_bytes(tensor))};
        MUST(!stored.buffer);
        MUST(place_room(lane, &stored, &problem->arrays[role]));
        for (int set = 0; set < problem->sets && role != ROLE_D; set++) {
            tensor->random.seed = (uint64_t)set * ROLE_COUNT + role;
            char *data = problem->arrays[role] + set * set_bytes(tensor);
            struct tensor drawn = *tensor;
            if (drawn.view.dtype == DTYPE_U4)
                drawn.view = (struct view){DTYPE_U8, 1, {view_span_bytes(&tensor->view)}, {1}};
            MUST(launch_generate(&drawn, data, &lane->target));
            MUST(values_transform(data, &tensor->view, bench->values, role, lane->target.stream));
        }
        *tensor = stored;
    }
}

void problem_fini(struct problem *problem)
{
    MUST(cudaStreamSynchronize(problem->lane->target.stream));
    for (enum role role = ROLE_A; role <= ROLE_D; role++)
        buffer_unref(problem->step.operation.tensors[role].buffer);
}

void problem_queue(void *context, int call)
{
    struct problem *problem = context;
    struct step step = problem->step;
    for (enum role role = ROLE_A; role <= ROLE_D; role++)
        step.operation.tensors[role].offset =
            call % problem->sets * set_bytes(&step.operation.tensors[role]);
    struct step_work work;
    struct error error;
    step_begin(&work, problem->pipeline, &step, &error);
    while (step_is_under_way(&work)) {
        if (work.pipeline)
            MUST(pipeline_retire(work.pipeline));
        MUST(step_advance(&work));
    }
    memcpy(problem->step.kernel, step.kernel, sizeof step.kernel);
}

struct product problem_product(const struct problem *problem, int call)
{
    char *addresses[ROLE_COUNT] = {0};
    for (enum role role = ROLE_A; role <= ROLE_D; role++) {
        if (problem->arrays[role])
            addresses[role] =
                problem->arrays[role] +
                call % problem->sets * set_bytes(&problem->step.operation.tensors[role]);
    }
    struct product product;
    product_init(&product, &problem->step.operation, &problem->step.shape, addresses);
    return product;
}

void problem_poison(const struct problem *problem)
{
    MUST(cudaMemsetAsync(problem->arrays[ROLE_D], 0x7f,
                         (size_t)set_bytes(&problem->step.operation.tensors[ROLE_D]),
                         problem->lane->target.stream));
}

/* Fetch, as doubles, SAMPLES rows of LENGTH from the batch's last matrix, which has ROWS. */
static double *fetch_rows(const struct problem *problem, struct matrix matrix, int64_t rows,
                          int64_t length)
{
    struct lane *lane = problem->lane;
    const size_t bytes = SAMPLES * length * sizeof(double);
    char *wide = NULL;
    MUST(lane_borrow(lane, (int64_t)bytes, &wide));
    for (int i = 0; i < SAMPLES; i++) {
        struct transfer row = {matrix,
                               {wide + i * length * sizeof(double), {0, 0}, 0, 1, DTYPE_F64},
                               {1, 1, 1, length}};
        row.from.data +=
            dtype_bytes(matrix.dtype) *
            matrix_offset(&matrix, 0, problem->bench->batch - 1, i * (rows - 1) / (SAMPLES - 1), 0);
        MUST(transfer_run(lane, row, ROUND_NEAREST));
    }
    double *values = malloc(bytes);
    MUST(!values);
    MUST(cudaMemcpyAsync(values, wide, bytes, cudaMemcpyDeviceToHost, lane->target.stream));
    MUST(cudaStreamSynchronize(lane->target.stream));
    lane_recycle(lane);
    return values;
}

/* Likewise the rows of P's A or the columns of its B. One with block scales goes by their
 * definition on the host. */
static double *fetch_lines(const struct problem *problem, struct product p, enum role operand)
{
    const struct matrix given = p.matrices[operand];
    const int64_t lines = operand == ROLE_A ? p.m : p.n;
    if (!product_scales(&p, operand))
        return fetch_rows(problem, operand == ROLE_A ? given : matrix_transposed(given), lines,
                          p.k);
    for (enum role role = operand; role < ROLE_D; role++) {
        const size_t bytes = (size_t)set_bytes(&problem->step.operation.tensors[role]);
        if (role_whole(role) != operand || bytes == 0)
            continue;
        MUST(!(p.matrices[role].data = malloc(bytes)));
        MUST(cudaMemcpy(p.matrices[role].data, problem->arrays[role], bytes, cudaMemcpyDefault));
    }
    struct scaled_matrix scaled = product_scaled(&p, operand);
    if (operand == ROLE_B)
        scaled = scaled_transposed(scaled);
    double *values = malloc(SAMPLES * p.k * sizeof *values);
    MUST(!values);
    for (int64_t i = 0; i < SAMPLES * p.k; i++)
        values[i] = scaled_value(&scaled, 0, p.batch[1] - 1, i / p.k * (lines - 1) / (SAMPLES - 1),
                                 i % p.k);
    free(scaled.stored.data);
    free(scaled.scales.data);
    free(scaled.zeros.data);
    return values;
}

static double activate(enum activation activation, double x)
{
    if (activation == ACTIVATION_GELU_TANH)
        return x / 2 * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));
    return activation == ACTIVATION_RELU ? fmax(x, 0) : x;
}

/* The error allowed, relative to the result plus the typical size of a sum. */
static double tolerance(const struct bench_case *bench)
{
    switch (bench_result_type(bench)) {
    case DTYPE_I32:
        return 0;
    case DTYPE_F64:
        return 1e-13;
    case DTYPE_F32:
        return bench->precision == PRECISION_TF32 ? 2e-3 : 2e-5;
    case DTYPE_F16:
        return 1e-3;
    default:
        return 8e-3;
    }
}

bool problem_is_solved(const struct problem *problem)
{
    const struct product p = problem_product(problem, 0);
    const struct matrix *matrices = p.matrices;
    double *a = fetch_lines(problem, p, ROLE_A), *b = fetch_lines(problem, p, ROLE_B);
    double *d = fetch_rows(problem, matrices[ROLE_D], p.m, p.n);
    double *bias =
        matrices[ROLE_BIAS].data ? fetch_rows(problem, matrices[ROLE_BIAS], 1, p.n) : NULL;
    bool solved = true;
    for (int sample = 0; sample < SAMPLES * SAMPLES; sample++) {
        const int i = sample / SAMPLES;
        const int j = sample % SAMPLES;
        const int64_t col = j * (p.n - 1) / (SAMPLES - 1);
        double sum = bias ? bias[col] : 0;
        double squares = 0;
        for (int64_t k = 0; k < p.k; k++) {
            const double term = a[i * p.k + k] * b[j * p.k + k];
            sum += term;
            squares += term * term;
        }
        const double want = activate(p.options.activation, sum);
        const double got = d[i * p.n + col];
        solved &= isnan(want) ? isnan(got)
                              : fabs(got - want) <=
                                    tolerance(problem->bench) * (fabs(want) + sqrt(squares));
    }
    free(bias);
    free(d);
    free(b);
    free(a);
    return solved;
}
