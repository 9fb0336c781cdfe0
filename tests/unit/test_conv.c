/* Convolutions on every back end, against a direct reference. trial.h explains the words of a case.
 * An argument is a pattern to run instead, such as the line that a failure printed. */
#include <inttypes.h>

#include "tests/lib/describe.h"
#include "tests/lib/engines.h"
#include "tests/lib/runners.h"

#define CONV "conv exact "
/* Here k is the number of channels and n the number of filters. */
#define SMALL CONV "n=13 a=[2,7,9,k] b=[n,3,2,k] padding=[1,2] stride=[2,1] "
#define TILES CONV "n=72 a=[3,13,15,k] b=[n,3,3,k] padding=[1,1] "
#define FAMILY "{f64|f32|f16|e4m3|i8}"

#define DRAWS 200
static const char *const ragged_cases =
    CONV "n={1|3|8|24|33|72} k={1|2|3|5|8|16|24|31|64|72|128|199} "
         "a=[{1|2|3},{7|8|12},{7|10|13},k] b=[n,{1|2|3},{1|2|3|4},k] stride=[{1|1|2|3},{1|1|2|4}] "
         "padding=[{0|1|2},{0|1|3}] dilation=[{1|1|2|3},{1|1|2}] "
         "all={packed|packed|aligned|gapped|odd}:{host|device} "
         "{ab={f16|bf16}|ab=" OPERAND_TYPE "|a=" OPERAND_TYPE " b=" OPERAND_TYPE "} "
         "{|||{a|b}={col|spread|repeated|interleaved|fill|random}} {|out=" ANY_TYPE "} "
         "{||out={col|gapped|spread}} {||c=f32 beta=-0.5 {|in_place}} {|bias=[n]} "
         "{|activation=relu} split_k={0|0|3} precision={full|ieee|tf32}";

static void ragged_sizes(void **state)
{
    (void)state;
    table_check_drawn(ragged_cases, DRAWS, run_on_every_engine);
}

static double value_at(const struct buffer *buffer, enum dtype dtype, int64_t index)
{
    return element_get(dtype, buffer_data(buffer), index).re;
}

/* D's element at the row-major INDEX, from row-major host copies of X and W. */
static double direct_result(const struct step *step, struct buffer *const *host, int64_t index)
{
    const struct view *w = &step->operation.tensors[ROLE_B].view;
    const int64_t filters = w->shape[0], taps = w->shape[1] * w->shape[2], channels = w->shape[3];
    double sum = 0;
    for (int64_t tap = 0; tap < taps; tap++) {
        const int64_t under = reference_pixel_under(step, index / filters, tap);
        for (int64_t i = 0; i < channels && under >= 0; i++)
            sum += value_at(host[ROLE_A], w->dtype, under * channels + i) *
                   value_at(host[ROLE_B], w->dtype, (index % filters * taps + tap) * channels + i);
    }
    return decode_f64(w->dtype, encode_f64(w->dtype, ROUND_NEAREST, sum));
}

static bool spots_are_right(const struct step *step, struct buffer *const *host)
{
    const struct view *d = &step->shape.result;
    const int64_t count = view_elements(d), spots = 1500;
    for (int64_t spot = 0; spot <= spots; spot++) {
        const int64_t index = spot * (count - 1) / spots;
        const double got = value_at(host[ROLE_D], d->dtype, index);
        const double want = direct_result(step, host, index);
        if (got != want) {
            print_error("pixel %" PRId64 " filter %" PRId64 " is %g, not %g\n", index / d->shape[3],
                        index % d->shape[3], got, want);
            return false;
        }
    }
    return true;
}

static bool long_case_is_right(struct engine *engine, enum dtype dtype, int64_t channels,
                               bool resident)
{
    const struct tensor sources[ROLE_COUNT] = {
        [ROLE_A] = coarse_random(VIEW(dtype, 32, 56, 56, channels), 1),
        [ROLE_B] = coarse_random(VIEW(dtype, 256, 3, 3, channels), 2),
        [ROLE_D] = filled(VIEW(dtype, 32, 56, 56, 256), NAN)};
    struct step step = {.operation = {.parameters.gemm.alpha.re = 1,
                                      .kind = OPERATION_CONV2D,
                                      .parameters.conv = {{1, 1}, {1, 1}, {1, 1}}}};
    struct tensor *tensors = step.operation.tensors;
    const enum role roles[] = {ROLE_A, ROLE_B, ROLE_D};
    for (size_t i = 0; i < COUNT_OF(roles); i++)
        tensors[roles[i]] = stored(engine, sources[roles[i]], resident);
    step.shape = shape_of(step.operation);
    struct task task = {.steps = &step, .step_count = 1};
    run_task(engine, &task, "a long convolution");

    struct buffer *host[ROLE_COUNT] = {0};
    for (size_t i = 0; i < COUNT_OF(roles); i++)
        host[roles[i]] = fetch(engine, tensors[roles[i]], dtype, ROUND_NEAREST);
    const bool right = task.error.status == STATUS_OK && spots_are_right(&step, host);
    if (!right)
        print_error("    %s, %" PRId64 " channels, %s: ran '%s' %s\n", dtype_name(dtype), channels,
                    resident ? "resident" : "host", step.kernel, task.error.message);
    for (int role = 0; role < ROLE_COUNT; role++) {
        buffer_unref(host[role]);
        buffer_unref(tensors[role].buffer);
    }
    return right;
}

static void long_convolutions_run_in_blocks(void **state)
{
    (void)state;
    if (!engines[1])
        skip();
    int wrong = 0;
    for (int resident = 0; resident < 2; resident++) {
        wrong += !long_case_is_right(engines[1], DTYPE_F16, 256, resident);
        wrong += !long_case_is_right(engines[1], DTYPE_F16, 131, resident);
        wrong += !long_case_is_right(engines[1], DTYPE_F32, 256, resident);
    }
    assert_int_equal(wrong, 0);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest own[] = {CASES("pattern", on_every_kernel, argv[argc - 1])};
    const struct CMUnitTest tests[] = {
        CASES("types", on_every_engine,
              SMALL "k={5|64} all={host|device} ab={" OPERAND_TYPE "|f32 precision={tf32|ieee}}"),
        CASES("mixed_types", on_every_engine, SMALL "k=8 a=" OPERAND_TYPE " b=" OPERAND_TYPE),
        CASES("layouts", on_every_engine,
              SMALL "k={3|64} ab={f32|f16} all={host|device} {a|b}={col|aligned|gapped|odd|spread|"
                    "repeated|overlapping|interleaved|fill|random|random:col}"),
        CASES("results", on_every_engine,
              TILES "k=8 ab={f32|f16} all={host|device} out={aligned|gapped|odd|col|interleaved}"),
        CASES("terms", on_every_engine,
              TILES
              "k={3|16} ab={f32|bf16} activation=relu {bias={[n]|[3,1,1,n]|[13,1,1]|[15,1]}|"
              "c={f32|f16:col|gapped} {|in_place}|scale_a=[3,13,15,1] scale_b=[n] alpha=[1]}"),
        CASES("split_k", on_every_engine,
              SMALL "k={67|192} ab=" FAMILY " split_k={1|2|7} bias=[n]"),
        CASES("one_by_one", on_every_engine,
              CONV "n=40 k={7|64} a=[2,9,11,k]:{packed|gapped} b=[n,1,1,k] ab={f32|f16} "
                   "all={host|device} {|stride={[2,2]|[1,3]}|padding=[1,0]|dilation=[2,3]}"),
        CASES("few_pixels_or_filters", on_every_engine,
              CONV "k={5|64|520} ab={f32|f16} {n=70 a=[{1|2},3,{3|4},k]|n={1|2} a=[1,9,12,k]} "
                   "b=[n,3,3,k]:{packed|col}"),
        CASES("far_reaches", on_every_engine,
              CONV "n=8 k={3|64} ab={f32|f16} a=[2,20,23,k] b=[n,2,3,k] {stride={[9,1]|[2,11]}|"
                   "padding={[130,0]|[0,300]} stride={[7,7]|[1,8]}|padding=[140,150] "
                   "dilation=[145,150]|padding=[2147483647,1] stride=[2147483647,1]}"),
        CASES("nothing_to_add", on_every_engine,
              SMALL "{k=0|k=4 {alpha=0|n=0|a=[0,7,9,k]}} ab={f32|f16} all={host|device} "
                    "{|bias=[n]}"),
        CASES("special_pixels", on_every_engine, TILES "k={5|64} ab={f32|f16} a=special out=f32"),
        CASES("every_kernel", on_every_kernel,
              TILES "all=device {k={7|24|64} ab={" OPERAND_TYPE "|f32 precision=tf32}|"
                    "k=128 ab={f16|bf16} n=264 bias=[{|3,1,1,}n]|"
                    "k=64 ab=f16 b=[n,2,3,k] stride=[2,1] dilation=[1,2] padding=[0,3]}"),
        CASES("late_operands", on_every_kernel, SMALL "late k=64 ab=f16 all=device {|bias=[n]}"),
        CASES("several_tiles_each", on_every_engine,
              CONV "n=8 k={3|64} ab=f16 all={host|device} a=[7,60,61,k] b=[n,2,2,k] padding=[0,1]"),
        CASES("top_k", on_every_engine,
              TILES "k={5|64} ab={f32|f16} all={host|device} top_k={1|5} {|bias=[3,1,1,n]}"),
        cmocka_unit_test(ragged_sizes),
        cmocka_unit_test(long_convolutions_run_in_blocks),
    };
    if (argc > 1)
        return cmocka_run_group_tests(own, engines_open, engines_close);
    return cmocka_run_group_tests(tests, engines_open, engines_close);
}
