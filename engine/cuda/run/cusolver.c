/* It uses none of cuSOLVER's headers, which a toolkit may lack. */
#include "engine/cuda/run/cusolver.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/cuda/kernels/screen.h"
#include "engine/cuda/memory/lane.h"
#include "engine/runtime/buffer.h"
#include "engine/runtime/housekeeper.h"
#include "engine/runtime/solver.h"

/* Of cusolverStatus_t. */
#define CUSOLVER_ALLOC_FAILED 2

/* In the letters of `run`: a routine's arguments, and those of the function that
 * sizes its workspace. */
static const struct {
    const char *call, *sizing;
} signatures[ROUTINE_GESV] = {
    [ROUTINE_GETRF] = {"hmnamwvi", "hmnamS"},     [ROUTINE_GETRS] = {"htnramvbmi", NULL},
    [ROUTINE_POTRF] = {"hunamwWi", "hunamS"},     [ROUTINE_POTRS] = {"hunrambmi", NULL},
    [ROUTINE_GEQRF] = {"hmnamvwWi", "hmnamS"},    [ROUTINE_ORGQR] = {"hmnkamvwWi", "hmnkamvS"},
    [ROUTINE_SYEVD] = {"hjunamvwWi", "hjunamvS"},
};

struct cusolver {
    int ordinal;
    const struct device *device;
    const char *library;
    struct housekeeper *thread;
    struct chore chore;
    struct task *task; /* from the offer until it is collected */
    atomic_bool is_computing, has_ended;
    struct error error;

    /* The thread's own, made at first use. */
    cudaStream_t stream;
    int *info;    /* on the device */
    void *window; /* pinned, for reading the device */
    void *handle;
    int (*destroy)(void *handle);
};

static enum status check_cuda(cudaError_t failure, struct error *error)
{
    if (failure == cudaSuccess)
        return STATUS_OK;
    return error_from_cuda(
        error, failure == cudaErrorMemoryAllocation ? STATUS_NO_MEMORY : STATUS_INTERNAL, failure);
}

static enum status call(const struct solver_problem *problem, const char *name, const char *letters,
                        const struct solver_arguments *arguments)
{
    int failure = 0;
    if (solver_call(problem, name, letters, arguments, &failure) != STATUS_OK)
        return problem->error->status;
    if (!failure)
        return STATUS_OK;
    return error_set(problem->error,
                     failure == CUSOLVER_ALLOC_FAILED ? STATUS_NO_MEMORY : STATUS_INTERNAL, NULL,
                     "%s failed with status %d", name, failure);
}

static cudaError_t prepare_device(struct cusolver *solver)
{
    CUDA_TRY(cudaSetDevice(solver->ordinal));
    if (!solver->stream)
        CUDA_TRY(cudaStreamCreateWithFlags(&solver->stream, cudaStreamNonBlocking));
    if (!solver->info)
        CUDA_TRY(cudaMalloc((void **)&solver->info, sizeof *solver->info));
    return solver->window ? cudaSuccess : cudaMallocHost(&solver->window, SOLVER_READ_BYTES);
}

static enum status prepare_handle(struct cusolver *solver, const struct solver_problem *problem)
{
    if (!solver->handle) {
        void *handle = NULL;
        if (call(problem, "cusolverDnCreate", "H",
                 &(struct solver_arguments){{['H'] = (intptr_t)&handle}}))
            return problem->error->status;
        solver->handle = handle;
        solver->destroy = dlsym(problem->library, "cusolverDnDestroy");
    }
    return call(problem, "cusolverDnSetStream", "hs",
                &(struct solver_arguments){
                    {['h'] = (intptr_t)solver->handle, ['s'] = (intptr_t)solver->stream}});
}

/* Returns once all that the stream has been given is done. */
static cudaError_t fetch(const struct cusolver *solver, const void *address, int64_t bytes)
{
    CUDA_TRY(cudaMemcpyAsync(solver->window, address, (size_t)bytes, cudaMemcpyDeviceToHost,
                             solver->stream));
    return cudaStreamSynchronize(solver->stream);
}

static const void *read_device(const struct solver_problem *problem, const char *address,
                               int64_t bytes)
{
    const struct cusolver *solver = problem->context;
    return check_cuda(fetch(solver, address, bytes), problem->error) ? NULL : solver->window;
}

static enum status screen(const struct solver_problem *problem, int *info)
{
    const struct cusolver *solver = problem->context;
    const struct target target = {solver->device, solver->stream};
    struct error *error = problem->error;
    if (check_cuda(cudaMemsetAsync(solver->info, 0, sizeof *info, solver->stream), error) ||
        check_cuda(launch_screen(problem->a, problem->dtype, problem->n, solver->info, &target),
                   error) ||
        check_cuda(fetch(solver, solver->info, sizeof *info), error))
        return error->status;
    *info = *(const int *)solver->window;
    return STATUS_OK;
}

static enum status run(const struct solver_problem *problem, enum solver_routine routine, int *info)
{
    struct cusolver *solver = problem->context;
    struct error *error = problem->error;
    if (prepare_handle(solver, problem) != STATUS_OK)
        return error->status;
    solver->is_computing = true;

    int elements = 0;
    struct solver_arguments arguments = {{
        ['h'] = (intptr_t)solver->handle,
        ['m'] = problem->m,
        ['n'] = problem->n,
        ['r'] = problem->r,
        ['k'] = problem->k,
        ['a'] = (intptr_t)problem->a,
        ['b'] = (intptr_t)problem->b,
        ['v'] = (intptr_t)problem->vector,
        ['S'] = (intptr_t)&elements,
        ['u'] = 0,                             /* CUBLAS_FILL_MODE_LOWER */
        ['t'] = problem->options.trans,        /* CUBLAS_OP_N, _T or _C */
        ['j'] = !problem->options.values_only, /* CUSOLVER_EIG_MODE_VECTOR */
        ['i'] = (intptr_t)solver->info,
    }};
    char name[32], sizer[48];
    snprintf(name, sizeof name, "cusolverDn%c%s", solver_type_letter("SDCZ", problem->dtype),
             solver_routine_name(routine, problem->dtype));
    snprintf(sizer, sizeof sizer, "%s_bufferSize", name);
    if (signatures[routine].sizing && call(problem, sizer, signatures[routine].sizing, &arguments))
        return error->status;
    if (elements < 0)
        return error_set(error, STATUS_TOO_LARGE, "a", "a is too large for %s", name);

    void *work = NULL;
    const size_t bytes = (size_t)array_bytes(problem->dtype, max_i64(elements, 1));
    if (check_cuda(cudaMemsetAsync(solver->info, 0, sizeof *solver->info, solver->stream), error) ||
        check_cuda(cudaMallocAsync(&work, bytes, solver->stream), error))
        return error->status;
    arguments.of['w'] = (intptr_t)work;
    arguments.of['W'] = elements;
    const enum status status = call(problem, name, signatures[routine].call, &arguments);
    cudaFreeAsync(work, solver->stream);
    /* After a failure too, as kernels may have been queued on the task's memory. */
    const cudaError_t failure = fetch(solver, solver->info, sizeof *info);
    *info = *(const int *)solver->window;
    return status ? status : check_cuda(failure, error);
}

static void solve(void *subject)
{
    static const struct solver_methods methods = {"cusolver", run, screen, read_device};
    struct cusolver *solver = subject;
    struct step *step = &solver->task->steps[solver->task->steps_done];
    if (check_cuda(prepare_device(solver), &solver->error) == STATUS_OK)
        solver_run(&methods, solver, solver->library, step,
                   buffer_storage(step->operation.tensors[ROLE_D].buffer), &solver->error);
    solver->is_computing = false;
    solver->has_ended = true;
}

struct cusolver *cusolver_new(int ordinal, const struct device *device, const char *library)
{
    /* Those of CUDA 12 and 13. The driver is sure to run the one of this build's toolkit. */
    static const char *const usual[] = {"libcusolver.so.11", "libcusolver.so.12"};
    const bool is_13 = CUDART_VERSION >= 13000;
    library = solver_find_library(library ? (const char *[]){library, NULL}
                                          : (const char *[]){usual[is_13], usual[!is_13], NULL});
    struct cusolver *solver = library ? calloc(1, sizeof *solver) : NULL;
    if (!solver)
        return NULL;
    solver->ordinal = ordinal;
    solver->device = device;
    solver->library = library;
    solver->thread = housekeeper_new();
    if (solver->thread)
        return solver;
    free(solver);
    return NULL;
}

bool cusolver_offer(struct cusolver *solver, struct task *task)
{
    if (solver->task)
        return false;
    solver->task = task;
    solver->has_ended = false;
    solver->error.status = STATUS_OK;
    housekeeper_post(solver->thread, &solver->chore, solve, solver);
    return true;
}

const struct task *cusolver_user(const struct cusolver *solver)
{
    return solver && solver->is_computing ? solver->task : NULL;
}

bool cusolver_collect(struct cusolver *solver)
{
    if (!solver->has_ended)
        return false;
    if (solver->error.status == STATUS_OK)
        solver->task->steps_done++;
    else
        solver->task->error = solver->error;
    solver->task = NULL;
    return true;
}

void cusolver_free(struct cusolver *solver)
{
    if (!solver)
        return;
    housekeeper_free(solver->thread);
    if (solver->destroy)
        solver->destroy(solver->handle);
    if (solver->stream) {
        cudaFreeHost(solver->window);
        cudaFree(solver->info);
        cudaStreamDestroy(solver->stream);
    }
    free(solver);
}
