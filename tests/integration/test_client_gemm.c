/* The table in tests/lib/table.c, through libgemmd and a daemon on each back end. An argument is a
 * pattern to run instead, such as the line that a failure printed. */
#include <string.h>

#include "engine/model/scaling.h"
#include "tests/lib/daemon.h"
#include "tests/lib/engines.h"
#include "tests/lib/table.h"

/* An input, and what its pointers lead to. */
struct input {
    struct gemmd_tensor tensor;
    struct view view;
    struct gemmd_random random;
    double range[2];
    int32_t int_scale;
};

static void describe_random(const struct sample *sample, struct input *input)
{
    const struct random_spec *spec = &sample->tensor.random;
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

/* ROLE's tensor, or NULL if it has none. With TURNED, the last two axes are swapped. */
static struct gemmd_tensor *describe_source(const struct trial *trial, enum role role, bool turned,
                                            struct input *input)
{
    const struct sample *sample = &trial->samples[role];
    struct gemmd_tensor *tensor = &input->tensor;
    if (!sample->image)
        return NULL;
    struct view *view = &input->view;
    *view = sample->tensor.view;
    if (turned)
        view_transpose(view);
    *tensor =
        (struct gemmd_tensor){.size = sizeof *tensor, .dtype = view->dtype, .rank = view->rank};
    memcpy(tensor->shape, view->shape, sizeof view->shape);
    if (sample->origin == ORIGIN_RANDOM) {
        describe_random(sample, input);
    } else if (sample->origin == ORIGIN_FILL) {
        tensor->fill = &sample->tensor.fill.re;
    } else {
        tensor->data = sample->image + sample->tensor.offset;
        tensor->layout = (sample->layout == LAYOUT_COL) != turned ? LAYOUT_COL : LAYOUT_ROW;
        tensor->strides =
            sample->spacing == SPACING_PACKED || view->dtype == DTYPE_U4 ? NULL : view->strides;
    }
    return tensor;
}

/* Likewise, with its parts. What the table wants on the device is made resident. */
static const struct gemmd_tensor *describe(const struct trial *trial, enum role role,
                                           struct input *inputs)
{
    const struct sample *sample = &trial->samples[role];
    const bool scaled = tensor_is_scaled(&sample->tensor);
    const bool turned = sample->layout == LAYOUT_COL && (scaled || sample->origin == ORIGIN_RANDOM);
    struct gemmd_tensor *tensor = describe_source(trial, role, turned, &inputs[role]);
    if (!tensor)
        return NULL;
    if (scaled) {
        const enum role scales = role_scales(role), zeros = role_zeros(role);
        tensor->block[0] = sample->tensor.block[turned];
        tensor->block[1] = sample->tensor.block[!turned];
        tensor->scales = describe_source(trial, scales, turned, &inputs[scales]);
        tensor->zeros = describe_source(trial, zeros, turned, &inputs[zeros]);
    }
    if (sample->origin == ORIGIN_DEVICE) {
        assert_ok(test_client, gemmd_put(test_client, role_name(role), tensor));
        *tensor = gemmd_resident(role_name(role));
    }
    tensor->flags = turned ? GEMMD_TRANSPOSE : 0;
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
        .select = describe(trial, ROLE_SELECT, inputs),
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
    /* Nor are indices compared here. */
    if (trial->step.operation.parameters.top_k)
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
