/* Batches, top-k, select and convolutions through libgemmd, in ordinary and in shared memory. */
#include <string.h>

#include "tests/lib/daemon.h"
#include "tests/lib/exact.h"

/* A matrix is longer than a channel's buffer. */
#define SIDE 150
#define ELEMENTS (SIDE * SIDE)
#define TOP 3

struct memory {
    float x[ELEMENTS], w[ELEMENTS], first[ELEMENTS], second[ELEMENTS];
    float best[SIDE][TOP];
    int32_t columns[SIDE][TOP + 1]; /* padded */
};

static float product[ELEMENTS];

static struct gemmd_tensor square(const float *values)
{
    return gemmd_matrix(GEMMD_F32, SIDE, SIDE, values);
}

static struct gemmd_output into(float *values)
{
    return gemmd_output_matrix(GEMMD_F32, SIDE, SIDE, values);
}

static void run_in(struct gemmd *client, struct memory *memory,
                   void (*check)(struct gemmd *, struct memory *))
{
    uint64_t seed = 1;
    memset(memory, 0xff, sizeof *memory);
    exact_draw(memory->x, ELEMENTS, &seed);
    exact_draw(memory->w, ELEMENTS, &seed);
    memset(product, 0, sizeof product);
    exact_add_product(product, memory->x, memory->w, SIDE, SIDE, SIDE);
    check(client, memory);
}

static void run_everywhere(void (*check)(struct gemmd *, struct memory *))
{
    static struct memory ordinary;
    struct gemmd *remote = connect_to(test_daemon.tcp_url, PATIENCE_MS);
    run_in(remote, &ordinary, check);
    gemmd_close(remote);
    void *shared;
    assert_ok(test_client, gemmd_buffer_alloc(test_client, sizeof ordinary, &shared));
    run_in(test_client, shared, check);
    assert_ok(test_client, gemmd_buffer_free(test_client, shared));
}

static void assert_ranked(const struct memory *memory)
{
    for (int row = 0; row < SIDE; row++) {
        const float *scores = product + row * SIDE;
        for (int place = 0; place < TOP; place++) {
            const int32_t column = memory->columns[row][place];
            assert_in_range(column, 0, SIDE - 1);
            int ahead = 0;
            for (int other = 0; other < SIDE; other++)
                ahead += other < column ? scores[other] >= scores[column]
                                        : scores[other] > scores[column];
            assert_int_equal(ahead, place);
            assert_true(memory->best[row][place] == scores[column]);
        }
        assert_int_equal(memory->columns[row][TOP], -1);
    }
}

static struct gemmd_output padded_columns(struct memory *memory)
{
    static const int64_t strides[] = {TOP + 1, 1};
    struct gemmd_output indices = gemmd_output_matrix(GEMMD_I32, SIDE, TOP, memory->columns);
    indices.strides = strides;
    return indices;
}

static void check_top_k(struct gemmd *client, struct memory *memory)
{
    const struct gemmd_tensor x = square(memory->x), w = square(memory->w);
    const struct gemmd_output best = gemmd_output_matrix(GEMMD_F32, SIDE, TOP, memory->best);
    struct gemmd_output indices = padded_columns(memory);
    struct gemmd_gemm_options options = {.size = sizeof options, .top_k = TOP, .indices = &indices};
    assert_ok(client, gemmd_gemm(client, &x, &w, &best, &options, NULL));
    assert_ranked(memory);

    indices.shape[0]--;
    assert_refused(client, gemmd_gemm(client, &x, &w, &best, &options, NULL), GEMMD_EINVALID,
                   "indices.shape");
    indices.dtype = GEMMD_F32;
    assert_refused(client, gemmd_gemm(client, &x, &w, &best, &options, NULL), GEMMD_EINVALID,
                   "indices");
    options.indices = NULL;
    assert_refused(client, gemmd_gemm(client, &x, &w, &best, &options, NULL), GEMMD_EINVALID,
                   "indices");
}

static void top_k_gives_values_and_indices(void **state)
{
    (void)state;
    run_everywhere(check_top_k);
}

/* W's rows are matrices of [1, SIDE], so X's first column scales those that are selected. */
static void check_select(struct gemmd *client, struct memory *memory)
{
    static const int64_t x_strides[] = {SIDE, 1}, select_strides[] = {TOP + 1};
    struct gemmd_tensor x = gemmd_matrix(GEMMD_F32, SIDE, 1, memory->x);
    x.strides = x_strides;
    const struct gemmd_tensor w = {sizeof w, GEMMD_F32, 3, .shape = {SIDE, 1, SIDE},
                                   .data = memory->w};
    const struct gemmd_tensor select = {
        sizeof select,          GEMMD_I32, 1, .shape = {SIDE}, .strides = select_strides,
        .data = memory->columns};
    for (int row = 0; row < SIDE; row++)
        memory->columns[row][0] = row * row % SIDE;
    const struct gemmd_output first = into(memory->first), second = into(memory->second);
    struct gemmd_gemm_options options = {sizeof options, .select = &select};
    assert_ok(client, gemmd_gemm(client, &x, &w, &first, &options, NULL));
    for (int i = 0; i < ELEMENTS; i++) {
        const int row = i / SIDE, matrix = memory->columns[row][0];
        assert_true(memory->first[i] ==
                    memory->x[row * SIDE] * memory->w[matrix * SIDE + i % SIDE]);
    }

    memory->columns[SIDE - 1][0] = SIDE;
    memcpy(memory->second, memory->w, sizeof memory->w);
    assert_refused(client, gemmd_gemm(client, &x, &w, &second, &options, NULL), GEMMD_EINVALID,
                   "select");
    assert_memory_equal(memory->second, memory->w, sizeof memory->w);
}

static void select_chooses_a_matrix_for_each_row(void **state)
{
    (void)state;
    run_everywhere(check_select);
}

/* A 2x2 filter that weighs its four pixels by powers of ten shows which ones it met. */
static void a_window_moves_down_and_across(void **state)
{
    (void)state;
    static const float image[] = {1, 2, 3, 4, 5, 6, 7, 8, 9}, filter[] = {1000, 100, 10, 1};
    static const float plain[] = {1245, 2356, 4578, 5689}, moved[] = {13, 4679};
    float found[4];
    const struct gemmd_tensor x = {sizeof x, GEMMD_F32, 4, .shape = {1, 3, 3, 1}, .data = image};
    const struct gemmd_tensor w = {sizeof w, GEMMD_F32, 4, .shape = {1, 2, 2, 1}, .data = filter};
    struct gemmd_output d = {sizeof d, GEMMD_F32, 4, .shape = {1, 2, 2, 1}, .data = found};
    assert_ok(test_client, gemmd_conv2d(test_client, &x, &w, NULL, &d, NULL, NULL));
    assert_memory_equal(found, plain, sizeof plain);

    struct gemmd_window window = {sizeof window, .stride = {2}, .padding = {1}, .dilation = {0, 2}};
    d.shape[2] = 1;
    struct gemmd_call *call;
    assert_ok(test_client, gemmd_submit_conv2d(test_client, &x, &w, &window, &d, NULL, &call));
    assert_ok(test_client, gemmd_wait(test_client, call, NULL));
    assert_memory_equal(found, moved, sizeof moved);

    memset(found, 0, sizeof found);
    const struct gemmd_step step = gemmd_step_conv2d(&x, &w, &window, &d, NULL);
    assert_ok(test_client, gemmd_batch(test_client, &step, 1, NULL, NULL));
    assert_memory_equal(found, moved, sizeof moved);

    window.stride[1] = -1;
    assert_refused(test_client, gemmd_conv2d(test_client, &x, &w, &window, &d, NULL, NULL),
                   GEMMD_EINVALID, "stride");
    assert_refused(test_client, gemmd_conv2d(test_client, NULL, &w, NULL, &d, NULL, NULL),
                   GEMMD_EINVALID, "x");
}

static void check_batch(struct gemmd *client, struct memory *memory)
{
    const struct gemmd_tensor x = square(memory->x), w = square(memory->w),
                              kept = gemmd_resident("$w");
    const struct gemmd_output first = into(memory->first), second = into(memory->second),
                              best = gemmd_output_matrix(GEMMD_F32, SIDE, TOP, memory->best),
                              indices = padded_columns(memory);
    const struct gemmd_gemm_options top = {.size = sizeof top, .top_k = TOP, .indices = &indices};
    const struct gemmd_step steps[] = {gemmd_step_put("$w", &w),
                                       gemmd_step_gemm(&x, &kept, &first, NULL),
                                       gemmd_step_gemm(&x, &kept, &best, &top),
                                       gemmd_step_get(&kept, &second), gemmd_step_free("$w")};
    struct gemmd_call *call;
    struct gemmd_value *reply;
    assert_ok(client, gemmd_submit_batch(client, steps, COUNT_OF(steps), NULL, &call));
    assert_ok(client, gemmd_wait(client, call, &reply));
    assert_int_equal(gemmd_value_count(reply, "replies"), COUNT_OF(steps));
    gemmd_value_free(reply);
    assert_true(exact_equal(memory->first, product, ELEMENTS));
    assert_true(exact_equal(memory->second, memory->w, ELEMENTS));
    assert_ranked(memory);
}

static void every_step_writes_its_own_output(void **state)
{
    (void)state;
    run_everywhere(check_batch);
}

static void check_failure(struct gemmd *client, struct memory *memory)
{
    const struct gemmd_tensor x = square(memory->x), w = square(memory->w);
    const struct gemmd_output first = into(memory->first), second = into(memory->second);
    const struct gemmd_step steps[] = {gemmd_step_gemm(&x, &w, &first, NULL),
                                       gemmd_step_free("absent"), gemmd_step_get(&x, &second)};
    assert_code(client, gemmd_batch(client, steps, COUNT_OF(steps), NULL, NULL), GEMMD_ENOT_FOUND);
    assert_int_equal(gemmd_error_step(client), 1);
    assert_int_equal(gemmd_value_count(gemmd_error_reply(client), "replies"), 1);
    assert_true(exact_equal(memory->first, product, ELEMENTS));
    assert_true(memory->second[0] != memory->second[0]);
    assert_ok(client, gemmd_hello(client, NULL));
    assert_int_equal(gemmd_error_step(client), -1);
    assert_null(gemmd_error_reply(client));
}

static void a_failure_keeps_the_finished_outputs(void **state)
{
    (void)state;
    run_everywhere(check_failure);
}

static void assert_second_is_refused(struct gemmd *client, const struct gemmd_step steps[2],
                                     const char *field)
{
    assert_refused(client, gemmd_batch(client, steps, 2, NULL, NULL), GEMMD_EINVALID, field);
    assert_int_equal(gemmd_error_step(client), 1);
    assert_null(gemmd_error_reply(client));
}

static void check_refusals(struct gemmd *client, struct memory *memory)
{
    const struct gemmd_tensor x = square(memory->x), written = square(memory->first);
    const struct gemmd_output first = into(memory->first);
    struct gemmd_step steps[] = {gemmd_step_get(&x, &first), gemmd_step_put("$y", &written)};
    assert_second_is_refused(client, steps, "tensor");
    steps[1] = steps[0];
    assert_second_is_refused(client, steps, "out");
    steps[1].name = "y";
    assert_second_is_refused(client, steps, "name");
    steps[1].op = 0;
    assert_second_is_refused(client, steps, "op");
    steps[1].size = 0;
    assert_second_is_refused(client, steps, "steps");
    assert_code(client, gemmd_batch(client, NULL, 1, NULL, NULL), GEMMD_EINVALID);
    assert_code(client, gemmd_batch(client, steps, SIZE_MAX, NULL, NULL), GEMMD_ETOO_LARGE);
    assert_int_equal(gemmd_error_step(client), -1);
}

static void a_bad_step_is_named_before_anything_is_sent(void **state)
{
    (void)state;
    run_everywhere(check_refusals);
}

/* As a newer header would lay them out. The outputs alternate, and so do not overlap. */
static void steps_may_be_larger_than_the_library_knows(void **state)
{
    (void)state;
    float found[4];
    const struct gemmd_tensor x = gemmd_matrix(GEMMD_F32, 1, 2, (float[]){1, 2});
    struct gemmd_output outputs[2];
    struct {
        struct gemmd_step step;
        int64_t future;
    } steps[2] = {0};
    const int64_t strides[] = {4, 2};
    for (int i = 0; i < 2; i++) {
        outputs[i] = gemmd_output_matrix(GEMMD_F32, 1, 2, found + i);
        outputs[i].strides = strides;
        steps[i].step = gemmd_step_get(&x, &outputs[i]);
        steps[i].step.size = sizeof steps[i];
    }
    assert_ok(test_client, gemmd_batch(test_client, &steps[0].step, 2, NULL, NULL));
    assert_true(exact_equal(found, (float[]){1, 1, 2, 2}, 4));
    steps[1].future = 1;
    assert_code(test_client, gemmd_batch(test_client, &steps[0].step, 2, NULL, NULL),
                GEMMD_EUNSUPPORTED);
}

static void a_batch_runs_once(void **state)
{
    (void)state;
    const struct gemmd_tensor x = gemmd_matrix(GEMMD_F32, 1, 1, &(float){2});
    const struct gemmd_output d = gemmd_output_resident("d");
    const struct gemmd_step step = gemmd_step_gemm(&x, &x, &d, NULL);
    const struct gemmd_batch_options options = {sizeof options, .deadline_ms = PATIENCE_MS,
                                                .once = "key"};
    const int64_t gemms = read_counter(test_client, "gemms");
    for (int i = 0; i < 2; i++)
        assert_ok(test_client, gemmd_batch(test_client, &step, 1, &options, NULL));
    assert_int_equal(read_counter(test_client, "gemms"), gemms + 1);
    assert_ok(test_client, gemmd_free(test_client, "d"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(top_k_gives_values_and_indices),
        cmocka_unit_test(select_chooses_a_matrix_for_each_row),
        cmocka_unit_test(a_window_moves_down_and_across),
        cmocka_unit_test(every_step_writes_its_own_output),
        cmocka_unit_test(a_failure_keeps_the_finished_outputs),
        cmocka_unit_test(a_bad_step_is_named_before_anything_is_sent),
        cmocka_unit_test(steps_may_be_larger_than_the_library_knows),
        cmocka_unit_test(a_batch_runs_once),
    };
    return daemon_run_tests(tests, COUNT_OF(tests), NULL);
}
