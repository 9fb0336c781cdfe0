#include "engine/model/lapack.h"

#include <inttypes.h>

enum {
    KEY_ROUTINE = ROLE_D,
    KEY_UPLO,
    KEY_TRANS,
    KEY_VALUES_ONLY
};

enum {
    B = 1 << ROLE_B,
    VECTOR = 1 << ROLE_C,
    UPLO = 1 << KEY_UPLO,
    TRANS = 1 << KEY_TRANS,
    VALUES_ONLY = 1 << KEY_VALUES_ONLY
};

const struct routine_traits routines[ROUTINE_COUNT] = {
    [ROUTINE_GETRF] = {0, VECTOR_PIVOTS, .gives_a = true},
    [ROUTINE_GETRS] = {B | VECTOR | TRANS, VECTOR_PIVOTS, .is_square = true},
    [ROUTINE_POTRF] = {UPLO, .is_square = true, .gives_a = true},
    [ROUTINE_POTRS] = {B | UPLO, .is_square = true},
    [ROUTINE_GEQRF] = {0, VECTOR_TAU, .gives_a = true},
    [ROUTINE_ORGQR] = {VECTOR, VECTOR_TAU, .gives_a = true},
    [ROUTINE_SYEVD] = {UPLO | VALUES_ONLY, VECTOR_EIGENVALUES, .is_square = true, .gives_a = true},
    [ROUTINE_GESV] = {B, VECTOR_PIVOTS, true, true, ROUTINE_GETRF, ROUTINE_GETRS},
    [ROUTINE_POSV] = {B | UPLO, VECTOR_NONE, true, true, ROUTINE_POTRF, ROUTINE_POTRS},
};

const char *const routine_names[ROUTINE_COUNT + 1] = {
    [ROUTINE_GETRF] = "getrf", [ROUTINE_GETRS] = "getrs", [ROUTINE_POTRF] = "potrf",
    [ROUTINE_POTRS] = "potrs", [ROUTINE_GEQRF] = "geqrf", [ROUTINE_ORGQR] = "orgqr",
    [ROUTINE_SYEVD] = "syevd", [ROUTINE_GESV] = "gesv",   [ROUTINE_POSV] = "posv",
};

static const char *const uplo_names[] = {"lower", "upper", NULL};
static const char *const trans_names[] = {"none", "transpose", "conjugate", NULL};

#define AT(member) offsetof(struct parameters, lapack.member)

const struct field lapack_keys[OPERATION_KEYS] = {
    [ROLE_A] = {"a", .type = FIELD_TENSOR, .required = true},
    [ROLE_B] = {"b", .type = FIELD_TENSOR},
    [ROLE_C] = {"vector", .type = FIELD_TENSOR},
    [KEY_ROUTINE] = {"routine", AT(routine), routine_names, FIELD_CHOICE, .required = true},
    [KEY_UPLO] = {"uplo", AT(upper), uplo_names, .type = FIELD_CHOICE},
    [KEY_TRANS] = {"trans", AT(trans), trans_names, .type = FIELD_CHOICE},
    [KEY_VALUES_ONLY] = {"values_only", AT(values_only), .type = FIELD_BOOL},
};

enum status lapack_complete(struct parameters *parameters, uint64_t given, struct error *error)
{
    const enum solver_routine routine = parameters->lapack.routine;
    const uint64_t taken = routines[routine].keys | 1 << ROLE_A | 1 << KEY_ROUTINE;
    const uint64_t wrong = (given & ~taken) | (taken & (B | VECTOR) & ~given);
    if (!wrong)
        return STATUS_OK;
    const int index = __builtin_ctzll(wrong);
    const char *key = lapack_keys[index].key;
    return error_set(error, STATUS_INVALID, key, "%s %s %s", routine_names[routine],
                     given >> index & 1 ? "takes no" : "needs", key);
}

static enum status check_a(const struct view *a, enum solver_routine routine, struct error *error)
{
    if (dtype_part(a->dtype) != DTYPE_F32 && dtype_part(a->dtype) != DTYPE_F64)
        return error_set(error, STATUS_INVALID, "a.dtype",
                         "a is %s, but must be f32, f64, c64 or c128", dtype_name(a->dtype));
    const char *needed = NULL;
    if (a->rank != 2)
        needed = "a matrix";
    else if (routines[routine].is_square && a->shape[0] != a->shape[1])
        needed = "a square matrix";
    else if (routine == ROUTINE_ORGQR && a->shape[0] < a->shape[1])
        needed = "no more columns than rows";
    return needed ? error_set(error, STATUS_INVALID, "a.shape", "a is %s, but %s needs %s",
                              SHAPE_TEXT(a), routine_names[routine], needed)
                  : STATUS_OK;
}

static enum status check_b(const struct view *b, const struct view *a, struct error *error)
{
    if (b->dtype != a->dtype)
        return error_set(error, STATUS_INVALID, "b.dtype", "b is %s, but a is %s",
                         dtype_name(b->dtype), dtype_name(a->dtype));
    if (b->rank != 2 || b->shape[0] != a->shape[0])
        return error_set(error, STATUS_INVALID, "b.shape",
                         "b is %s, but must be a matrix with the %" PRId64 " rows of a",
                         SHAPE_TEXT(b), a->shape[0]);
    return STATUS_OK;
}

static enum status check_vector(const struct view *given, const struct view *whole,
                                bool may_be_shorter, struct error *error)
{
    if (given->dtype != whole->dtype)
        return error_set(error, STATUS_INVALID, "vector.dtype", "vector is %s, but must be %s",
                         dtype_name(given->dtype), dtype_name(whole->dtype));
    const int64_t length = given->shape[0], most = whole->shape[0];
    if (given->rank != 1 || length > most || (length < most && !may_be_shorter))
        return error_set(error, STATUS_INVALID, "vector.shape",
                         "vector is %s, but must have one axis of %s%" PRId64, SHAPE_TEXT(given),
                         may_be_shorter ? "at most " : "", most);
    return STATUS_OK;
}

/* The shape's m, n and k are those of a product that takes about as long. */
enum status lapack_infer(const struct operation *operation, struct shape *shape,
                         struct error *error)
{
    const struct lapack_options *options = &operation->parameters.lapack;
    const struct routine_traits *traits = &routines[options->routine];
    const struct view *a = &operation->tensors[ROLE_A].view, *b = &operation->tensors[ROLE_B].view;
    if (check_a(a, options->routine, error) || (traits->keys & B && check_b(b, a, error)))
        return error->status;
    const int64_t m = a->shape[0], k = min_i64(m, a->shape[1]);
    const int64_t n =
        saturating_add(traits->gives_a ? a->shape[1] : 0, traits->keys & B ? b->shape[1] : 0);
    *shape = (struct shape){.batch = {1, 1}, .m = m, .n = n, .k = k};
    shape->result = (struct view){a->dtype, 2, {m, options->values_only ? 0 : n}, {n, 1}};

    const enum dtype dtypes[] = {[VECTOR_PIVOTS] = DTYPE_I32,
                                 [VECTOR_TAU] = a->dtype,
                                 [VECTOR_EIGENVALUES] = dtype_part(a->dtype)};
    const struct view vector = {dtypes[traits->vector], 1, {k}, {1}};
    if (traits->keys & VECTOR)
        return check_vector(&operation->tensors[ROLE_C].view, &vector, traits->vector == VECTOR_TAU,
                            error);
    shape->extras[0] = vector;
    return STATUS_OK;
}
