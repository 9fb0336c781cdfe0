#include "client/cli/output.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/json.h"

static const char *path_of(const struct arguments *arguments)
{
    return arguments->output ? arguments->output : "-";
}

static bool is_printed(const struct arguments *arguments)
{
    return strcmp(path_of(arguments), "-") == 0;
}

static enum file_format format_of(const struct arguments *arguments)
{
    if (arguments->format)
        return file_format_parse(arguments->format);
    const enum file_format format = file_format_of(path_of(arguments));
    const bool stream = is_printed(arguments) || strncmp(path_of(arguments), "/dev/", 5) == 0;
    return format == FILE_UNKNOWN && stream ? FILE_TXT : format;
}

const char *output_name(const struct arguments *arguments)
{
    return path_of(arguments)[0] == '@' ? path_of(arguments) + 1 : NULL;
}

int output_check(const struct arguments *arguments)
{
    const enum file_format format = format_of(arguments);
    if (arguments->format && (output_name(arguments) || (arguments->json && is_printed(arguments))))
        return REFUSE(EXIT_BAD_USAGE, "--format has no use with %s",
                      output_name(arguments) ? "a resident result" : "--json");
    if (!output_name(arguments) && format == FILE_UNKNOWN)
        return REFUSE(EXIT_BAD_USAGE,
                      "%s: end the name with .npy, .safetensors, .csv, .tsv or .txt, or give "
                      "--format; a resident tensor is @NAME",
                      path_of(arguments));
    if (is_printed(arguments) && (format == FILE_NPY || format == FILE_SAFETENSORS) &&
        isatty(STDOUT_FILENO))
        return REFUSE(EXIT_BAD_USAGE, "%s is not for a terminal: redirect it, or give -o",
                      arguments->format);
    return 0;
}

static int write_file(const struct arguments *arguments, const struct job *job)
{
    struct file_tensor tensor = {
        .dtype = job->result.dtype, .rank = job->result.rank, .data = job->data};
    memcpy(tensor.shape, job->result.shape, sizeof tensor.shape);
    if (!job->request)
        tensor.name = job->operands[0].tensor.name;
    struct error error;
    if (file_write(path_of(arguments), format_of(arguments), &tensor, &error))
        return REFUSE(EXIT_FAILURE, "%s: %s",
                      is_printed(arguments) ? "standard output" : arguments->output, error.message);
    return 0;
}

static int print_summary(const struct job *job, bool with_data)
{
    json_t *summary = json_of_tensor(&job->result, job->name, with_data ? job->data : NULL);
    for (size_t i = 0; i < gemmd_value_count(job->reply, NULL); i++) {
        const char *key = gemmd_value_key(job->reply, NULL, i);
        if (key && (strcmp(key, "kernel") == 0 || strcmp(key, "time_us") == 0))
            summary = json_with(summary, key, json_of_value(gemmd_value_at(job->reply, NULL, i)));
    }
    return json_print(summary);
}

int output_run(const struct arguments *arguments, struct job *job, const char *subject)
{
    const bool in_json = arguments->json && is_printed(arguments);
    job->name = output_name(arguments);
    const int code = job_run(job);
    int status = link_report(code, subject, job->message);
    if (!status && !job->name && !in_json)
        status = write_file(arguments, job);
    if (!status && arguments->json)
        status = print_summary(job, in_json);
    job_fini(job);
    return status;
}
