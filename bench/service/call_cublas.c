/* The peer: one upload from pinned memory, the fastest of cuBLASLt's candidates, one download, and
 * a wait that spins. cuBLAS is column-major, so it computes D' = B' * A', the same memory.
 * Threads share nothing but a resident B. */
#include <cublasLt.h>
#include <cuda_runtime_api.h>
#include <stdio.h>

#include "bench/service/load.h"
#include "engine/base/clock.h"

#define WORKSPACE_BYTES (32UL << 20)
#define MAX_CANDIDATES 16
#define TRIAL_NS 20000000
#define CUDA(call) check_cuda(call, #call)
#define CUBLAS(call) check_cublas(call, #call)

/* For one number of rows. */
struct plan {
    cublasLtMatrixLayout_t a, d;
    cublasLtMatmulHeuristicResult_t candidates[MAX_CANDIDATES];
    int count;
};

static char *_Atomic resident_b;
static _Thread_local struct operands host;
static _Thread_local size_t b_upload_bytes;
static _Thread_local char *device_a, *device_b, *device_d;
static _Thread_local void *workspace;
static _Thread_local cudaStream_t stream;
static _Thread_local cublasLtHandle_t library;
static _Thread_local cublasLtMatmulDesc_t matmul;
static _Thread_local cublasLtMatrixLayout_t layout_b;
static _Thread_local struct plan *plans; /* from the least rows to the most */
static _Thread_local int chosen; /* among each plan's candidates, or past them for its first */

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

static cublasStatus_t multiply(int64_t rows)
{
    const struct plan *plan = &plans[rows - host.least_rows];
    const cublasLtMatmulAlgo_t *algorithm =
        &plan->candidates[chosen < plan->count ? chosen : 0].algo;
    const float one = 1;
    const float zero = 0;
    return cublasLtMatmul(library, matmul, &one, device_b, layout_b, device_a, plan->a, &zero,
                          device_d, plan->d, device_d, plan->d, algorithm, workspace,
                          WORKSPACE_BYTES, stream);
}

static void call_cublas(void)
{
    const char *a = operands_next(&host);
    const size_t column_bytes = (size_t)(host.rows * dtype_bytes(host.size.dtype));
    CUDA(cudaMemcpyAsync(device_a, a, column_bytes * (size_t)host.size.k + b_upload_bytes,
                         cudaMemcpyHostToDevice, stream));
    CUBLAS(multiply(host.rows));
    CUDA(cudaMemcpyAsync(host.d, device_d, column_bytes * (size_t)host.size.n,
                         cudaMemcpyDeviceToHost, stream));
    CUDA(cudaStreamSynchronize(stream));
}

static void describe(const struct dimensions *size)
{
    const cudaDataType_t type = size->dtype == DTYPE_F32 ? CUDA_R_32F : CUDA_R_16BF;
    const cublasOperation_t transposed = CUBLAS_OP_T;
    const size_t workspace_bytes = WORKSPACE_BYTES;
    cublasLtMatmulPreference_t preference = NULL;
    CUBLAS(cublasLtCreate(&library));
    CUBLAS(cublasLtMatmulDescCreate(&matmul, CUBLAS_COMPUTE_32F, CUDA_R_32F));
    CUBLAS(cublasLtMatmulDescSetAttribute(matmul, CUBLASLT_MATMUL_DESC_TRANSA, &transposed,
                                          sizeof transposed));
    CUBLAS(cublasLtMatrixLayoutCreate(&layout_b, type, size->k, size->n, size->k));
    CUBLAS(cublasLtMatmulPreferenceCreate(&preference));
    CUBLAS(cublasLtMatmulPreferenceSetAttribute(preference,
                                                CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                                &workspace_bytes, sizeof workspace_bytes));
    plans = caller_memory((size_t)(host.most_rows - host.least_rows + 1) * sizeof *plans);
    for (int64_t rows = host.least_rows; rows <= host.most_rows; rows++) {
        struct plan *plan = &plans[rows - host.least_rows];
        CUBLAS(cublasLtMatrixLayoutCreate(&plan->a, type, size->k, rows, size->k));
        CUBLAS(cublasLtMatrixLayoutCreate(&plan->d, type, size->n, rows, size->n));
        CUBLAS(cublasLtMatmulAlgoGetHeuristic(library, matmul, layout_b, plan->a, plan->d, plan->d,
                                              preference, MAX_CANDIDATES, plan->candidates,
                                              &plan->count));
    }
    CUBLAS(cublasLtMatmulPreferenceDestroy(preference));
}

/* Whether some plan has the chosen candidate, and all run. This loads their kernels. */
static bool chosen_runs(void)
{
    bool offered = false;
    for (int64_t rows = host.least_rows; rows <= host.most_rows; rows++)
        offered |= chosen < plans[rows - host.least_rows].count;
    bool runs = offered;
    for (int64_t rows = host.least_rows; rows <= host.most_rows && runs; rows++)
        runs = multiply(rows) == CUBLAS_STATUS_SUCCESS;
    CUDA(cudaStreamSynchronize(stream));
    return runs;
}

static double calls_per_ns(void)
{
    const int64_t start = clock_ns();
    int calls = 0;
    for (; calls < 3 || clock_ns() < start + TRIAL_NS; calls++)
        call_cublas();
    return calls / (double)(clock_ns() - start);
}

/* All callers try each candidate at once: the fastest alone need not be so on a shared card. */
static void choose_fastest(void)
{
    int fastest = 0;
    double most = 0;
    for (chosen = 0; chosen < MAX_CANDIDATES; chosen++) {
        const double rate = caller_sum(!chosen_runs()) == 0 ? caller_sum(calls_per_ns()) : 0;
        if (rate > most) {
            most = rate;
            fastest = chosen;
        }
    }
    if (most == 0)
        caller_fail("cuBLASLt", "no algorithm runs");
    chosen = fastest;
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
    b_upload_bytes = load->resident_b ? 0 : host.b_bytes;
    CUDA(cudaMemcpyAsync(device, pinned, host.total_bytes, cudaMemcpyHostToDevice, stream));
    CUDA(cudaStreamSynchronize(stream));
    if (load->resident_b) {
        /* The copy of the last thread to come serves the whole process. */
        resident_b = device_b;
        caller_sum(0);
        device_b = resident_b;
    }
    describe(&load->size);
    choose_fastest();
}

static bool finish_cublas(char kernel[KERNEL_NAME_BYTES])
{
    snprintf(kernel, KERNEL_NAME_BYTES, "cuBLASLt");
    const bool solved = operands_are_solved(&host);
    operands_refresh(&host);
    call_cublas();
    return solved && operands_are_solved(&host);
}

const struct caller cublas_caller = {open_cublas, call_cublas, finish_cublas};
