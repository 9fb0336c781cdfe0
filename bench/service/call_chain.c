/* A three-layer MLP on resident weights, from shared memory to shared memory, in three forms. Each
 * keeps what lies between the layers in the daemon. The load's n is every layer's width. */
#include <stdio.h>
#include <string.h>

#include "bench/service/load.h"
#include "client/gemmd.h"
#include "engine/cpu/philox.h"
#include "engine/model/convert.h"

#define LAYERS 3
/* A hidden value may round the other way, and the result is rounded too. */
#define TOLERANCE 0x1p-6

static struct layer {
    uint16_t *weights, *biases; /* the weights are transposed */
    char weights_name[32], bias_name[32], output_name[32];
    struct gemmd_tensor input, w, bias;
    struct gemmd_output output;
    struct gemmd_gemm_options options;
} layers[LAYERS];
static struct gemmd_step steps[LAYERS];
static struct gemmd *client;
static const struct caller *form;
static int64_t rows, width;
static uint16_t *x, *y;

static void check(int code)
{
    if (code != GEMMD_OK)
        caller_fail(gemmd_code_name(code), gemmd_error_message(client));
}

static void draw(uint16_t *data, int64_t count, uint64_t seed, double stddev)
{
    const struct random_spec spec = {
        .seed = seed, .distribution = DIST_GAUSSIAN, .stddev = stddev, .int_scale = -1};
    philox_fill(&spec, DTYPE_BF16, 0, count, (char *)data);
}

static uint16_t *put_drawn(const char *name, int64_t height, uint64_t seed, double stddev)
{
    uint16_t *data = caller_memory((size_t)(height * width) * sizeof *data);
    draw(data, height * width, seed, stddev);
    const struct gemmd_tensor tensor = gemmd_matrix(GEMMD_BF16, height, width, data);
    check(gemmd_put(client, name, &tensor));
    return data;
}

static void open_layer(int index, const char *hidden_prefix)
{
    struct layer *layer = &layers[index];
    snprintf(layer->weights_name, sizeof layer->weights_name, "chain.w%d", index);
    snprintf(layer->bias_name, sizeof layer->bias_name, "chain.bias%d", index);
    snprintf(layer->output_name, sizeof layer->output_name, "%s%d", hidden_prefix, index);
    /* At this scale the values keep their size from layer to layer. */
    layer->weights =
        put_drawn(layer->weights_name, width, 1 + (uint64_t)index, sqrt(2.0 / (double)width));
    layer->biases = put_drawn(layer->bias_name, 1, 1 + LAYERS + (uint64_t)index, 0.5);
    layer->input = index == 0 ? gemmd_matrix(GEMMD_BF16, rows, width, x)
                              : gemmd_resident(layers[index - 1].output_name);
    layer->output = index == LAYERS - 1 ? gemmd_output_matrix(GEMMD_BF16, rows, width, y)
                                        : gemmd_output_resident(layer->output_name);
    layer->w = gemmd_resident(layer->weights_name);
    layer->w.flags = GEMMD_TRANSPOSE;
    layer->bias = gemmd_resident(layer->bias_name);
    layer->options = (struct gemmd_gemm_options){
        .size = sizeof layer->options, .activation = GEMMD_ACTIVATION_RELU, .bias = &layer->bias};
    steps[index] = gemmd_step_gemm(&layer->input, &layer->w, &layer->output, &layer->options);
}

static void open_chain(const struct load *load, const char *hidden_prefix)
{
    form = load->caller;
    rows = load->size.m;
    width = load->size.n;
    const size_t bytes = (size_t)(rows * width) * sizeof *x;
    void *memory = NULL;
    check(gemmd_connect(load->url, NULL, &client));
    check(gemmd_buffer_alloc(client, 2 * bytes, &memory));
    check(gemmd_buffer_share(client, memory));
    x = memory;
    y = x + rows * width;
    draw(x, rows * width, 0, 1);
    for (int i = 0; i < LAYERS; i++)
        open_layer(i, hidden_prefix);
}

static void open_with_temporaries(const struct load *load, int index)
{
    (void)index;
    open_chain(load, "$hidden");
}

static void open_with_residents(const struct load *load, int index)
{
    (void)index;
    open_chain(load, load->caller == &chain_blocking_caller ? "chain.blocking" : "chain.pipelined");
}

static void call_batch(void)
{
    check(gemmd_batch(client, steps, LAYERS, NULL, NULL));
}

static void call_blocking(void)
{
    for (const struct gemmd_step *step = steps; step < steps + LAYERS; step++)
        check(gemmd_gemm(client, step->a, step->b, step->output, step->options, NULL));
}

static void call_pipelined(void)
{
    struct gemmd_call *calls[LAYERS];
    for (int i = 0; i < LAYERS; i++)
        check(gemmd_submit_gemm(client, steps[i].a, steps[i].b, steps[i].output, steps[i].options,
                                &calls[i]));
    for (int i = 0; i < LAYERS; i++)
        check(gemmd_wait(client, calls[i], NULL));
}

static double value_of(uint16_t bits)
{
    return decode_f64(DTYPE_BF16, bits);
}

/* With sums in f64. */
static uint16_t *apply(const struct layer *layer, const uint16_t *input)
{
    uint16_t *output = caller_memory((size_t)(rows * width) * sizeof *output);
    for (int64_t i = 0; i < rows * width; i++) {
        const uint16_t *row = input + i / width * width;
        const uint16_t *column = layer->weights + i % width * width;
        double sum = value_of(layer->biases[i % width]);
        for (int64_t k = 0; k < width; k++)
            sum += value_of(row[k]) * value_of(column[k]);
        output[i] = (uint16_t)encode_f64(DTYPE_BF16, ROUND_NEAREST, fmax(sum, 0));
    }
    return output;
}

static bool finish_chain(char kernel[KERNEL_NAME_BYTES])
{
    draw(x, rows * width, 1 + 2 * LAYERS, 1);
    memset(y, 0xff, (size_t)(rows * width) * sizeof *y);
    form->call();
    const uint16_t *expected = x;
    for (int i = 0; i < LAYERS; i++)
        expected = apply(&layers[i], expected);
    bool solved = true;
    for (int64_t i = 0; i < rows * width && solved; i++)
        solved =
            fabs(value_of(y[i]) - value_of(expected[i])) <= TOLERANCE * (1 + value_of(expected[i]));

    /* The timed calls ask for no reply, so one more learns the kernel. */
    struct gemmd_value *reply = NULL;
    check(gemmd_gemm(client, steps->a, steps->b, steps[LAYERS - 1].output, steps->options, &reply));
    snprintf(kernel, KERNEL_NAME_BYTES, "%s", gemmd_value_text(reply, "kernel", ""));
    gemmd_value_free(reply);
    return solved;
}

const struct caller chain_batch_caller = {open_with_temporaries, call_batch, finish_chain};
const struct caller chain_blocking_caller = {open_with_residents, call_blocking, finish_chain};
const struct caller chain_pipelined_caller = {open_with_residents, call_pipelined, finish_chain};
