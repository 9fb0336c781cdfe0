/* Where a result goes, by --output, --indices, --format and --json. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client/cli/files/number.h"
#include "client/cli/job/job.h"
#include "client/cli/json.h"
#include "engine/base/arith.h"

static const char *path_of(const struct arguments *arguments)
{
    return arguments->output ? arguments->output : "-";
}

static bool is_printed(const struct arguments *arguments)
{
    return strcmp(path_of(arguments), "-") == 0;
}

static enum file_format format_for(const struct arguments *arguments, const char *path)
{
    if (arguments->format)
        return file_format_parse(arguments->format);
    const enum file_format format = file_format_of(path);
    const bool stream = strcmp(path, "-") == 0 || strncmp(path, "/dev/", 5) == 0;
    return format == FILE_UNKNOWN && stream ? FILE_TXT : format;
}

static bool is_resident(const struct arguments *arguments)
{
    return path_of(arguments)[0] == '@';
}

static int check_format(const struct arguments *arguments, const char *path, const char *advice)
{
    const enum file_format format = format_for(arguments, path);
    if (format == FILE_UNKNOWN)
        return REFUSE(EXIT_BAD_USAGE,
                      "%s: end the name with .npy, .safetensors, .csv, .tsv or .txt, or give "
                      "--format%s",
                      path, advice);
    if (strcmp(path, "-") == 0 && (format == FILE_NPY || format == FILE_SAFETENSORS) &&
        isatty(STDOUT_FILENO))
        return REFUSE(EXIT_BAD_USAGE, "%s is not for a terminal: redirect it, or give -o",
                      arguments->format);
    return 0;
}

static int check_indices(const struct arguments *arguments)
{
    const char *path = arguments->indices;
    if (arguments->gemm.top_k == 0)
        return REFUSE(EXIT_BAD_USAGE, "--indices has no use without --top-k");
    if (path[0] == '@')
        return REFUSE(EXIT_BAD_USAGE, "--indices takes a file: indices cannot stay resident");
    if (strcmp(path, path_of(arguments)) == 0 || (arguments->json && strcmp(path, "-") == 0))
        return REFUSE(EXIT_BAD_USAGE, "--indices: '%s' is taken by the other output", path);
    return check_format(arguments, path, "");
}

int check_output(const struct arguments *arguments)
{
    const bool no_file = is_resident(arguments) || (arguments->json && is_printed(arguments));
    if (arguments->format && no_file && !arguments->indices)
        return REFUSE(EXIT_BAD_USAGE, "--format has no use with %s",
                      is_resident(arguments) ? "a resident result" : "--json");
    if (arguments->indices && check_indices(arguments))
        return EXIT_BAD_USAGE;
    return no_file ? 0
                   : check_format(arguments, path_of(arguments), "; a resident tensor is @NAME");
}

/* NAME is the tensor's own, or NULL. */
static int write_file(const struct arguments *arguments, const char *path, const struct view *view,
                      const char *name, const void *data)
{
    struct file_tensor tensor = {
        .name = name, .dtype = view->dtype, .rank = view->rank, .data = data};
    memcpy(tensor.shape, view->shape, sizeof tensor.shape);
    struct error error;
    if (file_write(path, format_for(arguments, path), &tensor, &error))
        return REFUSE(EXIT_FAILURE, "%s: %s", strcmp(path, "-") == 0 ? "standard output" : path,
                      error.message);
    return 0;
}

static void print_hits(const struct cli_job *job)
{
    const enum dtype dtype = job->result.dtype;
    const int64_t top_k = job->result.shape[job->result.rank - 1];
    const char *values = job->data;
    printf("%8s %5s %10s  %s\n", "row", "rank", "index", "value");
    for (int64_t i = 0; i < view_elements(&job->result); i++) {
        if (job->indices[i] < 0)
            continue;
        char value[NUMBER_TEXT_BYTES];
        number_format(value, dtype, element_get(dtype, values, i));
        printf("%8" PRId64 " %5" PRId64 " %10" PRId32 "  %s\n", i / top_k, i % top_k + 1,
               job->indices[i], value);
    }
}

static int write_result(const struct arguments *arguments, const struct cli_job *job)
{
    if (job->ranks && !arguments->output && !arguments->indices && !arguments->format) {
        print_hits(job);
        return 0;
    }
    const char *name = job->step || !job->operands->name[0] ? NULL : job->operands->name;
    return write_file(arguments, path_of(arguments), &job->result, name, job->data);
}

static int print_summary(const struct cli_job *job, bool with_data, bool with_indices)
{
    json_t *summary = json_of_tensor(&job->result, job->target ? job->target->name : NULL,
                                     with_data ? job->data : NULL);
    const struct view indices = job_indices_view(job);
    if (job->ranks)
        summary = json_with(summary, "indices",
                            json_of_tensor(&indices, NULL, with_indices ? job->indices : NULL));
    static const char *const keys[] = {"kernel", "time_us"};
    for (size_t i = 0; i < COUNT_OF(keys) && job->step; i++)
        summary = json_with(summary, keys[i], json_of_value(value_find(job->product, keys[i])));
    return json_print(summary);
}

int output_run(const struct arguments *arguments, struct cli_job *job)
{
    const bool in_json = arguments->json && is_printed(arguments);
    struct cli_operand target;
    job->target = is_resident(arguments) ? &target : NULL;
    int status = job->target ? operand_open_target(&target, job->link, NULL, arguments->output) : 0;
    const int code = status ? GEMMD_OK : job_run(job);
    if (code)
        status = link_report(code, job->subject, job->message);
    if (!status && !job->target && !in_json)
        status = write_result(arguments, job);
    const struct view indices = job_indices_view(job);
    if (!status && arguments->indices)
        status = write_file(arguments, arguments->indices, &indices, "indices", job->indices);
    if (!status && arguments->json)
        status = print_summary(job, in_json, !arguments->indices);
    job_fini(job);
    job->target = NULL;
    return status;
}
