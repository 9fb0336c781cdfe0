/* cuBLAS is column-major, so it computes D' = B' * A', which is the same memory. */
#include "bench/gpu/peer.h"

#define PADDING 64
#define WORKSPACE_BYTES (32UL << 20)
#define SET(setter, object, attribute, value)                                                      \
    MUST(setter(object, attribute, &(value), sizeof(value)))

static cublasLtHandle_t library;
static void *workspace;

static const cudaDataType_t data_types[DTYPE_COUNT] = {
    [DTYPE_F64] = CUDA_R_64F,   [DTYPE_F32] = CUDA_R_32F,      [DTYPE_F16] = CUDA_R_16F,
    [DTYPE_BF16] = CUDA_R_16BF, [DTYPE_E4M3] = CUDA_R_8F_E4M3, [DTYPE_I8] = CUDA_R_8I,
    [DTYPE_I32] = CUDA_R_32I,
};

static cublasComputeType_t compute_type(const struct problem *problem)
{
    if (problem->step.shape.accumulator != DTYPE_F32)
        return problem->step.shape.accumulator == DTYPE_F64 ? CUBLAS_COMPUTE_64F
                                                            : CUBLAS_COMPUTE_32I;
    return problem->bench->precision == PRECISION_TF32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                       : CUBLAS_COMPUTE_32F;
}

static cublasLtMatrixLayout_t layout_of(const struct view *view, char order)
{
    const int64_t length = view->shape[order == 'c' ? 1 : 2];
    const int64_t lines = view->shape[order == 'c' ? 2 : 1];
    const int32_t batch = (int32_t)view->shape[0];
    const int64_t batch_stride = length * lines;
    cublasLtMatrixLayout_t layout = NULL;
    MUST(cublasLtMatrixLayoutCreate(&layout, data_types[view->dtype], length, lines, length));
    SET(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, batch);
    SET(cublasLtMatrixLayoutSetAttribute, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
        batch_stride);
    return layout;
}

static void point_at_scales(const struct peer *peer, const struct product *product)
{
    const void *first = product->matrices[ROLE_B_SCALES].data,
               *second = product->matrices[ROLE_A_SCALES].data;
    SET(cublasLtMatmulDescSetAttribute, peer->matmul, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, first);
    SET(cublasLtMatmulDescSetAttribute, peer->matmul, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, second);
}

static void describe_scales(const struct peer *peer)
{
#if CUBLAS_VERSION >= 120900
    const int32_t first = CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F,
                  second = CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F;
    SET(cublasLtMatmulDescSetAttribute, peer->matmul, CUBLASLT_MATMUL_DESC_A_SCALE_MODE, first);
    SET(cublasLtMatmulDescSetAttribute, peer->matmul, CUBLASLT_MATMUL_DESC_B_SCALE_MODE, second);
#else
    must(true, "block scales, which cuBLAS has from 12.9,");
#endif
    const struct product product = problem_product(peer->problem, 0);
    point_at_scales(peer, &product);
}

static void describe_matmul(struct peer *peer)
{
    const struct problem *problem = peer->problem;
    const struct bench_case *bench = problem->bench;
    const cublasOperation_t first = peer->orders[1] == 'c' ? CUBLAS_OP_T : CUBLAS_OP_N;
    const cublasOperation_t second = peer->orders[0] == 'c' ? CUBLAS_OP_T : CUBLAS_OP_N;
    MUST(cublasLtMatmulDescCreate(&peer->matmul, compute_type(problem),
                                  data_types[problem->step.shape.accumulator]));
    SET(cublasLtMatmulDescSetAttribute, peer->matmul, CUBLASLT_MATMUL_DESC_TRANSA, first);
    SET(cublasLtMatmulDescSetAttribute, peer->matmul, CUBLASLT_MATMUL_DESC_TRANSB, second);
    if (bench->stored)
        describe_scales(peer);
    if (bench->activation) {
        const cublasLtEpilogue_t epilogue = bench->activation == ACTIVATION_RELU
                                                ? CUBLASLT_EPILOGUE_RELU_BIAS
                                                : CUBLASLT_EPILOGUE_GELU_BIAS;
        const void *bias = problem->arrays[ROLE_BIAS];
        SET(cublasLtMatmulDescSetAttribute, peer->matmul, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue);
        SET(cublasLtMatmulDescSetAttribute, peer->matmul, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
    }
}

/* Give ROLE its view, and room for a copy if that is not the problem's own. */
static void lay_out(struct peer *peer, enum role role, char order)
{
    const struct view *given = &peer->problem->step.operation.tensors[role].view;
    struct view *view = &peer->views[role];
    *view = *given;
    for (int axis = 1; axis <= 2 && peer->preparation == PREPARE_PADDING; axis++)
        view->shape[axis] = round_up(view->shape[axis], PADDING);
    view_pack(view, order == 'c' ? LAYOUT_COL : LAYOUT_ROW);
    peer->layouts[role] = layout_of(view, order);
    if (peer->preparation != PREPARE_PADDING &&
        (role == ROLE_D || order == peer->problem->bench->orders[role]))
        return;
    struct lane *lane = peer->problem->lane;
    MUST(lane_allocate(lane, view_span_bytes(view), (void **)&peer->copies[role]));
    MUST(
        cudaMemsetAsync(peer->copies[role], 0, (size_t)view_span_bytes(view), lane->target.stream));
}

void peer_init(struct peer *peer, const struct problem *problem, enum preparation preparation)
{
    if (!library) {
        MUST(cublasLtCreate(&library));
        MUST(cudaMalloc(&workspace, WORKSPACE_BYTES));
    }
    *peer = (struct peer){.problem = problem, .preparation = preparation};
    memcpy(peer->orders, preparation == PREPARE_TRANSPOSES ? "rc" : problem->bench->orders,
           sizeof peer->orders);
    describe_matmul(peer);
    lay_out(peer, ROLE_A, peer->orders[0]);
    lay_out(peer, ROLE_B, peer->orders[1]);
    lay_out(peer, ROLE_D, 'r');
    cublasLtMatrixLayout_t *layouts = peer->layouts;

    const size_t workspace_bytes = WORKSPACE_BYTES;
    cublasLtMatmulPreference_t preference = NULL;
    MUST(cublasLtMatmulPreferenceCreate(&preference));
    SET(cublasLtMatmulPreferenceSetAttribute, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
        workspace_bytes);
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        library, peer->matmul, layouts[ROLE_B], layouts[ROLE_A], layouts[ROLE_D], layouts[ROLE_D],
        preference, PEER_MOST_CANDIDATES, peer->candidates, &peer->candidate_count);
    MUST(status == CUBLAS_STATUS_NOT_SUPPORTED ? 0 : status);
    MUST(cublasLtMatmulPreferenceDestroy(preference));
}

void peer_fini(struct peer *peer)
{
    for (enum role role = ROLE_A; role <= ROLE_D; role++) {
        if (peer->layouts[role])
            MUST(cublasLtMatrixLayoutDestroy(peer->layouts[role]));
        if (peer->copies[role])
            MUST(cudaFreeAsync(peer->copies[role], peer->problem->lane->target.stream));
    }
    MUST(cublasLtMatmulDescDestroy(peer->matmul));
}

/* Copy ROLE between the problem's array, at OWN, and the peer's. Padding goes by the runtime's 2D
 * copy. */
static void copy(const struct peer *peer, enum role role, char *own)
{
    const struct target *target = &peer->problem->lane->target;
    const struct view *view = &peer->problem->step.operation.tensors[role].view;
    struct transfer transfer;
    transfer.to = matrix_of_view(&peer->views[role], peer->copies[role], transfer.extent);
    transfer.from = matrix_of_view(view, own, transfer.extent);
    if (peer->preparation == PREPARE_TRANSPOSES) {
        MUST(launch_copy(&transfer, target));
        return;
    }
    const int along = role != ROLE_D && peer->orders[role] == 'c' ? 1 : 2;
    const size_t width = (size_t)array_bytes(view->dtype, view->shape[along]);
    const size_t pitch = (size_t)array_bytes(view->dtype, peer->views[role].shape[along]);
    const size_t height = (size_t)view->shape[3 - along];
    MUST(role == ROLE_D ? cudaMemcpy2DAsync(own, width, peer->copies[role], pitch, width, height,
                                            cudaMemcpyDeviceToDevice, target->stream)
                        : cudaMemcpy2DAsync(peer->copies[role], pitch, own, width, width, height,
                                            cudaMemcpyDeviceToDevice, target->stream));
}

void peer_queue(void *context, int call)
{
    const struct peer *peer = context;
    const struct product product = problem_product(peer->problem, call);
    char *data[ROLE_D + 1];
    for (enum role role = ROLE_A; role <= ROLE_D; role++) {
        data[role] = peer->copies[role] ? peer->copies[role] : product.matrices[role].data;
        if (peer->copies[role] && role != ROLE_D)
            copy(peer, role, product.matrices[role].data);
    }
    if (peer->problem->bench->stored)
        point_at_scales(peer, &product);
    const uint64_t one = encode_f64(product.accumulator, ROUND_NEAREST, 1);
    const uint64_t zero = 0;
    MUST(cublasLtMatmul(library, peer->matmul, &one, data[ROLE_B], peer->layouts[ROLE_B],
                        data[ROLE_A], peer->layouts[ROLE_A], &zero, data[ROLE_D],
                        peer->layouts[ROLE_D], data[ROLE_D], peer->layouts[ROLE_D],
                        &peer->candidates[peer->chosen].algo, workspace, WORKSPACE_BYTES,
                        peer->problem->lane->target.stream));
    if (peer->copies[ROLE_D])
        copy(peer, ROLE_D, product.matrices[ROLE_D].data);
}
