#include "engine/cpu/lapack.h"

#include <stdio.h>
#include <stdlib.h>

#include "engine/cpu/gemm/storage.h"

/* Workspace has room for blocks of this many columns, and for their triangular factor. */
#define BLOCK 64
#define SPARE_ELEMENTS (2L * BLOCK * BLOCK)

/* In the letters of `run`, for real types and where complex ones differ. */
static const char *const signatures[ROUTINE_GESV][2] = {
    [ROUTINE_GETRF] = {"mnamvi"},
    [ROUTINE_GETRS] = {"tnramvbmi1"},
    [ROUTINE_POTRF] = {"unami1"},
    [ROUTINE_POTRS] = {"unrambmi1"},
    [ROUTINE_GEQRF] = {"mnamvwWi"},
    [ROUTINE_ORGQR] = {"mnkamvwWi"},
    [ROUTINE_SYEVD] = {"junamvwWyYi11", "junamvwWxXyYi11"},
};

/* LAPACK reports a bad argument here, and its own version stops the process. The daemon exports
 * this one, after which the routine returns with a negative info. */
__attribute__((visibility("default"))) void xerbla_(const char *name, const int *position,
                                                    size_t name_bytes);
void xerbla_(const char *name, const int *position, size_t name_bytes)
{
    (void)name;
    (void)position;
    (void)name_bytes;
}

/* Elements of the matrix's type, then real numbers, then integers. */
struct workspace {
    int64_t elements, reals, integers;
};

/* What LAPACK demands, and enough for its blocked code. Unlike a query's answer it is known before
 * the library is loaded, so it can be counted. */
static struct workspace workspace_of(const struct lapack_options *options, enum dtype dtype,
                                     int64_t m, int64_t n)
{
    if (routines[options->routine].vector == VECTOR_TAU)
        return (struct workspace){.elements = n * min_i64(m, BLOCK) + SPARE_ELEMENTS};
    if (options->routine != ROUTINE_SYEVD)
        return (struct workspace){0};
    const int64_t square = options->values_only ? 0 : n * n;
    const int64_t blocks = (BLOCK + 6) * n + SPARE_ELEMENTS;
    return dtype_is_complex(dtype)
               ? (struct workspace){square + blocks, 2 * square + 5 * n + 1, 5 * n + 3}
               : (struct workspace){2 * square + blocks, 0, 5 * n + 3};
}

static int64_t workspace_bytes(struct workspace sizes, enum dtype dtype)
{
    return array_bytes(dtype, sizes.elements) + array_bytes(dtype_part(dtype), sizes.reals) +
           array_bytes(DTYPE_I32, sizes.integers);
}

int64_t cpu_lapack_bytes(const struct operation *operation)
{
    const struct view *a = &operation->tensors[ROLE_A].view;
    if (view_elements(a) == 0)
        return 0;
    return workspace_bytes(
        workspace_of(&operation->parameters.lapack, a->dtype, a->shape[0], a->shape[1]), a->dtype);
}

static enum status run(const struct solver_problem *problem, enum solver_routine routine, int *info)
{
    const enum dtype dtype = problem->dtype;
    const struct workspace sizes = workspace_of(&problem->options, dtype, problem->m, problem->n);
    char *work = storage_new(workspace_bytes(sizes, dtype));
    if (!work)
        return error_set(problem->error, STATUS_NO_MEMORY, NULL, "out of memory for a workspace");
    char *reals = work + array_bytes(dtype, sizes.elements);
    const int counts[] = {(int)sizes.elements, (int)sizes.reals, (int)sizes.integers};
    const struct solver_arguments arguments = {{
        ['m'] = (intptr_t)&problem->m,
        ['n'] = (intptr_t)&problem->n,
        ['r'] = (intptr_t)&problem->r,
        ['k'] = (intptr_t)&problem->k,
        ['a'] = (intptr_t)problem->a,
        ['b'] = (intptr_t)problem->b,
        ['v'] = (intptr_t)problem->vector,
        ['w'] = (intptr_t)work,
        ['W'] = (intptr_t)&counts[0],
        ['x'] = (intptr_t)reals,
        ['X'] = (intptr_t)&counts[1],
        ['y'] = (intptr_t)(reals + array_bytes(dtype_part(dtype), sizes.reals)),
        ['Y'] = (intptr_t)&counts[2],
        ['u'] = (intptr_t) "L",
        ['t'] = (intptr_t) & "NTC"[problem->options.trans],
        ['j'] = (intptr_t) & "VN"[problem->options.values_only],
        ['i'] = (intptr_t)info,
        ['1'] = 1, /* Fortran passes each string's length last */
    }};
    char name[16];
    snprintf(name, sizeof name, "%c%s_", solver_type_letter("sdcz", dtype),
             solver_routine_name(routine, dtype));
    const char *const *letters = signatures[routine];
    const enum status status = solver_call(
        problem, name, letters[dtype_is_complex(dtype) && letters[1]], &arguments, &(int){0});
    free(work);
    return status;
}

static enum status screen(const struct solver_problem *problem, int *info)
{
    const int64_t n = problem->n;
    for (int64_t col = 0; col < n; col++) {
        for (int64_t row = col; row < n; row++) {
            const struct scalar x = element_get(problem->dtype, problem->a, col * n + row);
            *info |= !isfinite(x.re) || !isfinite(x.im);
        }
    }
    return STATUS_OK;
}

const struct solver_methods cpu_lapack = {"lapack", run, .screen = screen};
