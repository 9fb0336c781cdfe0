/* The peer: one upload from pinned memory, the fastest of cuBLASLt's candidates, one download, and
 * a wait that spins. cuBLAS is column-major, so it computes D' = B' * A', the same memory. */
#include <cublasLt.h>
#include <cuda_runtime_api.h>
#include <stdio.h>

#include "bench/service/load.h"
#include "engine/base/clock.h"

#define WORKSPACE_BYTES (32UL << 20)
#define MAX_CANDIDATES 8
#define TRIAL_NS 2000000
#define CUDA(call) check_cuda(call, #call)
#define CUBLAS(call) check_cublas(call, #call)

static struct operands host;
static size_t upload_bytes;
static char *device_a, *device_b, *device_d;
static void *workspace;
static cudaStream_t stream;
static cublasLtHandle_t library;
static cublasLtMatmulDesc_t matmul;
static cublasLtMatrixLayout_t layout_a, layout_b, layout_d;
static cublasLtMatmulAlgo_t fastest;

static void check_cuda(cudaError_t status, const char *call)
{
    if (status != cudaSuccess)
        caller_fail(call, cudaGetErrorName(status));
}

static void check_cublas(cublasStatus_t status, const char *call)
{
    if (status != CUBLAS_STATUS_SUCCESS)
        caller_fail(call, cublasLtGetStatusName(status));
}

static cublasStatus_t multiply(const cublasLtMatmulAlgo_t *algorithm)
{
    const float one = 1;
    const float zero = 0;
    return cublasLtMatmul(library, matmul, &one, device_b, layout_b, device_a, layout_a, &zero,
                          device_d, layout_d, device_d, layout_d, algorithm, workspace,
                          WORKSPACE_BYTES, stream);
}

static void describe(const struct dimensions *size)
{
    const cudaDataType_t type = size->dtype == DTYPE_F32 ? CUDA_R_32F : CUDA_R_16BF;
    const cublasOperation_t transposed = CUBLAS_OP_T;
    CUBLAS(cublasLtCreate(&library));
    CUBLAS(cublasLtMatmulDescCreate(&matmul, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    CUBLAS(cublasLtMatmulDescSetAttribute(matmul, CUBLASLT_MATMUL_DESC_TRANSA, &transposed,
                                          sizeof transposed));
    CUBLAS(cublasLtMatrixLayoutCreate(&layout_a, type, size->k, size->m, size->k));
    CUBLAS(cublasLtMatrixLayoutCreate(&layout_b, type, size->k, size->n, size->k));
    CUBLAS(cublasLtMatrixLayoutCreate(&layout_d, type, size->n, size->m, size->n));
}

/* The least of a few runs, the first of which loads the kernel. INT64_MAX if it does not run. */
static int64_t trial_ns(const cublasLtMatmulAlgo_t *algorithm)
{
    int64_t least = INT64_MAX;
    const int64_t end = clock_ns() + TRIAL_NS;
    for (int run = 0; run < 3 || clock_ns() < end; run++) {
        const int64_t start = clock_ns();
        if (multiply(algorithm) != CUBLAS_STATUS_SUCCESS)
            return INT64_MAX;
        CUDA(cudaStreamSynchronize(stream));
        const int64_t elapsed = clock_ns() - start;
        if (elapsed < least)
            least = elapsed;
    }
    return least;
}

static void choose_fastest(void)
{
    const size_t workspace_bytes = WORKSPACE_BYTES;
    cublasLtMatmulPreference_t preference = NULL;
    cublasLtMatmulHeuristicResult_t candidates[MAX_CANDIDATES];
    int count = 0;
    CUBLAS(cublasLtMatmulPreferenceCreate(&preference));
    CUBLAS(cublasLtMatmulPreferenceSetAttribute(preference,
                                                CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                                &workspace_bytes, sizeof workspace_bytes));
    CUBLAS(cublasLtMatmulAlgoGetHeuristic(library, matmul, layout_b, layout_a, layout_d, layout_d,
                                          preference, MAX_CANDIDATES, candidates, &count));
    CUBLAS(cublasLtMatmulPreferenceDestroy(preference));
    int64_t least = INT64_MAX;
    for (int i = 0; i < count; i++) {
        const int64_t elapsed = trial_ns(&candidates[i].algo);
        if (elapsed < least) {
            least = elapsed;
            fastest = candidates[i].algo;
        }
    }
    if (least == INT64_MAX)
        caller_fail("cuBLASLt", "no algorithm runs");
}

static void open_cublas(const struct load *load, int index)
{
    void *pinned = NULL;
    void *device = NULL;
    host = operands_of(load->size);
    CUDA(cudaSetDeviceFlags(cudaDeviceScheduleSpin));
    CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    CUDA(cudaMallocHost(&pinned, host.total_bytes));
    CUDA(cudaMalloc(&device, host.total_bytes));
    CUDA(cudaMalloc(&workspace, WORKSPACE_BYTES));
    operands_fill(&host, pinned, index);
    device_a = device;
    device_b = device_a + host.a_bytes;
    device_d = device_b + host.b_bytes;
    upload_bytes = host.a_bytes + (load->resident_b ? 0 : host.b_bytes);
    CUDA(cudaMemcpyAsync(device, pinned, host.total_bytes, cudaMemcpyHostToDevice, stream));
    describe(&load->size);
    choose_fastest();
}

static void call_cublas(void)
{
    CUDA(cudaMemcpyAsync(device_a, host.a, upload_bytes, cudaMemcpyHostToDevice, stream));
    CUBLAS(multiply(&fastest));
    CUDA(cudaMemcpyAsync(host.d, device_d, host.d_bytes, cudaMemcpyDeviceToHost, stream));
    CUDA(cudaStreamSynchronize(stream));
}

static bool finish_cublas(char kernel[KERNEL_NAME_BYTES])
{
    snprintf(kernel, KERNEL_NAME_BYTES, "cuBLASLt");
    return operands_are_solved(&host);
}

const struct caller cublas_caller = {open_cublas, call_cublas, finish_cublas};
