/* f64 by residues: it keeps the bound for every element of every input, is no less accurate than
 * the f64 units where it serves, and leaves them the rest. */
#include "engine/cuda/kernels/residues/residues.h"
#include "engine/cuda/plan/plan.h"
#include "tests/lib/describe.h"
#include "tests/lib/gpu.h"

#define M 150
#define N 171
#define K 1700

enum way {
    BY_RESIDUES,
    BY_F64_UNITS
};

/* The element of A or B in that LINE, a row or a column, at K. X is drawn from -1 to 1. */
typedef double element(enum role role, int64_t line, int64_t k, double x);

struct input {
    element *at;
    enum way way;
    bool is_exact; /* every sum is, once it is rounded to f64 */
};

/* A power of two from 2^-200 to 2^200. */
static double scale_of(uint64_t seed)
{
    return ldexp(1, (int)(next_random(&seed) % 401) - 200);
}

#define INPUT(name, value)                                                                         \
    static double name(enum role role, int64_t line, int64_t k, double x)                          \
    {                                                                                              \
        (void)role, (void)line, (void)k, (void)x;                                                  \
        return value;                                                                              \
    }

INPUT(uniform, x)
INPUT(positive, fabs(x))
INPUT(rectified, role == ROLE_A ? fmax(x, 0) : 2 + x)
INPUT(zero_lines, line % 3 ? x : 0)
INPUT(scaled_lines, x *scale_of(2 * line + role))
INPUT(tiny_elements, (line + k) % 97 ? x : x * 0x1p-200)
INPUT(one_huge_element, role == ROLE_B && line == N - 1 && k == 5 ? 0x1p200 : x)
INPUT(scaled_elements, x *scale_of(line *K + k + role))
INPUT(scaled_along_k, role == ROLE_A ? x * scale_of(k) : x / scale_of(k))
INPUT(cancelling,
      sin((double)((line + 1) * ((k >> 1) + role))) * (role == ROLE_A && k % 2 ? -1 : 1))
INPUT(triangular, k <= line ? x : 0)
INPUT(identity, role == ROLE_A ? k == line : x)
INPUT(whole_numbers, round(x * 0x1p21))
INPUT(large_whole_numbers, round(x * 0x1p45))
INPUT(largest_norms, line % 2 ? 0x1.fp52 : -0x1.36p52)
INPUT(whole_numbers_far_apart, k == 0 ? (role == ROLE_A) * 0x1p62 : round(x * 100))
INPUT(whole_numbers_that_cancel, role == ROLE_B ? 1
                                 : k < K - 2    ? (k % 2 ? -0x1p53 : 0x1p53)
                                                : k == K - 1)
INPUT(near_the_limits, x *(role == ROLE_A ? 0x1p900 : 0x1p-900))
INPUT(with_nan, role == ROLE_A && line == 7 && k == K - 1 ? NAN : x)
INPUT(with_infinity, role == ROLE_B && line == 7 && k == 0 ? INFINITY : x)

/* Its lines run along K if it is K_MAJOR. LINES gets them so in any case. */
static struct tensor operand(element *at, enum role role, bool k_major, double (*lines)[K])
{
    const int64_t count = role == ROLE_A ? M : N;
    struct view view = role == ROLE_A ? VIEW(DTYPE_F64, M, K) : VIEW(DTYPE_F64, K, N);
    view_pack(&view, k_major == (role == ROLE_A) ? LAYOUT_ROW : LAYOUT_COL);
    const struct tensor tensor = tensor_in(buffer_new_host(gpu, view_span_bytes(&view)), view);
    double *values = (double *)buffer_data(tensor.buffer);
    uint64_t seed = 1 + role;
    for (int64_t i = 0; i < count * K; i++) {
        const double x = sin((double)(next_random(&seed) >> 24));
        const int64_t line = i / K, k = i % K;
        values[k_major ? i : k * count + line] = lines[line][k] = at(role, line, k, x);
    }
    return tensor;
}

/* Twice as precise as f64, so that its own error does not count. */
struct reference_sum {
    double high, low, magnitudes;
};

static struct reference_sum dot(const double *a, const double *b)
{
    struct reference_sum sum = {0};
    for (int k = 0; k < K; k++) {
        const double term = a[k] * b[k], high = sum.high + term, added = high - sum.high;
        sum.low += fma(a[k], b[k], -term) + (sum.high - (high - added)) + (term - added);
        sum.high = high;
        sum.magnitudes += fabs(term);
    }
    return sum;
}

static double a_lines[M][K], b_lines[N][K];

/* Hold every element of RESULT to the bound, and return the sum of the squares of their errors. */
static double check_elements(const struct result *result, bool is_exact)
{
    const double *d = (const double *)buffer_data(result->buffer);
    double squares = 0;
    for (int i = 0; i < M * N; i++) {
        const struct reference_sum sum = dot(a_lines[i / N], b_lines[i % N]);
        const double error = fabs(d[i] - sum.high - sum.low);
        bool is_right =
            is_exact ? d[i] == sum.high + sum.low : error <= (K + 1) * 0x1p-53 * sum.magnitudes;
        if (!isfinite(sum.high))
            is_right = isnan(sum.high) ? isnan(d[i]) : d[i] == sum.high;
        else if (error > 0)
            squares += pow(error / sum.magnitudes, 2);
        if (!is_right)
            fail_msg("%s: row %d column %d is %a, not %a", result->kernel, i / N, i % N, d[i],
                     sum.high + sum.low);
    }
    return squares;
}

static struct result by_f64_units(struct operation gemm)
{
    gemm.parameters.gemm.precision = PRECISION_IEEE;
    const struct result result = compute(gemm, RESIDUES_KERNEL);
    assert_string_not_equal(result.kernel, RESIDUES_KERNEL);
    return result;
}

static struct result by_residues(struct operation gemm)
{
    const struct result result = compute(gemm, RESIDUES_KERNEL);
    assert_string_equal(result.kernel, RESIDUES_KERNEL);
    return result;
}

static void release(struct operation gemm)
{
    buffer_unref(gemm.tensors[ROLE_A].buffer);
    buffer_unref(gemm.tensors[ROLE_B].buffer);
}

static void test_input(void **state)
{
    need_kernel(RESIDUES_KERNEL);
    const struct input *input = *state;
    for (int k_major = 0; k_major < 2; k_major++) {
        const struct operation gemm = product_of(operand(input->at, ROLE_A, k_major, a_lines),
                                                 operand(input->at, ROLE_B, k_major, b_lines));
        const struct result ours = by_residues(gemm), plain = by_f64_units(gemm);
        const double squares = check_elements(&ours, input->is_exact);
        const double plain_squares = check_elements(&plain, false);
        const int64_t changed = differences(ours.buffer, plain.buffer);
        if (input->way == BY_F64_UNITS)
            assert_int_equal(changed, 0);
        else
            assert_true(plain_squares == 0 ? squares == 0 : squares < plain_squares);
        release(gemm);
    }
}

/* Both ways give whole numbers exactly. With a NaN, the blocks of its row take the other way. */
static void check_blocks(struct view a_view, struct view b_view, bool resident)
{
    const struct random_spec spec = {.seed = 1, .min = -1e5, .max = 1e5};
    struct tensor a = {.view = a_view, .source = SOURCE_RANDOM, .random = spec}, b = a;
    b.view = b_view;
    b.random.seed++;
    const struct operation gemm = product_of(stored(gpu, a, resident), stored(gpu, b, resident));
    assert_int_equal(differences(by_residues(gemm).buffer, by_f64_units(gemm).buffer), 0);

    struct tensor first = gemm.tensors[ROLE_A];
    first.view = VIEW(DTYPE_F64, 1);
    run_step(gpu, copy_step(filled(first.view, NAN), first));
    assert_int_equal(differences(by_residues(gemm).buffer, by_f64_units(gemm).buffer), 0);
    release(gemm);
}

static void test_blocks_share_their_panels(void **state)
{
    (void)state;
    need_kernel(RESIDUES_KERNEL);
    check_blocks(VIEW(DTYPE_F64, 5300, 2100), VIEW(DTYPE_F64, 2100, 4700), true);
    check_blocks(VIEW(DTYPE_F64, 3301, 2101), VIEW(DTYPE_F64, 2101, 2903), false);
    check_blocks(VIEW(DTYPE_F64, 2300, 70001), VIEW(DTYPE_F64, 70001, 2100), true);
}

/* The longest k, and an A whose residues would take over a sixteenth of the card. */
static void test_long_operands_are_converted_in_parts(void **state)
{
    (void)state;
    need_kernel(RESIDUES_KERNEL);
    const int64_t k = RESIDUES_MOST_K, m = engine_info(gpu)->memory_bytes / (k * 14 * MODULI);
    check_blocks(VIEW(DTYPE_F64, m, k), VIEW(DTYPE_F64, k, 300), true);
}

#define INPUT_TEST(input_name, ...)                                                                \
    {                                                                                              \
        .name = "test_" #input_name, .test_func = test_input,                                      \
        .initial_state = &(struct input){input_name, __VA_ARGS__},                                 \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        INPUT_TEST(uniform, BY_RESIDUES, false),
        INPUT_TEST(positive, BY_RESIDUES, false),
        INPUT_TEST(rectified, BY_RESIDUES, false),
        INPUT_TEST(zero_lines, BY_RESIDUES, false),
        INPUT_TEST(scaled_lines, BY_RESIDUES, false),
        INPUT_TEST(tiny_elements, BY_RESIDUES, false),
        INPUT_TEST(cancelling, BY_RESIDUES, false),
        INPUT_TEST(whole_numbers, BY_RESIDUES, true),
        INPUT_TEST(large_whole_numbers, BY_RESIDUES, true),
        INPUT_TEST(largest_norms, BY_RESIDUES, true),
        INPUT_TEST(one_huge_element, BY_F64_UNITS, false),
        INPUT_TEST(scaled_elements, BY_F64_UNITS, false),
        INPUT_TEST(scaled_along_k, BY_F64_UNITS, false),
        INPUT_TEST(triangular, BY_F64_UNITS, false),
        INPUT_TEST(identity, BY_F64_UNITS, true),
        INPUT_TEST(whole_numbers_far_apart, BY_F64_UNITS, true),
        INPUT_TEST(whole_numbers_that_cancel, BY_F64_UNITS, false),
        INPUT_TEST(near_the_limits, BY_F64_UNITS, false),
        INPUT_TEST(with_nan, BY_F64_UNITS, false),
        INPUT_TEST(with_infinity, BY_F64_UNITS, false),
        cmocka_unit_test(test_blocks_share_their_panels),
        cmocka_unit_test(test_long_operands_are_converted_in_parts),
    };
    return cmocka_run_group_tests(tests, engines_open, engines_close);
}
