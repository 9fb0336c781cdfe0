/* `gemmctl matmul` and `gemmctl conv2d`. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/job/job.h"
#include "engine/model/scaling.h"

struct product_command {
    const struct arguments *arguments;
    bool convolves;
    struct cli_operand operands[ROLE_D];
    char subject[1024]; /* of messages */

    /* What the step points to. */
    struct gemmd_gemm_options options;
    struct gemmd_output indices;
    struct gemmd_window window;
};

static bool is_number(const struct cli_operand *operand)
{
    return operand->tensor.fill && operand->view.rank == 0;
}

/* Text is always a matrix, so there one column stands for a vector. */
static int open_select(struct cli_operand *operand, const struct link *link, const char *word,
                       const struct operand_options *given)
{
    struct operand_options options = *given;
    options.implied = DTYPE_I32;
    const int status = operand_open(operand, link, word, &options);
    if (!status && operand->file && file_is_text(operand->file) && operand->view.shape[1] == 1)
        operand->tensor.rank = operand->view.rank = 1;
    return status;
}

static int open_operand(struct cli_operand *operand, const struct link *link,
                        const struct arguments *arguments, enum role role)
{
    struct operand_options options = {.reading = &arguments->reading, .seed = role};
    if (role > ROLE_B && !arguments->operands[role])
        return 0;
    if (role > ROLE_B)
        return (role == ROLE_SELECT ? open_select : operand_open)(
            operand, link, arguments->operands[role], &options);
    options.dtype = arguments->dtypes[role] ? arguments->dtypes[role] : arguments->dtype;
    int status = operand_open(operand, link, arguments->words[role], &options);
    /* The daemon multiplies no i32, but f64 holds each exactly. */
    if (!status && operand->view.dtype == DTYPE_I32)
        status = operand_convert(operand, DTYPE_F64);
    operand->tensor.flags = arguments->transposed[role] ? GEMMD_TRANSPOSE : 0;
    operand->tensor.conjugate = arguments->conjugated[role];
    return status;
}

/* Whether D is the sums themselves, or their positive part: whole numbers that fit i32. */
static bool gives_sums(const struct product_command *product)
{
    const struct gemmd_gemm_options *options = &product->arguments->gemm;
    for (enum role role = ROLE_SCALE_A; role <= ROLE_BETA; role++) {
        if (product->operands[role].label)
            return false;
    }
    return options->activation <= GEMMD_ACTIVATION_RELU && options->uniform == 0 &&
           options->threshold == 0;
}

/* The type of the resident that the result is written into or added to; else DTYPE_NONE. */
static enum dtype kept_dtype(const struct cli_job *job)
{
    const struct cli_operand *c = &job->operands[ROLE_C];
    if (!job->target)
        return DTYPE_NONE;
    return strcmp(c->name, job->target->name) == 0 ? c->view.dtype : job->target->view.dtype;
}

/* The daemon's choice, except that integers never cut off a fraction or saturate unasked. */
static enum dtype default_dtype(const struct product_command *product, const struct shape *shape)
{
    const struct arguments *arguments = product->arguments;
    if (shape->result.dtype != DTYPE_I32)
        return shape->result.dtype;
    const bool whole = gives_sums(product) || arguments->gemm.rounding != GEMMD_ROUND_NEAREST;
    return shape->accumulator == DTYPE_I32 && whole ? DTYPE_I32 : DTYPE_F64;
}

/* The option's operand that FIELD, such as "bias.shape", belongs to; else A and B. */
static const char *blame(const struct product_command *product, const char *field)
{
    for (enum role role = ROLE_SCALE_A; role < ROLE_D; role++) {
        const size_t length = strlen(role_name(role));
        if (product->operands[role].label && strncmp(field, role_name(role), length) == 0 &&
            field[length] == '.')
            return product->operands[role].label;
    }
    return product->subject;
}

/* Make GEMM's ROLE as block-scaled as RESIDENT is. Only its parts' shapes matter to the result. */
static void add_scales(struct operation *gemm, enum role role, const struct gemmd_tensor *resident)
{
    struct tensor *whole = &gemm->tensors[role];
    const bool swapped = resident->flags & GEMMD_TRANSPOSE;
    whole->view.dtype = (enum dtype)resident->dtype;
    whole->block[0] = resident->block[swapped];
    whole->block[1] = resident->block[!swapped];
    gemm->tensors[role_scales(role)] = (struct tensor){
        .view = scaling_part_view(&whole->view, whole->block, DTYPE_F32), .source = SOURCE_BUFFER};
}

static int infer_result(struct cli_job *job)
{
    const struct product_command *product = job->context;
    const struct arguments *arguments = product->arguments;
    static const enum operation_kind kinds[2][2] = {{OPERATION_GEMM, OPERATION_TOP_K},
                                                    {OPERATION_CONV2D, OPERATION_CONV2D_TOP_K}};
    struct operation gemm = {
        .kind = kinds[product->convolves][arguments->gemm.top_k != 0],
        .parameters = {.gemm = {.alpha.re = 1, .rounding = (enum rounding)arguments->gemm.rounding},
                       .conv = arguments->conv,
                       .top_k = arguments->gemm.top_k}};
    const bool has_floats = !dtype_is_integer(product->operands[ROLE_A].view.dtype) ||
                            !dtype_is_integer(product->operands[ROLE_B].view.dtype);
    for (enum role role = ROLE_A; role < ROLE_D; role++) {
        const struct cli_operand *operand = &product->operands[role];
        if (role == ROLE_BETA && is_number(operand)) {
            gemm.parameters.gemm.beta = operand->fill;
        } else if (operand->label) {
            gemm.tensors[role] = (struct tensor){.view = operand->view, .source = SOURCE_BUFFER};
            /* A plain number does not widen a product of floats, unless it is C. */
            if (has_floats && role > ROLE_B && role != ROLE_C && is_number(operand))
                gemm.tensors[role].view.dtype = operand->fill.im != 0 ? DTYPE_C64 : DTYPE_F32;
            if (operand->tensor.flags & GEMMD_TRANSPOSE)
                view_transpose(&gemm.tensors[role].view);
            if (role <= ROLE_B && operand->tensor.block[0] && !operand_is_converted(operand))
                add_scales(&gemm, role, &operand->tensor);
        }
    }
    struct shape shape;
    struct error error;
    if (operations[gemm.kind].infer(&gemm, &shape, &error)) {
        job->subject = blame(product, error.field);
        return job_fail(job, GEMMD_EINVALID, "%s", error.message);
    }
    const enum dtype asked = arguments->dtypes[ROLE_D];
    const enum dtype kept = kept_dtype(job);
    const enum dtype chosen = asked ? asked : kept;
    job->result = shape.result;
    job->result.dtype = chosen ? chosen : default_dtype(product, &shape);
    job->exact = !asked && kept && dtype_saturates(kept);
    return GEMMD_OK;
}

static struct gemmd_step step_of(struct cli_job *job, const struct gemmd_tensor *tensors,
                                 const struct gemmd_output *output)
{
    struct product_command *product = job->context;
    const struct cli_operand *operands = job->operands;
    const struct gemmd_tensor *given[ROLE_D];
    for (enum role role = ROLE_A; role < ROLE_D; role++)
        given[role] = operands[role].label ? &tensors[role] : NULL;
    struct gemmd_gemm_options options = product->arguments->gemm;
    const struct view positions = job_indices_view(job);
    product->indices = output_like(&positions, job->indices);
    options.indices = job->ranks ? &product->indices : NULL;
    options.c = given[ROLE_C];
    options.bias = given[ROLE_BIAS];
    options.scale_a = given[ROLE_SCALE_A];
    options.scale_b = given[ROLE_SCALE_B];
    options.select = given[ROLE_SELECT];
    if (is_number(&operands[ROLE_ALPHA]))
        options.alpha = &operands[ROLE_ALPHA].fill.re;
    else
        options.alpha_tensor = given[ROLE_ALPHA];
    if (is_number(&operands[ROLE_BETA]))
        options.beta = &operands[ROLE_BETA].fill.re;
    else
        options.beta_tensor = given[ROLE_BETA];
    options.alpha_imag = options.alpha ? operands[ROLE_ALPHA].fill.im : 0;
    options.beta_imag = options.beta ? operands[ROLE_BETA].fill.im : 0;
    product->options = options;
    const struct conv *conv = &product->arguments->conv;
    product->window = (struct gemmd_window){.size = sizeof product->window,
                                            .stride = {conv->stride[0], conv->stride[1]},
                                            .padding = {conv->padding[0], conv->padding[1]},
                                            .dilation = {conv->dilation[0], conv->dilation[1]}};
    if (product->convolves)
        return gemmd_step_conv2d(given[ROLE_A], given[ROLE_B], &product->window, output,
                                 &product->options);
    return gemmd_step_gemm(given[ROLE_A], given[ROLE_B], output, &product->options);
}

static int compute(struct link *link, const struct arguments *arguments, bool convolves)
{
    struct product_command product = {.arguments = arguments, .convolves = convolves};
    struct cli_job job = {.link = link,
                          .operands = product.operands,
                          .operand_count = ROLE_D,
                          .subject = product.subject,
                          .infer = infer_result,
                          .step = step_of,
                          .context = &product,
                          .ranks = arguments->gemm.top_k != 0};
    int status = 0;
    for (enum role role = ROLE_A; role < ROLE_D && !status; role++)
        status = open_operand(&product.operands[role], link, arguments, role);
    if (!status) {
        (void)snprintf(product.subject, sizeof product.subject, "%s %s %s",
                       product.operands[ROLE_A].label, convolves ? "filtered by" : "times",
                       product.operands[ROLE_B].label);
        status = output_run(arguments, &job);
    }
    for (enum role role = ROLE_A; role < ROLE_D; role++)
        operand_close(&product.operands[role]);
    return status;
}

int command_matmul(struct link *link, const struct arguments *arguments)
{
    return compute(link, arguments, false);
}

int command_conv2d(struct link *link, const struct arguments *arguments)
{
    return compute(link, arguments, true);
}
