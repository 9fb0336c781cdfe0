/* What both back ends do to run a step of OPERATION_LAPACK in a library that they load. Such a step
 * works in place, on the lower triangle where it has the choice: A, B and the vector, which is
 * always ROLE_C, are packed by columns within D, a device buffer. Any thread may make any call. */
#ifndef ENGINE_RUNTIME_SOLVER_H
#define ENGINE_RUNTIME_SOLVER_H

#include "engine/model/lapack.h"
#include "engine/runtime/task.h"

/* Holds the pivots of any matrix. */
#define SOLVER_READ_BYTES (4 << 20)

/* The first of NAMES, which end with NULL, that the loader finds; NULL if none. Loads nothing. */
const char *solver_find_library(const char *const *names);

/* A step as a library sees it. A has M rows and N columns, B has R columns, and the vector K
 * elements. */
struct solver_problem {
    struct lapack_options options;
    enum dtype dtype;
    int m, n, r, k;
    char *a, *b, *vector;
    void *library; /* from dlopen */
    void *context; /* the back end's */
    struct error *error;
};

struct solver_methods {
    const char *name;
    /* Run ROUTINE, which is not two, and set INFO. */
    enum status (*run)(const struct solver_problem *problem, enum solver_routine routine,
                       int *info);
    /* Set INFO unless A's lower triangle is finite. Nothing promises that an iteration ends on NaN.
     */
    enum status (*screen)(const struct solver_problem *problem, int *info);
    /* Optional: at most SOLVER_READ_BYTES of the device's, until the next call. NULL on failure. */
    const void *(*read)(const struct solver_problem *problem, const char *address, int64_t bytes);
};

/* Run STEP, whose D is at STORAGE, and set its info and kernel. Loads LIBRARY for good. */
enum status solver_run(const struct solver_methods *methods, void *context, const char *library,
                       struct step *step, char *storage, struct error *error);

/* A function's arguments, each under a letter. */
struct solver_arguments {
    intptr_t of['z' + 1];
};

/* Call the library's function NAME with the ARGUMENTS that LETTERS list, and set its RESULT. */
enum status solver_call(const struct solver_problem *problem, const char *name, const char *letters,
                        const struct solver_arguments *arguments, int *result);

/* The one of four TYPE_LETTERS, such as "sdcz", that stands for DTYPE. */
static inline char solver_type_letter(const char type_letters[4], enum dtype dtype)
{
    return type_letters[2 * dtype_is_complex(dtype) + (dtype_part(dtype) == DTYPE_F64)];
}

/* ROUTINE's name in DTYPE, after that letter. */
const char *solver_routine_name(enum solver_routine routine, enum dtype dtype);

#endif
