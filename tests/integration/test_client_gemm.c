/* A table of products, through libgemmd and a daemon on each back end, against the f64
 * reference. Outputs start poisoned, between guard bands. tests/lib/trial.h explains the words
 * and tests/lib/pattern.h the braces. */
#include <inttypes.h>
#include <string.h>

#include "tests/lib/daemon.h"
#include "tests/lib/engines.h"
#include "tests/lib/pattern.h"
#include "tests/lib/reference.h"

#define INPUTS "{f64|f32|f16|bf16|e4m3|e5m2|i8|u8}"
#define RESULTS "{f64|f32|f16|bf16|e4m3|e5m2|i8|u8|i32}"
#define SPACINGS "{packed|aligned|odd|spread}"
#define RAGGED "m=29 n=35 k=19 "

static const char *const table[][2] = {
    {"empty", "{m=0 n=4 k=2|m=4 n=0 k=2|m=4 n=2 k=0} all={host|device} {|c=f32 bias=[n]}"},
    {"operand_types", RAGGED "exact a=" INPUTS " b=" INPUTS},
    {"result_types", RAGGED "exact alpha=0.625 out=odd:" RESULTS " round={nearest|zero|up|down}"},
    {"term_types", RAGGED "out=f32 {c|bias=[m,1] bias|scale_b=[n] scale_b}=" RESULTS},
    {"orders", RAGGED "ab={f64|f32|f16|bf16} a={row|col} b={row|col} out={row|col}"},
    {"strides", RAGGED "c=f32 {a|b|c|out}={row|col}:" SPACINGS ":{host|device}"},
    {"broadcast_rows", RAGGED "{a|b|c}=repeated:{row|col}:{host|device}"},
    {"long_runs", "m=300 n=290 k=264 exact ab=bf16 out=f32 all={packed|aligned|spread}:{row|col}"},
    {"long_input_runs", "m=280 n=3 k=300 exact a={aligned|odd}:{row|col}"},
    {"vectors", RAGGED "{a=[k]|b=[k]|ab=[k]|a=[k] b=[2,k,n]} all={packed|spread}"},
    {"batches", RAGGED "a={[2,m,k]|[3,1,m,k]} b={[k,n]|[2,k,n]} all={packed|gapped}:{row|col}"},
    {"nhwc", "n=16 k=24 a=[2,3,5,k]:{packed|gapped} out={packed|gapped} ab={f32|f16}"},
    {"epilogues", RAGGED
     "ab={f64|f32|bf16|i8} out=f32 alpha=0.5 beta=-2 c=f16 bias=[n] uniform=3 "
     "scale_a=[m,1] scale_b=[n] activation={none|relu|relu threshold=1|gelu|gelu_tanh|silu}"},
    {"scalar_tensors", RAGGED "c=f32 alpha={[]|[1]:device} beta={[1,1]|[]:device}"},
    {"cancelled", RAGGED "{beta=0 c=nan|alpha=0 ab=nan c=f32} all={host|device}:{packed|odd}"},
    {"generated", RAGGED "ab={f32|bf16|i8} {|exact} {a|b|c}={fill|random|random:col}"},
    {"in_place",
     "{" RAGGED "|m=200 n=300 k=8} in_place c=f32:{row|col}:{packed|odd}:{host|device}"},
    {"split_k", "m=24 n=40 k=1500 ab={f32|f16} split_k={1|5} bias=[n] activation=relu"},
    {"precisions", "m=72 n=80 k=96 precision={full|ieee|tf32}"},
    {"gets",
     "copy m=33 k=21 a={f32|e5m2}:{row|col}:{host|device} out={f64|f16}:{row|col}:" SPACINGS},
};

/* An input, and what its pointers lead to. */
struct input {
    struct gemmd_tensor tensor;
    struct gemmd_random random;
    double range[2];
    int32_t int_scale;
};

static void describe_random(const struct sample *sample, struct input *input)
{
    const struct random_spec *spec = &sample->tensor.random;
    struct view view = sample->tensor.view;
    if (sample->layout == LAYOUT_COL) {
        view_transpose(&view);
        memcpy(input->tensor.shape, view.shape, sizeof view.shape);
        input->tensor.flags = GEMMD_TRANSPOSE;
    }
    input->range[0] = spec->min;
    input->range[1] = spec->max;
    input->int_scale = spec->int_scale;
    input->random =
        (struct gemmd_random){.size = sizeof input->random,
                              .seed = spec->seed,
                              .parameters = input->range,
                              .int_scale = spec->int_scale >= 0 ? &input->int_scale : NULL};
    input->tensor.random = &input->random;
}

/* ROLE's tensor, or NULL if it has none. What the table wants on the device is made resident. */
static const struct gemmd_tensor *describe(const struct trial *trial, enum role role,
                                           struct input *inputs)
{
    const struct sample *sample = &trial->samples[role];
    const struct view *view = &sample->tensor.view;
    struct gemmd_tensor *tensor = &inputs[role].tensor;
    if (!sample->image)
        return NULL;
    *tensor =
        (struct gemmd_tensor){.size = sizeof *tensor, .dtype = view->dtype, .rank = view->rank};
    memcpy(tensor->shape, view->shape, sizeof view->shape);
    if (sample->origin == ORIGIN_RANDOM) {
        describe_random(sample, &inputs[role]);
    } else if (sample->origin == ORIGIN_FILL) {
        tensor->fill = &sample->tensor.fill;
    } else {
        tensor->data = sample->image + sample->tensor.offset;
        tensor->layout = sample->layout;
        tensor->strides = sample->spacing == SPACING_PACKED ? NULL : view->strides;
    }
    if (sample->origin == ORIGIN_DEVICE) {
        assert_ok(test_client, gemmd_put(test_client, role_name(role), tensor));
        *tensor = gemmd_resident(role_name(role));
    }
    return tensor;
}

static int send_step(const struct trial *trial, const struct gemmd_output *output)
{
    struct input inputs[ROLE_D];
    const struct gemmd_tensor *a = describe(trial, ROLE_A, inputs);
    if (trial->step.kind == STEP_COPY)
        return gemmd_get(test_client, a, output);
    const struct gemm_options *wanted = &trial->step.gemm.options;
    struct gemmd_gemm_options options = {
        .size = sizeof options,
        .activation = wanted->activation,
        .rounding = wanted->rounding,
        .precision = wanted->precision,
        .split_k = wanted->split_k,
        .uniform = wanted->uniform,
        .threshold = wanted->threshold,
        .c = describe(trial, ROLE_C, inputs),
        .bias = describe(trial, ROLE_BIAS, inputs),
        .scale_a = describe(trial, ROLE_SCALE_A, inputs),
        .scale_b = describe(trial, ROLE_SCALE_B, inputs),
        .alpha_tensor = describe(trial, ROLE_ALPHA, inputs),
        .beta_tensor = describe(trial, ROLE_BETA, inputs),
    };
    options.alpha = options.alpha_tensor ? NULL : &wanted->alpha;
    options.beta = options.beta_tensor ? NULL : &wanted->beta;
    return gemmd_gemm(test_client, a, describe(trial, ROLE_B, inputs), output, &options, NULL);
}

/* Leave the result in its sample's image, by way of a resident tensor if it is for the device. */
static int run_trial(const struct trial *trial)
{
    const struct sample *sample = trial_output(trial);
    const struct view *view = &sample->tensor.view;
    struct gemmd_output output = {.size = sizeof output,
                                  .dtype = view->dtype,
                                  .rank = view->rank,
                                  .strides = view->strides,
                                  .data = sample->image + sample->tensor.offset};
    memcpy(output.shape, view->shape, sizeof view->shape);
    if (sample->origin == ORIGIN_HOST)
        return send_step(trial, &output);

    struct gemmd_output kept = gemmd_output_resident(role_name(trial->in_place ? ROLE_C : ROLE_D));
    kept.dtype = view->dtype;
    kept.layout = sample->layout;
    const struct gemmd_tensor result = gemmd_resident(kept.name);
    const int code = send_step(trial, &kept);
    return code ? code : gemmd_get(test_client, &result, &output);
}

/* Poisoning each element once it is checked must leave nothing but poison. */
static void check_output(const struct trial *trial, const struct interval *allowed)
{
    const struct sample *output = trial_output(trial);
    const enum dtype dtype = output->tensor.view.dtype;
    double *values = sample_values(output);
    for (int64_t i = 0; i < output->count; i++) {
        if (!(allowed[i].low <= values[i] && values[i] <= allowed[i].high))
            fail_msg("%s\n    element %" PRId64 " is %g, not %g", trial->line, i, values[i],
                     allowed[i].low);
        memset(output->image + output->places[i], POISON, (size_t)dtype_bytes(dtype));
    }
    free(values);
    for (int64_t i = 0; i < output->image_bytes; i++) {
        if (output->image[i] != (char)POISON)
            fail_msg("%s\n    byte %" PRId64 " is in no element but was written", trial->line, i);
    }
}

static void check_line(const char *line)
{
    struct trial trial;
    struct reference reference;
    trial_init(&trial, line);
    reference_init(&reference, &trial);
    struct interval *allowed =
        reference_intervals(&reference, strcmp(test_daemon.backend, "cuda") == 0);
    if (run_trial(&trial) != GEMMD_OK)
        fail_msg("%s\n    %s", line, gemmd_error_message(test_client));
    check_output(&trial, allowed);
    free(allowed);
    reference_fini(&reference);
    trial_fini(&trial);
}

static void check_row(void **state)
{
    pattern_each(*state, check_line);
}

int main(void)
{
    /* Random samples get their expected elements from the CPU back end. */
    struct error error;
    if (engine_open(&(struct engine_options){.backend = BACKEND_CPU, .threads = 1}, &engines[0],
                    &error))
        return EXIT_FAILURE;
    struct CMUnitTest tests[COUNT_OF(table)];
    for (size_t i = 0; i < COUNT_OF(table); i++)
        tests[i] =
            (struct CMUnitTest){table[i][0], check_row, .initial_state = (void *)table[i][1]};
    const int status = daemon_run_tests(tests, COUNT_OF(tests), NULL);
    engine_close(engines[0]);
    return status;
}
