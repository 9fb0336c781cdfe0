/* The table in tests/lib/table.c, through libgemmd and a daemon on each back end. An argument is a
 * pattern to run instead, such as the line that a failure printed. */
#include <string.h>

#include "tests/lib/daemon.h"
#include "tests/lib/engines.h"
#include "tests/lib/table.h"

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
        tensor->fill = &sample->tensor.fill.re;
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
    if (trial->step.operation.kind == OPERATION_COPY)
        return gemmd_get(test_client, a, output);
    const struct gemm_options *wanted = &trial->step.operation.parameters.gemm;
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
    options.alpha = options.alpha_tensor ? NULL : &wanted->alpha.re;
    options.beta = options.beta_tensor ? NULL : &wanted->beta.re;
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

static void run_through_daemon(const struct trial *trial, const struct reference *reference)
{
    /* `get` has no `round`. */
    if (trial->step.operation.kind == OPERATION_COPY &&
        trial->step.operation.parameters.gemm.rounding != ROUND_NEAREST)
        return;
    if (trial->samples[ROLE_A_SCALES].image || trial->samples[ROLE_B_SCALES].image)
        return;
    struct interval *intervals =
        reference_intervals(reference, strcmp(test_daemon.backend, "cuda") == 0);
    struct error error = {0};
    if (run_trial(trial) != GEMMD_OK)
        error_set(&error, STATUS_INTERNAL, NULL, "%s", gemmd_error_message(test_client));
    table_judge(trial, test_daemon.backend, error, trial_output(trial)->image, intervals);
    free(intervals);
}

int main(int argc, char **argv)
{
    /* Random samples get their expected elements from the CPU back end. */
    struct error error;
    if (engine_open(&(struct engine_options){.backend = BACKEND_CPU, .threads = 1}, &engines[0],
                    &error))
        return EXIT_FAILURE;
    struct CMUnitTest tests[TABLE_MOST_TESTS];
    const size_t count = table_tests(tests, argc > 1 ? argv[1] : NULL, run_through_daemon);
    const int status = daemon_run_tests(tests, count, NULL);
    engine_close(engines[0]);
    return status;
}
