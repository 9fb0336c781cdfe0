#include "engine/runtime/solver.h"

#include <dlfcn.h>
#include <stdio.h>

#define MOST_ARGUMENTS 15

/* With RTLD_NOLOAD, only a file that cannot be found or used leaves an error. */
const char *solver_find_library(const char *const *names)
{
    for (; *names; names++) {
        dlerror();
        if (dlopen(*names, RTLD_LAZY | RTLD_NOLOAD) || !dlerror())
            break;
    }
    return *names;
}

const char *solver_routine_name(enum solver_routine routine, enum dtype dtype)
{
    if (routine == ROUTINE_ORGQR && dtype_is_complex(dtype))
        return "ungqr";
    return routine == ROUTINE_SYEVD && dtype_is_complex(dtype) ? "heevd" : routine_names[routine];
}

/* Every argument is an integer or a pointer. On x86-64 and AArch64 each of those has a register or
 * a word of the stack to itself, and a function ignores any that follow its own. */
enum status solver_call(const struct solver_problem *problem, const char *name, const char *letters,
                        const struct solver_arguments *arguments, int *result)
{
#define FIVE_WORDS intptr_t, intptr_t, intptr_t, intptr_t, intptr_t
    int (*function)(FIVE_WORDS, FIVE_WORDS, FIVE_WORDS) = dlsym(problem->library, name);
    if (!function)
        return error_set(problem->error, STATUS_UNSUPPORTED, "routine",
                         "the daemon's library has no %s", name);
    intptr_t w[MOST_ARGUMENTS] = {0};
    for (int i = 0; letters[i]; i++)
        w[i] = arguments->of[(int)letters[i]];
    *result = function(w[0], w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9], w[10], w[11],
                       w[12], w[13], w[14]);
    return STATUS_OK;
}

static const void *read_bytes(const struct solver_methods *methods,
                              const struct solver_problem *problem, const char *address,
                              int64_t bytes)
{
    return methods->read ? methods->read(problem, address, bytes) : address;
}

/* A library swaps the rows that they name without a check. */
static enum status check_pivots(const struct solver_methods *methods,
                                const struct solver_problem *problem, enum status blame)
{
    const int32_t *pivots =
        read_bytes(methods, problem, problem->vector, array_bytes(DTYPE_I32, problem->k));
    if (!pivots)
        return problem->error->status;
    for (int i = 0; i < problem->k; i++) {
        if (pivots[i] < 1 || pivots[i] > problem->m)
            return error_set(problem->error, blame, "vector",
                             "pivot %d is %d, but must be from 1 to %d", i + 1, pivots[i],
                             problem->m);
    }
    return STATUS_OK;
}

static enum status run_one(const struct solver_methods *methods,
                           const struct solver_problem *problem, enum solver_routine routine,
                           int *info)
{
    if ((routine == ROUTINE_GETRS && check_pivots(methods, problem, STATUS_INVALID)) ||
        (routine == ROUTINE_SYEVD && methods->screen(problem, info)))
        return problem->error->status;
    if (*info > 0 || (!routines[routine].gives_a && problem->r == 0))
        return STATUS_OK;
    if (methods->run(problem, routine, info) != STATUS_OK)
        return problem->error->status;
    if (*info < 0)
        return error_set(problem->error, STATUS_INTERNAL, NULL, "%s refused argument %d of %s",
                         methods->name, -*info, routine_names[routine]);
    return routine == ROUTINE_GETRF ? check_pivots(methods, problem, STATUS_INTERNAL) : STATUS_OK;
}

enum status solver_run(const struct solver_methods *methods, void *context, const char *library,
                       struct step *step, char *storage, struct error *error)
{
    const struct tensor *a = &step->operation.tensors[ROLE_A];
    const struct tensor *b = &step->operation.tensors[ROLE_B];
    const struct tensor *vector = &step->operation.tensors[ROLE_C];
    const struct solver_problem problem = {.options = step->operation.parameters.lapack,
                                           .dtype = a->view.dtype,
                                           .m = (int)a->view.shape[0],
                                           .n = (int)a->view.shape[1],
                                           .r = (int)b->view.shape[1],
                                           .k = (int)vector->view.shape[0],
                                           .a = storage + a->offset,
                                           .b = storage + b->offset,
                                           .vector = storage + vector->offset,
                                           .library = dlopen(library, RTLD_NOW | RTLD_NODELETE),
                                           .context = context,
                                           .error = error};
    if (!problem.library)
        return error_set(error, STATUS_UNSUPPORTED, "op", "cannot load %s: %s", methods->name,
                         dlerror());
    const enum solver_routine routine = problem.options.routine;
    snprintf(step->kernel, sizeof step->kernel, "%s_%c%s", methods->name,
             solver_type_letter("sdcz", problem.dtype),
             solver_routine_name(routine, problem.dtype));
    const bool is_two = routine >= ROUTINE_GESV;
    enum status status =
        run_one(methods, &problem, is_two ? routines[routine].first : routine, &step->info);
    if (!status && is_two)
        status = run_one(methods, &problem, routines[routine].second, &step->info);
    dlclose(problem.library);
    return status;
}
