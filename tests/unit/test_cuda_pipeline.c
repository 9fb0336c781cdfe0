/* Long products, which run in blocks. Unless K is split the bits are the same wherever the tensors
 * lie, and nothing between the elements of D is written. */
#include "tests/lib/describe.h"
#include "tests/lib/engines.h"
#include "tests/lib/sample.h"

#define SPOT_CHECKS 50
#define A (1U << ROLE_A)
#define B (1U << ROLE_B)
#define D (1U << ROLE_D)

/* Each set has a bit for a role. */
struct job {
    enum dtype dtype;
    int64_t m, n, k;
    unsigned on_host, by_columns;
    int64_t padding, spread; /* added to the outer stride, and to D's inner one */
    bool in_place;           /* D is C, and is added */
};

static struct view view_of(const struct job *job, enum role role)
{
    struct view view =
        VIEW(job->dtype, role == ROLE_B ? job->k : job->m, role == ROLE_A ? job->k : job->n);
    const int inner = job->by_columns >> role & 1 ? 0 : 1;
    view.strides[inner] = 1 + (role == ROLE_D ? job->spread : 0);
    view.strides[1 - inner] = view.strides[inner] * view.shape[inner] + job->padding;
    return view;
}

/* TENSOR's whole buffer, gaps and all. */
static struct tensor bytes_of(struct tensor tensor)
{
    return tensor_in(tensor.buffer, VIEW(DTYPE_U8, buffer_bytes(tensor.buffer)));
}

/* Random elements on the host, with poison between them. */
static struct tensor draw(struct view view, uint64_t seed)
{
    const struct tensor tensor =
        tensor_in(buffer_new_host(engines[1], view_span_bytes(&view)), view);
    memset(buffer_data(tensor.buffer), POISON, (size_t)buffer_bytes(tensor.buffer));
    const struct tensor random = {.view = packed_view(view.dtype, view.shape, view.rank),
                                  .source = SOURCE_RANDOM,
                                  .random = {.seed = seed, .min = -1, .max = 1, .int_scale = -1}};
    run_step(engines[1], copy_step(random, tensor));
    return tensor;
}

static struct tensor duplicate(struct tensor tensor, bool on_host)
{
    const int64_t bytes = buffer_bytes(tensor.buffer);
    const struct tensor copy = tensor_in(on_host ? buffer_new_host(engines[1], bytes)
                                                 : buffer_new_device(engines[1], bytes),
                                         tensor.view);
    run_step(engines[1], copy_step(bytes_of(tensor), bytes_of(copy)));
    return copy;
}

/* Multiply copies of TENSORS, and return D on the host. */
static struct tensor compute(const struct tensor tensors[ROLE_COUNT], unsigned on_host,
                             bool in_place, int64_t split_k)
{
    struct step step = {
        .operation.parameters.gemm = {.alpha.re = 1, .beta.re = in_place, .split_k = split_k}};
    struct tensor *copies = step.operation.tensors;
    for (int role = 0; role < ROLE_COUNT; role++) {
        if (tensors[role].buffer)
            copies[role] = duplicate(tensors[role], on_host >> role & 1);
    }
    if (in_place)
        copies[ROLE_C] = copies[ROLE_D];
    step.shape = shape_of(step.operation);
    run_step(engines[1], step);
    const struct tensor result = duplicate(copies[ROLE_D], true);
    buffer_unref(copies[ROLE_A].buffer);
    buffer_unref(copies[ROLE_B].buffer);
    buffer_unref(copies[ROLE_D].buffer);
    return result;
}

static double value_at(const struct tensor *tensor, int64_t row, int64_t col)
{
    const struct view *view = &tensor->view;
    const int64_t offset = row * view->strides[0] + col * view->strides[1];
    return element_get(view->dtype, buffer_data(tensor->buffer), offset).re;
}

/* Loose, but a block that is missing or misplaced is far outside it. */
static void spot_check(const struct job *job, const struct tensor tensors[ROLE_COUNT],
                       const struct tensor *result)
{
    uint64_t seed = 1;
    for (int spot = 0; spot < SPOT_CHECKS; spot++) {
        const int64_t row = spot ? (int64_t)(next_random(&seed) % (uint64_t)job->m) : job->m - 1;
        const int64_t col = spot ? (int64_t)(next_random(&seed) % (uint64_t)job->n) : job->n - 1;
        double sum = job->in_place ? value_at(&tensors[ROLE_D], row, col) : 0;
        for (int64_t i = 0; i < job->k; i++)
            sum += value_at(&tensors[ROLE_A], row, i) * value_at(&tensors[ROLE_B], i, col);
        assert_true(fabs(value_at(result, row, col) - sum) <= (1 + fabs(sum)) / 128);
    }
}

static void check(struct job job)
{
    if (!engines[1])
        skip();
    const struct tensor tensors[ROLE_COUNT] = {[ROLE_A] = draw(view_of(&job, ROLE_A), 1),
                                               [ROLE_B] = draw(view_of(&job, ROLE_B), 2),
                                               [ROLE_D] = draw(view_of(&job, ROLE_D), 3)};
    for (int placed = 0; placed < 2; placed++) {
        const struct tensor result = compute(tensors, placed ? job.on_host : 0, job.in_place, 0);
        spot_check(&job, tensors, &result);
        buffer_unref(result.buffer);
    }
    const struct tensor resident = compute(tensors, 0, job.in_place, 1);
    const struct tensor streamed = compute(tensors, job.on_host, job.in_place, 1);
    spot_check(&job, tensors, &resident);
    if (memcmp(buffer_data(resident.buffer), buffer_data(streamed.buffer),
               (size_t)buffer_bytes(resident.buffer)) != 0)
        fail_msg("%s differs with on_host=%#x by_columns=%#x", dtype_name(job.dtype), job.on_host,
                 job.by_columns);
    buffer_unref(resident.buffer);
    buffer_unref(streamed.buffer);
    for (int role = 0; role < ROLE_COUNT; role++)
        buffer_unref(tensors[role].buffer);
}

static void test_every_order(void **state)
{
    (void)state;
    for (unsigned order = 0; order < 8; order++) {
        const unsigned by_columns = (order & (A | B)) | (order & 4 ? D : 0);
        check((struct job){DTYPE_BF16, 2305, 2561, 1203, A | B | D, by_columns, .padding = 0});
        check((struct job){DTYPE_F32, 1796, 1540, 1100, A | B | D, by_columns, .padding = 4});
    }
}

static void test_every_placement(void **state)
{
    (void)state;
    const unsigned placements[] = {A, B, D, A | B, A | D, B | D};
    for (size_t i = 0; i < COUNT_OF(placements); i++)
        check((struct job){DTYPE_F16, 3080, 3000, 3016, placements[i], B, .padding = 8});
}

static void test_in_place(void **state)
{
    (void)state;
    check((struct job){DTYPE_F64, 1300, 1290, 700, A | B | D, A | B | D, 3, .in_place = true});
}

static void test_skinny_and_deep(void **state)
{
    (void)state;
    check((struct job){DTYPE_BF16, 1, 4100, 4096, A | B | D, .by_columns = B});
    check((struct job){DTYPE_BF16, 40001, 24, 512, A | D, .by_columns = 0});
    check((struct job){DTYPE_F32, 300, 260, 20000, A | B | D, .by_columns = B});
}

static void test_result_that_cannot_be_streamed(void **state)
{
    (void)state;
    check((struct job){DTYPE_F32, 1300, 1290, 1100, A | B | D, .spread = 1});
}

static void test_resident_product_in_turns(void **state)
{
    (void)state;
    check((struct job){DTYPE_BF16, 8200, 8456, 8192, A | B | D, .by_columns = B});
    /* Blocks of one row or column, out of operands that are prepared whole. */
    check((struct job){DTYPE_F32, 6145, 6145, 4099, D, .by_columns = A});
    check((struct job){DTYPE_BF16, 4097, 4097, 2048, D, A | D, .padding = 7});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_order),
        cmocka_unit_test(test_every_placement),
        cmocka_unit_test(test_in_place),
        cmocka_unit_test(test_skinny_and_deep),
        cmocka_unit_test(test_result_that_cannot_be_streamed),
        cmocka_unit_test(test_resident_product_in_turns),
    };
    return cmocka_run_group_tests(tests, engines_open, engines_close);
}
