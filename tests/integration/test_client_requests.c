/* libgemmd's requests against a daemon on each back end. Its messages are kept small. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "tests/lib/daemon.h"

#define MAX_MESSAGE (512 * 1024)

static const float square[] = {1, 2, 3, 4};

static void assert_resident(struct gemmd_tensor tensor, int64_t rows, int64_t columns,
                            const float *expected)
{
    float *values = allocate(rows * columns, sizeof *values);
    const struct gemmd_output output = gemmd_output_matrix(GEMMD_F32, rows, columns, values);
    assert_ok(test_client, gemmd_get(test_client, &tensor, &output));
    assert_memory_equal(values, expected, (size_t)(rows * columns) * sizeof *values);
    free(values);
}

static void assert_square_product(const struct gemmd_gemm_options *options, const float expected[4])
{
    float d[] = {NAN, NAN, NAN, NAN};
    const struct gemmd_tensor a = gemmd_matrix(GEMMD_F32, 2, 2, square);
    const struct gemmd_output output = gemmd_output_matrix(GEMMD_F32, 2, 2, d);
    assert_ok(test_client, gemmd_gemm(test_client, &a, &a, &output, options, NULL));
    assert_memory_equal(d, expected, sizeof d);
}

static void hello_is_read_by_key(void **state)
{
    (void)state;
    struct gemmd_value *hello;
    assert_ok(test_client, gemmd_hello(test_client, &hello));
    assert_string_equal(gemmd_value_text(hello, "backend", ""), test_daemon.backend);
    assert_string_equal(gemmd_value_text(hello, "version", ""), gemmd_version());
    assert_int_equal(gemmd_value_int(hello, "limits.max_message", 0), MAX_MESSAGE);
    assert_int_equal(gemmd_value_kind(hello, "devices.0.name"), GEMMD_KIND_TEXT);
    assert_int_equal(gemmd_value_kind(hello, "devices.9.name"), GEMMD_KIND_NONE);
    assert_int_equal(gemmd_value_int(hello, "backend", -7), -7);
    assert_true(gemmd_value_real(hello, "protocol", 0) == 1);
    const size_t count = gemmd_value_count(hello, "limits");
    assert_true(count > 1);
    for (size_t i = 0; i < count; i++) {
        char path[64];
        (void)snprintf(path, sizeof path, "limits.%s", gemmd_value_key(hello, "limits", i));
        assert_int_equal(gemmd_value_int(hello, path, -1),
                         gemmd_value_int(gemmd_value_at(hello, "limits", i), NULL, -2));
    }
    assert_null(gemmd_value_at(hello, "limits", count));
    assert_null(gemmd_value_key(hello, "devices", 0));
    gemmd_value_free(hello);
}

static void defaults_of_alpha_and_beta(void **state)
{
    (void)state;
    const int64_t gemms = read_counter(test_client, "gemms");
    const struct gemmd_tensor c = gemmd_matrix(GEMMD_F32, 2, 2, square);
    struct gemmd_gemm_options options = GEMMD_INIT(gemmd_gemm_options);
    assert_square_product(NULL, (float[]){7, 10, 15, 22});
    assert_square_product(&options, (float[]){7, 10, 15, 22});
    options.c = &c;
    assert_square_product(&options, (float[]){8, 12, 18, 26});
    options.alpha = &(double){0};
    assert_square_product(&options, square);
    assert_int_equal(read_counter(test_client, "gemms"), gemms + 4);
}

static void gaussian_has_its_mean_and_deviation(void **state)
{
    (void)state;
    static float values[10000];
    const struct gemmd_random random = {sizeof random, GEMMD_DIST_GAUSSIAN, UINT64_MAX,
                                        .parameters = (double[]){5, 2}};
    struct gemmd_tensor tensor = gemmd_matrix(GEMMD_F32, 100, 100, NULL);
    tensor.random = &random;
    const struct gemmd_output output = gemmd_output_matrix(GEMMD_F32, 100, 100, values);
    assert_ok(test_client, gemmd_get(test_client, &tensor, &output));
    double sum = 0;
    double squares = 0;
    for (size_t i = 0; i < COUNT_OF(values); i++) {
        sum += values[i];
        squares += (values[i] - 5) * (values[i] - 5);
    }
    assert_true(fabs(sum / 10000 - 5) < 0.1 && fabs(sqrt(squares / 10000) - 2) < 0.1);
}

static void put_list_get_free(void **state)
{
    (void)state;
    const struct gemmd_tensor tensor = gemmd_matrix(GEMMD_F32, 2, 2, square);
    assert_ok(test_client, gemmd_put(test_client, "w", &tensor));
    struct gemmd_value *list;
    assert_ok(test_client, gemmd_list(test_client, &list));
    assert_int_equal(gemmd_value_count(list, "tensors"), 1);
    assert_string_equal(gemmd_value_text(list, "tensors.0.name", ""), "w");
    assert_string_equal(gemmd_value_text(list, "tensors.0.dtype", ""), "f32");
    assert_int_equal(gemmd_value_int(list, "tensors.0.shape.1", 0), 2);

    struct gemmd_tensor part = gemmd_resident("w");
    part.rows = (int64_t[]){1, 2};
    assert_resident(part, 1, 2, square + 2);
    part.rows = NULL;
    part.flags = GEMMD_TRANSPOSE;
    assert_resident(part, 2, 2, (float[]){1, 3, 2, 4});
    const struct gemmd_tensor row = gemmd_matrix(GEMMD_F32, 1, 2, square);
    assert_ok(test_client, gemmd_put_rows(test_client, "w", 1, &row));
    assert_resident(gemmd_resident("w"), 2, 2, (float[]){1, 2, 1, 2});

    assert_ok(test_client, gemmd_free(test_client, gemmd_value_text(list, "tensors.0.name", "")));
    assert_refused(test_client, gemmd_free(test_client, "w"), GEMMD_ENOT_FOUND, "name");
    gemmd_value_free(list);
}

static void put_larger_than_a_message(void **state)
{
    (void)state;
    enum {
        ROWS = 1001,
        COLUMNS = 500
    };
    float *values = counting_floats(ROWS * COLUMNS);
    struct gemmd_tensor tensor = gemmd_matrix(GEMMD_F32, ROWS, COLUMNS, values);
    struct gemmd_call *call;
    assert_code(test_client, gemmd_submit_put(test_client, "big", &tensor, &call),
                GEMMD_ETOO_LARGE);
    assert_null(call);
    assert_ok(test_client, gemmd_put(test_client, "big", &tensor));
    assert_string_equal(gemmd_error_message(test_client), "");
    assert_resident(gemmd_resident("big"), ROWS, COLUMNS, values);

    /* Rows past the end are refused before any is written. */
    assert_code(test_client, gemmd_put_rows(test_client, "big", 1, &tensor), GEMMD_EINVALID);
    assert_resident(gemmd_resident("big"), ROWS, COLUMNS, values);
    tensor.shape[0] = ROWS - 1;
    assert_ok(test_client, gemmd_put_rows(test_client, "big", 1, &tensor));
    struct gemmd_tensor moved = gemmd_resident("big");
    moved.rows = (int64_t[]){1, ROWS};
    assert_resident(moved, ROWS - 1, COLUMNS, values);

    tensor.flags = GEMMD_TRANSPOSE;
    assert_ok(test_client, gemmd_put(test_client, "big", &tensor));
    struct gemmd_tensor back = gemmd_resident("big");
    back.flags = GEMMD_TRANSPOSE;
    assert_resident(back, ROWS - 1, COLUMNS, values);

    struct gemmd_value *reply;
    const struct gemmd_tensor first = gemmd_matrix(GEMMD_F32, 1, COLUMNS, values);
    const struct gemmd_tensor rest = gemmd_matrix(GEMMD_F32, ROWS - 1, COLUMNS, values + COLUMNS);
    assert_ok(test_client, gemmd_submit_append(test_client, "grown", &first, &call));
    assert_ok(test_client, gemmd_append(test_client, "grown", &rest, &reply));
    assert_ok(test_client, gemmd_wait(test_client, call, NULL));
    assert_int_equal(gemmd_value_int(reply, "tensor.shape.0", 0), ROWS);
    gemmd_value_free(reply);
    assert_resident(gemmd_resident("grown"), ROWS, COLUMNS, values);
    assert_ok(test_client, gemmd_free(test_client, "grown"));

    tensor = gemmd_matrix(GEMMD_F32, 2, MAX_MESSAGE / 4, values);
    assert_refused(test_client, gemmd_put(test_client, "big", &tensor), GEMMD_ETOO_LARGE,
                   "tensor.shape");
    assert_resident(back, ROWS - 1, COLUMNS, values);
    assert_ok(test_client, gemmd_free(test_client, "big"));
    free(values);
}

static void puts_around_the_limit(void **state)
{
    (void)state;
    char name[256] = {0};
    memset(name, 'n', sizeof name - 1);
    float *values = counting_floats(MAX_MESSAGE / 4);
    for (int64_t rows = MAX_MESSAGE / 4 - 90; rows <= MAX_MESSAGE / 4 - 70; rows++) {
        const struct gemmd_tensor tensor = gemmd_matrix(GEMMD_F32, rows, 1, values);
        assert_ok(test_client, gemmd_put(test_client, name, &tensor));
        assert_resident(gemmd_resident(name), rows, 1, values);
    }
    assert_ok(test_client, gemmd_free(test_client, name));
    free(values);
}

static void pipelined_requests_see_each_other(void **state)
{
    (void)state;
    enum {
        STEPS = 50
    };
    struct gemmd_call *calls[STEPS + 3];
    float d[4] = {0};
    const struct gemmd_tensor a = gemmd_matrix(GEMMD_F32, 2, 2, square);
    const struct gemmd_tensor c = gemmd_resident("c");
    const struct gemmd_output into_c = gemmd_output_resident("c");
    const struct gemmd_output into_d = gemmd_output_matrix(GEMMD_F32, 2, 2, d);
    const struct gemmd_gemm_options options = {.size = sizeof options, .c = &c};
    assert_ok(test_client, gemmd_submit_put(test_client, "c", &a, &calls[STEPS]));
    for (int i = 0; i < STEPS; i++)
        assert_ok(test_client,
                  gemmd_submit_gemm(test_client, &a, &a, &into_c, &options, &calls[i]));
    assert_ok(test_client, gemmd_submit_get(test_client, &c, &into_d, &calls[STEPS + 1]));
    assert_ok(test_client, gemmd_submit_free(test_client, "c", &calls[STEPS + 2]));
    assert_refused(test_client, gemmd_get(test_client, &c, &into_d), GEMMD_ENOT_FOUND,
                   "tensor.name");
    for (int i = STEPS + 2; i >= 0; i--)
        assert_ok(test_client, gemmd_wait(test_client, calls[i], NULL));
    assert_memory_equal(d, ((float[]){351, 502, 753, 1104}), sizeof d);
}

static void deep_pipeline_of_large_replies(void **state)
{
    (void)state;
    enum {
        CALLS = 64,
        SIDE = 256,
        COUNT = SIDE * SIDE
    };
    float *values = counting_floats(COUNT + CALLS);
    float *results = allocate(CALLS * COUNT, sizeof *results);
    struct gemmd *remote = connect_to(test_daemon.tcp_url, PATIENCE_MS);
    struct gemmd_call *calls[CALLS];
    for (ptrdiff_t i = 0; i < CALLS; i++) {
        const struct gemmd_tensor tensor = gemmd_matrix(GEMMD_F32, SIDE, SIDE, values + i);
        const struct gemmd_output output =
            gemmd_output_matrix(GEMMD_F32, SIDE, SIDE, results + i * COUNT);
        assert_ok(remote, gemmd_submit_get(remote, &tensor, &output, &calls[i]));
    }
    for (ptrdiff_t i = 0; i < CALLS; i++) {
        assert_ok(remote, gemmd_wait(remote, calls[i], NULL));
        assert_memory_equal(results + i * COUNT, values + i, COUNT * sizeof *values);
    }
    gemmd_close(remote);
    free(results);
    free(values);
}

static void an_output_of_the_wrong_size_is_left_alone(void **state)
{
    (void)state;
    for (int64_t side = 3; side <= 300; side *= 100) {
        float d[] = {1, 2, 3, 4};
        struct gemmd_tensor tensor = gemmd_matrix(GEMMD_F32, side, side, NULL);
        tensor.fill = &(double){9};
        const struct gemmd_output output = gemmd_output_matrix(GEMMD_F32, 2, 2, d);
        assert_refused(test_client, gemmd_get(test_client, &tensor, &output), GEMMD_EINVALID,
                       "out.shape");
        assert_non_null(strstr(gemmd_error_message(test_client), "the output is 2x2"));
        assert_memory_equal(d, square, sizeof d);
    }
}

/* A valid product, spoilt by CHANGE, is refused with CODE and FIELD. */
#define REFUSE(change, code, field)                                                                \
    do {                                                                                           \
        struct product p = valid_product();                                                        \
        struct gemmd_value *reply;                                                                 \
        (change);                                                                                  \
        assert_refused(test_client, gemmd_gemm(test_client, &p.a, &p.b, &p.d, &p.options, &reply), \
                       code, field);                                                               \
        assert_null(reply);                                                                        \
    } while (0)

struct product {
    struct gemmd_tensor a, b;
    struct gemmd_output d;
    struct gemmd_gemm_options options;
};

static struct product valid_product(void)
{
    static float d[4];
    const struct gemmd_tensor a = gemmd_matrix(GEMMD_F32, 2, 2, square);
    return (struct product){a, a, gemmd_output_matrix(GEMMD_F32, 2, 2, d),
                            GEMMD_INIT(gemmd_gemm_options)};
}

static void mistakes_name_their_field(void **state)
{
    (void)state;
    const int64_t connections = read_counter(test_client, "connections_total");
    REFUSE(p.a.size = 0, GEMMD_EINVALID, "a");
    REFUSE(p.a.dtype = 0, GEMMD_EINVALID, "a.dtype");
    REFUSE(p.a.dtype = 99, GEMMD_EINVALID, "a.dtype");
    REFUSE(p.a.rank = 5, GEMMD_EINVALID, "a.shape");
    REFUSE(p.a.shape[0] = -1, GEMMD_EINVALID, "a.shape");
    REFUSE(p.a.shape[0] = INT64_MAX, GEMMD_ETOO_LARGE, "a.shape");
    REFUSE(p.a.shape[0] = INT64_C(1) << 32, GEMMD_ETOO_LARGE, "");
    REFUSE(p.a.layout = GEMMD_LAYOUT_NHWC, GEMMD_EINVALID, "a.layout");
    REFUSE(p.a.flags = 2, GEMMD_EUNSUPPORTED, "a.flags");
    REFUSE(p.b.strides = ((int64_t[]){-2, 1}), GEMMD_EINVALID, "b.strides");
    REFUSE(p.b.data = NULL, GEMMD_EINVALID, "b");
    REFUSE(p.b.name = "too", GEMMD_EINVALID, "b");
    REFUSE(p.b.shape[0] = 1, GEMMD_EINVALID, "b.shape");
    REFUSE(p.b = gemmd_resident("absent"), GEMMD_ENOT_FOUND, "b.name");
    REFUSE(p.d.data = NULL, GEMMD_EINVALID, "out");
    REFUSE(p.d.name = "too", GEMMD_EINVALID, "out");
    REFUSE(p.d.dtype = 0, GEMMD_EINVALID, "out.dtype");
    REFUSE(p.d.strides = ((int64_t[]){1, 1}), GEMMD_EINVALID, "out.strides");
    REFUSE(p.options.activation = 99, GEMMD_EINVALID, "activation");
    REFUSE(p.options.threshold = 1, GEMMD_EINVALID, "threshold");
    REFUSE(p.options.beta = &(double){2}, GEMMD_EINVALID, "beta");
    REFUSE((p.options.alpha = &(double){2}, p.options.alpha_tensor = &p.a), GEMMD_EINVALID,
           "alpha");
    assert_refused(test_client, gemmd_gemm(test_client, NULL, NULL, NULL, NULL, NULL),
                   GEMMD_EINVALID, "a");
    assert_refused(test_client, gemmd_free(test_client, NULL), GEMMD_EINVALID, "name");
    assert_code(test_client, gemmd_wait(test_client, NULL, NULL), GEMMD_EINVALID);
    assert_int_equal(read_counter(test_client, "connections_total"), connections);
}

static void gets_larger_than_a_reply(void **state)
{
    (void)state;
    struct daemon small = {.backend = test_daemon.backend, .flag = "--max-reply=4K"};
    assert_true(daemon_start(&small));
    struct gemmd *client = connect_to(small.tcp_url, PATIENCE_MS);
    enum {
        SIDE = 100,
        ELEMENTS = SIDE * SIDE
    };
    float *x = counting_floats(ELEMENTS);
    float *read = allocate(ELEMENTS, sizeof *read);
    const struct gemmd_tensor given = gemmd_matrix(GEMMD_F32, SIDE, SIDE, x);
    assert_ok(client, gemmd_put(client, "x", &given));

    struct gemmd_tensor tensor = gemmd_resident("x");
    struct gemmd_output output = gemmd_output_matrix(GEMMD_F32, SIDE, SIDE, read);
    tensor.flags = GEMMD_TRANSPOSE;
    output.layout = GEMMD_LAYOUT_COL;
    assert_ok(client, gemmd_get(client, &tensor, &output));
    assert_memory_equal(read, x, ELEMENTS * sizeof *x);

    tensor.flags = 0;
    output = gemmd_output_matrix(GEMMD_F32, SIDE - 1, SIDE, read);
    assert_refused(client, gemmd_get(client, &tensor, &output), GEMMD_EINVALID, "out.shape");
    tensor.rows = (const int64_t[]){1, SIDE};
    assert_ok(client, gemmd_get(client, &tensor, &output));
    assert_memory_equal(read, x + SIDE, (ELEMENTS - SIDE) * sizeof *x);
    assert_int_equal(read_counter(client, "resident_tensors"), 1);
    free(read);
    free(x);
    gemmd_close(client);
    assert_true(daemon_stop(&small));
}

static void versions_and_leases(void **state)
{
    (void)state;
    const int64_t before = read_counter(test_client, "resident_tensors");
    struct gemmd *holder = connect_to(test_daemon.ipc_url, PATIENCE_MS);
    const struct gemmd_tensor given = gemmd_matrix(GEMMD_F32, 2, 2, square);
    struct gemmd_output output = gemmd_output_resident("leased");
    int64_t version = 0;
    output.if_version = &version;
    assert_ok(holder, gemmd_lease(holder, &output.lease));
    assert_ok(holder, gemmd_get(holder, &given, &output));
    assert_refused(holder, gemmd_get(holder, &given, &output), GEMMD_ECONFLICT, "out.if_version");

    struct gemmd_value *reply;
    assert_ok(holder, gemmd_describe(holder, "leased", &reply));
    version = gemmd_value_int(reply, "version", 0);
    gemmd_value_free(reply);
    struct gemmd_tensor leased = gemmd_resident("leased");
    leased.if_version = &version;
    assert_resident(leased, 2, 2, square);
    struct gemmd_step step = gemmd_step_put("leased", &given);
    step.if_version = &version;
    assert_ok(holder, gemmd_batch(holder, &step, 1, NULL, NULL));
    assert_refused(holder, gemmd_batch(holder, &step, 1, NULL, NULL), GEMMD_ECONFLICT,
                   "if_version");
    assert_refused(holder, gemmd_put(holder, "copy", &leased), GEMMD_ECONFLICT,
                   "tensor.if_version");
    gemmd_close(holder);
    await_counter(test_client, "resident_tensors", before);
}

static void complex_scalars_and_conjugates(void **state)
{
    (void)state;
    const float a_data[] = {1, 2}, c_data[] = {3, 4};
    float d[2];
    struct gemmd_tensor a = gemmd_matrix(GEMMD_C64, 1, 1, a_data);
    struct gemmd_tensor b = gemmd_matrix(GEMMD_C64, 1, 1, NULL);
    const struct gemmd_tensor c = gemmd_matrix(GEMMD_C64, 1, 1, c_data);
    const struct gemmd_output output = gemmd_output_matrix(GEMMD_C64, 1, 1, d);
    const double zero = 0;
    a.conjugate = 1;
    b.fill = &(double){2};
    b.fill_imag = 1;
    struct gemmd_gemm_options options = {.size = sizeof options,
                                         .alpha = &zero,
                                         .alpha_imag = 1,
                                         .beta = &zero,
                                         .beta_imag = 2,
                                         .c = &c};
    assert_ok(test_client, gemmd_gemm(test_client, &a, &b, &output, &options, NULL));
    /* i(1 - 2i)(2 + i) + 2i(3 + 4i) */
    assert_memory_equal(d, ((float[]){-5, 10}), sizeof d);

    options.beta = NULL;
    assert_refused(test_client, gemmd_gemm(test_client, &a, &b, &output, &options, NULL),
                   GEMMD_EINVALID, "beta");
    options.alpha = NULL;
    assert_refused(test_client, gemmd_gemm(test_client, &a, &b, &output, &options, NULL),
                   GEMMD_EINVALID, "alpha");
    a.fill_imag = 1;
    assert_refused(test_client, gemmd_get(test_client, &a, &output), GEMMD_EINVALID, "tensor.fill");
    a.size =
        offsetof(struct gemmd_tensor, fill_imag); /* as a program of an earlier release has it */
    assert_ok(test_client, gemmd_get(test_client, &a, &output));
    assert_memory_equal(d, a_data, sizeof d);
}

static void a_conjugate_larger_than_a_message(void **state)
{
    (void)state;
    const int64_t rows = MAX_MESSAGE / 8;
    double *values = allocate(2 * rows, sizeof *values);
    for (int64_t i = 0; i < 2 * rows; i++)
        values[i] = (double)i;
    struct gemmd_tensor tensor = gemmd_matrix(GEMMD_C128, rows, 1, values);
    tensor.conjugate = 1;
    const struct gemmd_output output = gemmd_output_matrix(GEMMD_C128, rows, 1, values);
    assert_ok(test_client, gemmd_get(test_client, &tensor, &output));
    for (int64_t i = 0; i < 2 * rows; i++)
        assert_true(values[i] == (double)(i % 2 ? -i : i));
    free(values);
}

static void structs_of_other_releases(void **state)
{
    (void)state;
    struct {
        struct gemmd_gemm_options known;
        uint64_t added;
    } newer = {.known = {.size = sizeof newer, .uniform = 1}};
    assert_square_product(&newer.known, (float[]){8, 11, 16, 23});
    newer.added = 1;
    const struct product p = valid_product();
    assert_refused(test_client, gemmd_gemm(test_client, &p.a, &p.b, &p.d, &newer.known, NULL),
                   GEMMD_EUNSUPPORTED, "options");
    newer.known.size = offsetof(struct gemmd_gemm_options, uniform);
    assert_square_product(&newer.known, (float[]){7, 10, 15, 22});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(hello_is_read_by_key),
        cmocka_unit_test(defaults_of_alpha_and_beta),
        cmocka_unit_test(gaussian_has_its_mean_and_deviation),
        cmocka_unit_test(put_list_get_free),
        cmocka_unit_test(put_larger_than_a_message),
        cmocka_unit_test(puts_around_the_limit),
        cmocka_unit_test(gets_larger_than_a_reply),
        cmocka_unit_test(versions_and_leases),
        cmocka_unit_test(pipelined_requests_see_each_other),
        cmocka_unit_test(deep_pipeline_of_large_replies),
        cmocka_unit_test(an_output_of_the_wrong_size_is_left_alone),
        cmocka_unit_test(mistakes_name_their_field),
        cmocka_unit_test(complex_scalars_and_conjugates),
        cmocka_unit_test(a_conjugate_larger_than_a_message),
        cmocka_unit_test(structs_of_other_releases),
    };
    return daemon_run_tests(tests, COUNT_OF(tests), "--max-message=512K");
}
