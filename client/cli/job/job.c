/* Seeing a job through while other clients rebind its tensors, and checking an exact result. */
#include "client/cli/job/job.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int job_fail(struct cli_job *job, int code, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(job->message, sizeof job->message, format, arguments);
    va_end(arguments);
    return code;
}

struct view job_indices_view(const struct cli_job *job)
{
    struct view view = job->result;
    view.dtype = DTYPE_I32;
    return view;
}

static bool is_target(const struct cli_job *job, const struct cli_operand *operand)
{
    return job->target && strcmp(operand->name, job->target->name) == 0;
}

static int infer(struct cli_job *job)
{
    job->result = job->operands->view;
    view_pack(&job->result, LAYOUT_ROW);
    const int code = job->infer ? job->infer(job) : GEMMD_OK;
    const struct cli_operand *rows = job->target && job->target->tensor.rows ? job->target : NULL;
    if (code || !rows ||
        (job->result.rank == rows->view.rank && job->result.dtype == rows->view.dtype &&
         memcmp(job->result.shape, rows->view.shape, (size_t)rows->view.rank * sizeof(int64_t)) ==
             0))
        return code;
    char given[SHAPE_TEXT_BYTES];
    char wanted[SHAPE_TEXT_BYTES];
    return job_fail(job, GEMMD_EINVALID, "%s %s does not fit %s, which is %s %s",
                    view_shape_text(&job->result, given), dtype_name(job->result.dtype),
                    rows->label, view_shape_text(&rows->view, wanted),
                    dtype_name(rows->view.dtype));
}

/* Convert the f64 elements of JOB's data to DTYPE in place, unless one would be spoilt. */
static int narrow(struct cli_job *job, enum dtype dtype)
{
    const double least = decode_f64(dtype, encode_f64(dtype, ROUND_NEAREST, -INFINITY));
    const double most = decode_f64(dtype, encode_f64(dtype, ROUND_NEAREST, INFINITY));
    char *data = job->data;
    for (int64_t i = 0; i < view_elements(&job->result); i++) {
        const double value = element_get(DTYPE_F64, data, i).re;
        const bool whole = job->rounding == ROUND_NEAREST ? value == trunc(value) : !isnan(value);
        if (value < least || value > most || (dtype_is_integer(dtype) && !whole))
            return job_fail(job, GEMMD_EUNSUPPORTED,
                            "%s cannot hold %.17g, so nothing was written; give --out-dtype %s to "
                            "round and saturate",
                            dtype_name(dtype), value, dtype_name(dtype));
        element_set(dtype, data, i, job->rounding, (struct scalar){value, 0});
    }
    return GEMMD_OK;
}

/* Bring the result here to check it. If it depends on the target, that must not change meanwhile.
 */
static int attempt_exactly(struct cli_job *job)
{
    struct cli_operand *target = job->target;
    const enum dtype dtype = job->result.dtype;
    job->target = NULL;
    job->result.dtype = DTYPE_F64;
    int code = job_attempt(job, NULL);
    job->target = target;
    job->result.dtype = dtype;
    if (!code)
        code = narrow(job, dtype);
    if (code)
        return code;
    const int64_t *if_version = NULL;
    for (int i = job->operand_count - 1; i >= 0; i--)
        if_version = is_target(job, &job->operands[i]) ? &job->operands[i].version : if_version;
    struct cli_operand checked = {
        .label = "the result", .tensor = tensor_like(&job->result), .view = job->result};
    checked.tensor.data = job->data;
    struct cli_job store = {.link = job->link,
                            .operands = &checked,
                            .operand_count = 1,
                            .target = target,
                            .result = job->result};
    code = job_attempt(&store, if_version);
    job_fini(&store);
    return job_fail(job, code, "%s", store.message);
}

static bool has_stale_operand(const struct cli_job *job)
{
    bool stale = false;
    for (int i = 0; i < job->operand_count; i++)
        stale |= job->operands[i].name[0] && operand_is_stale(&job->operands[i], job->link);
    return stale;
}

/* Look at the residents again. Those that are only read become snapshots, and so stay as they are.
 */
static int refresh_operands(struct cli_job *job)
{
    int code = GEMMD_OK;
    for (int i = 0; i < job->operand_count && !code; i++) {
        struct cli_operand *operand = &job->operands[i];
        const struct cli_operand *first = job->operands;
        while (strcmp(first->name, operand->name) != 0)
            first++;
        if (operand->name[0] && !is_target(job, operand) && !operand->snapshot[0])
            code = operand_snapshot(operand, job->link, first->tensor.name);
        if (operand->name[0] && !code)
            code = operand_describe(operand, job->link, job->message, sizeof job->message);
    }
    if (code && !job->message[0])
        job_fail(job, code, "%s", gemmd_error_message(job->link->client));
    return code;
}

int job_run(struct cli_job *job)
{
    for (bool reshaped = false;;) {
        int code = infer(job);
        if (code)
            return code;
        code = job->exact ? attempt_exactly(job) : job_attempt(job, NULL);
        if (code != GEMMD_ECONFLICT &&
            (code != GEMMD_EINVALID || reshaped || !has_stale_operand(job)))
            return code;
        reshaped |= code == GEMMD_EINVALID;
        job_fini(job);
        job->message[0] = '\0';
        code = refresh_operands(job);
        if (code)
            return code;
    }
}

void job_fini(struct cli_job *job)
{
    if (job->shared)
        gemmd_buffer_free(job->link->client, job->data);
    else
        free(job->data);
    gemmd_value_free(job->reply);
    free(job->indices);
    job->data = NULL;
    job->indices = NULL;
    job->product = job->reply = NULL;
    job->shared = false;
}
