/* gemmd_lapack against a real daemon. */
#include <stdlib.h>
#include <string.h>

#include "engine/base/arith.h"
#include "tests/lib/daemon.h"

/* By columns: A, then B. All the arithmetic is exact. */
static const double system_of_two[3][2] = {{1, 2}, {4, 4}, {9, 10}};

static void need_library(void)
{
    const struct gemmd_tensor a = gemmd_matrix(GEMMD_F64, 0, 0, NULL);
    const struct gemmd_output d = gemmd_output_matrix(GEMMD_F64, 0, 0, NULL);
    if (gemmd_lapack(test_client, "getrf", &a, &d, NULL, &(int32_t){0}, NULL) == GEMMD_EUNSUPPORTED)
        skip();
}

static struct gemmd_tensor columns(int64_t count, const double *data)
{
    struct gemmd_tensor tensor = gemmd_matrix(GEMMD_F64, 2, count, data);
    tensor.layout = GEMMD_LAYOUT_COL;
    return tensor;
}

static struct gemmd_output into_columns(int64_t count, double *data)
{
    struct gemmd_output output = gemmd_output_matrix(GEMMD_F64, 2, count, data);
    output.layout = GEMMD_LAYOUT_COL;
    return output;
}

/* Returns whether the result went to a region. */
static bool solve_in_place(double *memory)
{
    memcpy(memory, system_of_two, sizeof system_of_two);
    int32_t pivots[2], info = -1;
    const struct gemmd_tensor a = columns(2, memory), b = columns(1, memory + 4);
    const struct gemmd_output d = into_columns(3, memory);
    const struct gemmd_output pivots_out = {sizeof pivots_out, GEMMD_I32, 1, .shape = {2},
                                            .data = pivots};
    struct gemmd_lapack_options options = {sizeof options, .b = &b, .vector_out = &pivots_out};
    struct gemmd_value *reply;
    assert_ok(test_client, gemmd_lapack(test_client, "gesv", &a, &d, &options, &info, &reply));
    const bool shared = gemmd_value_kind(reply, "d.region") == GEMMD_KIND_INT;
    gemmd_value_free(reply);
    assert_int_equal(info, 0);
    assert_memory_equal(memory, ((double[]){2, 0.5, 4, 2, 1, 2}), sizeof system_of_two);
    assert_memory_equal(pivots, ((int32_t[]){2, 2}), sizeof pivots);

    const struct gemmd_tensor vector = {sizeof vector, GEMMD_I32, 1, .shape = {2}, .data = pivots};
    const struct gemmd_output x = into_columns(1, memory + 4);
    options = (struct gemmd_lapack_options){sizeof options, GEMMD_LAPACK_TRANSPOSE, &b,
                                            .vector = &vector};
    assert_ok(test_client, gemmd_lapack(test_client, "getrs", &a, &x, &options, &info, NULL));
    assert_true(memory[4] == 0 && memory[5] == 0.5);
    return shared;
}

static void solves_in_any_memory(void **state)
{
    (void)state;
    need_library();
    void *shared;
    assert_ok(test_client, gemmd_buffer_alloc(test_client, sizeof system_of_two, &shared));
    assert_true(solve_in_place(shared));
    assert_false(solve_in_place((double[6]){0}));
    assert_ok(test_client, gemmd_buffer_free(test_client, shared));
}

static void flags_and_info(void **state)
{
    (void)state;
    need_library();
    double result[4];
    int32_t info = -1;
    const struct gemmd_tensor a = columns(2, (double[]){1, 0, 4, 4});
    struct gemmd_output d = into_columns(2, result);
    struct gemmd_lapack_options options = GEMMD_INIT(gemmd_lapack_options);
    assert_ok(test_client, gemmd_lapack(test_client, "potrf", &a, &d, NULL, &info, NULL));
    assert_int_equal(info, 0);
    options.flags = GEMMD_LAPACK_UPPER;
    assert_ok(test_client, gemmd_lapack(test_client, "potrf", &a, &d, &options, &info, NULL));
    assert_int_equal(info, 2);

    struct gemmd_output values = {sizeof values, GEMMD_F64, 1, .shape = {2}, .data = result};
    options.flags = GEMMD_LAPACK_VALUES_ONLY;
    options.vector_out = &values;
    d = into_columns(0, NULL);
    assert_ok(test_client, gemmd_lapack(test_client, "syevd", &a, &d, &options, &info, NULL));
    assert_float_equal(result[1], 4, 1e-6);

    values.shape[0] = 1;
    assert_refused(test_client, gemmd_lapack(test_client, "syevd", &a, &d, &options, &info, NULL),
                   GEMMD_EINVALID, "vector.shape");
    values.dtype = GEMMD_F32;
    assert_refused(test_client, gemmd_lapack(test_client, "syevd", &a, &d, &options, &info, NULL),
                   GEMMD_EINVALID, "vector");
    options.flags = 2 * GEMMD_LAPACK_VALUES_ONLY;
    assert_refused(test_client, gemmd_lapack(test_client, "syevd", &a, &d, &options, &info, NULL),
                   GEMMD_EUNSUPPORTED, "options");
    assert_refused(test_client, gemmd_lapack(test_client, NULL, &a, &d, NULL, &info, NULL),
                   GEMMD_EINVALID, "routine");
    assert_refused(test_client, gemmd_lapack(test_client, "getrf", &a, &d, NULL, NULL, NULL),
                   GEMMD_EINVALID, "info");
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(solves_in_any_memory),
                                       cmocka_unit_test(flags_and_info)};
    return daemon_run_tests(tests, COUNT_OF(tests), NULL);
}
