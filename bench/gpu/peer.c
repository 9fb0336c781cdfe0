/* cuBLAS is column-major, so it computes D' = B' * A', which is the same memory. */
#include "bench/gpu/peer.h"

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
    if (problem->shape.accumulator != DTYPE_F32)
        return problem->shape.accumulator == DTYPE_F64 ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32I;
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

static void describe_matmul(struct peer *peer)
{
    const struct problem *problem = peer->problem;
    const struct bench_case *bench = problem->bench;
    const cublasOperation_t first = bench->orders[1] == 'c' ? CUBLAS_OP_T : CUBLAS_OP_N;
    const cublasOperation_t second = bench->orders[0] == 'c' ? CUBLAS_OP_T : CUBLAS_OP_N;
    MUST(cublasLtMatmulDescCreate(&peer->matmul, compute_type(problem),
                                  data_types[problem->shape.accumulator]));
    SET(cublasLtMatmulDescSetAttribute, peer->matmul, CUBLASLT_MATMUL_DESC_TRANSA, first);
    SET(cublasLtMatmulDescSetAttribute, peer->matmul, CUBLASLT_MATMUL_DESC_TRANSB, second);
    if (bench->activation) {
        const cublasLtEpilogue_t epilogue = bench->activation == ACTIVATION_RELU
                                                ? CUBLASLT_EPILOGUE_RELU_BIAS
                                                : CUBLASLT_EPILOGUE_GELU_BIAS;
        const void *bias = problem->arrays[ROLE_BIAS];
        SET(cublasLtMatmulDescSetAttribute, peer->matmul, CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue);
        SET(cublasLtMatmulDescSetAttribute, peer->matmul, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
    }
}

void peer_init(struct peer *peer, const struct problem *problem)
{
    if (!library) {
        MUST(cublasLtCreate(&library));
        MUST(cudaMalloc(&workspace, WORKSPACE_BYTES));
    }
    *peer = (struct peer){.problem = problem};
    describe_matmul(peer);
    const struct tensor *tensors = problem->operation.tensors;
    cublasLtMatrixLayout_t *layouts = peer->layouts;
    layouts[ROLE_A] = layout_of(&tensors[ROLE_A].view, problem->bench->orders[0]);
    layouts[ROLE_B] = layout_of(&tensors[ROLE_B].view, problem->bench->orders[1]);
    layouts[ROLE_D] = layout_of(&tensors[ROLE_D].view, 'r');

    const size_t workspace_bytes = WORKSPACE_BYTES;
    cublasLtMatmulPreference_t preference = NULL;
    MUST(cublasLtMatmulPreferenceCreate(&preference));
    SET(cublasLtMatmulPreferenceSetAttribute, preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
        workspace_bytes);
    MUST(cublasLtMatmulAlgoGetHeuristic(
        library, peer->matmul, layouts[ROLE_B], layouts[ROLE_A], layouts[ROLE_D], layouts[ROLE_D],
        preference, PEER_MOST_CANDIDATES, peer->candidates, &peer->candidate_count));
    MUST(peer->candidate_count == 0);
    MUST(cublasLtMatmulPreferenceDestroy(preference));
}

void peer_fini(struct peer *peer)
{
    for (enum role role = ROLE_A; role <= ROLE_D; role++) {
        if (peer->layouts[role])
            MUST(cublasLtMatrixLayoutDestroy(peer->layouts[role]));
    }
    MUST(cublasLtMatmulDescDestroy(peer->matmul));
}

void peer_queue(void *context, int call)
{
    const struct peer *peer = context;
    const struct product product = problem_product(peer->problem, call);
    const struct matrix *matrices = product.matrices;
    const uint64_t one = encode_f64(product.accumulator, ROUND_NEAREST, 1);
    const uint64_t zero = 0;
    MUST(cublasLtMatmul(library, peer->matmul, &one, matrices[ROLE_B].data, peer->layouts[ROLE_B],
                        matrices[ROLE_A].data, peer->layouts[ROLE_A], &zero, matrices[ROLE_D].data,
                        peer->layouts[ROLE_D], matrices[ROLE_D].data, peer->layouts[ROLE_D],
                        &peer->candidates[peer->chosen].algo, workspace, WORKSPACE_BYTES,
                        peer->problem->lane->target.stream));
}
