#include "client/cli/checkpoint/quantisation.h"

#include <strings.h>

#include "client/cli/checkpoint/folder.h"
#include "engine/base/arith.h"

#define KEY "quantization_config"

/* Where AutoGPTQ and GPTQModel, early AutoAWQ, and NVIDIA's ModelOpt keep the same settings. */
static const struct {
    const char *file, *method;
} sidecars[] = {{"quantize_config.json", "gptq"},
                {"quant_config.json", "awq"},
                {"hf_quant_config.json", "modelopt"}};

/* The value of the first of the keys that SETTINGS has, and not as null; else NULL. */
#define SETTING(settings, ...) first_of(settings, (const char *const[]){__VA_ARGS__, NULL})

static json_t *first_of(const json_t *settings, const char *const *keys)
{
    for (; *keys; keys++) {
        json_t *value = json_object_get(settings, *keys);
        if (value && !json_is_null(value))
            return value;
    }
    return NULL;
}

static const char *word_of(const json_t *value, const char *fallback)
{
    if (!value)
        return fallback;
    return json_is_string(value) ? json_string_value(value) : "(not a string)";
}

/* 0 unless VALUE is a whole number that fits an int. */
static int whole_of(const json_t *value)
{
    const double number = json_number_value(value);
    return number >= -1 && number <= INT_MAX && number == (int)number ? (int)number : 0;
}

static enum status read_groups(const json_t *settings, struct quantisation *quantisation,
                               struct error *error)
{
    const int group = whole_of(SETTING(settings, "group_size", "q_group_size"));
    quantisation->bits = whole_of(SETTING(settings, "bits", "w_bit"));
    quantisation->block[0] = 1;
    quantisation->block[1] = group < 0 ? INT64_MAX : group;
    quantisation->varies = json_object_size(SETTING(settings, "dynamic")) > 0;
    if (quantisation->bits < 1)
        return INVALID(error, KEY " needs bits, a whole number from 1");
    return group ? STATUS_OK : INVALID(error, KEY " needs group_size, a whole number from 1 or -1");
}

static enum status read_gptq(const json_t *settings, struct quantisation *quantisation,
                             struct error *error)
{
    const char *format = json_is_true(SETTING(settings, "is_marlin_format"))
                             ? "marlin"
                             : word_of(SETTING(settings, "checkpoint_format", "format"), "gptq");
    quantisation->method = QUANTISER_GPTQ;
    quantisation->zero_offset = strcasecmp(format, "gptq") == 0;
    if (!quantisation->zero_offset && strcasecmp(format, "gptq_v2") != 0)
        return UNSUPPORTED(error, "GPTQ's format '%s' is not supported; gptq and gptq_v2 are",
                           BRIEF(format));
    if (read_groups(settings, quantisation, error))
        return error->status;
    if (quantisation->bits != 4 && quantisation->bits != 8)
        return UNSUPPORTED(error, "%d-bit GPTQ is not supported; 4 and 8 bits are",
                           quantisation->bits);
    return STATUS_OK;
}

static enum status read_awq(const json_t *settings, struct quantisation *quantisation,
                            struct error *error)
{
    const char *format =
        word_of(SETTING(settings, "version", "checkpoint_format", "format"), "gemm");
    if (strcasecmp(word_of(SETTING(settings, "backend"), ""), "llm-awq") == 0)
        format = "llm-awq";
    quantisation->method = QUANTISER_AWQ;
    if (strcasecmp(format, "gemm") != 0)
        return UNSUPPORTED(error, "AWQ's format '%s' is not supported; gemm is", BRIEF(format));
    if (read_groups(settings, quantisation, error))
        return error->status;
    if (quantisation->bits != 4)
        return UNSUPPORTED(error, "%d-bit AWQ is not supported; 4 bits are", quantisation->bits);
    return STATUS_OK;
}

static enum status read_fp8(const json_t *settings, struct quantisation *quantisation,
                            struct error *error)
{
    const json_t *block = SETTING(settings, "weight_block_size");
    quantisation->method = QUANTISER_FP8;
    if (!block)
        return UNSUPPORTED(error, "per-tensor fp8, with no weight_block_size, is not supported");
    for (size_t axis = 0; axis < 2; axis++) {
        quantisation->block[axis] = whole_of(json_array_get(block, axis));
        if (quantisation->block[axis] < 1 || json_array_size(block) != 2)
            return INVALID(error, KEY "'s weight_block_size is not two whole numbers from 1");
    }
    return STATUS_OK;
}

/* METHOD, which may be NULL, serves where SETTINGS name none. */
static enum status read_settings(const json_t *settings, const char *method,
                                 struct quantisation *quantisation, struct error *error)
{
    if (json_is_true(SETTING(settings, "load_in_4bit")) ||
        json_is_true(SETTING(settings, "load_in_8bit")))
        method = "bitsandbytes";
    method = word_of(SETTING(settings, "quant_method"), method);
    if (!method)
        return UNSUPPORTED(error, KEY " names no quant_method; gptq, awq and fp8 are supported");
    if (strcasecmp(method, "gptq") == 0)
        return read_gptq(settings, quantisation, error);
    if (strcasecmp(method, "awq") == 0)
        return read_awq(settings, quantisation, error);
    if (strcasecmp(method, "fp8") == 0)
        return read_fp8(settings, quantisation, error);
    return UNSUPPORTED(error, "quant_method '%s' is not supported; gptq, awq and fp8 are",
                       BRIEF(method));
}

/* *OBJECT is NULL if there is no such file. */
static enum status read_optional(const char *folder, const char *name, json_t **object,
                                 struct error *error)
{
    const enum status status = folder_read_json(folder, name, object, error);
    return status && status != STATUS_NOT_FOUND ? blame_name(name, error) : STATUS_OK;
}

/* Give SIDECAR, the object in the file NAME, whatever SETTINGS say. Either may be NULL. */
static enum status merge(json_t *sidecar, const char *name, json_t *settings, struct error *error)
{
    if (!sidecar || !settings)
        return STATUS_OK;
    /* The other settings show in the tensors' shapes, but this one would only shift the values. */
    const json_t *own = SETTING(sidecar, "checkpoint_format", "format");
    const json_t *other = SETTING(settings, "checkpoint_format", "format");
    if (own && other && strcasecmp(word_of(own, ""), word_of(other, "")) != 0)
        return INVALID(error, "config.json and %s differ in checkpoint_format", name);
    for (void *at = json_object_iter(settings); at; at = json_object_iter_next(settings, at)) {
        json_t *value = json_object_iter_value(at);
        if (!json_is_null(value) && json_object_set(sidecar, json_object_iter_key(at), value) != 0)
            return NO_MEMORY(error);
    }
    return STATUS_OK;
}

enum status quantisation_read(const char *folder, struct quantisation *quantisation,
                              struct error *error)
{
    json_t *config, *sidecar = NULL;
    enum status status = read_optional(folder, "config.json", &config, error);
    json_t *settings = SETTING(config, KEY, "compression_config");
    if (!settings)
        settings = SETTING(SETTING(config, "text_config"), KEY);
    const char *method = NULL;
    for (size_t i = 0; i < COUNT_OF(sidecars) && !status && !sidecar; i++) {
        status = read_optional(folder, sidecars[i].file, &sidecar, error);
        if (!status)
            status = merge(sidecar, sidecars[i].file, settings, error);
        method = sidecar ? sidecars[i].method : NULL;
    }
    struct quantisation found = {0};
    if (!status && (sidecar || settings))
        status = read_settings(sidecar ? sidecar : settings, method, &found, error);
    *quantisation = status ? (struct quantisation){0} : found;
    json_decref(sidecar);
    json_decref(config);
    return status;
}
