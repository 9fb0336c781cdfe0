/* What the CUDA back end promises bit for bit: f32 on tensor cores loses nothing, values that do
 * not split go to the FMA kernel, and a skinny product's row does not depend on its neighbours. */
#include <float.h>
#include <inttypes.h>

#include "tests/lib/describe.h"
#include "tests/lib/engines.h"

#define PIECES_KERNEL "hopper_f32"
#define FMA_KERNEL "simt_f32_128x256"
#define WHOLE_SIDE 1280 /* large enough for pieces to be chosen */
#define RAGGED_SIDE 1291
#define MOST_ROWS 128 /* of a skinny product */

static struct engine *gpu;

static void need_gpu(void)
{
    gpu = engines[1];
    if (!gpu)
        skip();
}

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static void need_pieces(void)
{
    need_gpu();
    for (const char *const *name = engine_info(gpu)->kernels; *name; name++) {
        if (starts_with(*name, PIECES_KERNEL))
            return;
    }
    skip();
}

/* SOURCE's elements in a new device buffer, arranged as VIEW. */
static struct tensor on_device(struct tensor source, struct view view)
{
    const struct tensor tensor = tensor_in(buffer_new_device(gpu, view_span_bytes(&view)), view);
    run_step(gpu, copy_step(source, tensor));
    return tensor;
}

struct result {
    struct buffer *buffer; /* on the host: row-major, in the accumulator's type */
    char kernel[KERNEL_NAME_BYTES];
};

/* D is overwritten first, so that what an earlier product left there cannot pass for a result. */
static struct result compute(struct operation gemm, const char *force)
{
    struct step step = {.operation = gemm, .shape = shape_of(gemm)};
    step.force = force_name(gpu, force, step.shape.k);
    const struct view view = VIEW(step.shape.accumulator, step.shape.m, step.shape.n);
    struct tensor poison = {.view = view, .source = SOURCE_FILL, .fill.re = -FLT_MAX};
    memset(poison.view.strides, 0, sizeof poison.view.strides);
    const struct tensor d = step.operation.tensors[ROLE_D] = on_device(poison, view);

    struct task task = {.steps = &step, .step_count = 1};
    run_task(gpu, &task, "a product");
    assert_int_equal(task.error.status, STATUS_OK);
    struct result result = {.buffer = fetch(gpu, d, view.dtype, ROUND_NEAREST)};
    memcpy(result.kernel, step.kernel, sizeof result.kernel);
    buffer_unref(d.buffer);
    return result;
}

static float *floats(struct buffer *buffer)
{
    return (float *)buffer_data(buffer);
}

/* Random signs, 24 significant bits, and exponents from -20 to 20. */
static struct tensor full_mantissas(int64_t side, enum layout layout, uint64_t seed)
{
    struct view view = F32(side, side);
    view_pack(&view, layout);
    const struct tensor tensor = tensor_in(buffer_new_host(gpu, view_span_bytes(&view)), view);
    float *values = floats(tensor.buffer);
    for (int64_t i = 0; i < side * side; i++) {
        const uint64_t bits = next_random(&seed);
        const uint32_t exponent = 127 - 20 + (uint32_t)(bits >> 32) % 41;
        values[i] = f32_from_bits(((uint32_t)bits & 0x807fffff) | exponent << 23 | 1);
    }
    return tensor;
}

static struct tensor identity(int64_t side, enum layout layout)
{
    const struct tensor tensor = full_mantissas(side, layout, 0);
    float *values = floats(tensor.buffer);
    for (int64_t i = 0; i < side * side; i++)
        values[i] = i % (side + 1) == 0 ? 1 : 0;
    return tensor;
}

static struct operation product_of(struct tensor a, struct tensor b)
{
    return (struct operation){.tensors = {[ROLE_A] = a, [ROLE_B] = b},
                              .parameters.gemm.alpha.re = 1};
}

/* How many f32 elements have other bits in one buffer than in the other. Releases both. */
static int64_t differences(struct buffer *left, struct buffer *right)
{
    const float *x = floats(left);
    const float *y = floats(right);
    const int64_t elements = buffer_bytes(left) / (int64_t)sizeof(float);
    int64_t count = 0;
    for (int64_t i = 0; i < elements; i++)
        count += f32_bits(x[i]) != f32_bits(y[i]);
    buffer_unref(left);
    buffer_unref(right);
    return count;
}

static struct buffer *compute_expecting(struct operation gemm, const char *force,
                                        const char *kernel)
{
    const struct result result = compute(gemm, force);
    if (!starts_with(result.kernel, kernel))
        fail_msg("%s ran instead of %s", result.kernel, kernel);
    return result.buffer;
}

static void check_identity(int64_t side, enum layout layout)
{
    const struct tensor x = full_mantissas(side, layout, 1);
    const struct tensor one = identity(side, layout);
    const struct operation products[] = {product_of(x, one), product_of(one, x)};
    for (size_t i = 0; i < COUNT_OF(products); i++) {
        const int64_t wrong = differences(compute_expecting(products[i], NULL, PIECES_KERNEL),
                                          fetch(gpu, x, DTYPE_F32, ROUND_NEAREST));
        if (wrong)
            fail_msg("%s of side %" PRId64 ", layout %d: %" PRId64 " elements changed",
                     i ? "I*B" : "A*I", side, layout, wrong);
    }
    buffer_unref(x.buffer);
    buffer_unref(one.buffer);
}

static void test_identity_changes_no_bit(void **state)
{
    (void)state;
    need_pieces();
    for (enum layout layout = LAYOUT_ROW; layout <= LAYOUT_COL; layout++) {
        check_identity(WHOLE_SIDE, layout);
        check_identity(RAGGED_SIDE, layout);
    }
}

static int64_t differences_from_fma(struct operation gemm)
{
    gemm.parameters.gemm.split_k = 1;
    struct buffer *chosen = compute_expecting(gemm, NULL, PIECES_KERNEL);
    return differences(chosen, compute_expecting(gemm, FMA_KERNEL, FMA_KERNEL));
}

/* Put VALUE in turn at the start, inside and at the end of the operand ROLE. */
static void check_fallback(struct operation gemm, enum role role, float value)
{
    const int64_t count = view_elements(&gemm.tensors[role].view);
    const int64_t places[] = {0, count / 3, count - 1};
    float *values = floats(gemm.tensors[role].buffer);
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        const float ordinary = values[places[i]];
        values[places[i]] = value;
        const int64_t wrong = differences_from_fma(gemm);
        if (wrong)
            fail_msg("%a at %" PRId64 " of %s: %" PRId64 " elements are not the FMA kernel's",
                     (double)value, places[i], role_name(role), wrong);
        values[places[i]] = ordinary;
    }
}

static void test_extreme_values_fall_back_to_fma(void **state)
{
    (void)state;
    need_pieces();
    const float extremes[] = {INFINITY, -INFINITY,        NAN,     FLT_TRUE_MIN,    -0x1.234p-130F,
                              FLT_MIN,  0x1.abcdeep-115F, FLT_MAX, -0x1.fe1234p127F};
    const struct tensor a = full_mantissas(RAGGED_SIDE, LAYOUT_ROW, 1);
    const struct tensor b = full_mantissas(RAGGED_SIDE, LAYOUT_ROW, 2);
    const struct operation gemm = product_of(a, b);
    for (size_t i = 0; i < COUNT_OF(extremes); i++) {
        check_fallback(gemm, ROLE_A, extremes[i]);
        check_fallback(gemm, ROLE_B, extremes[i]);
    }
    /* A step's kernel name does not show a fallback. This shows that ordinary values, such as the
     * identity test's, do go through the pieces, even right after values that did not. */
    assert_true(differences_from_fma(gemm) > 0);
    buffer_unref(a.buffer);
    buffer_unref(b.buffer);
}

static struct tensor gaussian(struct view view, enum layout layout, uint64_t seed)
{
    view_pack(&view, layout);
    const struct random_spec spec = {
        .seed = seed, .distribution = DIST_GAUSSIAN, .stddev = 1, .int_scale = -1};
    return on_device((struct tensor){.view = view, .source = SOURCE_RANDOM, .random = spec}, view);
}

/* GEMM with only ROWS rows of A, from FIRST on. */
static struct result compute_rows(struct operation gemm, int64_t first, int64_t rows)
{
    struct tensor *a = &gemm.tensors[ROLE_A];
    a->offset = first * a->view.strides[0] * dtype_bytes(a->view.dtype);
    a->view.shape[0] = rows;
    return compute(gemm, NULL);
}

/* Windows of A that start further down put the same rows at other places in a tile. */
static void check_rows(struct operation gemm)
{
    const int64_t heights[] = {1, 16, 64, 65, MOST_ROWS};
    const int64_t firsts[] = {0, 5, 72, MOST_ROWS - 1};
    const struct view *b = &gemm.tensors[ROLE_B].view;
    const struct result whole = compute_rows(gemm, 0, MOST_ROWS);
    const char *expected = buffer_data(whole.buffer);
    const int64_t row_bytes = buffer_bytes(whole.buffer) / MOST_ROWS;
    assert_memory_not_equal(expected, expected + row_bytes, row_bytes);

    for (size_t i = 0; i < COUNT_OF(heights) * COUNT_OF(firsts); i++) {
        const int64_t m = heights[i / COUNT_OF(firsts)];
        const int64_t first = firsts[i % COUNT_OF(firsts)];
        const struct result part = compute_rows(gemm, first, m);
        const size_t shared_bytes = min_i64(m, MOST_ROWS - first) * row_bytes;
        if (memcmp(buffer_data(part.buffer), expected + first * row_bytes, shared_bytes) != 0)
            fail_msg("n=%" PRId64 " k=%" PRId64 " b=%s activation=%d: %" PRId64
                     " rows from row %" PRId64 " on %s differ from all rows on %s",
                     b->shape[1], b->shape[0], b->strides[0] == 1 ? "col" : "row",
                     gemm.parameters.gemm.activation, m, first, part.kernel, whole.kernel);
        buffer_unref(part.buffer);
    }
    buffer_unref(whole.buffer);
}

struct skinny_type {
    enum dtype dtype;
    enum precision precision;
};

static void check_skinny(const struct skinny_type *type, int64_t n, int64_t k, enum layout layout)
{
    struct operation gemm =
        product_of(gaussian(VIEW(type->dtype, 2L * MOST_ROWS, k), LAYOUT_ROW, 1),
                   gaussian(VIEW(type->dtype, k, n), layout, 2));
    gemm.parameters.gemm.precision = type->precision;
    check_rows(gemm);

    gemm.tensors[ROLE_BIAS] = gaussian(F32(1, n), LAYOUT_ROW, 3);
    gemm.parameters.gemm.activation = ACTIVATION_GELU;
    gemm.parameters.gemm.alpha.re = 1 / sqrt((double)k); /* keeps the sums where gelu is curved */
    check_rows(gemm);
    for (enum role role = ROLE_A; role < ROLE_COUNT; role++)
        buffer_unref(gemm.tensors[role].buffer);
}

static void test_skinny_rows(void **state)
{
    need_gpu();
    const int64_t n_and_k[][2] = {{40, 72},    {264, 2112},  {1001, 1037},
                                  {72, 20001}, {17000, 320}, {4096, 4096}};
    for (size_t i = 0; i < COUNT_OF(n_and_k); i++) {
        check_skinny(*state, n_and_k[i][0], n_and_k[i][1], LAYOUT_ROW);
        check_skinny(*state, n_and_k[i][0], n_and_k[i][1], LAYOUT_COL);
    }
}

#define SKINNY_TEST(type, ...)                                                                     \
    {                                                                                              \
        .name = "test_skinny_rows_keep_their_bits_in_" type, .test_func = test_skinny_rows,        \
        .initial_state = &(struct skinny_type){__VA_ARGS__},                                       \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_identity_changes_no_bit),
        cmocka_unit_test(test_extreme_values_fall_back_to_fma),
        SKINNY_TEST("bf16", DTYPE_BF16, PRECISION_FULL),
        SKINNY_TEST("f16", DTYPE_F16, PRECISION_FULL),
        SKINNY_TEST("e4m3", DTYPE_E4M3, PRECISION_FULL),
        SKINNY_TEST("tf32", DTYPE_F32, PRECISION_TF32),
        SKINNY_TEST("f32", DTYPE_F32, PRECISION_FULL),
        SKINNY_TEST("f64", DTYPE_F64, PRECISION_FULL),
    };
    return cmocka_run_group_tests(tests, engines_open, engines_close);
}
