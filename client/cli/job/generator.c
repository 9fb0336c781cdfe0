/* Operands that the daemon makes: KIND:SHAPE[,KEY=VALUE]... */
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/job/operand.h"
#include "client/cli/usage.h"
#include "proto/names.h"

enum kind {
    KIND_RANDOM,
    KIND_FILL,
    KIND_ZEROS,
    KIND_ONES
};

static const char *const kinds[] = {"random", "fill", "zeros", "ones", NULL};

/* Two for each distribution, in the order of gemmd_random's parameters. */
static const char *const parameters[] = {"min", "max", "mean", "stddev", NULL};

struct generator_parser {
    struct cli_operand *operand;
    enum kind kind;
    unsigned distributions; /* a bit for each that a key has implied */
    bool has_value;
};

static int kind_of(const char *word)
{
    const char *colon = strchr(word, ':');
    return colon ? names_find(kinds, word, (size_t)(colon - word)) : -1;
}

bool generator_matches(const char *word)
{
    return kind_of(word) >= 0;
}

static bool parse_whole(const char *text, uint64_t most, uint64_t *number)
{
    char *rest = NULL;
    errno = 0;
    *number = strtoull(text, &rest, 10);
    return isdigit((unsigned char)*text) && *rest == '\0' && errno == 0 && *number <= most;
}

static bool parse_shape(char *text, struct view *view)
{
    while (text) {
        uint64_t size;
        if (view->rank == MAX_RANK || !parse_whole(strsep(&text, "xX"), INT64_MAX, &size))
            return false;
        view->shape[view->rank++] = (int64_t)size;
    }
    return true;
}

static bool set_random(struct generator_parser *parser, const char *key, const char *value)
{
    struct cli_operand *operand = parser->operand;
    if (strcmp(key, "seed") == 0)
        return parse_whole(value, UINT64_MAX, &operand->random.seed);
    if (strcmp(key, "int_scale") == 0) {
        uint64_t bits;
        const bool valid = parse_whole(value, 64, &bits);
        operand->int_scale = (int32_t)bits;
        operand->random.int_scale = &operand->int_scale;
        return valid;
    }
    const int parameter = names_find(parameters, key, strlen(key));
    int distribution = parameter < 0 ? -1 : parameter / 2;
    if (strcmp(key, "dist") == 0)
        distribution = names_find(distribution_names, value, strlen(value));
    if (distribution < 0)
        return false;
    parser->distributions |= 1U << distribution;
    operand->random.distribution = (uint32_t)distribution;
    return parameter < 0 || parse_real(value, &operand->parameters[parameter % 2]);
}

static bool set_key(struct generator_parser *parser, const char *key, const char *value)
{
    struct cli_operand *operand = parser->operand;
    if (strcmp(key, "dtype") == 0) {
        operand->view.dtype = parse_dtype(value);
        return operand->view.dtype != DTYPE_NONE;
    }
    if (parser->kind == KIND_RANDOM)
        return set_random(parser, key, value);
    parser->has_value = parser->kind == KIND_FILL && strcmp(key, "value") == 0;
    return parser->has_value && parse_scalar(value, &operand->fill);
}

static int parse(struct generator_parser *parser, char *text)
{
    const char *word = parser->operand->label;
    if (!parse_shape(strsep(&text, ","), &parser->operand->view))
        return REFUSE(EXIT_BAD_USAGE, "%s: the shape is not 1 to 4 sizes, such as 2x3", word);
    while (text) {
        char *value = strsep(&text, ",");
        const char *key = strsep(&value, "=");
        if (!value)
            return REFUSE(EXIT_BAD_USAGE, "%s: '%s' is not KEY=VALUE; a shape is written as 2x3",
                          word, key);
        if (!set_key(parser, key, value))
            return REFUSE(EXIT_BAD_USAGE, "%s: '%s=%s' is not valid; try 'gemmctl matmul --help'",
                          word, key, value);
    }
    if (parser->distributions & (parser->distributions - 1))
        return REFUSE(EXIT_BAD_USAGE,
                      "%s: min and max are for uniform, mean and stddev for gaussian", word);
    if (parser->kind == KIND_FILL && !parser->has_value)
        return REFUSE(EXIT_BAD_USAGE, "%s: the value is missing, as in fill:2x3,value=7", word);
    return 0;
}

/* Whether OPERAND's type holds all that it may come to. No gaussian draw is 9 deviations out. */
static bool is_in_range(const struct cli_operand *operand)
{
    const enum dtype dtype = dtype_part(operand->view.dtype);
    const double a = operand->parameters[0], b = operand->parameters[1];
    const bool gaussian = operand->random.distribution == GEMMD_DIST_GAUSSIAN;
    uint64_t bits;
    if (operand->tensor.fill)
        return encode_checked(dtype, operand->fill.re, &bits) &&
               encode_checked(dtype, operand->fill.im, &bits);
    return !dtype_is_integer(dtype) && encode_checked(dtype, gaussian ? a - 9 * b : a, &bits) &&
           encode_checked(dtype, gaussian ? a + 9 * b : b, &bits);
}

int generator_parse(struct cli_operand *operand, const char *word,
                    const struct operand_options *options)
{
    struct generator_parser parser = {.operand = operand, .kind = (enum kind)kind_of(word)};
    operand->view.dtype = options->implied;
    operand->fill.re = parser.kind == KIND_ONES;
    operand->parameters[1] = 1;
    operand->random = (struct gemmd_random){
        .size = sizeof operand->random, .seed = options->seed, .parameters = operand->parameters};
    char *text = strdup(strchr(word, ':') + 1);
    const int status = text ? parse(&parser, text) : REFUSE(EXIT_FAILURE, "out of memory");
    free(text);
    if (operand->view.dtype == DTYPE_NONE)
        operand->view.dtype = operand->fill.im != 0 ? DTYPE_C64 : DTYPE_F32;
    view_pack(&operand->view, LAYOUT_ROW);
    operand->tensor = tensor_like(&operand->view);
    if (parser.kind == KIND_RANDOM)
        operand->tensor.random = &operand->random;
    else
        operand->tensor.fill = &operand->fill.re;
    operand->tensor.fill_imag = operand->fill.im;
    if (status || options->dtype || strstr(word, ",dtype=") || is_in_range(operand))
        return status;
    const char *name = dtype_name(operand->view.dtype);
    return REFUSE(EXIT_FAILURE,
                  "%s: %s may not hold its values; add dtype=%s to convert them anyway", word, name,
                  name);
}
